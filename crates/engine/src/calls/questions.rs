//! Whether a call may be put to a person at all.

use leastwise_core::Time;
use leastwise_core::agent::Agent;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store as store;
use leastwise_store::Tx;

/// All the agents beneath a run's first may have this many agents' worth of questions.
const SHARES: u64 = 10;

/// Each agent has `cap` questions of its own, so that none can use up another's. A child starts
/// with its parent's count, as with its marks, so that spawning makes no room.
pub(crate) fn check_room(
    tx: &Tx,
    agent: &Agent,
    cap: u64,
    now: Time,
) -> store::Result<Result<(), Refusal>> {
    let unwelcome = tx.unwelcome_approvals(&agent.run, now)?;
    let (mut count, mut before) = (0, i64::MAX);
    for id in agent.ancestors.iter().chain([&agent.id]).rev() {
        count += unwelcome.iter().filter(|(by, position)| by == id && *position < before).count();
        before = tx.position_of(id)?.unwrap_or(before);
    }
    let beneath = |first| unwelcome.iter().filter(|(by, _)| by != first).count();
    let all = cap.saturating_mul(SHARES);
    let whose = if count as u64 >= cap {
        format!("{cap} of this agent's")
    } else if agent.ancestors.first().is_some_and(|first| beneath(first) as u64 >= all) {
        format!("{all} of this run's subagents'")
    } else {
        return Ok(Ok(()));
    };
    let reason =
        format!("this call needs approval, and {whose} are waiting or were lately refused");
    Ok(Err(Refusal::new(Code::TooManyApprovals, reason)
        .with_fix("answer them, or raise `approvals.max_pending`")))
}

/// What runs must be what the approver was shown, and an approver is shown no secret.
pub(crate) fn secret_in_call() -> Refusal {
    let reason = "this call needs approval, and holds a secret that the question would hide";
    Refusal::new(Code::SecretInCall, reason)
        .with_fix("if a value of the policy is no secret, give it as a string or in `pass_env`")
}
