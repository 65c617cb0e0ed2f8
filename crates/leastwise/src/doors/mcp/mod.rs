//! The MCP door: several upstreams as one server, as one agent may see them.
//!
//! Each transport reads a [`Request`] and hands it to [`Gateway::answer`], in either era.

mod calls;
mod headers;
pub mod http;
mod message;
mod methods;
mod notifications;
mod own_tools;
mod prompt;
mod reply;
mod session;
pub mod stdio;
mod streams;

use std::sync::Arc;

use leastwise_core::refusal::Refusal;
use leastwise_engine::agents::Principal;
use leastwise_engine::base::mcp::{self, RpcError};
use leastwise_engine::calls::Listing;
use leastwise_engine::upstream::Failure;
use leastwise_engine::{Engine, traceparent};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use calls::Parked;
use message::Request;
use reply::Reply;
use session::{Outbox, Session};

/// Serves one agent. Who the agent is was settled before this exists, or by a coding client's
/// hook, so nothing that a model says can change it.
#[derive(Clone)]
struct Gateway {
    engine: Arc<Engine>,
    principal: Arc<Principal>,
    parked: Parked,
    /// Fires when the client will send no more.
    leaving: CancellationToken,
    /// The coding client whose hooks say which of its agents makes each call of a tool.
    client: Option<&'static str>,
}

/// The client's end of one request.
struct Requester {
    /// None in the newer era, where each request stands alone.
    session: Option<Arc<Session>>,
    outbox: Outbox,
}

/// The response to a request, and its code if it is an error.
struct Answer {
    text: String,
    error: Option<i64>,
}

impl Gateway {
    fn new(engine: &Arc<Engine>, principal: &Arc<Principal>, client: Option<&'static str>) -> Self {
        let (engine, principal) = (engine.clone(), principal.clone());
        Self {
            engine,
            principal,
            parked: Parked::default(),
            leaving: CancellationToken::new(),
            client,
        }
    }

    /// Dropping the future cancels the request. `trace` is the transport's `traceparent`, which
    /// the request's own overrides.
    async fn answer(
        &self,
        mut request: Request,
        requester: Requester,
        trace: Option<String>,
    ) -> Answer {
        let is_modern = requester.session.is_none();
        let own = request.meta.get(traceparent::KEY).and_then(Value::as_str).map(String::from);
        // Boxed, or each future around this large one would copy it.
        let work = Box::pin(self.dispatch(&mut request, &requester));
        match traceparent::within(own.or(trace).as_deref(), work).await {
            Ok(reply) => Answer { text: reply.response(&request.id, is_modern), error: None },
            Err(mut error) => {
                if is_modern && error.code == mcp::RESOURCE_NOT_FOUND {
                    error.code = mcp::INVALID_PARAMS;
                }
                Answer { text: error.response(&request.id), error: Some(error.code) }
            }
        }
    }

    async fn dispatch(
        &self,
        request: &mut Request,
        requester: &Requester,
    ) -> Result<Reply, RpcError> {
        match request.method.as_str() {
            "tools/call" => self.call_tool(request, requester).await,
            // Boxed, so that a call's future has no room for these.
            _ => Box::pin(self.dispatch_other(request, requester)).await,
        }
    }

    async fn dispatch_other(
        &self,
        request: &mut Request,
        requester: &Requester,
    ) -> Result<Reply, RpcError> {
        let done = |()| Reply::own(json!({}));
        match (request.method.as_str(), &requester.session) {
            ("tools/list", session) => self.list_tools(request, session.is_none()).await,
            ("resources/list", _) => self.list(Listing::Resources, request).await,
            ("resources/templates/list", _) => self.list(Listing::Templates, request).await,
            ("prompts/list", _) => self.list(Listing::Prompts, request).await,
            ("resources/read", _) => self.read_resource(request, requester).await,
            ("prompts/get", _) => self.get_prompt(request, requester).await,
            ("completion/complete", _) => self.complete(request).await,
            ("server/discover", None) => Ok(self.discover().await),
            ("subscriptions/listen", None) => self.listen(request, &requester.outbox).await,
            ("initialize", Some(_)) => self.initialize(request).await,
            ("ping", Some(_)) => Ok(done(())),
            ("logging/setLevel", Some(session)) => calls::set_log_level(session, request).map(done),
            ("resources/subscribe", Some(session)) => {
                self.watch(&session.watched, request.text("uri")?).await.map(done)
            }
            ("resources/unsubscribe", Some(session)) => {
                session.watched.lock().remove(request.text("uri")?);
                Ok(done(()))
            }
            _ => Err(RpcError::new(mcp::METHOD_NOT_FOUND, "Method not found")),
        }
    }

    async fn check_alive(&self) -> Result<(), RpcError> {
        let alive = self.engine.agents.check_alive(&self.principal).await;
        alive.map_err(|refusal| error(refusal.into(), None))
    }
}

fn told(refusal: &Refusal, call: Option<String>) -> String {
    Refusal { record: call.or(refusal.record.clone()), ..refusal.clone() }.told()
}

fn error(failure: Failure, call: Option<String>) -> RpcError {
    match failure {
        Failure::Answered(error) => error,
        Failure::Refused(refusal) => RpcError {
            data: Some(json!({ "code": refusal.code })),
            ..RpcError::invalid_params(told(&refusal, call))
        },
    }
}
