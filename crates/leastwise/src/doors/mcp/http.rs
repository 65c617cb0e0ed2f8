//! The gateway over Streamable HTTP. Each agent gets a service of its own, so another agent's
//! session id means nothing to it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use leastwise_core::refusal::Refusal;
use leastwise_engine::agents::Principal;
use leastwise_engine::base::lines;
use leastwise_engine::mcp_sessions::{MAX_SESSIONS, McpSessions};
use leastwise_engine::{Engine, MAX_REQUEST_BYTES, traceparent};
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{
    SessionId, SessionManager, StreamableHttpServerConfig, StreamableHttpService,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::sessions::SharedSessions;
use super::{Gateway, Parked};

#[derive(Clone)]
pub struct AgentEndpoints {
    engine: Arc<Engine>,
    by_agent: Arc<Mutex<HashMap<String, Arc<AgentEndpoint>>>>,
    closing: CancellationToken,
}

struct AgentEndpoint {
    /// For calls that need no session.
    gateway: Gateway,
    closing: CancellationToken,
    service: StreamableHttpService<Gateway, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    opened: tokio::sync::Mutex<VecDeque<SessionId>>,
}

impl AgentEndpoints {
    pub fn new(engine: Arc<Engine>, closing: CancellationToken) -> Self {
        Self { engine, by_agent: Arc::default(), closing }
    }

    pub async fn handle(&self, principal: &Arc<Principal>, parts: Parts, body: Bytes) -> Response {
        let screened = (parts.method == Method::POST).then(|| screen(&parts.headers, &body));
        let message = match screened.transpose() {
            Ok(message) => message,
            Err((code, message)) => {
                let error = json!({
                    "jsonrpc": "2.0",
                    "id": lines::id_of(&body),
                    "error": { "code": code, "message": message },
                });
                return (StatusCode::BAD_REQUEST, Json(error)).into_response();
            }
        };
        let endpoint = self.endpoint(principal);
        let plain = message.and_then(|message| endpoint.gateway.recognise(&parts.headers, message));
        if let Some(call) = plain {
            let trace = parts.headers.get(traceparent::KEY).and_then(|given| given.to_str().ok());
            let answer = endpoint.gateway.answer_directly(call, trace);
            let answer = endpoint.closing.run_until_cancelled(answer).await;
            return answer.unwrap_or_else(|| StatusCode::SERVICE_UNAVAILABLE.into_response());
        }
        // Before 2025-11-25 there were no empty events, and clients take one for broken JSON.
        let primes = parts
            .headers
            .get("mcp-protocol-version")
            .is_some_and(|version| version.as_bytes() >= b"2025-11-25".as_slice());
        let request = Request::from_parts(parts, Body::from(body));
        let response = Box::pin(endpoint.service.handle(request)).await;
        if let Some(session) =
            response.headers().get("mcp-session-id").and_then(|id| id.to_str().ok())
        {
            endpoint.note_session(session.into()).await;
        }
        response.map(Body::new).map(|body| if primes { body } else { without_empty_events(body) })
    }

    fn endpoint(&self, principal: &Arc<Principal>) -> Arc<AgentEndpoint> {
        let mut by_agent = self.by_agent.lock();
        if let Some(endpoint) = by_agent.get(&principal.id) {
            return endpoint.clone();
        }
        let closing = self.closing.child_token();
        let endpoint = Arc::new(AgentEndpoint::new(&self.engine, principal, closing.clone()));
        by_agent.insert(principal.id.clone(), endpoint.clone());
        let (by_agent, principal) = (self.by_agent.clone(), principal.clone());
        tokio::spawn(async move {
            closing.run_until_cancelled(principal.gone.cancelled()).await;
            // Calls in flight get a moment to tell their client why they ended.
            closing.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await;
            by_agent.lock().remove(&principal.id);
            closing.cancel();
        });
        endpoint
    }
}

impl AgentEndpoint {
    fn new(engine: &Arc<Engine>, principal: &Arc<Principal>, closing: CancellationToken) -> Self {
        let mut sessions = LocalSessionManager::default();
        // A session lasts as long as its agent, however idle. An answer that was sent is not kept.
        sessions.session_config.keep_alive = None;
        sessions.session_config.sse_retry = Some(Duration::from_millis(250));
        sessions.session_config.completed_cache_ttl = Duration::ZERO;
        let sessions = Arc::new(sessions);
        // The listener checks `Host` and `Origin` for every route.
        let mut config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_json_response(true)
            .with_sse_retry(None)
            .with_max_request_body_bytes(MAX_REQUEST_BYTES)
            .with_cancellation_token(closing.clone());
        let shared = SharedSessions(McpSessions::of(&engine.state, &principal.id));
        config.session_store = Some(Arc::new(shared));
        let (engine, principal, parked) = (engine.clone(), principal.clone(), Parked::default());
        let gateway = move || Gateway::new(engine.clone(), principal.clone(), parked.clone());
        Self {
            gateway: gateway(),
            closing,
            service: StreamableHttpService::new(move || Ok(gateway()), sessions.clone(), config),
            sessions,
            opened: Default::default(),
        }
    }

    async fn note_session(&self, session: SessionId) {
        let mut opened = self.opened.lock().await;
        let live = self.sessions.sessions.read().await;
        opened.retain(|id| live.contains_key(id) && *id != session);
        drop(live);
        opened.push_back(session);
        if let Some(oldest) =
            (opened.len() > MAX_SESSIONS as usize).then(|| opened.pop_front()).flatten()
        {
            drop(self.sessions.close_session(&oldest).await);
        }
    }
}

/// Refuses a body with two readings, or one that its headers contradict. `rmcp` compares the
/// headers too, but only in the newer era.
fn screen(headers: &HeaderMap, body: &[u8]) -> Result<Value, (i32, String)> {
    let message = leastwise_core::json::parse(body)
        .map_err(|error| (-32700, Refusal::malformed(error).reason))?;
    let name = message.pointer("/params/name").or(message.pointer("/params/uri"));
    for (header, value) in [("mcp-method", message.get("method")), ("mcp-name", name)] {
        let given = headers.get_all(header).iter().map(|given| given.as_bytes().trim_ascii());
        let mut plain = given.map(|given| decode_header(given).unwrap_or_else(|| given.to_vec()));
        if value
            .and_then(Value::as_str)
            .is_some_and(|value| plain.any(|given| given != value.as_bytes()))
        {
            return Err((-32020, format!("the {header} header disagrees with the body")));
        }
    }
    Ok(message)
}

fn without_empty_events(body: Body) -> Body {
    let is_empty = |event: &Bytes| event.starts_with(b"data: \n") || event.starts_with(b"data:\n");
    Body::from_stream(
        body.into_data_stream()
            .filter(move |event| std::future::ready(!event.as_ref().is_ok_and(is_empty))),
    )
}

fn decode_header(value: &[u8]) -> Option<Vec<u8>> {
    use base64::Engine;
    base64::engine::general_purpose::STANDARD
        .decode(value.strip_prefix(b"=?base64?")?.strip_suffix(b"?=")?)
        .ok()
}
