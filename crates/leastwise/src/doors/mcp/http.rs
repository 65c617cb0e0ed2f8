//! The gateway over Streamable HTTP. Each agent gets an endpoint of its own, so another agent's
//! session id means nothing to it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use leastwise_core::json;
use leastwise_engine::agents::Principal;
use leastwise_engine::base::mcp::{self, RpcError};
use leastwise_engine::base::{backlog, lines, mcp_headers};
use leastwise_engine::mcp_sessions::{MAX_SESSIONS, McpSessions};
use leastwise_engine::{Engine, ids, traceparent};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::message::{self, Message, Request};
use super::session::{Outbox, Session};
use super::streams::{self, Answering, Lost, Resumable};
use super::{Gateway, Requester};

const MAX_GREETING_BYTES: usize = 64 << 10;
/// Where a stored session has the parameters of its `initialize`.
const GREETING: &str = "initialize_params";

#[derive(Clone)]
pub struct AgentEndpoints {
    engine: Arc<Engine>,
    by_agent: Arc<Mutex<HashMap<String, Arc<Endpoint>>>>,
    closing: CancellationToken,
}

struct Endpoint {
    gateway: Gateway,
    closing: CancellationToken,
    stored: McpSessions,
    /// Those that this process has served, oldest first. One lasts as long as its agent.
    sessions: Mutex<VecDeque<Arc<HttpSession>>>,
}

struct HttpSession {
    id: String,
    state: Arc<Session>,
    /// What changed upstream, for the stream that the client opens with GET.
    news: tokio::sync::Mutex<backlog::Receiver<String>>,
    /// A new such stream ends the one before it.
    listener: Mutex<Option<DropGuard>>,
    lost: Lost,
}

/// A request that is refused before it is looked at.
struct Rejection(StatusCode, RpcError);

impl From<RpcError> for Rejection {
    fn from(error: RpcError) -> Self {
        Self(StatusCode::BAD_REQUEST, error)
    }
}

impl AgentEndpoints {
    pub fn new(engine: Arc<Engine>, closing: CancellationToken) -> Self {
        Self { engine, by_agent: Arc::default(), closing }
    }

    pub async fn handle(&self, principal: &Arc<Principal>, parts: Parts, body: Bytes) -> Response {
        let (endpoint, headers) = (self.endpoint(principal), &parts.headers);
        let response = match parts.method {
            Method::POST => endpoint.post(headers, &body).await,
            Method::GET if headers.contains_key(mcp_headers::SESSION) => {
                endpoint.listen(headers).await
            }
            Method::DELETE if headers.contains_key(mcp_headers::SESSION) => {
                endpoint.end(headers).await
            }
            _ => Ok((StatusCode::METHOD_NOT_ALLOWED, [("allow", "POST")]).into_response()),
        };
        response.unwrap_or_else(|Rejection(status, error)| {
            let id = json::parse_request(&body).ok().and_then(|message| message.get("id").cloned());
            streams::json(status, error.response(&id.or_else(|| lines::id_of(&body)).into()))
        })
    }

    fn endpoint(&self, principal: &Arc<Principal>) -> Arc<Endpoint> {
        let mut by_agent = self.by_agent.lock();
        if let Some(endpoint) = by_agent.get(&principal.id) {
            return endpoint.clone();
        }
        let closing = self.closing.child_token();
        let endpoint = Arc::new(Endpoint {
            gateway: Gateway::new(&self.engine, principal, None),
            closing: closing.clone(),
            stored: McpSessions::of(&self.engine.state, principal),
            sessions: Mutex::default(),
        });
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

impl Endpoint {
    async fn post(
        self: Arc<Self>,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Response, Rejection> {
        let version = text(headers, mcp_headers::VERSION);
        let names_modern = version.is_some_and(|version| !mcp::OLDER_VERSIONS.contains(&version));
        let request = match Message::read(body)? {
            Message::Request(request) => request,
            _ if names_modern => return Ok(StatusCode::ACCEPTED.into_response()),
            Message::Notification { method, params } => {
                self.session(headers).await?.state.take_notification(&method, &params);
                return Ok(StatusCode::ACCEPTED.into_response());
            }
            Message::Response { id, result } => {
                self.session(headers).await?.state.take_response(&id, result);
                return Ok(StatusCode::ACCEPTED.into_response());
            }
        };
        // A client that greets may name a revision that it only hopes for.
        let greets = request.method == "initialize" && !request.is_modern();
        let is_modern = request.is_modern() || names_modern && !greets;
        if let Some(unknown) =
            version.filter(|it| is_modern && !request.is_modern() && *it != mcp::MODERN_VERSION)
        {
            return Err(message::unsupported(unknown).into());
        }
        self.gateway.check_headers(headers, &request, is_modern)?;
        let session = match (is_modern, greets) {
            (true, _) => None,
            (_, true) => Some(self.open_session(&request).await?),
            _ => Some(self.session(headers).await?),
        };
        let answering = self.start(request, session.as_deref());
        let accepted = text(headers, "accept").filter(|kinds| !kinds.contains("*/*"));
        let mut response = match &session {
            _ if accepted.is_some_and(|kinds| !kinds.contains("text/")) => {
                answering.into_one_body().await
            }
            None => answering.into_modern().await,
            Some(_) => answering.into_older(version >= Some(mcp::LAST_OLDER_VERSION)).await,
        };
        if let Some(id) =
            session.filter(|_| greets).and_then(|it| HeaderValue::from_str(&it.id).ok())
        {
            response.headers_mut().insert(mcp_headers::SESSION, id);
        }
        Ok(response)
    }

    fn start(self: Arc<Self>, request: Request, session: Option<&HttpSession>) -> Answering {
        let (sender, notices) = backlog::channel();
        let resumable = session.map(|it| Resumable {
            id: it.state.next_number(),
            lost: it.lost.clone(),
            sender: sender.clone(),
        });
        let (session, trace) = (session.map(|it| it.state.clone()), traceparent::current());
        let running = session.as_ref().map(|session| session.begin(&request.id));
        let requester = Requester { session, outbox: Outbox::Events(sender) };
        let work = async move {
            let cancelled = running.as_ref().map_or(&self.closing, |running| &running.cancelled);
            cancelled.run_until_cancelled(self.gateway.answer(request, requester, trace)).await
        };
        Answering::new(work.boxed(), notices, resumable)
    }

    /// The session's own stream, or with `Last-Event-ID` that of a request under way.
    async fn listen(&self, headers: &HeaderMap) -> Result<Response, Rejection> {
        let session = self.session(headers).await?;
        if let Some(last) = text(headers, mcp_headers::LAST_EVENT) {
            let notices = last.parse().ok().and_then(|id| session.lost.lock().remove(&id));
            let over = RpcError::new(
                mcp::INVALID_REQUEST,
                "this request is over, and its answer isn't kept",
            );
            return Ok(streams::of(notices.ok_or(over)?, |notices| notices.recv().boxed()));
        }
        let replaced = session.state.ended.child_token();
        *session.listener.lock() = Some(replaced.clone().drop_guard());
        Ok(streams::of((session, replaced), |(session, replaced)| {
            let next =
                replaced.run_until_cancelled(async { session.news.lock().await.recv().await });
            next.map(Option::flatten).boxed()
        }))
    }

    async fn end(&self, headers: &HeaderMap) -> Result<Response, Rejection> {
        let session = self.session(headers).await?;
        self.stored.close(&session.id).await.map_err(unavailable)?;
        self.sessions.lock().retain(|other| other.id != session.id);
        session.state.ended.cancel();
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    async fn open_session(&self, request: &Request) -> Result<Arc<HttpSession>, Rejection> {
        request.text("protocolVersion")?;
        let (id, greeting) =
            (ids::fresh("session"), json!({ GREETING: request.params }).to_string());
        if greeting.len() > MAX_GREETING_BYTES {
            return Err(RpcError::invalid_params("the parameters are larger than 64 KiB").into());
        }
        self.stored.open(&id, greeting).await.map_err(unavailable)?;
        Ok(self.keep(&id, &request.params))
    }

    /// Another process may have opened it.
    async fn session(&self, headers: &HeaderMap) -> Result<Arc<HttpSession>, Rejection> {
        let missing = || {
            RpcError::new(
                mcp::INVALID_REQUEST,
                "there is no Mcp-Session-Id: send `initialize` first",
            )
        };
        let id = text(headers, mcp_headers::SESSION).ok_or_else(missing)?;
        if let Some(known) = self.sessions.lock().iter().rfind(|it| it.id == id) {
            return Ok(known.clone());
        }
        let stored = self.stored.load(id).await.map_err(unavailable)?;
        let stored = stored.and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let unknown = || {
            Rejection(
                StatusCode::NOT_FOUND,
                RpcError::new(
                    mcp::INVALID_REQUEST,
                    "there is no such session; send `initialize` to start a new one",
                ),
            )
        };
        let greeting = stored.as_ref().and_then(|stored| stored.get(GREETING)?.as_object());
        Ok(self.keep(id, greeting.ok_or_else(unknown)?))
    }

    fn keep(&self, id: &str, greeting: &Map<String, Value>) -> Arc<HttpSession> {
        let mut sessions = self.sessions.lock();
        if let Some(known) = sessions.iter().rfind(|it| it.id == id) {
            return known.clone();
        }
        let (state, (sender, news)) =
            (Session::new(self.closing.child_token()), backlog::channel());
        state.take_greeting(greeting);
        self.gateway.feed_session(&state, Outbox::Events(sender));
        let (id, news, listener) = (id.into(), news.into(), Mutex::default());
        let session = Arc::new(HttpSession { id, state, news, listener, lost: Lost::default() });
        sessions.push_back(session.clone());
        if sessions.len() > MAX_SESSIONS as usize {
            sessions.pop_front().inspect(|oldest| oldest.state.ended.cancel());
        }
        session
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn unavailable(refusal: leastwise_core::refusal::Refusal) -> Rejection {
    Rejection(StatusCode::SERVICE_UNAVAILABLE, RpcError::new(mcp::INTERNAL_ERROR, refusal.told()))
}
