//! The HTTP door: the API and `/mcp` on one listener.

mod agents;
mod approvals;
mod calls;
mod connections;
mod extract;
mod listening;
mod messages;
mod openapi;
mod operations;
mod problem;
mod proof;
mod routes;
mod teams;
pub mod tls;

use std::net::{IpAddr, SocketAddrV4};
use std::ops::Deref;
use std::sync::Arc;

use leastwise_engine::agents::Principal;
use leastwise_engine::egress::inside;
use leastwise_engine::{Engine, traceparent};

use super::mcp::http::AgentEndpoints;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderMap, StatusCode, request::Parts};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::any;

use axum::{Json, Router};
use futures::FutureExt;
use leastwise_core::refusal::{Code, Refusal};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::ServiceExt;
use url::{Host, Url};

use extract::{Acting, read_body};
pub use listening::{Exposure, serve};
use problem::{Answer, Problem};

#[derive(Clone)]
pub struct App(Arc<Shared>);

pub struct Shared {
    engine: Arc<Engine>,
    mcp_endpoints: AgentEndpoints,
    callers: Callers,
    /// Only this machine can reach it, under no other name.
    on_loopback: bool,
}

enum Callers {
    /// Each shows a credential. These are the digests of the operator's two.
    Anyone { host: String, approver: String },
    /// The listener is in this agent's sandbox.
    Isolated(Arc<Principal>),
}

impl App {
    fn new(
        engine: &Arc<Engine>,
        callers: Callers,
        on_loopback: bool,
        closing: &CancellationToken,
    ) -> Self {
        Self(Arc::new(Shared {
            engine: engine.clone(),
            mcp_endpoints: AgentEndpoints::new(engine.clone(), closing.clone()),
            callers,
            on_loopback,
        }))
    }
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Serves an isolated agent's own socket, until the guard is dropped.
pub fn serve_isolated(
    engine: &Arc<Engine>,
    principal: &Arc<Principal>,
    listener: TcpListener,
) -> DropGuard {
    let routes = routes(App::new(
        engine,
        Callers::Isolated(principal.clone()),
        true,
        &CancellationToken::new(),
    ));
    inside::serve(listener, move |request, _| {
        routes.clone().oneshot(request).map(|Ok(response)| response)
    })
}

fn routes(app: App) -> Router {
    routes::ROUTES
        .clone()
        .route("/mcp", any(mcp))
        .fallback(async || Problem(Refusal::new(Code::NotFound, "there is no such route")))
        .method_not_allowed_fallback(async || {
            Problem(Refusal::new(
                Code::WrongMethod,
                "this route takes another method; the Allow header lists which",
            ))
        })
        .layer(from_fn_with_state(app.clone(), guard))
        .with_state(app)
}

async fn mcp(
    State(app): State<App>,
    Acting(principal): Acting,
    request: Request,
) -> Answer<Response> {
    let (parts, body) = request.into_parts();
    let body = read_body(&parts.headers, body).await?;
    // A call checks this in its own transaction. A new session should hear it at once, too.
    let plain_call = parts.headers.contains_key("mcp-session-id")
        || parts.headers.get("mcp-method").is_some_and(|method| method == "tools/call");
    if !plain_call {
        app.engine.agents.check_alive(&principal).await?;
    }
    match principal.ending() {
        Some(why) => Err(principal.refused(why).into()),
        None => Ok(app.mcp_endpoints.handle(&principal, parts, body).await),
    }
}

/// Keeps web pages out: one from elsewhere by its `Origin`, and one that rebinds its own name to
/// this machine by its `Host`.
async fn guard(State(app): State<App>, request: Request, next: Next) -> Answer<Response> {
    let given = request
        .headers()
        .get(traceparent::KEY)
        .and_then(|value| value.to_str().ok())
        .map(String::from);
    match is_trusted(request.headers(), app.on_loopback) {
        true => Ok(traceparent::within(given.as_deref(), next.run(request)).await),
        false => Err(Refusal::new(
            Code::Forbidden,
            "the Host or Origin header names another site; this API takes no requests from other \
             sites' web pages",
        )
        .into()),
    }
}

fn is_trusted(headers: &HeaderMap, on_loopback: bool) -> bool {
    let is_local = |url: &str| match Url::parse(url).ok().as_ref().and_then(Url::host) {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => IpAddr::from(address).is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let own = |origin: &str| {
        is_local(origin)
            || !on_loopback && origin.split_once("://").is_some_and(|(_, rest)| rest == host)
    };
    // The usual `Host` needs no URL parser.
    let is_usual = host.parse::<SocketAddrV4>().is_ok_and(|address| address.ip().is_loopback());
    (!on_loopback || is_usual || is_local(&format!("http://{host}")))
        && headers.get_all(ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(own))
}

/// The `{id}` of a route.
pub struct Id(String);

impl FromRequestParts<App> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        Ok(Self(Path::from_request_parts(parts, app).await.map_err(Refusal::malformed)?.0))
    }
}

/// A 201.
pub struct Created<T>(T);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, Json(self.0)).into_response()
    }
}

/// A 200, or a 204.
pub struct Maybe<T>(Option<T>);

impl<T: Serialize> IntoResponse for Maybe<T> {
    fn into_response(self) -> Response {
        self.0.map_or(StatusCode::NO_CONTENT.into_response(), |found| Json(found).into_response())
    }
}
