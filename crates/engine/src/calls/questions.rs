//! Whether a call may be put to a person at all.

use leastwise_core::Time;
use leastwise_core::authority::agent::Agent;
use leastwise_core::calls::questions::{self, Unwelcome};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::{self as store, Tx};

pub(crate) fn check_room(
    tx: &Tx,
    agent: &Agent,
    cap: u64,
    now: Time,
) -> store::Result<Result<(), Refusal>> {
    let asked = tx.unwelcome_approvals(&agent.run, now)?;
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
    Refusal::new(Code::SecretInCall, reason)
        .with_fix("if a value of the policy is no secret, give it as a string or in `pass_env`")
}
