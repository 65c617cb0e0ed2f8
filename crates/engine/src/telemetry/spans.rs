//! A span for each record, beneath its cause's or its caller's, sent over OTLP/HTTP.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use leastwise_core::record::{Details, Outcome, Record, Verdict};
use leastwise_core::refusal::Code;
use leastwise_store::traceparent::Parent;
use leastwise_store::{Observer, Store};
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::collector::Collector;
use super::otlp;
use super::otlp::{Attribute, Export, Span, Status};
use super::settings::{self, Sampler};
use crate::audit::trace;
use crate::base::state::State;

/// Past this many, spans are dropped. The record has them all.
const MAX_QUEUED: usize = 8192;
const MAX_KNOWN: usize = 16_384;
const MAX_BATCH: usize = 2048;
const PAUSE: Duration = Duration::from_millis(100);
const FLUSH_WAIT: Duration = Duration::from_secs(5);

enum Item {
    Record(Box<Record>),
    /// Dropped once all before it has been sent.
    Flush(#[expect(dead_code, reason = "held for its drop")] oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Queue(mpsc::Sender<Item>, CancellationToken);

impl Queue {
    /// For when the process stops.
    pub async fn flush(&self) {
        self.1.cancel();
        let (mark, passed) = oneshot::channel();
        drop(self.0.try_send(Item::Flush(mark)));
        drop(tokio::time::timeout(FLUSH_WAIT, passed).await);
    }
}

impl Observer for Queue {
    fn committed(&self, records: &[Record]) {
        records
            .iter()
            .for_each(|record| drop(self.0.try_send(Item::Record(record.clone().into()))));
    }
}

/// Reads OpenTelemetry's usual variables. With no endpoint, nothing is exported.
pub fn start(state: &State) -> Result<Option<Queue>, String> {
    let Some(url) = settings::endpoint() else { return Ok(None) };
    let ((queue, items), closing) = (mpsc::channel(MAX_QUEUED), CancellationToken::new());
    let exporter = Exporter {
        collector: Collector::new(&url, &state.keys)?,
        resource: settings::resource(),
        sampler: Sampler::read(),
        closing: closing.clone(),
        known: HashMap::new(),
    };
    tokio::spawn(exporter.run(state.store.downgrade(), items));
    Ok(Some(Queue(queue, closing)))
}

struct Exporter {
    collector: Collector,
    resource: BTreeMap<String, String>,
    sampler: Sampler,
    closing: CancellationToken,
    /// By record: its span, as the parent of what it causes, and its time.
    known: HashMap<String, (Parent, u64)>,
}

impl Exporter {
    /// The store holds the queue, so a strong hold on it here would keep both for ever.
    async fn run(mut self, store: impl Fn() -> Option<Store>, mut items: mpsc::Receiver<Item>) {
        let mut batch = Vec::new();
        while items.recv_many(&mut batch, MAX_BATCH).await > 0
            && let Some(store) = store()
        {
            let mut spans = Vec::new();
            for item in &batch {
                if let Item::Record(record) = item {
                    spans.extend(self.span(&store, record).await);
                }
            }
            drop(store);
            if !spans.is_empty() {
                let body = Export::new(&self.resource, spans).encode_to_vec();
                self.collector.send(body, &self.closing).await;
            }
            if batch.drain(..).count() < MAX_BATCH {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    async fn span(&mut self, store: &Store, record: &Record) -> Option<Span> {
        let event = &record.event;
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        if let Some(cause) = event.cause.as_ref().filter(|cause| !self.known.contains_key(*cause)) {
            let earlier = trace::trace_in(store, cause)
                .await
                .into_iter()
                .flat_map(|trace| trace.causes)
                .rev();
            earlier.for_each(|record| _ = self.place(&record));
        }
        let (own, above, start, end) = self.place(record);
        let ids =
            [("id", Some(&event.id)), ("run", event.run.as_ref()), ("agent", event.agent.as_ref())];
        let ids = ids.into_iter().filter_map(|(key, id)| Some((key, id?.as_str())));
        let details = &event.details;
        let (task, message, outcome) = match details {
            Details::Spawn(spawn) => (spawn.task.as_deref(), None, None),
            Details::Message(sent) => {
                (sent.task.as_deref(), sent.message.map(|it| it.name()), None)
            }
            Details::Receive(taken) => (None, taken.message.as_ref().map(|it| it.name()), None),
            Details::Result(result) => (None, None, Some(result.outcome)),
            _ => (None, None, None),
        };
        let (verdict, code) = (details.verdict(), details.code());
        let words = [
            ("role", details.role()),
            ("tool", details.tool()),
            ("task", task),
            ("message", message),
            ("decision", verdict.map(Verdict::name)),
            ("observed", event.is_observed().then_some("true")),
            ("would", details.would().map(Verdict::name)),
            ("code", code.map(Code::name)),
            ("outcome", outcome.map(Outcome::name)),
        ];
        let words = words.map(|(key, word)| (key, word.unwrap_or_default()));
        let attributes = ids.chain(words).filter(|(_, value)| !value.is_empty());
        // A refused name is whatever the agent made up, and so no name for a span.
        let is_made_up =
            matches!(code, Some(Code::UnknownRole | Code::UnknownTool | Code::UnknownHandle));
        let subjects = [details.tool(), message, details.role()].into_iter().flatten();
        let subject = subjects.filter(|_| !is_made_up).find(|word| !word.is_empty());
        let failure = outcome
            .or(code.filter(|_| verdict == Some(Verdict::Deny)).map(Outcome::from))
            .filter(|outcome| !matches!(outcome, Outcome::Ok | Outcome::Revoked));
        let kind = details.kind();
        own.sampled.then(|| Span {
            trace_id: own.trace.to_be_bytes().into(),
            span_id: own.span.to_be_bytes().into(),
            parent_span_id: above.map(|span| span.to_be_bytes().into()).unwrap_or_default(),
            name: subject.map_or(kind.into(), |subject| format!("{kind} {subject}")),
            kind: otlp::INTERNAL,
            start_nanos: start,
            end_nanos: end,
            attributes: attributes
                .map(|(key, value)| Attribute::new(&format!("leastwise.{key}"), value))
                .collect(),
            status: failure.map(Outcome::name).map(Status::error),
        })
    }

    /// A record's own span, the one above it, and its start and end. Ids are digests, so that every
    /// process gives a record the same.
    fn place(&mut self, Record { event, time, .. }: &Record) -> (Parent, Option<u64>, u64, u64) {
        let number = |id: &str| {
            Sha256::digest(id).iter().take(16).fold(0, |sum, byte| sum << 8 | u128::from(*byte))
        };
        let since = humantime::parse_rfc3339(time)
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let end = since.unwrap_or_default().as_nanos() as u64;
        let cause = event.cause.as_ref().and_then(|cause| self.known.get(cause)).copied();
        let given = event.traceparent.as_deref().and_then(Parent::parse);
        let above = given.or(cause.map(|(span, _)| span));
        let trace = above.map_or(number(event.run.as_ref().unwrap_or(&event.id)), |it| it.trace);
        let sampled = self.sampler.samples(trace, above.map(|it| it.sampled));
        let own = Parent { trace, span: number(&event.id) as u64, sampled };
        self.known.insert(event.id.clone(), (own, end));
        // A result's span is the time that its tool took.
        let is_result = matches!(event.details, Details::Result(_));
        let start = cause.filter(|_| is_result).map_or(end, |(_, time)| time.min(end));
        (own, above.map(|above| above.span), start, end)
    }
}
