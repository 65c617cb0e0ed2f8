//! The sessions that the engine keeps, as the MCP library wants them.

use leastwise_engine::mcp_sessions::McpSessions;
use rmcp::transport::streamable_http_server::session::{
    SessionState, SessionStore, SessionStoreError,
};

const MAX_BYTES: usize = 64 << 10;

pub(super) struct SharedSessions(pub McpSessions);

#[async_trait::async_trait]
impl SessionStore for SharedSessions {
    async fn load(&self, id: &str) -> Result<Option<SessionState>, SessionStoreError> {
        Ok(self.0.load(id).await?.and_then(|state| serde_json::from_str(&state).ok()))
    }

    async fn store(&self, id: &str, state: &SessionState) -> Result<(), SessionStoreError> {
        let state = serde_json::to_string(state)?;
        if state.len() > MAX_BYTES {
            return Err("the client's greeting is too large to share".into());
        }
        Ok(self.0.open(id, state).await?)
    }

    async fn delete(&self, id: &str) -> Result<(), SessionStoreError> {
        Ok(self.0.close(id).await?)
    }
}
