//! What both sides of the gateway need of MCP: its revisions, its names, and JSON-RPC's messages.

use std::fmt::Display;

use leastwise_core::raw::{Json, Members};
use serde_json::{Value, json};

/// The revisions with `initialize` and sessions, oldest first.
pub const OLDER_VERSIONS: [&str; 4] =
    ["2024-11-05", "2025-03-26", "2025-06-18", LAST_OLDER_VERSION];
pub const LAST_OLDER_VERSION: &str = "2025-11-25";
/// The stateless revision, in which each request says who sends it.
pub const MODERN_VERSION: &str = "2026-07-28";

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const RESOURCE_NOT_FOUND: i64 = -32002;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;

#[derive(Clone, Debug)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Option<Value>,
}

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(INVALID_PARAMS, message)
    }

    /// The answer to the request that has this id.
    pub fn response(&self, id: &Value) -> String {
        message(self.message.len(), |out| {
            out.add("id", id);
            Members::write(out.named("error"), |error| {
                error.add("code", self.code);
                error.add("message", Value::from(self.message.as_str()));
                self.data.iter().for_each(|data| error.add("data", data));
            });
        })
    }
}

/// How the gateway introduces itself.
pub fn identity() -> Value {
    json!({ "name": "leastwise", "version": env!("CARGO_PKG_VERSION") })
}

/// `size` is about how long its members are.
pub fn message(size: usize, fill: impl FnOnce(&mut Members)) -> String {
    let whole = Json::object(size + 256, |out| {
        out.add_text("jsonrpc", "2.0");
        fill(out);
    });
    whole.into_text()
}

pub fn notification(method: &str, params: impl Display) -> String {
    message(0, |out| {
        out.add("method", Value::from(method));
        out.add("params", params);
    })
}

pub fn cancellation(request: u64) -> String {
    notification("notifications/cancelled", json!({ "requestId": request }))
}

/// One of our ids as a peer gave it back, which may be as a string or with a fraction.
pub fn own_id(json: &str) -> Option<u64> {
    let digits = json.trim_matches('"');
    digits.strip_suffix(".0").unwrap_or(digits).parse().ok()
}
