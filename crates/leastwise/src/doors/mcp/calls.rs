//! Carrying one call between a client and its exchange, in whichever era the client speaks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use leastwise_core::calls::Call;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::Started;
use leastwise_engine::calls::{Admission, Client, Exchange, Options, Step, Stop};
use leastwise_engine::ids;
use leastwise_engine::upstream::Failure;
use parking_lot::Mutex;
use rmcp::model::{
    CustomNotification, CustomRequest, ProgressNotification, RequestMetaObject, ServerNotification,
    ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{ErrorData, Peer, RoleServer};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::{Gateway, ServerContext};

/// How long a call waits for input from the client.
const INPUT_WAIT: Duration = Duration::from_secs(600);
const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub(super) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";

/// The client's end of one request.
pub(super) struct Requester<'a> {
    pub modern: bool,
    pub meta: &'a RequestMetaObject,
    pub capabilities: Value,
    pub cancelled: &'a CancellationToken,
    /// None if it is to hear nothing but the answer.
    pub peer: Option<&'a Peer<RoleServer>>,
}

impl<'a> From<&'a ServerContext> for Requester<'a> {
    fn from(context: &'a ServerContext) -> Self {
        Self {
            modern: context.protocol_version().is_some_and(|version| !version.has_initialize()),
            meta: &context.meta,
            capabilities: json!(context.client_capabilities()),
            cancelled: &context.ct,
            peer: Some(&context.peer),
        }
    }
}

/// One agent's calls that wait for their client to come back with input, by `requestState`.
#[derive(Clone, Default)]
pub(super) struct Parked(Arc<Mutex<HashMap<String, ParkedCall>>>);

struct ParkedCall {
    call: Call,
    phase: CallPhase,
}

enum CallPhase {
    /// The person at the client was shown this approval's question.
    Asking(String),
    /// The server asked for input during the call with this id.
    Running(String, Box<Exchange>),
}

/// What a newer client adds when it sends a call again.
pub(super) struct Retry {
    pub state: Option<String>,
    pub input: Option<BTreeMap<String, Value>>,
}

pub(super) enum Reply {
    Complete(Value),
    InputRequired(Value),
}

impl Gateway {
    /// A failure comes with the call's id, if the call was allowed.
    pub(super) async fn relay(
        &self,
        call: Call,
        retry: Retry,
        requester: &Requester<'_>,
    ) -> Result<Reply, (Failure, Option<String>)> {
        let log_level = if requester.modern {
            requester.meta.get(LOG_LEVEL).cloned()
        } else {
            self.session.log_level()
        };
        if log_level.is_some() && rank(log_level.as_ref()).is_none() {
            let unknown = ErrorData::invalid_params("there is no such log level", None);
            return Err((Failure::Answered(unknown), None));
        }
        let input = retry.input.map(Map::from_iter);
        let resumed = retry
            .state
            .map(|state| self.resume(&state, &call))
            .transpose()
            .map_err(|failure| (failure, None))?;
        let (id, mut exchange) = match resumed {
            Some(CallPhase::Running(id, mut exchange)) => {
                self.engine
                    .agents
                    .check_alive(&self.principal)
                    .await
                    .map_err(|refusal| (refusal.into(), None))?;
                exchange.answer(input);
                (id, exchange)
            }
            earlier => {
                let client = Client {
                    capabilities: requester.capabilities.clone(),
                    log_level: log_level.clone(),
                    input,
                };
                match self.start(&call, earlier, client, requester).await? {
                    CallPhase::Running(id, exchange) => (id, exchange),
                    CallPhase::Asking(approval) => {
                        let requests = self.approval_prompt(&approval).await;
                        return Ok(self.park(
                            ParkedCall { call, phase: CallPhase::Asking(approval) },
                            requests.into(),
                        ));
                    }
                }
            }
        };
        let drive = async {
            let mut reached = None;
            loop {
                match exchange.next().await {
                    Step::Done(result) => return result.map(Reply::Complete),
                    Step::Notice(method, params) => {
                        // Progress must rise, and a newer server starts again after each input.
                        let progress = params.get("progress").and_then(Value::as_f64);
                        if progress.is_none() || progress > reached {
                            reached = progress.or(reached);
                            notify(requester, method, params, log_level.as_ref()).await
                        }
                    }
                    Step::Input(requests) if requester.modern => {
                        return Ok(Reply::InputRequired(requests.into()));
                    }
                    Step::Input(requests) => {
                        let answers = tokio::select! {
                            answers = ask(requester, requests) => answers,
                            () = exchange.withdrawn() => None,
                        };
                        exchange.answer(answers);
                    }
                }
            }
        };
        match requester
            .cancelled
            .run_until_cancelled(drive)
            .await
            .unwrap_or_else(|| Err(cancelled()))
        {
            Ok(Reply::InputRequired(requests)) => {
                Ok(self
                    .park(ParkedCall { call, phase: CallPhase::Running(id, exchange) }, requests))
            }
            reply => reply.map_err(|failure| (failure, Some(id))),
        }
    }

    /// Admits a call. If it needs approval and the policy lets this client's prompt give it, the
    /// person there is asked, once.
    async fn start(
        &self,
        call: &Call,
        earlier: Option<CallPhase>,
        mut client: Client,
        requester: &Requester<'_>,
    ) -> Result<CallPhase, (Failure, Option<String>)> {
        let settings = &self.engine.policy().approvals;
        let mut may_prompt =
            self.engine.may_prompt(&self.principal) && client.takes("elicitation", &Value::Null);
        let mut options = Options {
            wait: settings.wait.filter(|_| !may_prompt),
            while_watched: self.client.is_some() && !may_prompt,
            ..Options::default()
        };
        if let Some(CallPhase::Asking(approval)) = earlier {
            self.take_answer(&approval, client.input.take()).await;
            (may_prompt, options.wait) = (false, None);
        }
        loop {
            let admit =
                self.engine.start_call(&self.principal, call.clone(), &options, client.clone());
            let Admission { id, outcome } = requester
                .cancelled
                .run_until_cancelled(admit)
                .await
                .ok_or_else(|| (cancelled(), None))?;
            match outcome {
                Ok(Started::Upstream(exchange)) => return Ok(CallPhase::Running(id, exchange)),
                Ok(Started::Done(_) | Started::ForHost(_)) => {
                    let reason = "the host runs this tool, not the runtime";
                    return Err((Refusal::new(Code::UnknownTool, reason).into(), Some(id)));
                }
                Err(Stop { approval: Some(approval), .. }) if may_prompt && requester.modern => {
                    return Ok(CallPhase::Asking(approval));
                }
                Err(Stop { approval: Some(approval), .. }) if may_prompt => {
                    self.take_answer(
                        &approval,
                        ask(requester, self.approval_prompt(&approval).await).await,
                    )
                    .await;
                    may_prompt = false;
                }
                Err(stop) => return Err((stop.refusal.into(), None)),
            }
        }
    }

    fn park(&self, waiting: ParkedCall, requests: Value) -> Reply {
        let state = ids::fresh("state");
        let mut parked = self.parked.0.lock();
        // Calls under way are limited as such. Only questions could pile up here.
        if let CallPhase::Asking(approval) = &waiting.phase {
            parked.retain(
                |_, other| !matches!(&other.phase, CallPhase::Asking(it) if it == approval),
            );
        }
        parked.insert(state.clone(), waiting);
        let (parked, key, gone) =
            (Arc::downgrade(&self.parked.0), state.clone(), self.principal.gone.clone());
        tokio::spawn(async move {
            gone.run_until_cancelled(tokio::time::sleep(INPUT_WAIT)).await;
            parked.upgrade().map(|parked| parked.lock().remove(&key))
        });
        Reply::InputRequired(json!({
            "resultType": "input_required",
            "inputRequests": requests,
            "requestState": state,
        }))
    }

    /// A state works once, and only for the call that it was given for.
    fn resume(&self, state: &str, call: &Call) -> Result<CallPhase, Failure> {
        let waiting = self
            .parked
            .0
            .lock()
            .remove(state)
            .filter(|waiting| waiting.call.tool == call.tool && waiting.call.args == call.args);
        let unknown = || {
            Failure::Answered(ErrorData::invalid_params(
                "this requestState is unknown, spent, or for another call",
                None,
            ))
        };
        waiting.map(|waiting| waiting.phase).ok_or_else(unknown)
    }
}

fn cancelled() -> Failure {
    Refusal::new(Code::Cancelled, "the client cancelled the call").into()
}

fn rank(level: Option<&Value>) -> Option<usize> {
    LOG_LEVELS.iter().position(|name| Some(*name) == level.and_then(Value::as_str))
}

/// Passes on what the client asked to hear. A notification that can't be sent is not the call's
/// loss.
async fn notify(
    requester: &Requester<'_>,
    method: &str,
    mut params: Value,
    log_level: Option<&Value>,
) {
    let notification = match params.get("progressToken") {
        // `rmcp` puts only its own type on the call's stream, where it can't trail the result.
        Some(_) => requester.meta.get_progress_token().and_then(|own| {
            *params.get_mut("progressToken")? = json!(own);
            serde_json::from_value(params).ok().map(|step| ProgressNotification::new(step).into())
        }),
        None => rank(log_level)
            .filter(|least| rank(params.get("level")) >= Some(*least))
            .map(|_| ServerNotification::from(CustomNotification::new(method, Some(params)))),
    };
    if let Some((notification, peer)) = notification.zip(requester.peer) {
        drop(peer.send_notification(notification).await);
    }
}

/// Puts requests to a client of the older era, which takes them mid-call.
async fn ask(
    requester: &Requester<'_>,
    requests: Map<String, Value>,
) -> Option<Map<String, Value>> {
    let mut answers = Map::new();
    for (name, request) in requests {
        let mut params = request.get("params").cloned();
        // Only the older era has this id.
        if let Some(Value::Object(params)) = &mut params
            && params.get("mode").is_some_and(|mode| mode == "url")
        {
            params.entry("elicitationId").or_insert_with(|| ids::fresh("elicit").into());
        }
        let request = CustomRequest::new(request.get("method")?.as_str()?, params);
        let sent = requester.peer?.send_cancellable_request(
            ServerRequest::CustomRequest(request),
            PeerRequestOptions::no_options(),
        );
        let mut open = Unanswered(sent.await.ok());
        let answer = tokio::time::timeout(INPUT_WAIT, &mut open.0.as_mut()?.rx).await.ok()?;
        open.0 = None;
        answers.insert(name, json!(answer.ok()?.ok()?));
    }
    Some(answers)
}

/// A request that is dropped unanswered is cancelled at the client.
struct Unanswered(Option<RequestHandle<RoleServer>>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(handle.cancel(None));
        }
    }
}
