//! Putting a refused spawn, and an agent's limits, into words. Nothing here decides.

use super::agent::Agent;
use crate::policy::Policy;
use crate::refusal::{Code, Refusal};
use crate::text::quote;

/// Why a spawn was refused. The agent is the would-be parent.
pub(super) enum SpawnFault<'a> {
    NotAnEntry,
    NotAServiceOf(&'a Agent),
    NotSpawnedBy(&'a Agent),
    AboveMaxGrant(&'a Agent),
    TooDeep(&'a Agent),
    /// By naming this tool.
    NarrowingWidens(&'a str),
}

impl SpawnFault<'_> {
    /// `name` is the role that was asked for.
    pub fn refusal(self, policy: &Policy, name: &str) -> Refusal {
        let child = policy.cite(name);
        match self {
            Self::NotAnEntry => {
                let fix =
                    format!("to permit it: add entry = \"trusted\" or \"untrusted\" to {child}");
                Refusal::new(Code::NotAnEntry, format!("a run can't start at {name}")).with_fix(fix)
            }
            Self::NotAServiceOf(Agent { role, .. }) => {
                let fix = format!(
                    "to permit it: set `service` in {child}, and add it to `requests` of {}",
                    policy.cite(role)
                );
                Refusal::new(Code::NoEdge, format!("{role} may not ask {name} as a service"))
                    .with_fix(fix)
            }
            Self::NotSpawnedBy(Agent { role, .. }) => {
                let fix = format!("to permit it: add it to `spawns` of {}", policy.cite(role));
                Refusal::new(Code::Escalation, format!("{role} may not spawn {name}")).with_fix(fix)
            }
            Self::AboveMaxGrant(Agent { role, .. }) => {
                let reason = format!("the level of {name} is above the `max_grant` of {role}");
                Refusal::new(Code::Escalation, reason).with_fix(format!(
                    "to permit it: lower `level` of {child}, or raise that `max_grant`"
                ))
            }
            Self::TooDeep(Agent { max_depth, .. }) => {
                let reason = format!("this chain of spawns may be at most {max_depth} deep");
                Refusal::new(Code::TooDeep, reason)
                    .with_fix("to permit it: raise `max_depth` of the roles above")
            }
            Self::NarrowingWidens(tool) => {
                let tool = quote(tool);
                let reason =
                    format!("`narrow` names {tool}, which this {name} may neither use nor cause");
                Refusal::new(Code::Escalation, reason)
                    .with_fix("`narrow` can only take rights away: leave that tool out")
            }
        }
    }
}

pub(super) fn too_many_children(most: u64) -> Refusal {
    Refusal::new(Code::TooManyChildren, format!("this agent may have at most {most} live children"))
        .with_fix("end one, or raise the role's `max_children`")
}

pub(super) fn expired() -> Refusal {
    Refusal::new(Code::Expired, "this agent has expired")
        .with_fix("open a new run or spawn another agent, and raise the role's `ttl`")
        .with_hint("no call can succeed now: stop, and ask the user to start a new conversation")
}

pub fn other_layer() -> Refusal {
    Refusal::new(Code::BadToken, "a layer that this agent's token names is missing or was changed")
}

pub(super) fn may_not_end() -> Refusal {
    Refusal::new(
        Code::Forbidden,
        "an agent can be ended only by itself, an agent above it or the host",
    )
}

pub(super) fn edge_is_new(code: Code) -> Refusal {
    Refusal::new(
        code,
        "the policy permits this only since a reload, and this agent was spawned before that",
    )
    .with_fix("spawn a new agent, or open a new run")
}

pub(super) fn observed_run() -> Refusal {
    let reason = "this run was opened while observing, and the runtime now enforces the policy";
    Refusal::new(Code::ObservedRun, reason).with_fix("open a new run, or another conversation")
}
