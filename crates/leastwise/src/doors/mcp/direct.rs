//! A shortcut past `rmcp`'s HTTP service, which starts a whole server for each request of the newer
//! era. It takes only a tool call that needs nothing but its answer, in the usual spelling. All
//! else, and so all that must be refused as MCP, goes the long way.

use axum::Json;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use rmcp::model::{
    CallToolRequestParams, ErrorCode, ProtocolVersion, RequestId, RequestMetaObject,
    ServerJsonRpcMessage, ServerResult,
};
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::Gateway;
use super::calls::{LOG_LEVEL, Requester};

const VERSION: ProtocolVersion = ProtocolVersion::V_2026_07_28;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    jsonrpc: String,
    id: RequestId,
    method: String,
    params: CallToolRequestParams,
}

pub(super) struct PlainCall {
    id: RequestId,
    params: CallToolRequestParams,
    meta: RequestMetaObject,
    capabilities: Value,
}

impl Gateway {
    pub(super) fn recognise(&self, headers: &HeaderMap, message: Value) -> Option<PlainCall> {
        let is = |name: &str, value: &str| headers.get_all(name).iter().eq([value]);
        let usual = is("mcp-protocol-version", VERSION.as_str())
            && is("mcp-method", "tools/call")
            && is("content-type", "application/json")
            && is("accept", "application/json, text/event-stream")
            && !headers.contains_key("mcp-session-id")
            && headers.get("host").is_some_and(|host| Authority::try_from(host.as_bytes()).is_ok())
            && message.get("params").is_some_and(Value::is_object);
        let Request { jsonrpc, id, method, mut params } =
            serde_json::from_value(usual.then_some(message)?).ok()?;
        let meta = params.meta.take()?;
        let capabilities = serde_json::to_value(meta.client_capabilities()?).ok()?;
        let definition = self.engine.upstreams.owner(&params.name).and_then(|(_, pinned)| pinned);
        let plain = (jsonrpc.as_str(), method.as_str()) == ("2.0", "tools/call")
            && is("mcp-name", &params.name)
            && is_token(&params.name)
            && meta.protocol_version() == Some(VERSION)
            && !meta.contains_key("progressToken")
            && !meta.contains_key(LOG_LEVEL)
            && !definition.is_some_and(|definition| mirrors_arguments(&definition));
        plain.then_some(PlainCall { id, params, meta, capabilities })
    }

    /// A client cancels by closing the connection, which drops this future.
    pub(super) async fn answer_directly(&self, call: PlainCall, trace: Option<&str>) -> Response {
        let PlainCall { id, params, meta, capabilities } = call;
        let cancelled = &CancellationToken::new();
        let requester =
            Requester { modern: true, meta: &meta, capabilities, cancelled, peer: None };
        let (status, message) = match self.traced_call(params, &requester, trace).await {
            Ok(response) => {
                let mut result = ServerResult::from(response);
                result.fill_missing_result_type();
                (StatusCode::OK, ServerJsonRpcMessage::response(result, id))
            }
            Err(error) => {
                let status = match error.code {
                    ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY => StatusCode::BAD_REQUEST,
                    ErrorCode::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
                    _ => StatusCode::OK,
                };
                (status, ServerJsonRpcMessage::error(error, Some(id)))
            }
        };
        (status, Json(message)).into_response()
    }
}

/// Whether a name stands in a header as it is, and can't be the encoding of another.
fn is_token(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// Whether a tool's schema asks for `Mcp-Param-*` headers, which `rmcp` compares with the body.
fn mirrors_arguments(schema: &Value) -> bool {
    schema.as_object().is_some_and(|members| {
        members.contains_key("x-mcp-header") || members.values().any(mirrors_arguments)
    }) || schema.as_array().is_some_and(|items| items.iter().any(mirrors_arguments))
}
