//! Text on its way to an agent: its label, its marks and its writers, committed before it arrives.

mod exposure;
mod labels;
mod reports;

use std::sync::Arc;

use crate::agents::Agents;
use crate::base::policies::Policies;
use crate::base::state::State;
pub use labels::Labelled;
pub(crate) use reports::Carrier;

pub struct Content {
    policies: Policies,
    state: State,
    agents: Arc<Agents>,
}

impl Content {
    pub(crate) fn new(policies: &Policies, state: &State, agents: &Arc<Agents>) -> Arc<Self> {
        Arc::new(Self { policies: policies.clone(), state: state.clone(), agents: agents.clone() })
    }
}
