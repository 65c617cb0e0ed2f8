//! A client's JSON-RPC message, which is read once.

use std::sync::Arc;

use leastwise_core::json;
use leastwise_core::raw::Json;
use leastwise_core::refusal::Refusal;
use leastwise_engine::base::bulk;
use leastwise_engine::base::mcp::{self, RpcError};
use serde_json::{Map, Value, json};

pub(super) enum Message {
    Request(Request),
    Notification {
        method: String,
        params: Map<String, Value>,
    },
    /// To a request of ours. An error has no result.
    Response {
        id: Value,
        result: Option<Value>,
    },
}

pub(super) struct Request {
    pub id: Value,
    pub method: String,
    /// All but `_meta`.
    pub params: Map<String, Value>,
    pub meta: Map<String, Value>,
    /// A tool's arguments, as the client wrote them.
    pub spelling: Option<Arc<Json>>,
}

impl Message {
    /// Refuses one that has two readings.
    pub fn read(bytes: &[u8]) -> Result<Self, RpcError> {
        bulk::on_bytes(bytes.len(), || Self::parse(bytes))
    }

    fn parse(bytes: &[u8]) -> Result<Self, RpcError> {
        let unreadable = |error| RpcError::new(mcp::PARSE_ERROR, Refusal::malformed(error).reason);
        let (whole, spelt) = json::parse_spelt(bytes).map_err(unreadable)?;
        let params = whole.get("params").and_then(Value::as_object);
        let within = |key: &str| params?.get(key)?.as_object();
        let own = [params, within("_meta"), within("arguments")];
        own.into_iter().flatten().try_for_each(json::check_case).map_err(unreadable)?;
        let invalid = || RpcError::new(mcp::INVALID_REQUEST, "this is not one JSON-RPC message");
        let mut members = json::without_nulls(whole);
        if members.get("jsonrpc").is_none_or(|version| version != "2.0") {
            return Err(invalid());
        }
        let mut params = object(members.swap_remove("params")).ok_or_else(invalid)?;
        match (members.swap_remove("method"), members.swap_remove("id")) {
            (Some(Value::String(method)), None) => Ok(Self::Notification { method, params }),
            (Some(Value::String(method)), Some(id @ (Value::String(_) | Value::Number(_)))) => {
                let meta = object(params.swap_remove("_meta")).ok_or_else(invalid)?;
                let spelling = (method == "tools/call").then(|| arguments(spelt)).flatten();
                Ok(Self::Request(Request { id, method, params, meta, spelling }))
            }
            (None, id) if members.contains_key("result") || members.contains_key("error") => {
                Ok(Self::Response { id: id.into(), result: members.swap_remove("result") })
            }
            _ => Err(invalid()),
        }
    }
}

impl Request {
    /// Whether it is of the stateless era, in which a request names its revision.
    pub fn is_modern(&self) -> bool {
        match self.meta.get(mcp::VERSION_KEY) {
            Some(version) => !mcp::OLDER_VERSIONS.iter().any(|older| version == older),
            None => self.method == "server/discover",
        }
    }

    /// What the newer era asks of every request.
    pub fn check_modern(&self) -> Result<(), RpcError> {
        let lacks = |key| Err(RpcError::invalid_params(format!("`_meta` lacks {key}")));
        match self.meta.get(mcp::VERSION_KEY).and_then(Value::as_str) {
            None => lacks(mcp::VERSION_KEY),
            Some(version) if version != mcp::MODERN_VERSION => Err(unsupported(version)),
            Some(_) if self.meta.get(mcp::CAPABILITIES_KEY).is_some_and(Value::is_object) => Ok(()),
            Some(_) => lacks(mcp::CAPABILITIES_KEY),
        }
    }

    pub fn text(&self, key: &str) -> Result<&str, RpcError> {
        let text = self.params.get(key).and_then(Value::as_str);
        text.ok_or_else(|| RpcError::invalid_params(format!("`{key}` must be a string")))
    }

    /// Takes out a parameter that is an object, if it is given.
    pub fn take_object(&mut self, key: &str) -> Result<Option<Map<String, Value>>, RpcError> {
        match self.params.swap_remove(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Object(members)) => Ok(Some(members)),
            Some(_) => Err(RpcError::invalid_params(format!("`{key}` must be an object"))),
        }
    }
}

pub(super) fn versions() -> Vec<&'static str> {
    mcp::OLDER_VERSIONS.into_iter().chain([mcp::MODERN_VERSION]).collect()
}

pub(super) fn unsupported(version: &str) -> RpcError {
    let data = Some(json!({ "supported": versions(), "requested": version }));
    RpcError { data, ..RpcError::new(mcp::UNSUPPORTED_VERSION, "Unsupported protocol version") }
}

/// One that is left out is empty.
fn object(value: Option<Value>) -> Option<Map<String, Value>> {
    match value {
        None | Some(Value::Null) => Some(Map::new()),
        Some(Value::Object(members)) => Some(members),
        Some(_) => None,
    }
}

fn arguments(whole: Json) -> Option<Arc<Json>> {
    let place = whole.place_of(whole.raw().get("params")?.get("arguments")?)?;
    Some(whole.into_part(place).into())
}
