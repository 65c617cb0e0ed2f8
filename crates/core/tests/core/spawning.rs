//! Who may be spawned, for how long, and with which layers.

use std::time::Duration;

use leastwise_core::authority::spawn::{Issued, Origin, Spawn};
use leastwise_core::authority::token;
use leastwise_core::policy::Level;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::route::Via;
use leastwise_core::signing::jws::Signatory;
use serde_json::json;

use crate::team::{NOW, Team};
use crate::{led, word};

const POLICY: &str = "
    tasks.ask.inputs = { type = 'object' }
    servers.app.tools = { look.effect = 'read', pay.effect = 'write', wipe.effect = 'critical' }
    [roles.lead]
    entry = 'trusted'
    level = 'verified_worker'
    ttl = '10m'
    max_depth = 3
    spawns = ['worker', 'lead']
    requests = { desk = ['ask'], worker = ['ask'] }
    delegates = ['app.wipe']
    [roles]
    worker = { ttl = '5m', max_depth = 1, spawns = ['worker'], allow = ['app.look', 'app.pay'] }
    desk = { service = true, ttl = '1h' }
    other_desk = { service = true }
    looker = { entry = 'trusted', allow = ['app.look'] }
";

fn issue(team: &Team, origin: Origin, role: &str, millis: Option<u64>) -> Result<Issued, Refusal> {
    let spawn = Spawn {
        origin,
        role,
        task: None,
        ttl: millis.map(Duration::from_millis),
        id: "ag_new",
        key: team.root.derive("ag_new").public(),
        own_key: false,
        credential_digest: "",
        observing: false,
    };
    spawn.issue(&team.policy, &team.disk, &Signatory::Held(team.key(0)), NOW)
}

fn code<T>(outcome: Result<T, Refusal>) -> Option<Code> {
    outcome.err().map(|refusal| refusal.code)
}

#[test]
fn a_run_starts_only_at_an_entry_and_with_its_parameters() {
    let mut team = led(POLICY);
    assert_eq!(code(team.spawn(None, "worker", None)), Some(Code::NotAnEntry));
    assert_eq!(code(team.spawn(None, "nobody", None)), Some(Code::UnknownRole));
    team.params.insert("repo".into(), "a".into());
    assert_eq!(code(team.spawn(None, "lead", None)), Some(Code::BadParams));
}

#[test]
fn a_child_is_of_a_listed_role_and_no_higher_than_its_parent_may_grant() {
    let mut team = led(POLICY);
    assert_eq!(code(team.spawn(Some(0), "desk", None)), Some(Code::Escalation));
    assert_eq!(code(team.spawn(Some(0), "lead", None)), None);
    team.agents[0].max_grant = Level::UnverifiedWorker;
    assert_eq!(code(team.spawn(Some(0), "lead", None)), Some(Code::Escalation));
    assert_eq!(code(team.spawn(Some(0), "worker", None)), None);
}

#[test]
fn a_caller_starts_only_a_service_that_it_may_ask() {
    let team = led(POLICY);
    let caller = Origin::Caller(&team.agents[0]);
    let codes = ["desk", "other_desk", "worker"].map(|role| code(issue(&team, caller, role, None)));
    assert_eq!(codes, [None, Some(Code::NoEdge), Some(Code::NoEdge)]);
    assert_eq!(caller.parent().unwrap().id, "ag_0");
    assert!(Origin::Host { run: "run", params: &team.params }.parent().is_none());
}

#[test]
fn a_life_is_the_shortest_of_the_roles_the_parents_and_what_was_asked() {
    let team = led(POLICY);
    let parent = &team.agents[0];
    let (child, service) = (Origin::Parent { parent, narrow: None }, Origin::Caller(parent));
    for (origin, role, asked, millis, seconds) in [
        (child, "worker", None, 300_000, 300),
        (child, "worker", Some(900_000), 300_000, 300),
        (child, "worker", Some(2001), 2001, 3),
        (service, "desk", None, 600_000, 600),
    ] {
        let Issued { link, expires, .. } = issue(&team, origin, role, asked).unwrap();
        let token = token::verify([team.chains[0].clone(), vec![link]].concat(), &team.roots());
        let token = token.unwrap();
        assert_eq!(expires, NOW + millis);
        assert_eq!((token.holder().iat, token.holder().exp), (NOW / 1000, NOW / 1000 + seconds));
    }
}

#[test]
fn depth_is_the_least_that_any_role_above_leaves() {
    for (roles, allowed) in [(["worker"; 4], 2), (["lead"; 4], 3)] {
        let mut team = led(POLICY);
        for (parent, role) in roles.iter().enumerate().take(allowed + 1) {
            let expected = (parent == allowed).then_some(Code::TooDeep);
            assert_eq!(code(team.spawn(Some(parent), role, None)), expected, "{role} {parent}");
        }
    }
}

#[test]
fn a_runs_parameters_bind_the_rules_of_every_agent_in_it() {
    let policy = "version = 1
        servers.app.tools.look = { effect = 'read', other = ['repo'] }
        roles.lead = { entry = 'trusted', params.repo = 'string', spawns = ['worker'] }
        roles.worker.allow = [{ tool = 'app.look', args.repo = '${repo}' }]";
    let mut team = Team::new(policy.into()).unwrap();
    team.params.insert("repo".into(), "a".into());
    team.spawn(None, "lead", None).unwrap();
    team.spawn(Some(0), "worker", None).unwrap();
    let words = ["a", "b"].map(|repo| word(&mut team, 1, "app.look", json!({ "repo": repo })));
    assert_eq!(words, ["allow", "constraint"]);
}

#[test]
fn a_narrowing_names_only_what_both_the_child_and_its_parent_reach() {
    let mut team = led(POLICY);
    let narrowed =
        |team: &mut Team, tool| code(team.spawn(Some(0), "worker", Some(&json!([tool]))));
    assert_eq!(narrowed(&mut team, "app.wipe"), Some(Code::Escalation));
    assert_eq!(narrowed(&mut team, "app.pay"), None);
    let looker = team.spawn(None, "looker", None).unwrap();
    team.direct(looker, 0, Via::Request).unwrap();
    assert_eq!(narrowed(&mut team, "app.pay"), Some(Code::Escalation));
    assert_eq!(narrowed(&mut team, "app.look"), None);
}

#[test]
fn a_narrowing_cannot_name_what_the_child_denies_to_its_own_children() {
    let mut team = led("
        servers.app.tools.pay.effect = 'write'
        roles.lead = { entry = 'trusted', spawns = ['middle'], delegates = ['app.pay'] }
        roles.middle = { spawns = ['payer'], deny = ['app.pay'] }
        roles.payer.allow = ['app.pay']
    ");
    let narrow = json!(["app.pay"]);
    assert_eq!(code(team.spawn(Some(0), "middle", Some(&narrow))), Some(Code::Escalation));
}

#[test]
fn a_child_inherits_what_its_parent_took_on_before_the_spawn_and_not_after() {
    let mut team = led(POLICY);
    let early = team.spawn(Some(0), "worker", None).unwrap();
    let looker = team.spawn(None, "looker", None).unwrap();
    team.direct(looker, 0, Via::Request).unwrap();
    let late = team.spawn(Some(0), "worker", None).unwrap();
    let grandchild = team.spawn(Some(late), "worker", None).unwrap();
    let words = [early, late, grandchild].map(|agent| word(&mut team, agent, "app.pay", json!({})));
    assert_eq!(words, ["allow", "outside_reach", "outside_reach"]);
    let token = token::verify(team.chains[grandchild].clone(), &team.roots()).unwrap();
    assert!(token.holder().layers.added.is_empty(), "an earlier link holds that layer");
}

#[test]
fn the_layers_taken_on_later_are_counted_and_named_by_a_digest() {
    let mut team = led(POLICY);
    let mut seen = vec![team.agents[0].later.clone()];
    for role in ["looker", "lead"] {
        let sender = team.spawn(None, role, None).unwrap();
        team.direct(sender, 0, Via::Request).unwrap();
        seen.push(team.agents[0].later.clone());
    }
    assert_eq!(Vec::from_iter(seen.iter().map(|later| later.count)), [0, 1, 2]);
    assert_ne!(seen[1].digest, seen[2].digest);
}

#[test]
fn an_edit_of_the_policy_takes_rights_from_a_live_agent_and_gives_it_none() {
    let mut team = led(POLICY);
    team.spawn(Some(0), "worker", Some(&json!(["app.look", "app.pay"]))).unwrap();
    let renamed = POLICY.replace("'worker'", "'w'").replace("worker = ", "w = ");
    for (policy, expected) in [
        (POLICY.replace("'app.pay'", "'app.wipe'"), ["allow", "not_allowed", "not_allowed"]),
        (renamed, ["not_allowed"; 3]),
    ] {
        team.policy = led(&policy).policy;
        team.agents[1] = team.holder(team.chains[1].clone()).unwrap();
        let tools = ["app.look", "app.pay", "app.wipe"];
        assert_eq!(tools.map(|tool| word(&mut team, 1, tool, json!({}))), expected);
    }
}
