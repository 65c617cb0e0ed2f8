//! An allowed call on its way through an upstream, in a form that suits both protocol eras.
//!
//! A server may need input mid-call. An older one sends a request and waits; a newer one answers
//! `input_required` and expects the call again. Either way the door sees a [`Step::Input`], and the
//! call is decided, recorded and charged once.

use std::sync::Arc;

use leastwise_core::call::Call;
use leastwise_core::refusal::{Code, Refusal};
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::calls::Recorded;
use super::pace::Slot;
use super::results::{Awaited, Receipt};
use super::{Engine, Options, Principal};
use crate::store::Mode;
use crate::upstream::{Connection, Event, Failure, Flight};

const MAX_ROUNDS: u8 = 16;
/// The name under which an older server's one request is shown.
const ONLY_REQUEST: &str = "request";

/// What the agent's MCP client offered with its request.
#[derive(Default)]
pub struct Client {
    pub capabilities: Value,
    pub log_level: Option<Value>,
    /// Input that it sent unasked, as a newer client may.
    pub input: Option<Map<String, Value>>,
}

impl Client {
    /// Whether it said that it takes such a request, by its mode or its use of tools.
    pub fn takes(&self, feature: &str, params: &Value) -> bool {
        let Some(offer) = self.capabilities.get(feature) else { return false };
        let has = |part: &str| offer.get(part).is_some();
        match (feature, params.get("mode").and_then(Value::as_str)) {
            ("sampling", _) => {
                has("tools") || params.get("tools").or(params.get("toolChoice")).is_none()
            }
            (_, None | Some("form")) => has("form") || !has("url"),
            (_, Some(mode)) => has(mode),
        }
    }
}

pub enum Step {
    /// A progress or log notification, by method and parameters.
    Notice(&'static str, Value),
    /// Requests for the client, by name. [`Exchange::answer`] must follow.
    Input(Map<String, Value>),
    Done(Result<Value, Failure>),
}

pub struct Exchange {
    engine: Arc<Engine>,
    principal: Arc<Principal>,
    awaited: Awaited,
    connection: Option<Arc<Connection>>,
    method: &'static str,
    params: Map<String, Value>,
    client: Client,
    flight: Option<Flight>,
    /// Where an older server waits for its answer.
    waiting: Option<oneshot::Sender<Option<Value>>>,
    rounds: u8,
    /// Whether its outcome has gone to the store.
    receipted: bool,
    _slot: Slot,
}

impl Exchange {
    pub fn new(
        engine: &Arc<Engine>,
        principal: &Arc<Principal>,
        id: &str,
        recorded: Recorded,
        mut client: Client,
    ) -> Self {
        let delivery = recorded.delivery().clone();
        let (Call { tool, args }, connection, slot) = recorded.into_parts();
        let awaited = Awaited::new(id, &tool, delivery, &args);
        let (method, params) = match (tool.split_once('.'), args) {
            (Some((_, name)), args) => (
                "tools/call",
                Map::from_iter([("name".into(), name.into()), ("arguments".into(), args)]),
            ),
            (None, Value::Object(args)) if tool.ends_with(":prompts") => ("prompts/get", args),
            (None, mut args) => {
                let uri = args.get_mut("uri").map(|uri| ("uri".into(), uri.take()));
                ("resources/read", Map::from_iter(uri))
            }
        };
        let unasked = client.input.take();
        let mut exchange = Self {
            engine: engine.clone(),
            principal: principal.clone(),
            awaited,
            connection,
            method,
            params,
            client,
            flight: None,
            waiting: None,
            rounds: 0,
            receipted: false,
            _slot: slot,
        };
        if unasked.is_some() && (exchange.may("sampling") || exchange.may("elicitation")) {
            exchange.answer(unasked);
        }
        exchange
    }

    /// Runs the call to its end with nobody there to give input.
    pub async fn unattended(mut self) -> Result<Value, Failure> {
        loop {
            match self.next().await {
                Step::Notice(..) => {}
                Step::Input(_) => self.answer(None),
                Step::Done(result) => return result,
            }
        }
    }

    pub async fn next(&mut self) -> Step {
        let principal = self.principal.clone();
        let over = || {
            principal.ending().unwrap_or_else(|| Refusal::new(Code::Ended, "this agent has ended"))
        };
        let step = principal
            .gone
            .run_until_cancelled(self.advance())
            .await
            .unwrap_or_else(|| Err(over().into()));
        match step.unwrap_or_else(|failure| Step::Done(Err(failure))) {
            Step::Done(answer) => Step::Done(self.finish(answer).await),
            Step::Notice(method, mut params) => {
                self.label(&mut params);
                Step::Notice(method, params)
            }
            Step::Input(mut requests) => {
                requests
                    .values_mut()
                    .filter_map(|request| request.get_mut("params"))
                    .for_each(|params| self.label(params));
                Step::Input(requests)
            }
        }
    }

    async fn finish(&mut self, answer: Result<Value, Failure>) -> Result<Value, Failure> {
        let (result, receipt) = self.engine.receive(&self.principal, &self.awaited, answer);
        let (urgent, written) = (receipt.is_urgent(), self.write(receipt));
        if urgent {
            let lost = |_| {
                Refusal::new(
                    Code::UpstreamFailed,
                    "the call was made, but the store failed and its result is lost",
                )
            };
            written.await.map_err(lost)?;
        }
        result
    }

    fn write(&mut self, receipt: Receipt) -> impl Future<Output = Result<(), Refusal>> + use<> {
        let (principal, id) = (self.principal.clone(), self.awaited.id.clone());
        self.receipted = true;
        self.engine.state.store.run(Mode::Write, move |tx| receipt.write(tx, &principal, &id))
    }

    fn label(&self, params: &mut Value) {
        self.engine.state.redactor.value(params);
        if self.awaited.delivery.marks.tainted {
            self.engine.labeller(&self.awaited.tool).mcp(params);
        }
    }

    /// Resolves if an older server no longer wants the answer to the last [`Step::Input`].
    pub async fn withdrawn(&mut self) {
        match &mut self.waiting {
            Some(reply) => reply.closed().await,
            None => std::future::pending().await,
        }
    }

    /// Gives the client's answers to the last [`Step::Input`], or `None` if it gave none.
    pub fn answer(&mut self, answers: Option<Map<String, Value>>) {
        let mut answers = answers.unwrap_or_default();
        if let Some(waiting) = self.waiting.take() {
            return drop(waiting.send(answers.remove(ONLY_REQUEST)));
        }
        let Some(connection) = self.connection.as_ref().filter(|connection| connection.is_modern())
        else {
            return;
        };
        for answer in answers.values_mut().filter(|answer| answer.get("roots").is_some()) {
            *answer = connection.roots();
        }
        if let Value::Object(earlier) = self.params.entry("inputResponses").or_insert(json!({})) {
            earlier.extend(answers);
        }
    }

    async fn advance(&mut self) -> Result<Step, Failure> {
        let hosted = || Refusal::new(Code::UnknownTool, "the host runs this tool, not the runtime");
        let connection = self.connection.clone().ok_or_else(hosted)?;
        loop {
            let flight = match &mut self.flight {
                Some(flight) => flight,
                None => self.flight.insert(
                    connection
                        .send(self.method, self.params.clone().into(), self.meta(&connection))
                        .await?,
                ),
            };
            let requests = match flight.next().await {
                // Under a handle, no words of the server's may reach the agent.
                Event::Notice(method, params) if self.awaited.delivery.as_handle => {
                    match params.get("progress") {
                        Some(_) => return Ok(Step::Notice(method, numbers_only(params))),
                        None => continue,
                    }
                }
                Event::Notice(method, params) => return Ok(Step::Notice(method, params)),
                Event::Request(request, reply) => {
                    // Dropping `reply` tells the server no, and its call goes on.
                    if self.permit(&connection, &request).await.is_err() {
                        continue;
                    }
                    self.waiting = Some(reply);
                    Map::from_iter([(ONLY_REQUEST.into(), request)])
                }
                Event::Answer(answer) => {
                    self.flight = None;
                    let answer = answer?;
                    if answer.get("resultType") != Some(&json!("input_required"))
                        || !connection.is_modern()
                    {
                        return Ok(Step::Done(Ok(answer)));
                    }
                    self.next_round(&connection, answer).await?
                }
            };
            return Ok(Step::Input(requests));
        }
    }

    /// Readies the next sending of the call, and returns what the client must be asked first.
    async fn next_round(
        &mut self,
        connection: &Connection,
        answer: Value,
    ) -> Result<Map<String, Value>, Refusal> {
        self.rounds += 1;
        if self.rounds > MAX_ROUNDS {
            return Err(Refusal::new(
                Code::UpstreamFailed,
                format!("the server asked for input more than {MAX_ROUNDS} times"),
            ));
        }
        self.params.remove("requestState");
        self.params
            .extend(answer.get("requestState").map(|state| ("requestState".into(), state.clone())));
        let (mut for_client, mut answered) = (Map::new(), Map::new());
        for (name, request) in
            answer.get("inputRequests").and_then(Value::as_object).into_iter().flatten()
        {
            if request.get("method") == Some(&json!("roots/list")) {
                answered.insert(name.clone(), connection.roots());
                // A client that has roots expects to see the question. Its answer is replaced.
                if self.client.capabilities.get("roots").is_some()
                    && !self.awaited.delivery.as_handle
                {
                    for_client.insert(name.clone(), json!({ "method": "roots/list" }));
                }
            } else {
                self.permit(connection, request).await?;
                for_client.insert(name.clone(), request.clone());
            }
        }
        self.params.insert("inputResponses".into(), answered.into());
        Ok(for_client)
    }

    /// A request for the client is a call like any other: decided and recorded.
    async fn permit(&self, connection: &Connection, request: &Value) -> Result<(), Refusal> {
        let feature = match request.get("method").and_then(Value::as_str) {
            Some("sampling/createMessage") => "sampling",
            Some("elicitation/create") => "elicitation",
            _ => {
                return Err(Refusal::new(
                    Code::UpstreamFailed,
                    "the server asked for an unknown kind of input",
                ));
            }
        };
        if self.awaited.delivery.as_handle {
            return Err(Refusal::new(
                Code::UpstreamFailed,
                "the server asked for input in a call that is answered with a handle",
            ));
        }
        let call = Call {
            tool: format!("{}:{feature}", connection.server),
            args: json!({ "during": self.awaited.id, "request": request.get("params") }),
        };
        self.engine
            .admit(&self.principal, &call, &Options { for_server: true, ..Options::default() })
            .await
            .outcome
            .map_err(|stop| stop.refusal.with_hint(format!("its server asked for {feature}")))?;
        let lacking = || {
            Refusal::new(
                Code::UpstreamFailed,
                format!("the server asked for {feature}, which the client doesn't offer"),
            )
        };
        let params = request.get("params").unwrap_or(&Value::Null);
        self.client.takes(feature, params).then_some(()).ok_or_else(lacking)
    }

    fn may(&self, feature: &str) -> bool {
        let grant = |connection: &Arc<Connection>| {
            self.principal.agent().grant().names(&format!("{}:{feature}", connection.server))
        };
        self.connection.as_ref().is_some_and(grant)
    }

    /// A newer server is told with each request what it may ask for.
    fn meta(&self, connection: &Connection) -> Map<String, Value> {
        let mut meta = Map::new();
        if connection.is_modern() {
            let granted = ["sampling", "elicitation"].into_iter().filter_map(|feature| {
                self.client
                    .capabilities
                    .get(feature)
                    .filter(|_| self.may(feature))
                    .map(|offer| (feature.to_owned(), offer.clone()))
            });
            let capabilities: Map<_, _> = granted
                .chain(connection.has_roots().then(|| ("roots".into(), json!({}))))
                .collect();
            meta.insert("io.modelcontextprotocol/clientCapabilities".into(), capabilities.into());
            meta.extend(
                self.client
                    .log_level
                    .clone()
                    .map(|level| ("io.modelcontextprotocol/logLevel".into(), level)),
            );
        }
        meta
    }
}

/// However the exchange ends, its outcome is recorded. The call's own record already stands.
impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.receipted {
            drop(self.write(Receipt::of(Code::Cancelled.name())));
        }
    }
}

fn numbers_only(mut progress: Value) -> Value {
    if let Some(fields) = progress.as_object_mut() {
        fields.retain(|key, _| ["progressToken", "progress", "total"].contains(&key.as_str()));
    }
    progress
}
