//! One agent's sessions of the older era, in the store, so that any replica can take one up.

use leastwise_engine::store::{Mode, Store};
use rmcp::transport::streamable_http_server::session::{
    SessionState, SessionStore, SessionStoreError,
};

const MAX_BYTES: usize = 64 << 10;

pub(super) struct Sessions {
    pub store: Store,
    pub agent: String,
}

#[async_trait::async_trait]
impl SessionStore for Sessions {
    async fn load(&self, id: &str) -> Result<Option<SessionState>, SessionStoreError> {
        let (agent, id) = (self.agent.clone(), id.to_owned());
        let state = self.store.run(Mode::Read, move |tx| tx.session(&agent, &id)).await?;
        Ok(state.and_then(|state| serde_json::from_str(&state).ok()))
    }

    async fn store(&self, id: &str, state: &SessionState) -> Result<(), SessionStoreError> {
        let (agent, id, state) = (self.agent.clone(), id.to_owned(), serde_json::to_string(state)?);
        if state.len() > MAX_BYTES {
            return Err("the client's greeting is too large to share".into());
        }
        Ok(self.store.run(Mode::Write, move |tx| tx.open_session(&agent, &id, &state)).await?)
    }

    async fn delete(&self, id: &str) -> Result<(), SessionStoreError> {
        let (agent, id) = (self.agent.clone(), id.to_owned());
        Ok(self.store.run(Mode::Write, move |tx| tx.close_session(&agent, &id)).await?)
    }
}
