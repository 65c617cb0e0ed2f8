//! The agents that exist: finding them, keeping this process's view of them current, and ending
//! them.

mod attempts;
mod awaited;
mod building;
mod endings;
mod identity;
mod lookups;
mod pace;
mod policy_changes;
mod principal;
mod roster;
pub(crate) mod seen;

use std::sync::Arc;

use leastwise_core::refusal::Refusal;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::base::policies::Policies;
use crate::base::state::State;
pub(crate) use awaited::Awaited;
pub use endings::revoke_from;
pub(crate) use endings::{Ender, end_in, end_subtree};
use identity::Identities;
pub use identity::Identity;
pub(crate) use pace::{ActionGuard, Use};
pub use principal::Principal;
pub(crate) use principal::{Attempt, RefusedHost};
use roster::Roster;

pub struct Agents {
    policies: Policies,
    state: State,
    roster: Roster,
    identities: Identities,
    /// The actions that a drain waits for.
    under_way: TaskTracker,
}

impl Agents {
    pub(crate) async fn start(
        policies: &Policies,
        state: &State,
        under_way: &TaskTracker,
        running: CancellationToken,
    ) -> Result<Arc<Self>, Refusal> {
        Ok(Arc::new(Self {
            policies: policies.clone(),
            state: state.clone(),
            roster: Roster::start(state, running),
            identities: Identities::default(),
            under_way: under_way.clone(),
        }))
    }
}
