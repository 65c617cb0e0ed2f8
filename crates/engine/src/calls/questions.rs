//! Whether a call may be put to a person at all.

use leastwise_core::Time;
use leastwise_core::authority::agent::Agent;
use leastwise_core::calls::questions::{self, Unwelcome};
use leastwise_core::policy::Policy;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::{self as store, Tx};

/// When a question that is asked now, and its answer, expire.
pub(crate) fn expiry(tx: &Tx, policy: &Policy, agent: &Agent, now: Time) -> store::Result<Time> {
    let expires = now + policy.approvals.life(agent.lasting).as_millis() as Time;
    let run = if agent.lasting { tx.run_expiry_and_user(&agent.run)? } else { None };
    Ok(run.map_or(expires, |(end, _)| end.min(expires)))
}

/// In a conversation, only what was asked since the user's last turn counts. Older questions that
/// the user passed over give way to new ones, so no more than `cap` of an agent's are ever open.
pub(crate) fn make_room(
    tx: &Tx,
    agent: &Agent,
    cap: u64,
    now: Time,
) -> store::Result<Result<(), Refusal>> {
    if !agent.lasting {
        return check_room(tx, agent, 0, cap, now);
    }
    let turn = tx.last_turn(&agent.run)?.map_or(Ok(None), |turn| tx.position_of(&turn))?;
    let room = check_room(tx, agent, turn.unwrap_or(0), cap, now)?;
    if room.is_ok() {
        let keep = i64::try_from(cap.saturating_sub(1)).unwrap_or(i64::MAX);
        tx.expire_older_questions((&agent.run, &agent.id), keep, now)?;
    }
    Ok(room)
}

/// Counts the questions from the position `since` on.
fn check_room(
    tx: &Tx,
    agent: &Agent,
    since: i64,
    cap: u64,
    now: Time,
) -> store::Result<Result<(), Refusal>> {
    let mut asked = tx.unwelcome_approvals(&agent.run, now)?;
    asked.retain(|(_, position)| *position >= since);
    if (asked.len() as u64) < cap {
        return Ok(Ok(()));
    }
    let (mut all, mut lineage) = (Vec::new(), Vec::new());
    for (asker, position) in asked {
        all.push(Unwelcome { lineage: tx.lineage(&asker)?, position });
    }
    for id in agent.ancestors.iter().chain([&agent.id]) {
        lineage.push((id.clone(), tx.position_of(id)?.unwrap_or(i64::MAX)));
    }
    Ok(questions::check_room(&lineage, &all, cap))
}

/// What runs must be what the approver and the record were shown, and neither is shown a secret.
pub(crate) fn secret_in_call() -> Refusal {
    let reason = "an argument holds a secret, which neither the record nor a question may show";
    Refusal::new(Code::SecretInCall, reason).with_fix(
        "if that value of the policy is not a secret, give it as a string or in `pass_env`",
    )
}
