//! How agents come to be and direct one another: runs, spawns, messages and shared memory.

mod conversations;
mod draft;
mod journal;
pub mod memory;
mod picks;
mod receiving;
mod requests;
mod secrets;
mod sending;
mod spawning;
mod turns;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::agents::Agents;
use crate::base::policies::Policies;
use crate::base::state::State;
use crate::calls::Foundation;
use crate::content::Content;
use crate::execution::Execution;
use crate::sandboxes::Sandboxes;
pub use conversations::NewMember;
pub use journal::JournalPage;
pub use leastwise_core::authority::isolation::Custody;
pub use picks::Picked;
pub use receiving::Received;
pub use requests::{NewAgent, NewMessage, NewRun, read_wait};
pub use spawning::Spawned;

/// Opens runs and spawns agents.
pub struct Spawner {
    policies: Policies,
    state: State,
    agents: Arc<Agents>,
    content: Arc<Content>,
    sandboxes: Arc<Sandboxes>,
    execution: Arc<Execution>,
}

/// Sends and opens messages, and keeps shared memory.
pub struct Messages {
    policies: Policies,
    state: State,
    agents: Arc<Agents>,
    content: Arc<Content>,
    execution: Arc<Execution>,
    /// A request to a service starts a fresh agent.
    spawner: Arc<Spawner>,
    /// Ends the waits on inboxes.
    draining: CancellationToken,
}

impl Spawner {
    pub(crate) fn new(foundation: &Foundation, execution: &Arc<Execution>) -> Arc<Self> {
        Arc::new(Self {
            policies: foundation.policies.clone(),
            state: foundation.state.clone(),
            agents: foundation.agents.clone(),
            content: foundation.content.clone(),
            sandboxes: foundation.sandboxes.clone(),
            execution: execution.clone(),
        })
    }
}

impl Messages {
    pub(crate) fn new(foundation: &Foundation, spawner: &Arc<Spawner>) -> Self {
        Self {
            policies: foundation.policies.clone(),
            state: foundation.state.clone(),
            agents: foundation.agents.clone(),
            content: foundation.content.clone(),
            execution: spawner.execution.clone(),
            spawner: spawner.clone(),
            draining: foundation.draining.clone(),
        }
    }
}
