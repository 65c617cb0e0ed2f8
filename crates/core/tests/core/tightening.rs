//! Layers only tighten, as a property: no mark, and no layer that a narrowing, a message or a read
//! adds, makes any verdict milder.

use fastrand::Rng;
use leastwise_core::calls::Verdict;
use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use leastwise_core::trust::answers::{Covered, Offer};
use leastwise_core::trust::sources::Fact;
use serde_json::{Value, json};

use crate::team::{Memory, Team};

const ROLES: usize = 4;
const TOOLS: [&str; 6] = ["look", "search", "save", "mail", "wipe", "fetch"];
const TARGETS: [&str; 6] = [
    "a@one.test",
    "b@two.test",
    "c@three.test",
    "/p/a.txt",
    "/p/.git/config",
    "https://docs.test/next",
];
const PROFILE: &str = "version = 1
    [servers.app.tools]
    look = { effect = 'read', targets.to = 'thing' }
    search = { effect = 'read', targets.to = 'thing', outward = true }
    save = { effect = 'write', targets.to = 'path', outward = false }
    mail = { effect = 'write', targets.to = 'address', content = ['text'], makes = 'to' }
    fetch = { effect = 'write', targets.to = 'url', fetches = true }
    wipe = { effect = 'critical', targets.to = 'thing' }
    [roles]\n";

fn rule(rng: &mut Rng, tool: &str) -> Value {
    let mut rule = json!({ "tool": format!("app.{tool}") });
    let constraints = [
        json!(TARGETS[rng.usize(..TARGETS.len())]),
        json!({ "domain": "one.test" }),
        json!({ "under": "/p" }),
        json!({ "max_len": 99 }),
    ];
    if let Some(constraint) = constraints.get(rng.usize(..7)) {
        rule["args"] = json!({ "to": constraint });
    }
    if let Some(tainted) = ["allow", "vouched", "requested", "ask", "deny"].get(rng.usize(..12)) {
        rule["tainted"] = json!(tainted);
    }
    if rule.get("tainted").is_none_or(|it| it == "vouched") {
        let sources: &[&str] = match tool {
            "save" => &["inward"],
            "mail" => &["made", "role:r1", "cited"],
            "fetch" => &["site"],
            _ => &[],
        };
        let sources = Vec::from_iter(sources.iter().filter(|_| rng.bool()));
        if !sources.is_empty() {
            rule["vouch"] = json!(sources);
        }
        if tool == "mail" && rng.u8(..4) == 0 {
            rule["own"] = json!({ "address": { "domain": "three.test" } });
        }
    }
    rule
}

fn rules(rng: &mut Rng) -> Vec<Value> {
    let mut tools = Vec::from_iter(TOOLS.into_iter().chain(TOOLS).filter(|_| rng.bool()));
    rng.shuffle(&mut tools);
    tools.into_iter().map(|tool| rule(rng, tool)).collect()
}

fn toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(toml)).join(",")),
        Value::Object(fields) => {
            let pairs = fields.iter().map(|(key, item)| format!("{key}={}", toml(item)));
            format!("{{{}}}", Vec::from_iter(pairs).join(","))
        }
        other => other.to_string(),
    }
}

fn policy(rng: &mut Rng) -> String {
    let names = Vec::from_iter((0..ROLES).map(|role| format!("r{role}")));
    let role = |name: &String| {
        // Loading demands that each tool beneath a role is in its reach by name.
        let delegates = TOOLS.map(|tool| rule(rng, tool));
        let role = json!({
            "entry": "trusted",
            "spawns": [names[rng.usize(..ROLES)]],
            "allow": rules(rng),
            "delegates": delegates,
        });
        format!("{name} = {}\n", toml(&role))
    };
    [PROFILE.to_owned()].into_iter().chain(names.iter().map(role)).collect()
}

fn answer(tool: &str, kind: &str, private: bool) -> Offer {
    let (tool, kind, value) = (tool.into(), kind.into(), "/p/a.txt".into());
    let covers = vec![Covered::Target { tool, kind, value, within: Default::default() }];
    Offer { covers, private, run_only: false }
}

/// How strict the verdict on each possible call is, in a run that has spent nothing.
fn verdicts(team: &mut Team, agent: usize, marks: Marks) -> Vec<u8> {
    let calls = TOOLS.into_iter().flat_map(|tool| TARGETS.map(|to| (tool, to)));
    let verdict = |(tool, to)| {
        team.marks = marks;
        team.ledger = Memory::default();
        team.ledger.requests.push("Write to b@two.test about docs.test".into());
        team.ledger.facts.insert(Fact::OnItsSite("docs.test/next".into()));
        team.ledger.facts.insert(Fact::Read("news.test/a".into()));
        team.ledger.told.push(["ag_0", "r1", "address", "a@one.test"]);
        team.result(0, "app.mail", &json!({ "to": "c@three.test" }), &Value::Null);
        team.ledger.answers =
            vec![answer("app.search", "thing", true), answer("app.mail", "address", false)];
        let mut args = json!({ "to": to });
        if tool == "mail" && to == "b@two.test" {
            args["text"] = json!("https://news.test/a");
        }
        match team.call(agent, &format!("app.{tool}"), args) {
            Verdict::Allow(_) => 0,
            Verdict::Ask(_) => 1,
            Verdict::Deny(_) => 2,
        }
    };
    calls.map(verdict).collect()
}

/// Fails if any verdict became milder, and counts those that became stricter.
fn tightened(before: &[u8], after: &[u8], what: &str) -> usize {
    let pairs = || before.iter().zip(after);
    assert!(pairs().all(|(was, is)| is >= was), "{what}: {before:?} became {after:?}");
    pairs().filter(|(was, is)| is > was).count()
}

#[test]
fn no_mark_and_no_added_layer_makes_a_verdict_milder() {
    // By marks, narrowings, requests, notes and reports.
    let mut stricter = [0; 5];
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let mut team = Team::new(policy(rng)).unwrap();
        team.spawn(None, "r0", None).unwrap();
        for _ in 0..12 {
            let (from, to) = (rng.usize(..team.agents.len()), rng.usize(..team.agents.len()));
            let marks = Marks { tainted: rng.u8(..4) > 0, private: rng.u8(..4) == 0 };
            let (step, what) = (rng.usize(..5), format!("seed {seed}"));
            let (before, after) = match step {
                0 => {
                    let fewer = Marks { tainted: false, private: marks.private && rng.bool() };
                    (verdicts(&mut team, to, fewer), verdicts(&mut team, to, marks))
                }
                1 => {
                    let parent = &team.policy.roles[&team.agents[from].role];
                    let role = parent.spawns.keys().next().unwrap().clone();
                    let plain = team.spawn(Some(from), &role, None);
                    let narrowed = team.spawn(Some(from), &role, Some(&json!(rules(rng))));
                    let (Ok(plain), Ok(narrowed)) = (plain, narrowed) else { continue };
                    (verdicts(&mut team, plain, marks), verdicts(&mut team, narrowed, marks))
                }
                _ => {
                    // A sender of any role, so that its reach is one that the receiver hasn't met.
                    let from = team.spawn(None, &format!("r{}", rng.usize(..ROLES)), None).unwrap();
                    let before = verdicts(&mut team, to, marks);
                    let by = [Via::Request, Via::Note, Via::Report][step - 2];
                    team.direct(from, to, by).unwrap();
                    (before, verdicts(&mut team, to, marks))
                }
            };
            stricter[step] += tightened(&before, &after, &what);
        }
    }
    assert!(stricter.iter().all(|count| *count > 0), "some step tested nothing: {stricter:?}");
}
