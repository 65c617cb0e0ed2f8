//! An allowed call on its way through an upstream, in a form that suits both protocol eras.
//!
//! A server may need input mid-call. An older one sends a request and waits; a newer one answers
//! `input_required` and expects the call again. Either way the door sees a [`Step::Input`], and the
//! call is decided, recorded and charged once.

mod input;

use std::sync::Arc;

use leastwise_core::call::Call;
use leastwise_core::refusal::{Code, Refusal};
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::calls::Recorded;
use super::pace::Slot;
use super::results::{Awaited, Receipt};
use super::{Engine, Principal};
use crate::store::Mode;
use crate::upstream::{Connection, Event, Failure, Flight};
pub use input::Client;

/// The name under which an older server's one request is shown.
const ONLY_REQUEST: &str = "request";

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
    /// The requests of a newer server that the client may answer, by name.
    asked: Vec<String>,
    /// Whether what the server says before its answer is untrusted.
    labels: bool,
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
        client: Client,
    ) -> Self {
        Self::worded(engine, principal, id, recorded, client, request_of)
    }

    /// `word` makes a method and its parameters of the call as it was checked.
    pub(super) fn worded(
        engine: &Arc<Engine>,
        principal: &Arc<Principal>,
        id: &str,
        recorded: Recorded,
        client: Client,
        word: impl FnOnce(Call) -> (&'static str, Map<String, Value>),
    ) -> Self {
        let delivery = recorded.delivery().clone();
        let (call, connection, slot) = recorded.into_parts();
        let awaited = Awaited::new(id, &call.tool, delivery, &call.args);
        let (method, params) = word(call);
        Self {
            engine: engine.clone(),
            principal: principal.clone(),
            labels: awaited.delivery.marks.tainted,
            awaited,
            connection,
            method,
            params,
            client,
            flight: None,
            waiting: None,
            asked: Vec::new(),
            rounds: 0,
            receipted: false,
            _slot: slot,
        }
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
        let lost = |_| {
            Refusal::new(
                Code::UpstreamFailed,
                "the call was made, but the store failed and its result is lost",
            )
        };
        let followed = self.engine.follow_result(&self.principal, &mut self.awaited.delivery).await;
        let answer = followed.map_err(|refusal| lost(refusal).into()).and(answer);
        let (result, receipt) = self.engine.receive(&self.principal, &self.awaited, answer);
        let (urgent, written) = (receipt.is_urgent(), self.write(receipt));
        if urgent {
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
        if self.labels {
            self.engine.labeller(&self.awaited.tool).mcp(params);
        }
    }

    async fn advance(&mut self) -> Result<Step, Failure> {
        let hosted = || Refusal::new(Code::UnknownTool, "the host runs this tool, not the runtime");
        let connection = self.connection.clone().ok_or_else(hosted)?;
        self.take_unasked(&connection).await;
        loop {
            let flight = match &mut self.flight {
                Some(flight) => flight,
                None => {
                    let (params, meta) = (self.params.clone().into(), self.meta(&connection));
                    let hidden = self.awaited.delivery.as_handle;
                    self.flight.insert(connection.send(self.method, params, meta, hidden).await?)
                }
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
}

/// However the exchange ends, its outcome is recorded. The call's own record already stands.
impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.receipted {
            drop(self.write(Receipt::of(Code::Cancelled.name())));
        }
    }
}

fn request_of(Call { tool, args }: Call) -> (&'static str, Map<String, Value>) {
    match (tool.split_once('.'), args) {
        (Some((_, name)), args) => (
            "tools/call",
            Map::from_iter([("name".into(), name.into()), ("arguments".into(), args)]),
        ),
        (None, Value::Object(args)) if tool.ends_with(":prompts") => ("prompts/get", args),
        (None, mut args) => {
            let uri = args.get_mut("uri").map(|uri| ("uri".into(), uri.take()));
            ("resources/read", Map::from_iter(uri))
        }
    }
}

fn numbers_only(mut progress: Value) -> Value {
    if let Some(fields) = progress.as_object_mut() {
        fields.retain(|key, _| ["progressToken", "progress", "total"].contains(&key.as_str()));
    }
    progress
}
