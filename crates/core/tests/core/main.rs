//! The core alone, with no runtime around it.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod arguments;
mod envelopes;
mod hosts;
mod layers;
mod reach;
mod reports;
mod taint;
mod team;
mod tightening;
mod tokens;
mod vectors;

use leastwise_core::decision::Verdict;
use serde_json::Value;
use team::Team;

/// A team whose only agent is a `lead`.
fn led(policy: &str) -> Team {
    let mut team = Team::new(format!("version = 1\n{policy}")).unwrap();
    team.spawn(None, "lead", None).unwrap();
    team
}

/// `allow`, `ask`, or the code of the denial.
fn word(team: &mut Team, agent: usize, tool: &str, args: Value) -> &'static str {
    match team.call(agent, tool, args) {
        Verdict::Allow(_) => "allow",
        Verdict::Ask(_) => "ask",
        Verdict::Deny(refusal) => refusal.code.name(),
    }
}
