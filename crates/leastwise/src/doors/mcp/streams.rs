//! An answer over HTTP: one body if nothing comes before it, and otherwise a stream of events.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, stream};
use leastwise_engine::base::{backlog, bulk, mcp};
use parking_lot::Mutex;

use super::Answer;

/// Proxies and clients drop a connection that has been silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// An older client is given the id of its stream after this long, so that it can take it up again.
const RESUMABLE_AFTER: Duration = Duration::from_millis(250);

/// The streams of one session that lost their connection while their requests go on, by id.
pub(super) type Lost = Arc<Mutex<HashMap<u64, backlog::Receiver<String>>>>;

/// A request under way, and what it has said so far.
pub(super) struct Answering {
    /// It gives none if the request is cancelled.
    work: Option<BoxFuture<'static, Option<Answer>>>,
    answer: Option<Answer>,
    notices: Option<backlog::Receiver<String>>,
    /// Set in the older era, where a lost connection cancels nothing.
    resumable: Option<Resumable>,
}

pub(super) struct Resumable {
    pub id: u64,
    pub lost: Lost,
    /// The sending end of the notices.
    pub sender: backlog::Sender<String>,
}

enum Part {
    Notice(String),
    Answer(Answer),
    Silence,
}

impl Answering {
    pub fn new(
        work: BoxFuture<'static, Option<Answer>>,
        notices: backlog::Receiver<String>,
        resumable: Option<Resumable>,
    ) -> Self {
        Self { work: Some(work), answer: None, notices: Some(notices), resumable }
    }

    /// For a client that takes no stream.
    pub async fn into_one_body(mut self) -> Response {
        self.notices = None;
        while let Some(part) = self.next(KEEP_ALIVE).await {
            if let Part::Answer(answer) = part {
                return json(StatusCode::OK, answer.text);
            }
        }
        StatusCode::SERVICE_UNAVAILABLE.into_response()
    }

    /// In the newer era, some errors have a status of their own.
    pub async fn into_modern(mut self) -> Response {
        match self.next(KEEP_ALIVE).await {
            None => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            Some(Part::Answer(Answer { text, error })) => match error {
                Some(mcp::MISSING_CAPABILITY) => json(StatusCode::BAD_REQUEST, text),
                Some(mcp::METHOD_NOT_FOUND) => json(StatusCode::NOT_FOUND, text),
                _ => json(StatusCode::OK, text),
            },
            Some(first) => self.stream(first.frame(String::new())),
        }
    }

    /// Before 2025-11-25 there were no empty events, and clients take one for broken JSON.
    pub async fn into_older(mut self, takes_empty_events: bool) -> Response {
        let id = self.resumable.as_ref().map(|it| it.id).filter(|_| takes_empty_events);
        let priming = id.map(|id| format!("id: {id}\nretry: 250\ndata:\n\n")).unwrap_or_default();
        match self.next(RESUMABLE_AFTER).await {
            None => events(Body::empty().into_response()),
            Some(answer @ Part::Answer(_)) => events(whole(answer.frame(priming))),
            Some(first) => self.stream(first.frame(priming)),
        }
    }

    fn stream(self, first: String) -> Response {
        let rest = stream::unfold(self, async |mut answering| {
            Some((answering.next(KEEP_ALIVE).await?.frame(String::new()), answering))
        });
        events(sliced(stream::iter([first]).chain(rest)))
    }

    async fn next(&mut self, patience: Duration) -> Option<Part> {
        if let Some(work) = &mut self.work {
            let notice = async { self.notices.as_mut()?.recv().await };
            tokio::select! {
                biased;
                Some(notice) = notice => return Some(Part::Notice(notice)),
                answer = work => (self.work, self.answer) = (None, answer),
                () = tokio::time::sleep(patience) => return Some(Part::Silence),
            }
        }
        let notice = self.notices.as_mut().and_then(|notices| notices.try_recv());
        notice.map(Part::Notice).or_else(|| self.answer.take().map(Part::Answer))
    }
}

/// An answer isn't kept for a client that is still away when it comes.
impl Drop for Answering {
    fn drop(&mut self) {
        if let Some((work, Resumable { id, lost, sender })) =
            self.work.take().zip(self.resumable.take())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            lost.lock().extend(self.notices.take().map(|notices| (id, notices)));
            runtime.spawn(async move {
                let answer = work.await;
                lost.lock().remove(&id);
                if let Some(answer) = answer {
                    sender.finish(answer.text);
                }
            });
        }
    }
}

impl Part {
    fn frame(self, mut before: String) -> String {
        match self {
            Self::Silence => before + ":\n\n",
            Self::Notice(mut text) | Self::Answer(Answer { mut text, .. }) => {
                // Some clients drop an event that doesn't name its type.
                before.push_str("event: message\ndata: ");
                bulk::on_bytes(text.len(), || text.insert_str(0, &before));
                text + "\n\n"
            }
        }
    }
}

/// A stream of what `next` gives, until that is none.
pub(super) fn of<S: Send + 'static>(
    state: S,
    next: impl Fn(&mut S) -> BoxFuture<Option<String>> + Copy + Send + 'static,
) -> Response {
    let frames = stream::unfold(state, move |mut state| async move {
        let part = match tokio::time::timeout(KEEP_ALIVE, next(&mut state)).await {
            Ok(message) => Part::Notice(message?),
            Err(_) => Part::Silence,
        };
        Some((part.frame(String::new()), state))
    });
    // Some clients and proxies show nothing of a response until its body has begun.
    let frames = stream::iter([Part::Silence.frame(String::new())]).chain(frames);
    events(sliced(frames))
}

pub(super) fn json(status: StatusCode, text: String) -> Response {
    let kind = [(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    (status, kind, whole(text)).into_response()
}

fn events(response: Response) -> Response {
    let headers = const {
        [
            (CONTENT_TYPE, HeaderValue::from_static("text/event-stream")),
            (CACHE_CONTROL, HeaderValue::from_static("no-cache")),
            (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")),
        ]
    };
    (headers, response).into_response()
}

fn whole(text: String) -> Response {
    match text.len() {
        ..=bulk::SLICE => Response::new(text.into()),
        length => ([(CONTENT_LENGTH, length)], sliced(stream::iter([text]))).into_response(),
    }
}

/// Other tasks get a turn between the slices of a long text.
fn sliced(texts: impl Stream<Item = String> + Send + 'static) -> Response {
    let slices = texts.flat_map(|text| {
        stream::unfold((Bytes::from(text), true), async |(mut rest, is_first)| {
            if rest.is_empty() {
                return None;
            }
            if !is_first {
                tokio::task::yield_now().await;
            }
            Some((rest.split_to(bulk::SLICE.min(rest.len())), (rest, false)))
        })
    });
    Response::new(Body::from_stream(slices.map(Ok::<_, Infallible>)))
}
