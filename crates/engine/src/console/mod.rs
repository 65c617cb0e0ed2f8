//! What the console reads and does. It needs the state folder, and no running engine.

mod logins;
mod views;

use leastwise_core::refusal::Refusal;

use crate::approvals::Choice;
use crate::base::channel;
use crate::base::state::State;
use crate::monitor::alerts;
use crate::{agents, approvals};
pub use logins::{MAX_COUNT, SESSION_LIFE, Session};
pub use views::{
    AlertView, Overview, RecordView, Roles, RunLimits, RunMember, RunSummary, RunView, WaitingCall,
    parse_records,
};

#[derive(Clone)]
pub struct Console {
    state: State,
}

impl Console {
    pub fn new(state: &State) -> Self {
        Self { state: state.clone() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// It returns the other questions that the answer covers.
    pub async fn answer(&self, ids: Vec<String>, choice: Choice) -> Result<Vec<String>, Refusal> {
        approvals::answer_together(&self.state, ids, choice, channel::CONSOLE).await
    }

    pub async fn forget(&self, answer: &str) -> Result<(), Refusal> {
        approvals::forget(&self.state, answer, channel::CONSOLE).await
    }

    pub async fn acknowledge(&self, alert: &str) -> Result<(), Refusal> {
        alerts::acknowledge(&self.state, alert, channel::CONSOLE).await.map(drop)
    }

    /// Revokes an agent or a run, and returns the run's id.
    pub async fn revoke(&self, id: String) -> Result<String, Refusal> {
        agents::revoke_from(&self.state, &id, channel::CONSOLE).await?;
        let store = &self.state.store;
        store.read(move |tx| Ok(tx.agent(&id)?.map_or(id, |agent| agent.run))).await
    }
}
