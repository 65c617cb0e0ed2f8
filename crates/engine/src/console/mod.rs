//! What the console reads and does. Making a login link needs no running engine.

mod agent;
mod alerts;
mod counts;
mod indexing;
mod logins;
mod questions;
mod record_search;
mod revocation;
mod run_search;
mod views;

use std::sync::Arc;

use leastwise_core::Time;
use leastwise_core::refusal::Refusal;
use leastwise_store::ids;

use crate::approvals::{Approver, Choice};
use crate::base::policies::Policies;
use crate::base::state::State;
use crate::monitor::alerts::{Alert, acknowledge};
use crate::{Engine, agents, approvals};
pub use agent::AgentView;
pub use alerts::{AlertView, FoundAlerts};
pub use counts::{Counts, RunMember};
pub use indexing::Behind;
pub use logins::{MAX_COUNT, SESSION_LIFE, Session, login_code};
pub use questions::{AskedCall, Fate, LAST_REQUESTS, Request, WholeQuestion};
pub use record_search::{FoundRecords, RecordFilter};
pub use revocation::{NAMED_ENDS, Revocation};
pub use run_search::{FoundRuns, RunFilter};
pub use views::{Overview, RecordView, Roles, RunLimits, RunSummary, RunView, parse_records};

#[derive(Clone)]
pub struct Console {
    state: State,
    policies: Policies,
    started: Time,
    /// Held while this process fills the search index.
    indexing: Arc<tokio::sync::Mutex<()>>,
}

impl Console {
    pub fn new(Engine { state, policies, .. }: &Engine) -> Self {
        Self {
            state: state.clone(),
            policies: policies.clone(),
            started: ids::now(),
            indexing: Arc::default(),
        }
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

    /// `revision` is the alert's as it was shown.
    pub async fn acknowledge(
        &self,
        alert: &str,
        revision: Option<u64>,
        by: &Approver,
    ) -> Result<Alert, Refusal> {
        acknowledge(&self.state, alert, revision, &by.name).await
    }

    /// Revokes an agent or a run, and returns the run's id.
    pub async fn revoke(&self, id: String, by: &Approver) -> Result<String, Refusal> {
        agents::revoke_from(&self.state, &id, &by.name).await?;
        let store = &self.state.store;
        store.read(move |tx| Ok(tx.agent(&id)?.map_or(id, |agent| agent.run))).await
    }
}
