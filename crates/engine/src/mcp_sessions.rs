//! One agent's MCP sessions of the older era, in the store, so that any replica can take one up.

use leastwise_core::refusal::Refusal;
pub use leastwise_store::{MAX_SESSIONS, Scope};
use leastwise_store::{Mode, Store};

use crate::agents::Principal;
use crate::base::state::State;

pub struct McpSessions {
    store: Store,
    agent: String,
    run: String,
}

impl McpSessions {
    pub fn of(state: &State, principal: &Principal) -> Self {
        Self { store: state.store.clone(), agent: principal.id.clone(), run: principal.run.clone() }
    }

    /// What it was opened with.
    pub async fn load(&self, id: &str) -> Result<Option<String>, Refusal> {
        let (agent, id) = (self.agent.clone(), id.to_owned());
        self.store.read(move |tx| tx.session(&agent, &id)).await
    }

    pub async fn open(&self, id: &str, greeting: String) -> Result<(), Refusal> {
        let (agent, id) = (self.agent.clone(), id.to_owned());
        self.store
            .write(Scope::run(&self.run), Mode::Write, move |tx| {
                tx.open_session(&agent, &id, &greeting)
            })
            .await
    }

    pub async fn close(&self, id: &str) -> Result<(), Refusal> {
        let (agent, id) = (self.agent.clone(), id.to_owned());
        self.store
            .write(Scope::run(&self.run), Mode::Write, move |tx| tx.close_session(&agent, &id))
            .await
    }
}
