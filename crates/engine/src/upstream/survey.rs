//! Listing a server's tools for the operator, outside any run.

use std::sync::Arc;

use leastwise_core::refusal::Refusal;
use serde_json::Value;

use super::{Listed, Listing, SURVEY_WAIT, StartError, Upstreams};

impl Upstreams {
    /// Starts the server and pins its tools. A tool that is withheld has no definition.
    pub async fn survey(
        self: &Arc<Self>,
        server: &str,
    ) -> Result<Vec<(String, Option<Arc<Value>>)>, Refusal> {
        let slot = self.slot(server, None);
        let Listed { items, error, .. } = self.list_at(&slot, Listing::Tools, SURVEY_WAIT).await;
        items.map(|items| items.to_vec()).ok_or_else(|| match error {
            Some(StartError::Setup(why) | StartError::Down(why)) => self.unavailable(server, &why),
            None => self.unavailable(server, "it is slow to start"),
        })
    }
}
