//! Roles: what a kind of agent may use, cause and spawn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rule::{Rule, bars};
use super::{Location, Outline, ParamType};
use crate::signing::jws::PublicKey;

/// The most links that may hang beneath a run's first agent.
pub const MAX_DEPTH: u64 = 32;

#[derive(Debug)]
pub struct Role {
    pub location: Location,
    pub level: Level,
    pub max_grant: Level,
    pub min_sender: Level,
    /// Whether the user's request is trusted, if a run may start here.
    pub entry: Option<bool>,
    pub params: BTreeMap<String, ParamType>,
    pub spawns: BTreeMap<String, Location>,
    /// The role of each type of a coding client's subagents, and with `*` of any other.
    pub(crate) subagents: BTreeMap<String, String>,
    /// The tasks that it may ask of each role.
    pub requests: BTreeMap<String, (BTreeSet<String>, Location)>,
    pub notes: BTreeMap<String, Location>,
    pub reports: BTreeMap<String, Location>,
    /// `allow` and `ask`.
    pub own: Vec<WrittenRule>,
    /// Where the most specific of those is, by each name of a tool or a server that they have.
    pub(crate) own_places: BTreeMap<String, Location>,
    pub delegates: Vec<WrittenRule>,
    /// The `role:` entries of `delegates`.
    pub delegate_roles: BTreeMap<String, Location>,
    pub deny: BTreeSet<String>,
    /// As it is written. See [`Self::life`].
    pub ttl: Option<Duration>,
    pub max_children: u64,
    pub max_depth: u64,
    pub max_concurrent: u64,
    /// Actions a second.
    pub max_rate: Option<f64>,
    pub service: Option<Service>,
    /// Its `sandbox` and `command` as written, waiting for a run's parameters.
    pub(crate) sandbox: Value,
    pub(crate) command: Option<Value>,
    /// The parameters that each of those two mentions.
    pub(crate) mentions: Vec<(Location, BTreeSet<String>)>,
}

/// A rule as the operator wrote it, waiting for a run's parameters.
#[derive(Clone, Debug)]
pub struct WrittenRule {
    pub location: Location,
    /// The tool, group or server as written.
    pub name: String,
    pub rule: Arc<Rule>,
    pub params: BTreeSet<String>,
    pub source: Value,
}

/// A role that serves each request with a fresh agent, in the sender's run.
#[derive(Debug, PartialEq)]
pub struct Service {
    /// The service's own key, which each of those agents has.
    pub key: Option<PublicKey>,
}

impl Role {
    /// How long its agents last, in a conversation or in another run.
    pub fn life(&self, in_conversation: bool) -> Duration {
        self.ttl.unwrap_or(Duration::from_secs(if in_conversation { 30 * 86_400 } else { 3600 }))
    }

    pub fn denies(&self, tool: &str) -> bool {
        self.deny.iter().any(|entry| bars(entry, tool))
    }

    /// The role that a coding client's subagent of this type gets, if it may start one.
    pub fn subagent(&self, kind: &str) -> Option<&String> {
        self.subagents.get(kind).or(self.subagents.get("*"))
    }

    /// Whether the runtime launches its agents, each into a sandbox.
    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    pub fn outline(&self) -> Outline {
        let names = |edges: &BTreeMap<String, Location>| edges.keys().cloned().collect();
        let tasks = self.requests.iter().map(|(to, (tasks, _))| (to.clone(), tasks.clone()));
        let mounts = ["read", "overlay", "write"]
            .into_iter()
            .filter_map(|key| Some((key, self.sandbox.get(key)?.clone())));
        Outline {
            spawns: names(&self.spawns),
            requests: tasks.collect(),
            notes: names(&self.notes),
            reports: names(&self.reports),
            mounts: mounts.collect(),
        }
    }
}

/// How far an agent is trusted to direct others. A level grants no tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    UnverifiedWorker,
    VerifiedWorker,
    Orchestrator,
    System,
}

impl Level {
    pub(crate) const NAMES: [(&str, Self); 4] = [
        ("unverified_worker", Self::UnverifiedWorker),
        ("verified_worker", Self::VerifiedWorker),
        ("orchestrator", Self::Orchestrator),
        ("system", Self::System),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, level)| *level == self).map_or("", |(name, _)| name)
    }
}
