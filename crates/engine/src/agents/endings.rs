//! Ending and revoking agents.

use std::sync::Arc;

use leastwise_core::record::{End, EndStatus, Event};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store as store;
use leastwise_store::{AgentRow, Mode, Scope, Status, Store, Tx, ids};

use super::principal::Principal;
use super::{Agents, Identity};
use crate::base::state::State;

impl Agents {
    /// An agent may end itself, and revoke one beneath it.
    pub async fn end(&self, id: &str, by: &Arc<Principal>) -> Result<(), Refusal> {
        self.check_alive(by).await?;
        self.visible_to(id, Some(by)).await?;
        let target = self.principal(id).await?.agent();
        let status = by.agent().ending_of(&target)?;
        let ended = end_subtree(&self.state.store, id, status, Ender::Agent(by.id.clone())).await?;
        self.note_ended(&ended, status);
        Ok(())
    }

    /// The host may revoke any agent or run.
    pub async fn revoke(&self, id: &str, channel: &str) -> Result<(), Refusal> {
        let ended = revoke_from(&self.state, id, channel).await?;
        self.note_ended(&ended, Status::Revoked);
        Ok(())
    }

    /// An agent sees only its own run.
    pub async fn visible_to(
        &self,
        id: &str,
        viewer: Option<&Arc<Principal>>,
    ) -> Result<Arc<Identity>, Refusal> {
        let hidden = || Refusal::new(Code::NotFound, format!("there is no agent {}", quote(id)));
        let found = self.identity(id).await?;
        Some(found)
            .filter(|found| viewer.is_none_or(|viewer| viewer.run == found.run))
            .ok_or_else(hidden)
    }
}

/// Whom the record names for an ending.
pub enum Ender {
    Runtime,
    Agent(String),
    /// A person or a host: the channel, or the credential's name.
    Operator(String),
}

/// Ends an agent, or with a run's id every agent of the run, and returns the ids that changed.
pub async fn end_subtree(
    store: &Store,
    id: &str,
    status: Status,
    by: Ender,
) -> Result<Vec<String>, Refusal> {
    let (wanted, cause) = (id.to_owned(), id.to_owned());
    let find = move |tx: &mut Tx| match tx.agent(&wanted)? {
        None => Ok(tx.first_agents(&wanted)?.pop()),
        found => Ok(found),
    };
    let top = store.read(find).await?.ok_or_else(|| {
        Refusal::new(Code::NotFound, format!("there is no agent or run {}", quote(id)))
    })?;
    let scope = Scope::run(&top.run);
    store.write(scope, Mode::Sync, move |tx| end_in(tx, &top, status, by, cause)).await
}

pub async fn revoke_from(
    State { store, .. }: &State,
    id: &str,
    channel: &str,
) -> Result<Vec<String>, Refusal> {
    end_subtree(store, id, Status::Revoked, Ender::Operator(channel.into())).await
}

pub fn end_in(
    tx: &mut Tx,
    top: &AgentRow,
    status: Status,
    by: Ender,
    cause: String,
) -> store::Result<Vec<String>> {
    let ended = tx.end_subtree(&top.id, status)?;
    let (agent, operator) = match by {
        Ender::Runtime => (None, None),
        Ender::Agent(id) => (Some(id), None),
        Ender::Operator(name) => (None, Some(name)),
    };
    if !ended.is_empty() {
        let status = match status {
            Status::Revoked => EndStatus::Revoked,
            Status::Expired => EndStatus::Expired,
            Status::Ended | Status::Active => EndStatus::Ended,
        };
        let details = End { status, agents: ended.clone(), by: operator };
        let event = store::event(&ids::fresh("end"), details);
        tx.append(Event { run: Some(top.run.clone()), agent, cause: Some(cause), ..event })?;
    }
    Ok(ended)
}
