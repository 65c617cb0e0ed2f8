//! The way out of a confined server's sandbox. A server is no agent, and has no layers: its own
//! list decides.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use leastwise_core::calls::Call;
use leastwise_core::policy::sandbox::{EGRESS, Sandbox};
use leastwise_core::record::{self, CallResult, Event, Verdict};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store::{self as store, Store, ids};
use serde_json::Value;

use crate::egress::{Gate, Opening, Route};

pub(super) struct ServerGate {
    pub name: String,
    pub settings: Arc<Sandbox>,
    pub store: Store,
}

#[async_trait]
impl Gate for ServerGate {
    /// It has no route, so each call is a connection.
    async fn admit(&self, call: Call) -> Result<Opening, Refusal> {
        let host = call.args.get("host").and_then(Value::as_str).unwrap_or_default();
        let port = call.args.get("port").and_then(Value::as_u64).unwrap_or_default();
        let (id, name) = (ids::fresh("call"), &self.name);
        let listed = u16::try_from(port).is_ok_and(|port| self.lists(host, port));
        let refusal = (!listed).then(|| {
            Refusal::new(
                Code::NotAllowed,
                format!("the server {name} may not connect to {} on port {port}", quote(host)),
            )
            .with_fix(format!("to permit it: add it to `sandbox.egress` of servers.{name}"))
        });
        let details = record::Call {
            server: Some(name.clone()),
            tool: EGRESS.into(),
            args: call.args.clone(),
            decision: if listed { Verdict::Allow } else { Verdict::Deny },
            refusal: refusal.clone(),
            ..Default::default()
        };
        let event = store::event(&id, details);
        self.store.record(event).await?;
        match refusal {
            Some(refusal) => Err(Refusal { record: Some(id), ..refusal }),
            None => Ok(Opening { id, permit: None, lost: std::future::pending().boxed().shared() }),
        }
    }

    fn lists(&self, host: &str, port: u16) -> bool {
        self.settings.lists(host, port)
    }

    fn route(&self, _: &str) -> Option<&Route> {
        None
    }

    fn result(&self, id: &str, details: CallResult) -> (&Store, Event<CallResult>) {
        (&self.store, store::event(id, details))
    }
}
