//! An operator's side of pinned tools: listing them, and accepting one that changed.

use leastwise_core::refusal::Refusal;
use leastwise_store::{Mode, Pin, Scope};

use crate::base::state::State;

pub async fn list(state: &State) -> Result<Vec<Pin>, Refusal> {
    let mut pins = state.store.read(|tx| tx.pins()).await?;
    pins.retain(|pin| !crate::upstream::pins_nothing(pin));
    Ok(pins)
}

/// Pins the definition that is offered now. Says whether the tool was still withheld.
pub async fn accept(state: &State, tool: String) -> Result<bool, Refusal> {
    state.store.write(Scope::common(), Mode::Sync, move |tx| tx.accept_pin(&tool)).await
}
