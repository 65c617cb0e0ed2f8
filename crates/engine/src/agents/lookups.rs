//! What the store holds about an agent or a run, for whoever describes one.

use leastwise_core::refusal::Refusal;
use leastwise_store::{AgentRow, Mode};

use super::Agents;

impl Agents {
    /// Compact JWS links, root first.
    pub async fn token(&self, agent: &str) -> Result<Vec<String>, Refusal> {
        let agent = agent.to_owned();
        self.state.store.run(Mode::Read, move |tx| tx.chain(&agent)).await
    }

    pub async fn rows_of_run(&self, run: &str) -> Result<Vec<AgentRow>, Refusal> {
        let run = run.to_owned();
        self.state.store.run(Mode::Read, move |tx| tx.agents_of(&run)).await
    }

    /// The user's request. Only a run's first agent has its marks, so only that one gets it.
    pub async fn request_for(&self, agent: &AgentRow) -> Result<Option<String>, Refusal> {
        if agent.parent.is_some() {
            return Ok(None);
        }
        let run = agent.run.clone();
        let opening = self.state.store.run(Mode::Read, move |tx| tx.record(&run)).await?;
        Ok(opening.and_then(|record| record.event.details.request().map(String::from)))
    }
}
