//! What the gateway does with each message of an upstream's, whichever way it came.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use leastwise_core::json::as_text;
use leastwise_core::raw::{Json, Raw};
use leastwise_core::refusal::{Code, Refusal};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{broadcast, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Failure;
use super::flight::{self, Event, Flights};
use super::peer::Link;
use crate::base::bulk;
use crate::base::lines::{self, Line};
use crate::base::mcp::{self, RpcError};
use crate::base::redact::Redactor;

/// How many of a server's requests may wait for the client at once.
const MAX_ASKED: usize = 64;

/// Something changed at a server.
#[derive(Clone, Debug)]
pub struct Change {
    pub server: String,
    /// The agent, or else the run, that has this server to itself.
    pub owner: Option<String>,
    pub what: Changed,
}

#[derive(Clone, Debug)]
pub enum Changed {
    Tools,
    Prompts,
    Resources,
    Resource(String),
    /// It was started again, and has forgotten its subscriptions.
    Restarted,
}

pub struct Relay {
    pub server: String,
    pub owner: Option<String>,
    /// The run whose secrets the connection carries.
    pub run: Option<String>,
    /// For what the server says.
    pub redactor: Arc<Redactor>,
    /// What the server is told that it may ask for.
    pub capabilities: Value,
    /// The answer to `roots/list`. It comes from the policy, never from an agent's client.
    pub roots: Option<Value>,
    pub flights: Flights,
    /// The server's requests that wait for the client, by id. Dropping one withdraws it.
    pub asked: Mutex<HashMap<String, DropGuard>>,
    pub tools_changed: AtomicBool,
    pub changes: broadcast::Sender<Change>,
}

/// The members of a JSON-RPC message.
#[derive(Default)]
struct Message<'a> {
    id: Option<Raw<'a>>,
    method: Option<Raw<'a>>,
    params: Option<Raw<'a>>,
    result: Option<Raw<'a>>,
    error: Option<Raw<'a>>,
}

impl<'a> Message<'a> {
    fn of(whole: Raw<'a>) -> Self {
        let mut message = Self::default();
        // Some servers write out every member, with null for those that don't apply.
        for (key, value) in whole.members().filter(|(_, value)| !value.is_null()) {
            match key.text().as_deref() {
                Some("id") => message.id = Some(value),
                Some("method") => message.method = Some(value),
                Some("params") => message.params = Some(value),
                Some("result") => message.result = Some(value),
                Some("error") => message.error = Some(value),
                _ => {}
            }
        }
        message
    }
}

impl Relay {
    /// `near` is the request on whose stream it came. This returns the request that it answers.
    pub(super) fn hear(
        self: &Arc<Self>,
        link: &Link,
        line: Line,
        near: Option<u64>,
    ) -> Option<u64> {
        let bytes = match line {
            Line::Whole(bytes) => bytes,
            Line::Oversized(ends) => return self.unreadable(&ends, near, "is larger than 32 MiB"),
        };
        let ends = lines::ends(&bytes);
        bulk::on_bytes(bytes.len(), || match Json::read(bytes) {
            Err(_) => self.unreadable(&ends, near, "is malformed or nested too deeply"),
            Ok(batch) if batch.raw().is_array() => {
                let each = batch.raw().items().filter(|item| item.is_object());
                each.filter_map(|message| self.take(link, message.to_json(), near)).last()
            }
            Ok(message) => self.take(link, message, near),
        })
    }

    pub fn announce(&self, what: Changed) {
        drop(self.changes.send(Change {
            server: self.server.clone(),
            owner: self.owner.clone().or_else(|| self.run.clone()),
            what,
        }));
    }

    /// For a request that was not sent.
    pub(super) fn gone(&self) -> Refusal {
        Refusal::new(Code::UpstreamUnavailable, format!("the server {} has gone", self.server))
    }

    /// For a request that may have had its effect.
    pub(super) fn failed(&self, what: &str) -> Refusal {
        Refusal::new(Code::UpstreamFailed, format!("the server {} {what}", self.server))
    }

    /// Many servers print a banner or a log line among their messages, which ends no request.
    fn unreadable(&self, ends: &[u8], near: Option<u64>, why: &'static str) -> Option<u64> {
        let is_message = ends.trim_ascii_start().starts_with(b"{")
            && memchr::memmem::find(ends, b"\"jsonrpc\"").is_some();
        let id = lines::id_of(ends).and_then(|id| mcp::own_id(&id.to_string())).or(near);
        is_message.then(|| self.flights.unreadable(id, why)).and(id)
    }

    fn take(self: &Arc<Self>, link: &Link, whole: Json, near: Option<u64>) -> Option<u64> {
        let Message { id, method, params, result, error } = Message::of(whole.raw());
        if let Some(method) = method.and_then(Raw::text) {
            match id {
                Some(id) => self.take_request(link, id.value()?, &method, params, near),
                None => self.take_notification(&method, params, near),
            }
            return None;
        }
        let answer = match (error, result) {
            (Some(error), _) => Err(Failure::Answered(read_error(error))),
            (None, Some(result)) if result.is_object() => Ok(whole.place_of(result)?),
            (None, _) => {
                // Anything else with an `id` is a line of its log.
                whole.raw().get("jsonrpc")?;
                Err(flight::unreadable("is not an object").into())
            }
        };
        let Some(id) =
            id.and_then(|id| mcp::own_id(id.as_str())).or(near.filter(|_| error.is_some()))
        else {
            error.inspect(|_| self.flights.unreadable(None, "is an error that names no request"));
            return None;
        };
        self.flights.answer(id, answer.map(|place| whole.into_part(place)));
        Some(id)
    }

    fn take_notification(&self, method: &str, params: Option<Raw>, near: Option<u64>) {
        let member = |key| params?.get(key);
        match (method, params) {
            (flight::PROGRESS, Some(params)) => {
                let id = member("progressToken").and_then(|token| mcp::own_id(token.as_str()));
                id.inspect(|id| self.flights.progress(*id, params.to_json()));
            }
            // A shared server's log could tell one agent what another did.
            ("notifications/message", Some(params)) if self.owner.is_some() => {
                self.flights
                    .to_only(near, Event::Notice("notifications/message", params.to_json()));
            }
            ("notifications/cancelled", _) => {
                let id = member("requestId").and_then(Raw::value);
                id.map(|id| self.asked.lock().remove(&id.to_string()));
            }
            ("notifications/tools/list_changed", _) => {
                self.tools_changed.store(true, Ordering::SeqCst);
                self.announce(Changed::Tools);
            }
            ("notifications/prompts/list_changed", _) => self.announce(Changed::Prompts),
            ("notifications/resources/list_changed", _) => self.announce(Changed::Resources),
            ("notifications/resources/updated", _) => {
                let uri = member("uri").and_then(Raw::text);
                uri.into_iter().for_each(|uri| self.announce(Changed::Resource(uri.into())));
            }
            _ => {}
        }
    }

    fn take_request(
        self: &Arc<Self>,
        link: &Link,
        id: Value,
        method: &str,
        params: Option<Raw>,
        near: Option<u64>,
    ) {
        let may_ask = self.owner.is_some() && self.asked.lock().len() < MAX_ASKED;
        let answer = match method {
            "ping" => Some(json!({})),
            "roots/list" => self.roots.clone(),
            "sampling/createMessage" | "elicitation/create" if may_ask => {
                let request = json!({ "method": method, "params": params.and_then(Raw::value) });
                return self.ask_client(link.clone(), id, request, near);
            }
            _ => None,
        };
        link.tell(response(&id, answer));
    }

    fn ask_client(self: &Arc<Self>, link: Link, id: Value, request: Value, near: Option<u64>) {
        let ((reply, answer), withdrawn) = (oneshot::channel(), CancellationToken::new());
        self.asked.lock().insert(id.to_string(), withdrawn.clone().drop_guard());
        self.flights.to_likeliest(near, Event::Request(request, reply));
        let relay = self.clone();
        tokio::spawn(async move {
            if let Some(answer) = withdrawn.run_until_cancelled(answer).await {
                relay.asked.lock().remove(&id.to_string());
                link.tell(response(&id, answer.ok().flatten()));
            }
        });
    }
}

fn response(id: &Value, result: Option<Value>) -> String {
    let Some(result) = result else {
        let refusal = "this request is not granted to the server by Leastwise's policy, or was \
                       not answered by the client";
        return RpcError::new(mcp::METHOD_NOT_FOUND, refusal).response(id);
    };
    mcp::message(0, |out| {
        out.add("id", id);
        out.add("result", result);
    })
}

pub(super) fn read_error(error: Raw) -> RpcError {
    let message = error.get("message").unwrap_or(error).value().unwrap_or_default();
    let message = as_text(&message).into_owned();
    match error.get("code").and_then(|code| code.as_str().parse().ok()) {
        // These speak of one hop's headers or version, and a client would act on them.
        None | Some(-32099..=mcp::UNSUPPORTED_VERSION | mcp::HEADER_MISMATCH) => {
            RpcError::new(mcp::INTERNAL_ERROR, message)
        }
        Some(code) => RpcError { code, message, data: error.get("data").and_then(Raw::value) },
    }
}
