//! What the console reads and does. Making a login link needs no running engine.

mod logins;
mod questions;
mod views;

use leastwise_core::Time;
use leastwise_core::refusal::Refusal;
use leastwise_store::ids;

use crate::approvals::{Approver, Choice};
use crate::base::policies::Policies;
use crate::base::state::State;
use crate::monitor::alerts;
use crate::{Engine, agents, approvals};
pub use logins::{MAX_COUNT, SESSION_LIFE, Session, login_code};
pub use questions::{AskedCall, Fate, Request, WholeQuestion};
pub use views::{
    AlertView, Overview, RecordView, Roles, RunLimits, RunMember, RunSummary, RunView,
    parse_records,
};

#[derive(Clone)]
pub struct Console {
    state: State,
    policies: Policies,
    started: Time,
}

impl Console {
    pub fn new(Engine { state, policies, .. }: &Engine) -> Self {
        Self { state: state.clone(), policies: policies.clone(), started: ids::now() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// It returns the other questions that the answer covers.
    pub async fn answer(
        &self,
        ids: Vec<String>,
        choice: Choice,
        by: &Approver,
    ) -> Result<Vec<String>, Refusal> {
        approvals::answer_together(&self.state, ids, choice, by.clone()).await
    }

    pub async fn forget(&self, answer: &str, by: &Approver) -> Result<(), Refusal> {
        approvals::forget(&self.state, answer, by.clone()).await
    }

    pub async fn acknowledge(&self, alert: &str, by: &Approver) -> Result<(), Refusal> {
        alerts::acknowledge(&self.state, alert, &by.name).await.map(drop)
    }

    /// Revokes an agent or a run, and returns the run's id.
    pub async fn revoke(&self, id: String, by: &Approver) -> Result<String, Refusal> {
        agents::revoke_from(&self.state, &id, &by.name).await?;
        let store = &self.state.store;
        store.read(move |tx| Ok(tx.agent(&id)?.map_or(id, |agent| agent.run))).await
    }
}
