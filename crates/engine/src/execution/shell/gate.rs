//! Deciding a shell's connections: a listed host, one that its command was given, or any other.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use leastwise_core::calls::Call;
use leastwise_core::policy::sandbox::{CONNECT, EGRESS};
use leastwise_core::record::{self, CallResult, Event, Verdict};
use leastwise_core::refusal::Refusal;
use leastwise_store::{Store, ids};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::notes;
use crate::egress::{Gate, Opening, Route};
use crate::execution::session::SandboxSession;

#[derive(Clone)]
pub struct ShellGate {
    pub session: SandboxSession,
    /// Each as `host:port`. A sandbox that has any runs one command, and ends with it.
    pub given: Arc<[String]>,
    /// The record of the latest command.
    pub command: Arc<Mutex<String>>,
    pub notes: Arc<Mutex<Vec<String>>>,
}

impl ShellGate {
    fn is_given(&self, address: &str) -> bool {
        self.given.iter().any(|it| it.eq_ignore_ascii_case(address))
    }

    /// Its right was decided with the command.
    async fn record_given(&self, call: Call) -> Result<Opening, Refusal> {
        let SandboxSession { execution, principal, .. } = &self.session;
        let (id, role) = (ids::fresh("call"), Some(principal.agent().role.clone()));
        let Call { tool, args } = call;
        let details =
            record::Call { role, tool, args, decision: Verdict::Allow, ..Default::default() };
        let event =
            Event { cause: Some(self.command.lock().clone()), ..principal.event(&id, details) };
        execution.state.store.record(event).await?;
        Ok(Opening { id, permit: None, lost: std::future::pending().boxed().shared() })
    }
}

#[async_trait]
impl Gate for ShellGate {
    async fn admit(&self, call: Call) -> Result<Opening, Refusal> {
        let session = self.session.for_command(self.command.lock().clone());
        let host = call.args.get("host").and_then(Value::as_str).unwrap_or_default();
        let port = call.args.get("port").and_then(Value::as_u64).unwrap_or_default();
        let address = format!("{host}:{port}");
        if call.tool != EGRESS {
            return session.admit(call).await;
        }
        let opening = if self.is_given(&address) {
            self.record_given(call).await
        } else if u16::try_from(port).is_ok_and(|port| session.lists(host, port)) {
            session.admit(call).await
        } else {
            session.admit(Call { tool: CONNECT.into(), args: json!({ "address": address }) }).await
        };
        opening.inspect_err(|it| notes::add(&mut self.notes.lock(), notes::refused(&address, it)))
    }

    fn lists(&self, host: &str, port: u16) -> bool {
        self.is_given(&format!("{host}:{port}")) || self.session.lists(host, port)
    }

    fn route(&self, name: &str) -> Option<&Route> {
        self.session.route(name)
    }

    fn result(&self, id: &str, details: CallResult) -> (&Store, Event<CallResult>) {
        self.session.result(id, details)
    }
}
