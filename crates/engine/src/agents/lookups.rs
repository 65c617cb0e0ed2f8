//! What the store holds about an agent or a run, for whoever describes one.

use leastwise_core::refusal::Refusal;
use leastwise_store::AgentRow;

use super::Agents;

impl Agents {
    pub(crate) async fn user_of<'a>(
        &self,
        principal: &'a super::Principal,
    ) -> Result<Option<&'a str>, Refusal> {
        if let Some(user) = principal.user.get() {
            return Ok(user.as_deref());
        }
        let run = principal.run.clone();
        let found = self.state.store.read(move |tx| tx.run_expiry_and_user(&run)).await?;
        Ok(principal.user.get_or_init(|| found.and_then(|(_, user)| user)).as_deref())
    }

    /// Compact JWS links, root first.
    pub async fn token(&self, agent: &str) -> Result<Vec<String>, Refusal> {
        let agent = agent.to_owned();
        self.state.store.read(move |tx| tx.chain(&agent)).await
    }

    pub async fn rows_of_run(&self, run: &str) -> Result<Vec<AgentRow>, Refusal> {
        let run = run.to_owned();
        self.state.store.read(move |tx| tx.agents_of(&run)).await
    }

    /// The user's request. Only a run's first agent has its marks, so only that one gets it.
    pub async fn request_for(&self, agent: &AgentRow) -> Result<Option<String>, Refusal> {
        if agent.parent.is_some() {
            return Ok(None);
        }
        let run = agent.run.clone();
        let opening = self.state.store.read(move |tx| tx.record(&run)).await?;
        Ok(opening.and_then(|record| record.event.details.request().map(String::from)))
    }
}
