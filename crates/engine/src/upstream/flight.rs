//! Requests under way at one upstream, and getting what it says to the right one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use leastwise_core::refusal::{Code, Refusal};
use parking_lot::Mutex;
use rmcp::model::{ProgressToken, RequestId, ServerResult};
use rmcp::service::RequestHandle;
use rmcp::{ErrorData, RoleClient, ServiceError};
use serde_json::Value;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;

use super::Failure;

/// A stray line may be a banner or may be a broken answer. This long tells them apart.
const GRACE: Duration = Duration::from_secs(2);
/// Notifications beyond this many unread ones are dropped.
const BACKLOG: usize = 1024;

pub enum Event {
    Notice(&'static str, Value),
    /// An older server's request for the client, and where the answer goes.
    Request(Value, oneshot::Sender<Option<Value>>),
    Answer(Result<Value, Failure>),
}

enum Signal {
    Event(Event),
    /// Something unreadable arrived, which may have been the answer.
    Suspect(&'static str),
}

/// Travels with a request to the transport, which alone sees its id before the answer comes.
#[derive(Clone)]
pub struct Ticket(u64, mpsc::Sender<Signal>);

struct Entry {
    id: RequestId,
    token: Option<ProgressToken>,
    signals: mpsc::Sender<Signal>,
}

#[derive(Default)]
pub struct Flights {
    entries: Mutex<(u64, BTreeMap<u64, Entry>)>,
    /// Rung when a request times out, so that someone checks whether the server is stuck.
    pub late: Notify,
    /// A request could not be delivered. Over HTTP this is the only sign of a lost session.
    broken: AtomicBool,
    /// Hidden requests that the server has not answered. It may work on after a cancellation.
    hidden: AtomicUsize,
}

pub struct Flight {
    server: String,
    handle: Option<RequestHandle<RoleClient>>,
    signals: mpsc::Receiver<Signal>,
    flights: Arc<Flights>,
    number: u64,
    is_hidden: bool,
    timeout: Duration,
    /// Unset while the client is being asked, since a person may take long.
    deadline: Option<Instant>,
    suspicion: Option<&'static str>,
    answer: Option<Result<Value, Failure>>,
}

impl Flights {
    pub fn register(
        &self,
        Ticket(number, signals): Ticket,
        id: RequestId,
        token: Option<ProgressToken>,
    ) {
        let entries = &mut self.entries.lock().1;
        if !signals.is_closed() {
            entries.insert(number, Entry { id, token, signals });
        }
    }

    pub fn is_broken(&self) -> bool {
        self.broken.load(Ordering::SeqCst)
    }

    pub fn progress(&self, token: &ProgressToken, params: Value) {
        self.signal(
            |entry| entry.token.as_ref() == Some(token),
            Signal::Event(Event::Notice("notifications/progress", params)),
        );
    }

    /// For what names no request. Use it only where every request is the same agent's. It is
    /// dropped if it could be about a hidden one.
    pub fn to_newest(&self, event: Event) {
        self.signal(|_| self.hidden.load(Ordering::SeqCst) == 0, Signal::Event(event));
    }

    /// For a log, which is dropped if it could be about more than one request.
    pub fn to_only(&self, event: Event) {
        if self.entries.lock().1.len() == 1 {
            self.to_newest(event);
        }
    }

    pub fn unreadable(&self, id: Option<RequestId>, why: &'static str) {
        match id {
            Some(id) => self
                .signal(|entry| entry.id == id, Signal::Event(Event::Answer(Err(unreadable(why))))),
            None => self.signal(|_| true, Signal::Suspect(why)),
        }
    }

    fn signal(&self, wanted: impl Fn(&Entry) -> bool, signal: Signal) {
        if let Some(entry) = self.entries.lock().1.values().rev().find(|entry| wanted(entry)) {
            drop(entry.signals.try_send(signal));
        }
    }
}

impl Flight {
    pub fn new(server: &str, flights: &Arc<Flights>, timeout: Duration) -> (Self, Ticket) {
        let (sender, signals) = mpsc::channel(BACKLOG);
        let number = {
            let count = &mut flights.entries.lock().0;
            *count += 1;
            *count
        };
        let flight = Self {
            server: server.into(),
            handle: None,
            signals,
            flights: flights.clone(),
            number,
            is_hidden: false,
            timeout,
            deadline: None,
            suspicion: None,
            answer: None,
        };
        (flight, Ticket(number, sender))
    }

    pub fn hide(&mut self) {
        self.is_hidden = true;
        self.flights.hidden.fetch_add(1, Ordering::SeqCst);
    }

    pub fn sent(&mut self, handle: RequestHandle<RoleClient>) {
        self.handle = Some(handle);
    }

    /// What the server says next. Notifications come before the answer that followed them.
    pub async fn next(&mut self) -> Event {
        loop {
            let Some(handle) = &mut self.handle else {
                // One may have come between the look at the signals and that at the answer.
                while let Ok(signal) = self.signals.try_recv() {
                    if let Signal::Event(notice @ Event::Notice(..)) = signal {
                        return notice;
                    }
                }
                return Event::Answer(
                    self.answer.take().unwrap_or_else(|| Err(self.failed("already answered"))),
                );
            };
            let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + self.timeout);
            tokio::select! {
                biased;
                Some(signal) = self.signals.recv(), if Instant::now() < deadline => match signal {
                    Signal::Suspect(why) => {
                        self.suspicion = Some(why);
                        self.deadline = Some(deadline.min(Instant::now() + GRACE));
                    }
                    Signal::Event(event) => {
                        self.deadline.take_if(|_| matches!(event, Event::Request(..)));
                        return event;
                    }
                },
                answer = &mut handle.rx => {
                    self.flights.hidden.fetch_sub(self.is_hidden.into(), Ordering::SeqCst);
                    let answer = answer.unwrap_or(Err(ServiceError::TransportClosed));
                    (self.handle, self.answer) = (None, Some(self.read(answer)));
                }
                () = tokio::time::sleep_until(deadline) => return Event::Answer(Err(self.late())),
            }
        }
    }

    fn read(&self, answer: Result<ServerResult, ServiceError>) -> Result<Value, Failure> {
        if matches!(answer, Err(ServiceError::TransportSend(_) | ServiceError::TransportClosed)) {
            self.flights.broken.store(true, Ordering::SeqCst);
        }
        match answer {
            Ok(ServerResult::CustomResult(result)) if result.0.is_object() => Ok(result.0),
            Ok(ServerResult::CustomResult(_)) => Err(unreadable("is not an object")),
            Ok(result) => serde_json::to_value(result).map_err(|_| unreadable("is malformed")),
            // These speak of one hop's headers or version, and a client would act on them.
            Err(ServiceError::McpError(error))
                if matches!(error.code.0, -32099..=-32022 | -32020) =>
            {
                Err(Failure::Answered(ErrorData::internal_error(error.message, None)))
            }
            Err(ServiceError::McpError(error)) => Err(Failure::Answered(error)),
            Err(ServiceError::TransportClosed) => {
                Err(self.failed("closed the connection before it answered"))
            }
            Err(error) => {
                Err(self.failed(&format!("failed: {}", Refusal::malformed(error).reason)))
            }
        }
    }

    fn late(&self) -> Failure {
        if let Some(why) = self.suspicion {
            return unreadable(why);
        }
        self.flights.late.notify_one();
        let reason = format!(
            "the server {} did not answer within {}",
            self.server,
            humantime::format_duration(self.timeout)
        );
        Refusal::new(Code::UpstreamTimeout, reason)
            .with_fix("if it needs longer, raise its `timeout`")
            .into()
    }

    fn failed(&self, what: &str) -> Failure {
        Refusal::new(Code::UpstreamFailed, format!("the server {} {what}", self.server)).into()
    }
}

/// A request that is dropped unanswered is cancelled at the server.
impl Drop for Flight {
    fn drop(&mut self) {
        self.signals.close();
        self.flights.entries.lock().1.remove(&self.number);
        if let (Some(handle), Ok(runtime)) =
            (self.handle.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(handle.cancel(None));
        }
    }
}

fn unreadable(why: &'static str) -> Failure {
    Refusal::new(Code::UpstreamFailed, format!("the server's answer {why}"))
        .with_hint(format!("the answer {why}"))
        .into()
}
