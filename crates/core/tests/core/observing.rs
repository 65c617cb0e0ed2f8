//! An observed run gets the verdicts of an enforced one, and they are waived.

use leastwise_core::authority::token;
use leastwise_core::calls::Verdict;
use leastwise_core::refusal::Code;
use serde_json::{Value, json};

use super::team::Team;
use super::word;

const POLICY: &str = "
    version = 1
    [servers.app.tools]
    look = { effect = 'read', other = ['what'] }
    save = { effect = 'write', targets = { path = 'path' }, content = ['text'] }
    pay = { effect = 'write', other = ['sum'] }
    wipe = { effect = 'critical' }
    [roles.lead]
    entry = 'trusted'
    allow = ['app.look', { tool = 'app.pay', args.sum.max_total = 10 }]
    ask = ['app.wipe']
    [roles.stranger]
    allow = ['app.look']
    [roles.program]
    command = ['true']
";

/// An enforced lead, and an observed one.
fn leads() -> Team {
    let mut team = Team::new(POLICY.into()).unwrap();
    team.spawn(None, "lead", None).unwrap();
    team.observing = true;
    team.spawn(None, "lead", None).unwrap();
    team
}

/// What an allowed call would have had, in the words of `word`.
fn would(team: &mut Team, agent: usize, tool: &str, args: Value) -> &'static str {
    let Verdict::Allow(permit) = team.call(agent, tool, args) else { panic!("{tool} stopped") };
    permit.waived().map_or("allow", |it| if it.asks { "ask" } else { it.refusal.code.name() })
}

#[test]
fn what_is_waived_is_the_verdict_that_an_enforced_agent_gets() {
    let mut team = leads();
    let calls = [
        ("app.look", json!({}), "allow"),
        ("app.wipe", json!({}), "ask"),
        ("app.save", json!({ "path": "/a", "text": "/etc/team/policy.toml" }), "not_allowed"),
        ("app.look", json!({ "other": 1 }), "undeclared_argument"),
        ("app.pay", json!({ "sum": "all" }), "constraint"),
        ("app.new", json!({ "any": "x" }), "unknown_tool"),
    ];
    for (tool, args, verdict) in calls {
        assert_eq!(word(&mut team, 0, tool, args.clone()), verdict);
        assert_eq!(would(&mut team, 1, tool, args), verdict);
    }
}

#[test]
fn a_call_that_goes_over_a_budget_spends_it() {
    let mut team = leads();
    let pay = |sum| would(&mut team, 1, "app.pay", json!({ "sum": sum }));
    assert_eq!([6, 6, 1].map(pay), ["allow", "budget_spent", "budget_spent"]);
}

#[test]
fn no_earlier_refusal_hides_one_that_stands() {
    let mut team = leads();
    let calls = [
        ("app.save", json!({ "path": "/etc/team/policy.toml" }), "protected_path"),
        ("app.new", json!({ "deep": [{ "file": "policy.toml" }] }), "protected_path"),
        ("app.look", json!({ "url": "file:///etc/team/policy.toml" }), "protected_path"),
        ("app.save", json!([]), "malformed"),
        ("nobody.new", json!({}), "unknown_tool"),
        ("app.*", json!({}), "unknown_tool"),
        ("sandbox.exec", json!({ "language": "bash", "code": "" }), "not_allowed"),
        ("sandbox:egress", json!({}), "not_allowed"),
        ("leastwise.memory_read", json!({ "key": "k" }), "not_allowed"),
    ];
    for (tool, args, code) in calls {
        assert_eq!(word(&mut team, 1, tool, args), code, "{tool}");
    }
    // What the policy itself allows is not searched for paths.
    assert_eq!(would(&mut team, 1, "app.look", json!({ "what": "policy.toml" })), "allow");
}

#[test]
fn only_the_first_link_sets_the_mode() {
    let mut team = leads();
    let code = |outcome: Result<_, leastwise_core::refusal::Refusal>| outcome.unwrap_err().code;
    assert_eq!(code(team.spawn(Some(0), "stranger", None)), Code::Escalation);
    assert_eq!(code(team.spawn(Some(1), "program", None)), Code::Escalation);
    team.observing = false;
    let child = team.spawn(Some(1), "stranger", None).unwrap();
    assert_eq!([0, 1, child].map(|at| team.agents[at].is_observed()), [false, true, true]);

    let works = |at: usize| [false, true].map(|mode| team.agents[at].check_mode(mode).is_ok());
    assert_eq!([works(0), works(child)], [[true, true], [false, true]]);
}

#[test]
fn a_later_link_cannot_say_that_its_run_is_observed() {
    let mut team = super::led("roles.lead = { entry = 'trusted', spawns = ['lead'] }");
    let child = team.spawn(Some(0), "lead", None).unwrap();
    let chain = team.chains[child].clone();
    let verified = token::verify(chain.clone(), &team.roots()).unwrap();
    let mut claims = json!(verified.holder());
    let mut with = |observed: bool| {
        claims["observed"] = observed.into();
        let link = team.key(0).sign(token::TYPE, &claims).unwrap();
        team.holder(vec![chain[0].clone(), link]).err().map(|refusal| refusal.code)
    };
    assert_eq!([with(false), with(true)], [None, Some(Code::BadToken)]);
}
