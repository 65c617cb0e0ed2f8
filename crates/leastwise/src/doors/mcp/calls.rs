//! Carrying one call between a client and its exchange, in whichever era the client speaks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use leastwise_core::calls::Call;
use leastwise_core::raw::{Json, Raw};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::base::mcp::{self, RpcError};
use leastwise_engine::calls::{Admission, Client, Delivered, Exchange, Options, Step, Stop};
use leastwise_engine::upstream::Failure;
use leastwise_engine::{Started, ids};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::message::Request;
use super::reply::Reply;
use super::session::Session;
use super::{Gateway, Requester};

/// How long a call waits for input from the client.
const INPUT_WAIT: Duration = Duration::from_secs(600);
const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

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

/// A failure comes with the call's id, if the call was allowed.
type Relayed<T> = Result<T, (Failure, Option<String>)>;

impl Gateway {
    /// If the result comes as a handle, `dress` makes one of the kind that was asked for, from the
    /// handle's text and whether the call failed.
    pub(super) async fn relay(
        &self,
        call: Call,
        request: &mut Request,
        requester: &Requester,
        dress: impl FnOnce(String, bool) -> Value,
    ) -> Relayed<Reply> {
        let refused = |error| (Failure::Answered(error), None);
        let mut client = self.client_of(&call, request, requester).map_err(refused)?;
        let least = client.log_level.as_ref().and_then(Value::as_str).and_then(rank);
        let state = request.params.get("requestState").and_then(Value::as_str);
        let resumed = state.map(|state| self.resume(state, &call)).transpose().map_err(refused)?;
        let (id, mut exchange) = match resumed {
            Some(CallPhase::Running(id, mut exchange)) => {
                let alive = self.engine.agents.check_alive(&self.principal).await;
                alive.map_err(|refusal| (refusal.into(), None))?;
                exchange.answer(client.input.take());
                (id, exchange)
            }
            earlier => match self.start(&call, earlier, client, requester).await? {
                CallPhase::Running(id, exchange) => (id, exchange),
                CallPhase::Asking(approval) => {
                    let requests = self.approval_prompt(&approval).await;
                    return Ok(self
                        .park(ParkedCall { call, phase: CallPhase::Asking(approval) }, requests));
                }
            },
        };
        let token = request.meta.get("progressToken");
        let mut notices = Notices { requester, token, least, reached: None, floor: None };
        loop {
            match exchange.next().await {
                Step::Done(Err(failure)) => return Err((failure, Some(id))),
                Step::Done(Ok(Delivered::Result(result))) => {
                    self.engine.catalog.note_links(&self.principal, &call.tool, result.raw());
                    return Ok(Reply::relayed(result, exchange.is_modern()));
                }
                Step::Done(Ok(Delivered::Handle { reference, failed })) => {
                    return Ok(Reply::own(dress(reference.to_string(), failed)));
                }
                Step::Notice(method, params) => notices.pass_on(method, params.raw()),
                Step::Input(requests) if requester.session.is_none() => {
                    let phase = CallPhase::Running(id, exchange);
                    return Ok(self.park(ParkedCall { call, phase }, requests));
                }
                Step::Input(requests) => {
                    let answers = tokio::select! {
                        answers = ask(requester, requests) => answers,
                        () = exchange.withdrawn() => None,
                    };
                    exchange.answer(answers);
                    notices.floor = notices.reached;
                }
            }
        }
    }

    fn client_of(
        &self,
        call: &Call,
        request: &mut Request,
        requester: &Requester,
    ) -> Result<Client, RpcError> {
        let (capabilities, log_level) = match &requester.session {
            Some(session) => {
                (session.capabilities.lock().clone(), Some(session.log_level.lock().clone()))
            }
            None => {
                let capabilities = request.meta.swap_remove(mcp::CAPABILITIES_KEY);
                (
                    Arc::new(capabilities.into()),
                    request.meta.swap_remove(mcp::LOG_LEVEL_KEY).map(checked_level).transpose()?,
                )
            }
        };
        Ok(Client {
            capabilities,
            log_level,
            input: request.take_object("inputResponses")?,
            spelling: request.spelling.take(),
            encloses: self.engine.catalog.may_label(&self.principal, &call.tool),
        })
    }

    /// Admits a call. If it needs approval and the policy lets this client's prompt give it, the
    /// person there is asked, once.
    async fn start(
        &self,
        call: &Call,
        earlier: Option<CallPhase>,
        mut client: Client,
        requester: &Requester,
    ) -> Relayed<CallPhase> {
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
            let Admission { id, outcome } =
                self.engine.start_call(&self.principal, call, &options, client.clone()).await;
            match outcome {
                Ok(Started::Upstream(exchange)) => return Ok(CallPhase::Running(id, exchange)),
                Ok(Started::Done(_) | Started::ForHost(_)) => {
                    let reason =
                        "the host runs this tool, not the runtime, so it can't be called over MCP";
                    return Err((Refusal::new(Code::UnknownTool, reason).into(), Some(id)));
                }
                Err(Stop { approval: Some(approval), .. })
                    if may_prompt && requester.session.is_none() =>
                {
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

    fn park(&self, waiting: ParkedCall, requests: Map<String, Value>) -> Reply {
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
        Reply::needs_input(requests.into(), &state)
    }

    /// A state works once, and only for the call that it was given for.
    fn resume(&self, state: &str, call: &Call) -> Result<CallPhase, RpcError> {
        let waiting = self
            .parked
            .0
            .lock()
            .remove(state)
            .filter(|waiting| waiting.call.tool == call.tool && waiting.call.args == call.args);
        let unknown = || {
            RpcError::invalid_params(
                "this requestState is unknown, was used already, or is for another call; make the \
                 call again without it",
            )
        };
        waiting.map(|waiting| waiting.phase).ok_or_else(unknown)
    }
}

/// Passes on what the client asked to hear of a call. What can't be sent is not the call's loss.
struct Notices<'a> {
    requester: &'a Requester,
    token: Option<&'a Value>,
    /// The rank of the lowest level of log.
    least: Option<usize>,
    reached: Option<f64>,
    /// Progress must rise, and a newer server starts again after each input.
    floor: Option<f64>,
}

impl Notices<'_> {
    fn pass_on(&mut self, method: &str, params: Raw) {
        let send = |params: Raw| self.requester.outbox.send(mcp::notification(method, params));
        if method != "notifications/progress" {
            let level = params.get("level").and_then(Raw::text).as_deref().and_then(rank);
            if self.least.is_some() && level >= self.least {
                send(params);
            }
            return;
        }
        let progress = params.get("progress").and_then(|it| it.as_str().parse().ok());
        if let Some(token) = self.token.filter(|_| progress > self.floor) {
            let step = Json::object(params.as_str().len(), |out| {
                out.add("progressToken", token);
                let others = params.members().filter(|(key, _)| !key.is("progressToken"));
                others.for_each(|(key, value)| out.copy(key, value));
            });
            send(step.raw());
            self.reached = progress;
        }
    }
}

pub(super) fn set_log_level(session: &Session, request: &Request) -> Result<(), RpcError> {
    *session.log_level.lock() = checked_level(request.text("level")?.into())?;
    Ok(())
}

fn checked_level(level: Value) -> Result<Value, RpcError> {
    let unknown = || RpcError::invalid_params("there is no such log level");
    level.as_str().and_then(rank).ok_or_else(unknown).map(|_| level)
}

fn rank(level: &str) -> Option<usize> {
    LOG_LEVELS.iter().position(|name| *name == level)
}

/// Puts requests to a client of the older era, one after another.
async fn ask(requester: &Requester, requests: Map<String, Value>) -> Option<Map<String, Value>> {
    let (session, mut answers) = (requester.session.as_ref()?, Map::new());
    for (name, request) in requests {
        let mut params = request.get("params").cloned().unwrap_or_default();
        // Only the older era has this id.
        if let Value::Object(params) = &mut params
            && params.get("mode").is_some_and(|mode| mode == "url")
        {
            params.entry("elicitationId").or_insert_with(|| ids::fresh("elicit").into());
        }
        let answer = session.ask(&requester.outbox, request.get("method")?, &params);
        answers.insert(name, tokio::time::timeout(INPUT_WAIT, answer).await.ok()??);
    }
    Some(answers)
}
