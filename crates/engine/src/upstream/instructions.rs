//! What a server tells the model about its use. It is pinned as a tool's description is.

use std::sync::Arc;

use leastwise_core::refusal::Refusal;
use leastwise_core::text::shorten;
use leastwise_store::{Mode, Pin, Scope, Tx};
use serde_json::{Value, json};

use super::sameness::is_same;
use super::{Connection, GREETING_WAIT, Listing, Upstreams};
use crate::agents::Principal;

const KEY: &str = "instructions";
const MAX_CHARS: usize = 16_384;

impl Upstreams {
    /// `None` if they are withheld. For a server that isn't running yet, they are those of its pin.
    pub(crate) async fn instructions(
        self: &Arc<Self>,
        server: &str,
        principal: &Arc<Principal>,
    ) -> Option<String> {
        let known = self.policies.current().servers.get(server)?;
        let is_per_run = known.run_secrets().next().is_some();
        if is_per_run || !known.per_agent {
            let slot = self.slot_of(server, principal).await.ok()?;
            if slot.connected().is_none() {
                self.list_at(&slot, Listing::Tools, GREETING_WAIT).await;
            }
            if let Some(connection) = slot.connected() {
                return self.pin_instructions(&connection).await.ok()?;
            }
        }
        // The pin of such a server could hold what it told another run's user.
        let name = (!is_per_run).then(|| format!("{server}:{KEY}"))?;
        let pin = self.store.read(move |tx| tx.pin(&name)).await.ok()??;
        let pinned = pin.offered.is_none().then_some(pin.pinned)?;
        let text = serde_json::from_str::<Value>(&pinned).ok()?.get(KEY)?.as_str()?.to_owned();
        Some(self.redactor.text(&text).into_owned())
    }

    /// Having none is pinned too, so that gaining some is a change.
    pub(super) async fn pin_instructions(
        &self,
        connection: &Connection,
    ) -> Result<Option<String>, Refusal> {
        let given = connection.peer.introduction.get(KEY).and_then(Value::as_str);
        let mut text = Value::from(given.unwrap_or_default().trim());
        self.redactor.definition(&mut text);
        // All runs share the pin, so one run's secret must neither be in it nor alter it.
        if connection.peer.relay.redactor.definition(&mut text) {
            return Ok(None);
        }
        let text = shorten(text.as_str().unwrap_or_default(), MAX_CHARS);
        let (name, redactor) = (format!("{}:{KEY}", connection.server), self.redactor.clone());
        let check = move |tx: &mut Tx| {
            let offered = json!({ KEY: text });
            let is_same = |stored: &str| is_same(stored, &offered, &redactor);
            Ok(tx.check_pin(&name, &offered.to_string(), is_same)?.then_some(text))
        };
        self.store.write(Scope::common(), Mode::Write, check).await
    }
}

/// Whether a pin says only that a server has no instructions.
pub fn pins_nothing(pin: &Pin) -> bool {
    pin.offered.is_none() && serde_json::from_str(&pin.pinned).ok() == Some(json!({ KEY: "" }))
}
