//! What the agents of some runs were allowed to do, and did.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use leastwise_core::messages::envelope::MessageKind;
use leastwise_core::policy::rule::server_of;
use leastwise_core::policy::{Params, Policy, Role, WrittenRule};
use leastwise_core::record::{Details, Event, Received, Verdict};
use serde::Deserialize;
use serde_json::Value;

pub struct RecordedCall {
    pub run: String,
    pub tool: String,
    pub args: Value,
    pub tainted: bool,
}

#[derive(Default)]
pub struct Usage {
    pub roles: BTreeSet<String>,
    /// By role.
    pub calls: BTreeMap<String, Vec<RecordedCall>>,
    /// By role and edge: whether only tainted agents took it.
    pub edges: BTreeMap<(String, String), bool>,
    pub params: HashMap<String, Params>,
    /// By the child's role: the tools, groups and servers that a `narrow` named.
    narrowed: BTreeMap<String, BTreeSet<String>>,
    /// By role: the roles of the agents that came to carry its reach.
    directs: BTreeMap<String, BTreeSet<String>>,
    /// By role.
    spawns: BTreeMap<String, BTreeSet<String>>,
    /// By agent: the roles whose reach it carries.
    directors: HashMap<String, BTreeSet<String>>,
    role_of: HashMap<String, String>,
}

pub(super) fn spawn(to: &str) -> String {
    format!("spawns {to}")
}

pub(super) fn note(to: &str) -> String {
    format!("notes to {to}")
}

pub(super) fn report(to: &str) -> String {
    format!("reports to {to}")
}

pub(super) fn request(to: &str, task: &str) -> String {
    format!("requests {task} of {to}")
}

/// Whether `other`'s own rules are part of a role's reach.
fn lends_to(name: &str, role: &Role, other: &str) -> bool {
    name == other || role.spawns.contains_key(other) || role.delegate_roles.contains_key(other)
}

fn is_named(names: &BTreeSet<String>, written: &WrittenRule) -> bool {
    let is_group =
        |name: &str| name.contains([':', '*']) && server_of(name) == server_of(&written.name);
    names.iter().any(|name| is_group(name) || written.rule.tools.contains(name))
}

impl Usage {
    /// Records must come in their order. What was refused, or never approved, counts for nothing.
    pub fn add(&mut self, event: &Event) {
        let (run, details) = (event.run.clone().unwrap_or_default(), &event.details);
        if let Details::Run(opened) = details {
            let params = Params::deserialize(&opened.params).unwrap_or_default();
            self.params.insert(run.clone(), params);
        }
        if details.verdict() != Some(Verdict::Allow) {
            return;
        }
        let role_of = |agent: &str| self.role_of.get(agent).cloned().unwrap_or_default();
        let agent = event.agent.as_deref().unwrap_or_default();
        let actor = role_of(agent);
        let (director, directed, edge, tainted) = match details {
            Details::Spawn(spawned) => {
                let role = spawned.role.clone().unwrap_or_default();
                self.roles.insert(role.clone());
                let names = (spawned.narrow.as_array().into_iter().flatten())
                    .filter_map(|rule| rule.get("tool").unwrap_or(rule).as_str().map(String::from));
                self.narrowed.entry(role.clone()).or_default().extend(names);
                self.role_of.insert(event.id.clone(), role.clone());
                self.spawns.entry(actor).or_default().insert(role.clone());
                (agent, event.id.as_str(), spawn(&role), spawned.marks.tainted)
            }
            Details::Message(sent) => {
                let receiver = sent.to.as_deref().unwrap_or_default();
                let to = role_of(receiver);
                let edge = match sent.message {
                    Some(MessageKind::Note) => note(&to),
                    Some(MessageKind::Request) => {
                        request(&to, sent.task.as_deref().unwrap_or_default())
                    }
                    Some(MessageKind::Report) => report(&to),
                    Some(MessageKind::Reply) | None => return,
                };
                (agent, receiver, edge, sent.marks.tainted)
            }
            Details::Receive(taken) => match taken.message {
                Some(Received::Memory | Received::Message(MessageKind::Report)) => {
                    (taken.from.as_deref().unwrap_or_default(), agent, String::new(), false)
                }
                _ => return,
            },
            Details::Call(call) => {
                let (tool, args) = (call.tool.clone(), call.args.clone());
                let call = RecordedCall { run, tool, args, tainted: call.marks.tainted };
                return self.calls.entry(actor).or_default().push(call);
            }
            _ => return,
        };
        let role = self.role_of.get(director).cloned().unwrap_or_default();
        *self.edges.entry((role.clone(), edge)).or_insert(true) &= tainted;
        // By agent, since joining the edges of different runs would keep a chain that none took.
        let mut passed = self.directors.get(director).cloned().unwrap_or_default();
        passed.insert(role);
        for above in &passed {
            let below = self.role_of.get(directed).cloned();
            self.directs.entry(above.clone()).or_default().extend(below);
        }
        self.directors.entry(directed.into()).or_default().extend(passed);
    }

    /// Whether one of `owner`'s own rules is needed for more than its own calls: a `narrow` named
    /// it, its `own` vouches to a role beneath, or it is how a role reached a call of another that
    /// it directed.
    pub(super) fn is_needed(&self, policy: &Policy, owner: &str, written: &WrittenRule) -> bool {
        let directed = self.directed_by(owner).into_iter().filter(|other| *other != owner);
        let mut beneath = directed.filter_map(|other| self.calls.get(other)).flatten();
        self.narrowed.get(owner).is_some_and(|names| is_named(names, written))
            || !written.rule.own.is_empty()
                && beneath.any(|call| written.rule.tools.contains(&call.tool))
            || policy.roles.iter().any(|(name, role)| {
                lends_to(name, role, owner) && self.leans_on(name, role, written)
            })
    }

    /// Whether a role directed another, whose own rules are not in its reach, to use one of this
    /// rule's tools.
    pub(super) fn leans_on(&self, name: &str, role: &Role, written: &WrittenRule) -> bool {
        let others =
            self.directed_by(name).into_iter().filter(|other| !lends_to(name, role, other));
        let uses = |other: &str| {
            self.calls
                .get(other)
                .into_iter()
                .flatten()
                .any(|call| written.rule.tools.contains(&call.tool))
        };
        others.into_iter().any(|other| {
            uses(other) || self.narrowed.get(other).is_some_and(|names| is_named(names, written))
        })
    }

    /// The roles that one directed, through any chain, and all that can still be spawned beneath
    /// it, without which the policy wouldn't load.
    pub(super) fn directed_by<'a>(&'a self, role: &'a str) -> BTreeSet<&'a str> {
        let (mut found, mut waiting) = (BTreeSet::new(), vec![role]);
        while let Some(role) = waiting.pop() {
            waiting.extend(
                self.spawns
                    .get(role)
                    .into_iter()
                    .flatten()
                    .map(String::as_str)
                    .filter(|next| found.insert(*next)),
            );
        }
        found.extend(self.directs.get(role).into_iter().flatten().map(String::as_str));
        found
    }
}
