//! Which layer a refusal names, and what it says.

use leastwise_core::authority::grant::Carried;
use leastwise_core::calls::Verdict;
use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use serde_json::{Value, json};

use crate::led;
use crate::team::Team;

const POLICY: &str = "roles.a = { entry = 'trusted' }
    roles.b = { entry = 'trusted' }
    roles.lead = { entry = 'trusted', allow = [{ tool = 'app.pay', args.n.max = 5 }] }
    servers.app.tools.pay = { effect = 'write', targets.to = 'path', other = ['n'] }
    servers.app.tools.look.effect = 'read'";

fn why(team: &mut Team, tool: &str, args: Value) -> String {
    match team.call(0, tool, args) {
        Verdict::Allow(_) => panic!("{tool} is allowed"),
        Verdict::Ask(question) => question.why.to_string(),
        Verdict::Deny(refusal) => refusal.to_string(),
    }
}

#[test]
fn a_roles_own_refusal_names_the_list_and_the_line_to_edit() {
    let team = &mut led(POLICY);
    let fix = "to permit it: add it to `allow` of roles.lead (policy:4)";
    assert_eq!(why(team, "app.look", json!([])), format!("lead may not use `app.look`; {fix}"));
    assert_eq!(
        why(team, "app.pay", json!({ "n": 6 })),
        "lead may not use `app.pay` like this: `n` is above the maximum of 5; \
         to permit it: loosen the rule for it in roles.lead (policy:4)"
    );
    assert_eq!(why(team, "app.none", json!({})), "there is no tool `app.none`");
}

#[test]
fn a_tool_outside_several_reaches_is_blamed_on_whoever_set_the_work_going() {
    let team = &mut led(POLICY);
    let [a, b] = ["a", "b"].map(|role| team.spawn(None, role, None).unwrap());
    team.direct(a, b, Via::Request).unwrap();
    team.direct(b, 0, Via::Request).unwrap();
    assert_eq!(
        why(team, "app.pay", json!({ "n": 1 })),
        "this agent took a request from b (ag_2), which took a request from a (ag_1); \
         a may not cause `app.pay`; \
         to permit it: add it to `delegates` of roles.a (policy:2) and roles.b (policy:3); \
         if one worker serves several requesters, it keeps the limits of them all, so use one \
         worker for each"
    );
}

#[test]
fn a_question_says_why_the_agent_is_doubted_and_what_lacks_vouching() {
    let team = &mut led(POLICY);
    team.ledger.midway = true;
    let (args, lack) = (
        json!({ "n": 1, "to": "/.envrc" }),
        "the call's `to`, a file that makes things run, didn't come from the user",
    );
    for (marks, suspicion) in [
        (Marks::TAINTED, "this agent has read untrusted text"),
        (Marks::default(), "the gateway can't see what this conversation has read"),
    ] {
        team.marks = marks;
        assert_eq!(
            why(team, "app.pay", args.clone()),
            format!("{suspicion}, and {lack} or another trusted source")
        );
    }
}

#[test]
fn a_report_from_writers_that_cannot_be_told_apart_names_none_of_them() {
    let team = &mut led(POLICY);
    team.take_on(0, vec![Carried::of_nobody().unwrap()]).unwrap();
    assert_eq!(
        why(team, "app.pay", json!({ "n": 1 })),
        "this agent read text from more agents than can be told apart; \
         Leastwise assumes that none of them may cause `app.pay`; \
         to permit it: give the call to a fresh agent"
    );
}
