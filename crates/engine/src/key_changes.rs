//! Recording that the root keys changed.

use leastwise_core::refusal::Refusal;
use leastwise_store as store;
use leastwise_store::{Mode, ids};
use serde_json::json;

use crate::base::state::State;

/// Takes the ids of the key that was revoked, and of the one that began to sign.
pub async fn record(
    state: &State,
    revoked: Option<String>,
    signer: Option<String>,
) -> Result<(), Refusal> {
    let change = json!({ "revoked": revoked, "signer": signer });
    let event = store::event("keys", &ids::fresh("keys"), change);
    state.store.run(Mode::Sync, |tx| tx.append(event)).await
}
