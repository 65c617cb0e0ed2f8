//! A client opens a path after it was checked. Until then no command may change where it leads.

use std::sync::Arc;
use std::time::Duration;

use leastwise_core::refusal::{Code, Refusal};
use leastwise_sandbox::NameHold;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::super::event::Action;
use super::Session;

/// A client may send no event after a call that it stops itself, and commands can't wait for ever.
const LIMIT: Duration = Duration::from_secs(30);
/// Where the client may be asking a person first.
const DIALOG_LIMIT: Duration = Duration::from_secs(600);
/// Codex sends no event after a patch that fails, so its next command is taken as a sign of that.
const OVERTAKEN_LIMIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Holds(Arc<Mutex<Vec<Arc<Held>>>>);

struct Held {
    call: String,
    agent: String,
    since: Instant,
    _hold: NameHold,
}

impl Holds {
    pub fn keep(&self, call: &str, agent: &str, hold: NameHold, has_dialog: bool) {
        let held = Arc::new(Held {
            call: call.into(),
            agent: agent.into(),
            since: Instant::now(),
            _hold: hold,
        });
        self.0.lock().push(held.clone());
        self.limit(&held, if has_dialog { DIALOG_LIMIT } else { LIMIT });
    }

    /// The agent has gone on to a command, and its client doesn't tell of calls that fail.
    pub fn overtake(&self, agent: &str) {
        for held in self.0.lock().iter().filter(|it| it.agent == agent) {
            self.limit(held, OVERTAKEN_LIMIT);
        }
    }

    fn limit(&self, held: &Arc<Held>, limit: Duration) {
        let (all, this, end) = (self.0.clone(), Arc::downgrade(held), held.since + limit);
        tokio::spawn(async move {
            tokio::time::sleep_until(end).await;
            all.lock().retain(|it| Arc::as_ptr(it) != this.as_ptr());
        });
    }

    /// Only one, since a client that has no ids may make the same call twice at once.
    pub fn end_call(&self, call: &str) {
        let mut all = self.0.lock();
        if let Some(at) = all.iter().position(|it| it.call == call) {
            all.remove(at);
        }
    }

    pub fn end_all(&self, agent: &str) {
        self.0.lock().retain(|it| it.agent != agent);
    }
}

impl Session {
    /// It must be taken before the call is decided.
    pub(super) async fn hold_for(&self, action: &Action) -> Result<Option<NameHold>, Refusal> {
        let policy = self.engine.policy();
        let has_path = match action {
            Action::Tool(_) => {
                let tool = policy.tool(&self.profiled(action).0.tool);
                tool.is_ok_and(|(_, tool)| tool.has_kind("path"))
            }
            // The gateway may put a server's name before a tool's.
            Action::Gateway(call) => {
                let servers = policy.servers.values().filter(|server| !server.is_host());
                let mut tools = servers.flat_map(|server| &server.tools);
                tools.any(|(name, tool)| call.tool.ends_with(name) && tool.has_kind("path"))
            }
            _ => false,
        };
        if !has_path {
            return Ok(None);
        }
        NameHold::take().await.map(Some).map_err(|error| {
            Refusal::new(Code::Conflict, error.to_string())
                .with_hint("a command is changing files; wait for it or end it, and try again")
        })
    }
}
