//! How fast an agent may act, and how much it may have under way. Each replica keeps its own count.

use std::time::Instant;

use leastwise_core::refusal::{Code, Refusal};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Agents;
use super::principal::Principal;

/// What the runtime asks for on an agent's behalf may come on top of its role's limit by this much.
const OWN_USE: u64 = 256;

#[derive(Default)]
pub(crate) struct Pace {
    under_way: u64,
    /// How many actions it is ahead of its rate, and since when.
    ahead: Option<(f64, Instant)>,
}

/// One action under way. A drain waits for it.
pub struct ActionGuard(
    Arc<Mutex<Pace>>,
    #[expect(dead_code, reason = "held for its drop")] TaskTrackerToken,
);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Action,
    /// It takes a place, and doesn't count towards the rate.
    Wait,
    /// A mount or a connection of a sandbox, whose execution has its own place.
    Sandbox,
}

impl Agents {
    pub(crate) fn slot(&self, principal: &Principal, purpose: Use) -> Result<ActionGuard, Refusal> {
        let role = self.policies.current().roles.get(&principal.agent().role);
        let (most, rate) =
            role.map_or((OWN_USE, None), |role| (role.max_concurrent, role.max_rate));
        let over = |reason: String, key: &str| {
            Refusal::new(Code::LimitExceeded, reason)
                .with_fix(format!("slow down, or raise the role's `{key}`"))
        };
        let (mut pace, now) = (principal.pace.lock(), Instant::now());
        if pace.under_way >= most + if purpose == Use::Sandbox { OWN_USE } else { 0 } {
            return Err(over(
                format!("this agent may have at most {most} calls under way"),
                "max_concurrent",
            ));
        }
        if let Some(rate) = rate.filter(|_| purpose != Use::Wait) {
            let ahead = pace.ahead.map_or(0.0, |(ahead, since)| {
                (ahead - (now - since).as_secs_f64() * rate).max(0.0)
            });
            // A second's worth may come at once.
            if ahead + 1.0 > rate.max(1.0) {
                return Err(over(
                    format!("this agent may act at most {rate} times a second"),
                    "max_rate",
                ));
            }
            pace.ahead = Some((ahead + 1.0, now));
        }
        pace.under_way += 1;
        Ok(ActionGuard(principal.pace.clone(), self.under_way.token()))
    }
}

impl Drop for ActionGuard {
    fn drop(&mut self) {
        self.0.lock().under_way -= 1;
    }
}
