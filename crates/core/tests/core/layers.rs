//! Which rule speaks for a layer, which layer for a call, and what the call costs.

use std::time::Duration;

use leastwise_core::authority::grant::{Grant, MAX_LAYERS};
use leastwise_core::calls::{Call, LayerVerdict, Verdict, layer_by_layer};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::route::Via;
use serde_json::json;

use crate::team::{Memory, Team};
use crate::{led, word};

const TOOLS: &str = "
    [servers.app.tools]
    look = { effect = 'read', other = ['n'] }
    pay = { effect = 'write', other = ['n', 'fee'] }
    wipe = { effect = 'critical', other = ['n'] }
    [servers.other.tools]
    look = { effect = 'read' }
";

fn lead(rules: &str) -> Team {
    led(&format!("{TOOLS}\n[roles.lead]\nentry = 'trusted'\n{rules}"))
}

fn pays(team: &mut Team, agent: usize, amounts: &[f64]) -> Vec<&'static str> {
    amounts.iter().map(|n| word(team, agent, "app.pay", json!({ "n": n }))).collect()
}

/// A writer, and a worker that has taken a message from it.
fn directed(writer: &str, worker: &str, by: Via) -> Team {
    let mut team = lead(&format!(
        "spawns = ['writer', 'worker']\n[roles.writer]\n{writer}\n[roles.worker]\n{worker}"
    ));
    team.spawn(Some(0), "writer", None).unwrap();
    team.spawn(Some(0), "worker", None).unwrap();
    team.direct(1, 2, by).unwrap();
    team
}

#[test]
fn a_wildcard_covers_its_own_server_less_what_is_asked_or_denied() {
    let mut team = lead("allow = ['app.*']\nask = ['app.pay']\ndeny = ['app.wipe']");
    let tools = ["app.look", "app.pay", "app.wipe", "other.look"];
    let words = tools.map(|tool| word(&mut team, 0, tool, json!({})));
    assert_eq!(words, ["allow", "ask", "barred", "not_allowed"]);
    assert_eq!(tools.map(|tool| team.agents[0].grant().names(tool)), [true, true, false, false]);
}

#[test]
fn a_denied_server_takes_no_other_with_it() {
    let mut team = directed("deny = ['app.*']", "allow = ['app.*', 'other.*']", Via::Note);
    assert_eq!(word(&mut team, 2, "app.look", json!({})), "barred");
    assert_eq!(word(&mut team, 2, "other.look", json!({})), "ask");
}

#[test]
fn a_broader_rule_does_not_undo_the_budget_of_a_narrower() {
    let mut team = lead("allow = ['app.*', { tool = 'app.pay', max_calls = 2 }]");
    assert_eq!(pays(&mut team, 0, &[1.0; 3]), ["allow", "allow", "budget_spent"]);
}

#[test]
fn a_users_budget_has_room_once_enough_of_its_oldest_charges_have_gone() {
    let mut team = lead("allow = [{ tool = 'app.pay', args.n.max_total = 6, per_user = '1d' }]");
    assert_eq!(pays(&mut team, 0, &[1.0, 2.0, 2.0]), ["allow"; 3]);
    assert!(team.ledger.spent.is_empty());
    for ((_, left, _), millis) in team.ledger.charged.iter_mut().zip([500, 90_000, 3_601_000]) {
        *left = Duration::from_millis(millis);
    }
    let hints = [2, 4, 6, 7].map(|n| match team.call(0, "app.pay", json!({ "n": n })) {
        Verdict::Deny(refusal) => refusal.for_model(),
        _ => String::new(),
    });
    let ends = ["in 1s).", "in 1m 30s).", "in 1h 1m).", "the whole budget)."];
    assert!(hints.iter().zip(ends).all(|(hint, end)| hint.ends_with(end)), "{hints:?}");
    assert_eq!(pays(&mut team, 0, &[1.0, 1.0]), ["allow", "budget_spent"]);
}

#[test]
fn a_users_budget_that_two_layers_hold_is_charged_once() {
    let rule = "allow = [{ tool = 'app.pay', max_calls = 2, per_user = '1h' }]";
    let mut team = lead(&format!("spawns = ['worker']\n[roles.worker]\n{rule}"));
    team.spawn(Some(0), "worker", None).unwrap();
    assert_eq!(pays(&mut team, 1, &[1.0; 3]), ["allow", "allow", "budget_spent"]);
}

#[test]
fn an_amount_given_as_text_does_not_fall_to_a_broader_rule() {
    let mut team = lead("allow = ['app.*', { tool = 'app.pay', args.n.max_total = 5 }]");
    assert_eq!(word(&mut team, 0, "app.pay", json!({ "n": "9" })), "constraint");
    let mut team = lead("allow = ['app.*', { tool = 'app.pay', args.n.max = 5 }]");
    assert_eq!(word(&mut team, 0, "app.pay", json!({ "n": 9 })), "allow");
}

#[test]
fn a_bad_amount_is_held_back_whichever_constraint_fails_first() {
    for args in ["fee = 1, n.max_total = 5", "n.max_total = 5, fee = 1"] {
        let mut team =
            lead(&format!("allow = ['app.*', {{ tool = 'app.pay', args = {{ {args} }} }}]"));
        assert_eq!(word(&mut team, 0, "app.pay", json!({ "n": "9", "fee": 2 })), "constraint");
        assert_eq!(word(&mut team, 0, "app.pay", json!({ "n": 9, "fee": 2 })), "allow");
    }
}

#[test]
fn a_narrower_rule_shadows_only_within_its_own_list() {
    let mut team = lead(
        "allow = [{ tool = 'app.pay', max_calls = 1 }]\nspawns = ['worker']\n\
         [roles.worker]\nallow = ['app:write']",
    );
    team.spawn(Some(0), "worker", None).unwrap();
    assert_eq!(pays(&mut team, 1, &[1.0; 2]), ["allow", "allow"]);
    // The worker's calls went by the rule that costs nothing.
    assert_eq!(pays(&mut team, 0, &[1.0; 2]), ["allow", "budget_spent"]);
}

#[test]
fn an_ask_rule_takes_over_from_a_spent_budget() {
    let mut team = lead("allow = [{ tool = 'app.pay', max_calls = 1 }]\nask = ['app:write']");
    assert_eq!(pays(&mut team, 0, &[1.0; 2]), ["allow", "ask"]);
}

#[test]
fn a_total_may_be_reached_and_not_passed() {
    let mut team = lead("allow = [{ tool = 'app.pay', args.n.max_total = 0.3 }]");
    let words = pays(&mut team, 0, &[0.1, 0.25, 0.2, 0.000001, 0.0]);
    assert_eq!(words, ["allow", "budget_spent", "allow", "budget_spent", "allow"]);
}

#[test]
fn each_total_of_a_rule_counts_apart_and_over_a_whole_list() {
    let mut team =
        lead("allow = [{ tool = 'app.pay', args = { n.max_total = 10, fee.max_total = 3 } }]");
    let mut pay = |n, fee| word(&mut team, 0, "app.pay", json!({ "n": n, "fee": fee }));
    let words = [pay([6, 5], 0), pay([4, 4], 2), pay([0, 0], 2), pay([1, 1], 1)];
    assert_eq!(words, ["budget_spent", "allow", "budget_spent", "allow"]);
}

#[test]
fn a_rule_in_two_layers_is_charged_once_and_for_the_whole_run() {
    let mut team =
        lead("spawns = ['worker']\n[roles.worker]\nallow = [{ tool = 'app.pay', max_calls = 2 }]");
    let workers = [(); 3].map(|()| team.spawn(Some(0), "worker", None).unwrap());
    let words = workers.map(|worker| word(&mut team, worker, "app.pay", json!({})));
    assert_eq!(words, ["allow", "allow", "budget_spent"]);
}

#[test]
fn an_approval_answers_one_ask_and_no_denial() {
    let mut team = lead("ask = [{ tool = 'app.pay', args.n.max = 5 }]\nallow = ['app.look']");
    team.ledger.approval = Some("apr_1".into());
    assert_eq!(word(&mut team, 0, "app.look", json!({})), "allow");
    assert_eq!(pays(&mut team, 0, &[9.0]), ["constraint"]);
    let Verdict::Allow(permit) = team.call(0, "app.pay", json!({ "n": 1 })) else { panic!() };
    assert_eq!(permit.approval(), Some("apr_1"));
    assert_eq!(permit.into_call().args, json!({ "n": 1 }));
    assert_eq!(pays(&mut team, 0, &[1.0]), ["ask"]);
}

#[test]
fn a_request_denies_where_an_earlier_note_only_asked() {
    let mut team = directed("allow = ['app.look']", "allow = ['app.*']", Via::Note);
    assert!(team.examine(2, "app.pay", json!({})).is_matched());
    assert!(team.examine(2, "app.pay", json!({})).refusal().is_some());
    assert_eq!(pays(&mut team, 2, &[1.0]), ["ask"]);
    team.direct(1, 2, Via::Request).unwrap();
    let layers = team.agents[2].grant().layers().len();
    team.direct(1, 2, Via::Note).unwrap();
    team.direct(1, 2, Via::Request).unwrap();
    assert_eq!(team.agents[2].grant().layers().len(), layers);
    assert_eq!(pays(&mut team, 2, &[1.0]), ["outside_reach"]);
}

#[test]
fn the_question_names_the_note_before_any_other_reason_to_ask() {
    let why = |writer| {
        let mut team = directed(writer, "ask = ['app.pay']", Via::Note);
        let Verdict::Ask(question) = team.call(2, "app.pay", json!({})) else { panic!() };
        (question.why.code, question.why.layer.unwrap().role)
    };
    assert_eq!(why("allow = ['app.look']"), (Code::OutsideReach, "writer".into()));
    assert_eq!(why("allow = ['app.pay']"), (Code::NeedsApproval, "worker".into()));
    assert_eq!(why("ask = ['app.pay']"), (Code::NeedsApproval, "worker".into()));
}

#[test]
fn each_layer_gives_its_own_word() {
    let team = directed("deny = ['app.pay']", "allow = ['app.pay']", Via::Request);
    let call = Call { tool: "app.pay".into(), args: json!({}) };
    let Ok(words) =
        layer_by_layer(call, &team.context(2), &team.agents[2], team.marks, &mut Memory::default());
    let says: Vec<_> = words.iter().map(|word| &word.verdict).collect();
    assert!(matches!(says[..], [LayerVerdict::Allow, LayerVerdict::Allow, LayerVerdict::Deny(_)]));
}

#[test]
fn a_matched_call_can_still_be_refused_and_a_refused_one_keeps_its_reason() {
    let team = lead("allow = [{ tool = 'app.pay', args.n = 1 }, 'app.look']");
    let mut examined = [1, 2].map(|n| team.examine(0, "app.pay", json!({ "n": n })));
    assert_eq!(examined.each_ref().map(|each| each.is_matched()), [true, false]);
    assert!(examined[0].has_effect() && examined[0].refusal().is_none());
    assert!(!team.examine(0, "app.look", json!({})).has_effect());
    examined.iter_mut().for_each(|each| each.refuse(Refusal::new(Code::Conflict, "")));
    assert_eq!(
        examined.map(|each| each.refusal().unwrap().code),
        [Code::Conflict, Code::Constraint]
    );
}

#[test]
fn a_grant_holds_no_more_layers_than_its_limit() {
    let mut team = lead("spawns = ['worker']\n[roles.worker]\nallow = ['app.pay']");
    let mut grant = Grant::default();
    for n in 0..=MAX_LAYERS {
        let narrow = json!([{ "tool": "app.pay", "args": { "n": n } }]);
        let worker = team.spawn(Some(0), "worker", Some(&narrow)).unwrap();
        let added = grant.add(team.agents[worker].grant().layers().last().unwrap().clone());
        assert_eq!(added.ok(), (n < MAX_LAYERS).then_some(true));
    }
}

#[test]
fn a_narrowing_names_nothing_outside_the_childs_reach() {
    let mut team =
        lead("allow = ['app.pay']\nspawns = ['worker']\n[roles.worker]\nallow = ['app.look']");
    let refusal = team.spawn(Some(0), "worker", Some(&json!(["app.pay"]))).unwrap_err();
    assert_eq!(refusal.code, Code::Escalation);
}

#[test]
fn a_layer_that_a_reload_brought_does_not_stand_in_for_a_senders() {
    let writer = |allow| directed(allow, "allow = ['app.*']", Via::Request);
    let mut team = writer("allow = ['app.look', 'app.pay']");
    let weak = writer("allow = ['app.look']");
    team.policy = weak.policy;
    team.agents[2] = team.holder(team.chains[2].clone()).unwrap();
    team.direct(1, 2, Via::Request).unwrap();
    assert_eq!(pays(&mut team, 2, &[1.0]), ["outside_reach"]);
    let new = team.agents[2].new_among(weak.agents[1].reach(Via::Request)).unwrap();
    assert!(new.iter().any(|added| added.route.len() == 1));

    let mut grant = team.agents[2].grant().clone();
    for carried in team.agents[2].grant().layers() {
        assert_eq!(grant.add(carried.clone()), Ok(false));
    }
}
