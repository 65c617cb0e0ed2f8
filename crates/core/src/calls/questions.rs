//! How many questions an agent may put to a person. No one agent can use up another's.

use crate::refusal::{Code, Refusal};

/// All the agents beneath a run's first share this many agents' worth of questions, those beneath
/// one of its children half as many, and so on. So no subtree can take all of its parent's share.
const SHARES: u64 = 10;

/// A question that is open, or was lately refused.
pub struct Unwelcome {
    /// From the run's first agent down to the one that asked.
    pub lineage: Vec<String>,
    /// Of its record.
    pub position: i64,
}

/// `lineage` is from the run's first agent down to the one that would ask, each with the position
/// of its spawn's record. A child starts with its parent's count, so that spawning makes no room.
pub fn check_room(lineage: &[(String, i64)], all: &[Unwelcome], cap: u64) -> Result<(), Refusal> {
    let (mut own, mut before) = (0, i64::MAX);
    for (id, spawned) in lineage.iter().rev() {
        let counts = |it: &&Unwelcome| it.lineage.last() == Some(id) && it.position < before;
        (own, before) = (own + all.iter().filter(counts).count() as u64, *spawned);
    }
    if own >= cap {
        return Err(too_many(cap, "this agent's calls"));
    }
    let mut share = cap.saturating_mul(SHARES);
    for (depth, (above, _)) in lineage.iter().enumerate().take(lineage.len().saturating_sub(1)) {
        let is_beneath = |it: &&Unwelcome| {
            it.lineage.get(depth) == Some(above) && it.lineage.last() != Some(above)
        };
        if all.iter().filter(is_beneath).count() as u64 >= share {
            return Err(too_many(share, &format!("the calls of the agents beneath {above}")));
        }
        share = cap.max(share / 2);
    }
    Ok(())
}

fn too_many(count: u64, whose: &str) -> Refusal {
    let reason = format!(
        "this call needs approval, and {count} of {whose} are waiting or were lately refused"
    );
    Refusal::new(Code::TooManyApprovals, reason)
        .with_fix("answer them with `leastwise approve`, or raise `approvals.max_pending`")
}
