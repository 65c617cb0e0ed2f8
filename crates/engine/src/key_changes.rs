//! Recording that the root keys changed.

use leastwise_core::record::Keys;
use leastwise_core::refusal::Refusal;
use leastwise_store as store;
use leastwise_store::ids;

use crate::base::state::State;

/// Takes the ids of the key that was revoked, and of the one that began to sign.
pub async fn record(
    state: &State,
    revoked: Option<String>,
    signer: Option<String>,
) -> Result<(), Refusal> {
    let event = store::event(&ids::fresh("keys"), Keys { revoked, signer });
    state.store.record(event).await
}
