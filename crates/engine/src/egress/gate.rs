//! Whose sandbox a proxy serves, and so who decides and where it is recorded.

use async_trait::async_trait;
use futures::future::{BoxFuture, Shared};
use leastwise_core::calls::Call;
use leastwise_core::policy::sandbox::EGRESS;
use leastwise_core::record::{CallResult, Event, Outcome};
use leastwise_core::refusal::Refusal;
use leastwise_store::{RecordedPermit, Store};
use serde_json::json;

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
    fn result(&self, id: &str, details: CallResult) -> (&Store, Event<CallResult>);
}

/// An allowed and recorded way out.
pub struct Opening {
    /// The id of its record.
    pub id: String,
    /// A confined server is no agent: it has its policy's list of hosts, no permit and no route.
    pub permit: Option<RecordedPermit>,
    /// Resolves if the right to it is lost.
    pub lost: Shared<BoxFuture<'static, Refusal>>,
}

pub fn connection(host: &str, port: u16) -> Call {
    Call { tool: EGRESS.into(), args: json!({ "host": host, "port": port }) }
}

/// Records how an allowed call turned out.
pub(super) fn conclude(
    gate: &dyn Gate,
    call: &str,
    failure: Option<&Refusal>,
    details: CallResult,
) {
    let outcome = failure.map_or(Outcome::Ok, |refusal| refusal.code.into());
    let details = CallResult { outcome, reason: failure.map(Refusal::to_string), ..details };
    let (store, event) = gate.result(&trace::result_id(call), details);
    let event = Event { cause: Some(call.into()), ..event };
    store.leave_record(event);
}
