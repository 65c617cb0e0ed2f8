//! What lasts between one client's messages: on standard input, or in a session over HTTP.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use leastwise_engine::base::{backlog, lines, mcp};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::notifications::Watched;

/// Where messages for a client go, other than the answer to its request.
#[derive(Clone)]
pub(super) enum Outbox {
    Lines(lines::Writer),
    Events(backlog::Sender<String>),
}

pub(super) struct Session {
    /// What an older client said of itself in `initialize`, and set afterwards.
    pub capabilities: Mutex<Arc<Value>>,
    pub log_level: Mutex<Value>,
    pub watched: Watched,
    pub ended: CancellationToken,
    /// Its requests under way, by id.
    running: Mutex<HashMap<String, CancellationToken>>,
    /// Ours that it has yet to answer.
    asked: Mutex<HashMap<u64, oneshot::Sender<Option<Value>>>>,
    count: AtomicU64,
}

/// A client's request, for as long as it can be cancelled.
pub(super) struct Running {
    session: Arc<Session>,
    id: String,
    pub cancelled: CancellationToken,
}

/// A request of ours. If it is dropped unanswered, it is cancelled at the client.
struct Asked<'a> {
    session: &'a Session,
    outbox: &'a Outbox,
    id: u64,
}

impl Outbox {
    /// A client that has stopped reading loses it.
    pub fn send(&self, message: String) -> bool {
        match self {
            Self::Lines(lines) => lines.write(message).is_ok(),
            Self::Events(events) => {
                let size = message.len();
                events.offer(message, size)
            }
        }
    }
}

impl Session {
    pub fn new(ended: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            capabilities: Mutex::default(),
            // Until it sets a level, an older client hears everything.
            log_level: Mutex::new("debug".into()),
            watched: Watched::default(),
            ended,
            running: Mutex::default(),
            asked: Mutex::default(),
            count: AtomicU64::default(),
        })
    }

    pub fn take_greeting(&self, params: &Map<String, Value>) {
        *self.capabilities.lock() = Arc::new(params.get("capabilities").cloned().into());
    }

    pub fn begin(self: &Arc<Self>, id: &Value) -> Running {
        let (id, cancelled) = (id.to_string(), self.ended.child_token());
        self.running.lock().insert(id.clone(), cancelled.clone());
        Running { session: self.clone(), id, cancelled }
    }

    pub fn take_notification(&self, method: &str, params: &Map<String, Value>) {
        let id = params.get("requestId").filter(|_| method == "notifications/cancelled");
        if let Some(request) = id.and_then(|id| self.running.lock().remove(&id.to_string())) {
            request.cancel();
        }
    }

    pub fn take_response(&self, id: &Value, result: Option<Value>) {
        let waiting = mcp::own_id(&id.to_string()).and_then(|id| self.asked.lock().remove(&id));
        waiting.map(|waiting| waiting.send(result));
    }

    /// Puts a request to an older client, which takes one mid-call.
    pub async fn ask(&self, outbox: &Outbox, method: &Value, params: &Value) -> Option<Value> {
        let (id, (answer, answered)) = (self.next_number(), oneshot::channel());
        self.asked.lock().insert(id, answer);
        let _asked = Asked { session: self, outbox, id };
        let request = mcp::message(0, |out| {
            out.add("id", id);
            out.add("method", method);
            if !params.is_null() {
                out.add("params", params);
            }
        });
        outbox.send(request).then_some(answered)?.await.ok()?
    }

    pub fn next_number(&self) -> u64 {
        self.count.fetch_add(1, Ordering::Relaxed)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.session.running.lock().remove(&self.id);
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        if self.session.asked.lock().remove(&self.id).is_some() {
            self.outbox.send(mcp::cancellation(self.id));
        }
    }
}
