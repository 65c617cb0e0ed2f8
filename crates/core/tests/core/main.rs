//! The core alone, with no runtime around it.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod answers;
mod arguments;
mod causes;
mod constraints;
mod envelopes;
mod handles;
mod hosts;
mod influence;
mod isolation;
mod layers;
mod lifetime;
mod marks;
mod mounts;
mod observing;
mod questions;
mod reach;
mod records;
mod replies;
mod reports;
mod respelling;
mod runnable;
mod screen;
mod selectors;
mod sources;
mod spawning;
mod taint;
mod team;
mod tightening;
mod tokens;
mod vectors;
mod vouching;
mod writers;

use leastwise_core::calls::Verdict;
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
