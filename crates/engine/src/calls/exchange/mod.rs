//! An allowed call on its way through an upstream, in a form that suits both protocol eras.
//!
//! A server may need input mid-call. An older one sends a request and waits; a newer one answers
//! `input_required` and expects the call again. Either way the door sees a [`Step::Input`], and the
//! call is decided, recorded and charged once.

mod input;

use std::sync::Arc;

use leastwise_core::raw::{Json, Raw};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::{Mode, RecordedPermit, Scope, Tx};
use serde_json::{Map, Value};
use tokio::sync::oneshot;

use super::results::{Delivered, Receipt};
use crate::agents::Awaited;
use crate::agents::{ActionGuard, Principal};
use crate::base::bulk;
use crate::calls::Calls;
use crate::upstream::{Completion, Connection, Event, Failure, Flight};
pub use input::Client;

/// The name under which an older server's one request is shown.
const ONLY_REQUEST: &str = "request";

pub enum Step<Answer = Delivered> {
    /// A progress or log notification, by method and parameters.
    Notice(&'static str, Json),
    /// Requests for the client, by name. [`Exchange::answer`] must follow.
    Input(Map<String, Value>),
    Done(Result<Answer, Failure>),
}

pub struct Exchange {
    calls: Arc<Calls>,
    principal: Arc<Principal>,
    permit: RecordedPermit,
    awaited: Awaited,
    connection: Arc<Connection>,
    /// Set if it completes an argument of the permitted prompt or template.
    pub(super) completion: Option<Completion>,
    /// What a newer server gets back when the call is sent again.
    rounds_so_far: Map<String, Value>,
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
    _guard: ActionGuard,
}

impl Calls {
    pub(crate) fn exchange(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
        permit: RecordedPermit,
        connection: Arc<Connection>,
        guard: ActionGuard,
        client: Client,
    ) -> Exchange {
        Exchange {
            calls: self.clone(),
            principal: principal.clone(),
            labels: permit.delivery().marks.tainted,
            awaited: Awaited::new(&permit),
            permit,
            connection,
            completion: None,
            rounds_so_far: Map::new(),
            client,
            flight: None,
            waiting: None,
            asked: Vec::new(),
            rounds: 0,
            receipted: false,
            _guard: guard,
        }
    }
}

impl Exchange {
    /// Whether its result has the members that only the newer era has.
    pub fn is_modern(&self) -> bool {
        self.connection.is_modern()
    }

    /// Runs the call to its end with nobody there to give input.
    pub async fn unattended(mut self) -> Result<Delivered, Failure> {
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
            Step::Notice(method, params) => Step::Notice(method, self.label(params)),
            Step::Input(mut requests) => {
                for params in requests.values_mut().filter_map(|request| request.get_mut("params"))
                {
                    *params = self.label(params.take().into()).raw().value().unwrap_or_default();
                }
                Step::Input(requests)
            }
        }
    }

    async fn finish(&mut self, answer: Result<Json, Failure>) -> Result<Delivered, Failure> {
        let lost = |_| {
            Refusal::new(
                Code::UpstreamFailed,
                "the call was made, but the store failed and its result is lost",
            )
        };
        let followed =
            self.calls.content.follow_result(&self.principal, &mut self.awaited.delivery).await;
        let answer = followed.map_err(|refusal| lost(refusal).into()).and(answer);
        let size = match &answer {
            Ok(result) => result.raw().as_str().len(),
            Err(Failure::Answered(error)) => {
                error.message.len().max(error.data.as_ref().map_or(0, bulk::size_of))
            }
            Err(Failure::Refused(_)) => 0,
        };
        let (result, receipt) = bulk::on_bytes(size, || {
            self.calls.receive(&self.principal, &self.awaited, answer, self.client.encloses)
        });
        let (is_urgent, (scope, work)) = (receipt.is_urgent(), self.job_for(receipt));
        match is_urgent {
            true => self.calls.state.store.write(scope, Mode::Write, work).await.map_err(lost)?,
            false => self.calls.state.store.leave(scope, work),
        }
        result
    }

    fn job_for(
        &mut self,
        receipt: Receipt,
    ) -> (Scope, impl FnOnce(&mut Tx) -> leastwise_store::Result<()> + use<>) {
        let (principal, id) = (self.principal.clone(), self.awaited.id.clone());
        self.receipted = true;
        (Scope::run(&principal.run).brief(), move |tx: &mut Tx| receipt.write(tx, &principal, &id))
    }

    fn label(&self, params: Json) -> Json {
        bulk::on_bytes(params.raw().as_str().len(), || {
            let params = self.principal.redactor().json(params);
            match self.labels {
                true => self.calls.content.labeller(&self.awaited.tool).mcp(params, false),
                false => params,
            }
        })
    }

    async fn advance(&mut self) -> Result<Step<Json>, Failure> {
        let connection = self.connection.clone();
        // Input is rare. Its admission is boxed, or every call would carry and copy room for it.
        if self.client.input.is_some() {
            Box::pin(self.take_unasked(&connection)).await;
        }
        loop {
            let flight = match &mut self.flight {
                Some(flight) => flight,
                None => {
                    let (completion, meta) = (self.completion.as_ref(), self.meta(&connection));
                    let call = (&self.permit, self.client.spelling.as_deref().map(Json::raw));
                    self.flight.insert(connection.forward(
                        call,
                        completion,
                        &self.rounds_so_far,
                        meta,
                    )?)
                }
            };
            let requests = match flight.next().await {
                // Under a handle, no words of the server's may reach the agent.
                Event::Notice(method, params) if self.awaited.delivery.as_handle => {
                    match params.raw().get("progress") {
                        Some(_) => return Ok(Step::Notice(method, numbers_only(params.raw()))),
                        None => continue,
                    }
                }
                Event::Notice(method, params) => return Ok(Step::Notice(method, params)),
                Event::Request(request, reply) => {
                    // Dropping `reply` tells the server no, and its call goes on.
                    if Box::pin(self.admit_request(&connection, &request)).await.is_err() {
                        continue;
                    }
                    self.waiting = Some(reply);
                    Map::from_iter([(ONLY_REQUEST.into(), request)])
                }
                Event::Answer(answer) => {
                    let (ended, answer) = (self.flight.take(), answer?);
                    if let Some(ended) = ended
                        && let Some(next) = connection.follow_task(&ended, &answer)?
                    {
                        self.flight = Some(next);
                        continue;
                    }
                    let kind = connection.is_modern().then(|| answer.raw().get("resultType"));
                    if !kind.flatten().is_some_and(|kind| kind.is("input_required")) {
                        return Ok(Step::Done(Ok(answer)));
                    }
                    let answer = answer.raw().value().unwrap_or_default();
                    Box::pin(self.next_round(&connection, answer)).await?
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
            let (scope, work) = self.job_for(Receipt::of(Code::Cancelled.into()));
            self.calls.state.store.leave(scope, work);
        }
    }
}

fn numbers_only(progress: Raw) -> Json {
    Json::object(0, |out| {
        for key in ["progress", "total"] {
            let number =
                progress.get(key).and_then(|it| it.as_str().parse::<f64>().ok().and(Some(it)));
            number.into_iter().for_each(|number| out.add(key, number));
        }
    })
}
