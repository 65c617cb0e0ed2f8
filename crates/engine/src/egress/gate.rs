//! Whose sandbox a proxy serves, and so who decides and where it is recorded.

use async_trait::async_trait;
use futures::future::{BoxFuture, Shared};
use leastwise_core::calls::Call;
use leastwise_core::policy::sandbox::EGRESS;
use leastwise_core::record::Event;
use leastwise_core::refusal::Refusal;
use leastwise_store::{Mode, Store};
use serde_json::{Value, json};

use super::Route;
use crate::audit::trace;

#[async_trait]
pub trait Gate: Send + Sync {
    /// Decides and records a connection, or a request on a route.
    async fn admit(&self, call: Call) -> Result<Opening, Refusal>;

    /// Whether it has the right to this connection, without using it.
    fn lists(&self, host: &str, port: u16) -> bool;

    fn route(&self, name: &str) -> Option<&Route>;

    /// A record of the kind `result` in its owner's name, and the store that takes it.
    fn result(&self, id: &str, details: Value) -> (&Store, Event);
}

/// An allowed and recorded way out.
pub struct Opening {
    /// The id of its record.
    pub id: String,
    /// As it was checked.
    pub call: Call,
    /// Resolves if the right to it is lost.
    pub lost: Shared<BoxFuture<'static, Refusal>>,
}

pub fn connection(host: &str, port: u16) -> Call {
    Call { tool: EGRESS.into(), args: json!({ "host": host, "port": port }) }
}

/// Records how an allowed call turned out.
pub(super) fn conclude(gate: &dyn Gate, call: &str, failure: Option<&Refusal>, details: Value) {
    let (store, mut event) = gate.result(&trace::result_id(call), details);
    let outcome = failure.map_or("ok", |refusal| refusal.code.name());
    event.details.insert("outcome".into(), outcome.into());
    event.details.extend(failure.map(|refusal| ("reason".into(), refusal.to_string().into())));
    let event = Event { cause: Some(call.into()), ..event };
    drop(store.run(Mode::Write, |tx| tx.append(event)));
}
