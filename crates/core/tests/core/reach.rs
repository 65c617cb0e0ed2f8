//! The promise, as a property. Random teams are judged by the evaluator and by plain sets of calls,
//! worked out here from the design's rules, and the two must agree.

use std::collections::BTreeSet;

use fastrand::Rng;
use leastwise_core::calls::Verdict;
use leastwise_core::route::Via;
use serde_json::{Value, json};

use crate::team::Team;

const TOOLS: usize = 4;
const AMOUNTS: u64 = 3;
const ROLES: usize = 4;

/// Every call that something permits, as (tool, amount).
type Calls = BTreeSet<(usize, u64)>;

/// One tool, with amounts up to a limit.
#[derive(Clone, Copy)]
struct Rule(usize, u64);

impl Rule {
    fn several(rng: &mut Rng, most: usize) -> Vec<Self> {
        (0..rng.usize(..=most)).map(|_| Self(rng.usize(..TOOLS), rng.u64(..AMOUNTS))).collect()
    }

    fn calls(rules: &[Self]) -> Calls {
        rules.iter().flat_map(|rule| (0..=rule.1).map(|amount| (rule.0, amount))).collect()
    }

    fn toml(rules: &[Self]) -> String {
        rules
            .iter()
            .map(|Self(tool, max)| format!("{{ tool = 'app.t{tool}', args.amount.max = {max} }},"))
            .collect()
    }

    fn json(rules: &[Self]) -> Value {
        let rule = |Self(tool, max): &Self| {
            let args = json!({ "amount": { "max": max } });
            json!({ "tool": format!("app.t{tool}"), "args": args })
        };
        rules.iter().map(rule).collect()
    }
}

struct Role {
    allow: Vec<Rule>,
    delegates: Vec<Rule>,
    deny: Option<usize>,
    spawns: Vec<usize>,
}

impl Role {
    fn random(rng: &mut Rng) -> Self {
        let deny = (rng.u8(..4) == 0).then(|| rng.usize(..TOOLS));
        // Each tool is delegated by name, as loading demands, and often for less than others use.
        let mut delegates: Vec<Rule> =
            (0..TOOLS).map(|tool| Rule(tool, rng.u64(..AMOUNTS))).collect();
        let mut allow = Rule::several(rng, 6);
        [&mut allow, &mut delegates]
            .into_iter()
            .for_each(|rules| rules.retain(|rule| Some(rule.0) != deny));
        Self { allow, delegates, deny, spawns: (0..ROLES).filter(|_| rng.bool()).collect() }
    }

    fn reach(&self, roles: &[Self]) -> Calls {
        let spawned = self.spawns.iter().flat_map(|role| Rule::calls(&roles[*role].allow));
        let all =
            Rule::calls(&self.allow).into_iter().chain(Rule::calls(&self.delegates)).chain(spawned);
        all.filter(|(tool, _)| Some(*tool) != self.deny).collect()
    }
}

fn policy(roles: &[Role]) -> String {
    let tools = (0..TOOLS).map(|tool| {
        format!("servers.app.tools.t{tool} = {{ effect = 'read', other = ['amount'] }}\n")
    });
    let roles = roles.iter().enumerate().map(|(index, role)| {
        let spawns: String = role.spawns.iter().map(|role| format!("'r{role}',")).collect();
        let deny = role.deny.map(|tool| format!("'app.t{tool}'")).unwrap_or_default();
        let (allow, delegates) = (Rule::toml(&role.allow), Rule::toml(&role.delegates));
        format!(
            "roles.r{index} = {{ entry = 'trusted', spawns = [{spawns}], allow = [{allow}], \
             delegates = [{delegates}], deny = [{deny}] }}\n"
        )
    });
    ["version = 1\n".to_owned()].into_iter().chain(tools).chain(roles).collect()
}

/// An agent's role, and what everyone who has directed it may all cause.
struct Modelled {
    role: usize,
    limit: Calls,
}

/// Plays one random team, and returns how many calls its roles allowed and its limits forbade.
fn play(seed: u64, with_messages: bool) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let roles: Vec<Role> = (0..ROLES).map(|_| Role::random(rng)).collect();
    let mut team = Team::new(policy(&roles)).unwrap();
    let everything: Calls =
        (0..TOOLS).flat_map(|tool| (0..AMOUNTS).map(move |amount| (tool, amount))).collect();
    team.spawn(None, "r0", None).unwrap();
    let mut model = vec![Modelled { role: 0, limit: everything.clone() }];

    for _ in 0..20 {
        let (actor, other) = (rng.usize(..model.len()), rng.usize(..model.len()));
        let reach = &model[actor].limit & &roles[model[actor].role].reach(&roles);
        if with_messages && rng.bool() {
            team.direct(actor, other, if rng.bool() { Via::Request } else { Via::Note }).unwrap();
            model[other].limit = &model[other].limit & &reach;
            continue;
        }
        let (role, narrow) =
            (rng.usize(..ROLES), (rng.u8(..3) == 0).then(|| Rule::several(rng, 5)));
        if team
            .spawn(Some(actor), &format!("r{role}"), narrow.as_deref().map(Rule::json).as_ref())
            .is_ok()
        {
            assert!(
                roles[model[actor].role].spawns.contains(&role),
                "seed {seed}: a spawn without an edge"
            );
            model.push(Modelled {
                role,
                limit: &reach & &narrow.as_deref().map_or(everything.clone(), Rule::calls),
            });
        }
    }

    let mut held_back = 0;
    for (index, agent) in model.iter().enumerate() {
        let own = Rule::calls(&roles[agent.role].allow);
        for call in &everything {
            let verdict =
                team.call(index, &format!("app.t{}", call.0), json!({ "amount": call.1 }));
            let expected = own.contains(call) && agent.limit.contains(call);
            assert_eq!(
                matches!(verdict, Verdict::Allow(_)),
                expected,
                "seed {seed}, agent {index}, call {call:?}: {verdict:?}"
            );
            held_back += usize::from(own.contains(call) && !expected);
        }
    }
    held_back
}

#[test]
fn no_spawns_and_narrowings_permit_a_call_that_an_ancestors_reach_forbids() {
    let held_back: usize = (0..40).map(|seed| play(seed, false)).sum();
    assert!(held_back > 130, "only {held_back} calls put the limits to the test");
}

#[test]
fn no_messages_permit_a_call_that_anyone_who_directed_the_agent_could_not_cause() {
    let held_back: usize = (1000..1040).map(|seed| play(seed, true)).sum();
    assert!(held_back > 130, "only {held_back} calls put the limits to the test");
}

#[test]
fn spawning_never_multiplies_a_budget() {
    let policy = "version = 1
        servers.app.tools.pay = { effect = 'write' }
        roles.payer = { entry = 'trusted', spawns = ['payer'],
            allow = [{ tool = 'app.pay', max_calls = 3 }] }";
    let mut team = Team::new(policy.into()).unwrap();
    let mut agent = team.spawn(None, "payer", None).unwrap();
    let mut allowed = 0;
    for _ in 0..6 {
        allowed += usize::from(matches!(team.call(agent, "app.pay", json!({})), Verdict::Allow(_)));
        agent = team.spawn(Some(agent), "payer", None).unwrap();
    }
    assert_eq!(allowed, 3);
}
