//! Requests under way at one upstream, and getting what it says to the right one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use leastwise_core::raw::Json;
use leastwise_core::refusal::{Code, Refusal};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::Failure;
use super::peer::Link;
use super::relay::Relay;
use super::tasks::{self, Task};
use crate::base::backlog;

/// A line that is nearly a message may be a broken answer. If none follows in this time, it was.
const GRACE: Duration = Duration::from_secs(2);
/// Progress starts a request's `timeout` again, but not for ever.
const MAX_EXTENSION: Duration = Duration::from_secs(86_400);

pub const PROGRESS: &str = "notifications/progress";

pub enum Event {
    Notice(&'static str, Json),
    /// An older server's request for the client, and where the answer goes.
    Request(Value, oneshot::Sender<Option<Value>>),
    Answer(Result<Json, Failure>),
}

enum Signal {
    Event(Event),
    /// Something unreadable arrived, which may have been the answer.
    Suspect(&'static str),
}

/// What a request is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Plain,
    /// Its result must not reach its agent.
    Hidden,
    /// It introduces the gateway, and can't be cancelled.
    Greeting,
    /// It stays open for changes, and what names no request is never meant for it.
    Listening,
}

struct Entry {
    purpose: Purpose,
    signals: backlog::Sender<Signal>,
    answer: oneshot::Sender<Result<Json, Failure>>,
}

#[derive(Default)]
pub struct Flights {
    count: AtomicU64,
    entries: Mutex<BTreeMap<u64, Entry>>,
    /// Rung when a request times out, so that someone checks whether the server is stuck.
    pub late: Notify,
    closed: AtomicBool,
    /// Hidden requests that the server has not answered. It may work on after a cancellation.
    hidden: AtomicUsize,
}

pub struct Flight {
    pub(super) id: u64,
    relay: Arc<Relay>,
    link: Link,
    pub(super) purpose: Purpose,
    pub(super) task: Option<Task>,
    signals: backlog::Receiver<Signal>,
    awaited: Option<oneshot::Receiver<Result<Json, Failure>>>,
    answer: Option<Result<Json, Failure>>,
    /// Over HTTP, the task that holds the request open.
    pub(super) carrier: Option<AbortHandle>,
    started: Instant,
    timeout: Duration,
    /// Unset while the client is being asked, since a person may take long.
    deadline: Option<Instant>,
    suspicion: Option<&'static str>,
}

impl Flights {
    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    /// Those under way may finish, and later ones fail.
    pub fn retire(&self) {
        self.closed.store(true, Ordering::SeqCst);
    }

    pub fn close(&self) {
        self.retire();
        self.entries.lock().clear();
    }

    fn next_id(&self) -> u64 {
        self.count.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(super) fn hide(&self, purpose: Purpose) {
        self.hidden.fetch_add((purpose == Purpose::Hidden).into(), Ordering::SeqCst);
    }

    pub(super) fn unhide(&self, purpose: Purpose) {
        self.hidden.fetch_sub((purpose == Purpose::Hidden).into(), Ordering::SeqCst);
    }

    pub fn is_awaited(&self, id: u64) -> bool {
        self.entries.lock().contains_key(&id)
    }

    pub fn answer(&self, id: u64, answer: Result<Json, Failure>) {
        if let Some(entry) = self.entries.lock().remove(&id) {
            self.unhide(entry.purpose);
            drop(entry.answer.send(answer));
        }
    }

    /// Ends a request that the server may yet be working on, unless it never ran.
    pub fn fail(&self, id: u64, refusal: Refusal) {
        if refusal.code == Code::UpstreamUnavailable {
            self.answer(id, Err(refusal.into()));
        } else if let Some(entry) = self.entries.lock().remove(&id) {
            drop(entry.answer.send(Err(refusal.into())));
        }
    }

    pub fn progress(&self, id: u64, params: Json) {
        self.signal(Some(id), Signal::Event(Event::Notice(PROGRESS, params)));
    }

    /// For what names no request, and came on the stream of `near` if of any. Use it only where
    /// every request is the same agent's. It is dropped if it could be about a hidden one.
    pub fn to_likeliest(&self, near: Option<u64>, event: Event) {
        if self.hidden.load(Ordering::SeqCst) == 0 {
            self.signal(near, Signal::Event(event));
        }
    }

    /// For a log, which is dropped if it could be about more than one request.
    pub fn to_only(&self, near: Option<u64>, event: Event) {
        let calls = self.entries.lock().values().filter(|it| it.takes_strays()).count();
        if near.is_some() || calls == 1 {
            self.to_likeliest(near, event);
        }
    }

    pub fn unreadable(&self, id: Option<u64>, why: &'static str) {
        match id {
            Some(id) => self.fail(id, unreadable(why)),
            None => self.signal(None, Signal::Suspect(why)),
        }
    }

    /// With no id, it goes to the newest.
    fn signal(&self, id: Option<u64>, signal: Signal) {
        let size = match &signal {
            Signal::Event(Event::Notice(_, params)) => params.raw().as_str().len(),
            _ => 0,
        };
        let entries = self.entries.lock();
        let entry = match id {
            Some(id) => entries.get(&id).filter(|entry| entry.takes_strays()),
            None => entries.values().rfind(|entry| entry.takes_strays()),
        };
        if let Some(entry) = entry {
            entry.signals.offer(signal, size);
        }
    }
}

impl Entry {
    fn takes_strays(&self) -> bool {
        self.purpose != Purpose::Listening
    }
}

impl Flight {
    pub(super) fn new(
        relay: &Arc<Relay>,
        link: &Link,
        purpose: Purpose,
        timeout: Duration,
    ) -> Self {
        let ((sender, signals), (answer, awaited)) = (backlog::channel(), oneshot::channel());
        let flights = &relay.flights;
        let id = flights.next_id();
        flights.hide(purpose);
        flights.entries.lock().insert(id, Entry { purpose, signals: sender, answer });
        if flights.is_closed() {
            flights.fail(id, relay.gone());
        }
        Self {
            id,
            relay: relay.clone(),
            link: link.clone(),
            purpose,
            task: None,
            signals,
            awaited: Some(awaited),
            answer: None,
            carrier: None,
            started: Instant::now(),
            timeout,
            deadline: None,
            suspicion: None,
        }
    }

    /// Waits for the answer, with nobody there to hear anything else.
    pub async fn answered(&mut self) -> Result<Json, Failure> {
        loop {
            if let Event::Answer(answer) = self.next().await {
                return answer;
            }
        }
    }

    /// What the server says next. Notifications come before the answer that followed them.
    pub async fn next(&mut self) -> Event {
        loop {
            let Some(awaited) = &mut self.awaited else {
                // One may have come between the look at the signals and that at the answer.
                while let Some(signal) = self.signals.try_recv() {
                    if let Signal::Event(notice @ Event::Notice(..)) = signal {
                        return notice;
                    }
                }
                let cut =
                    || Err(self.relay.failed("closed the connection before it answered").into());
                return Event::Answer(self.answer.take().unwrap_or_else(cut));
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
                        if self.is_sign_of_work(&event) {
                            (self.deadline, self.suspicion) = (None, None);
                        }
                        return event;
                    }
                },
                answer = awaited => (self.awaited, self.answer) = (None, answer.ok()),
                () = tokio::time::sleep_until(deadline) => return Event::Answer(Err(self.late().into())),
            }
        }
    }

    fn is_sign_of_work(&self, event: &Event) -> bool {
        match event {
            Event::Notice(method, _) => {
                *method == PROGRESS && self.started.elapsed() < MAX_EXTENSION
            }
            Event::Request(..) | Event::Answer(_) => true,
        }
    }

    fn late(&self) -> Refusal {
        if let Some(why) = self.suspicion {
            return unreadable(why);
        }
        self.relay.flights.late.notify_one();
        let reason = format!(
            "the server {} did not answer within {}",
            self.relay.server,
            humantime::format_duration(self.timeout)
        );
        Refusal::new(Code::UpstreamTimeout, reason)
            .with_fix("if it needs longer, raise its `timeout`")
    }
}

/// A request that is dropped unanswered is cancelled at the server.
impl Drop for Flight {
    fn drop(&mut self) {
        if self.relay.flights.entries.lock().remove(&self.id).is_some() {
            self.carrier.iter().for_each(AbortHandle::abort);
            if self.purpose != Purpose::Greeting {
                self.link.cancel(self.id);
            }
            if let Some(Task::Running(task)) = &self.task {
                self.link.tell(tasks::cancellation(self.relay.flights.next_id(), task));
            }
        }
    }
}

pub(super) fn unreadable(why: &'static str) -> Refusal {
    Refusal::new(Code::UpstreamFailed, format!("the server's answer {why}"))
        .with_hint(format!("the answer {why}"))
}
