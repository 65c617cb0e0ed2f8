//! A server on the HTTP+SSE transport of 2024-11-05. All that it says comes on one stream of
//! events, the first of which names the address that takes our messages.

use std::sync::Arc;
use std::time::Duration;

use leastwise_core::raw::Json;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use tokio::io::DuplexStream;
use tokio_util::sync::CancellationToken;

use super::events::Events;
use super::peer::Link;
use super::relay::Relay;
use super::remote::Remote;
use super::{Failure, MAX_MESSAGE_BYTES};
use crate::base::lines::{self, Line};
use crate::base::mcp;

const ENDPOINT_WAIT: Duration = Duration::from_secs(10);
/// A request doesn't overtake a notification for this long.
const ORDER_WAIT: Duration = Duration::from_secs(2);

/// `None` if the server doesn't speak this transport. To a [`Peer`](super::peer::Peer) it is a pipe.
pub async fn open(
    remote: Arc<Remote>,
    relay: &Arc<Relay>,
    closing: &CancellationToken,
) -> Option<Result<Link, String>> {
    let first = async {
        let mut events = match remote.open_stream(None).await {
            Err(Some(status @ StatusCode::UNAUTHORIZED)) => return Some(Err(status)),
            opened => opened.ok()?,
        };
        let Line::Whole(data) = events.next().await? else { return None };
        (events.kind == b"endpoint").then_some(Ok((events, data)))
    };
    let (events, data) = match tokio::time::timeout(ENDPOINT_WAIT, first).await.ok()?? {
        Ok(opened) => opened,
        Err(status) => return Some(Err(format!("it answered HTTP {status}"))),
    };
    let url = remote.url.lock().clone();
    // Another origin would get the secret headers, and the calls, though the policy never named it.
    let endpoint = url.join(String::from_utf8_lossy(&data).trim()).ok();
    let Some(endpoint) = endpoint.filter(|endpoint| endpoint.origin() == url.origin()) else {
        return Some(Err(
            "it asks for its messages at another origin (scheme, host or port) than its `url`"
                .into(),
        ));
    };
    *remote.url.lock() = endpoint;

    let (ours, theirs) = tokio::io::duplex(64 << 10);
    let writer = lines::Writer::start(ours).0;
    let (link, relay, closing) = (Link::Pipe(writer.clone()), relay.clone(), closing.clone());
    let back = link.clone();
    tokio::spawn(async move {
        tokio::select! {
            () = closing.cancelled() => {}
            () = hear(events, &relay, &back) => {}
            () = speak(theirs, &remote, &relay) => {}
        }
        relay.flights.close();
        closing.cancel();
        writer.close();
    });
    Some(Ok(link))
}

/// The session lasts only as long as the stream.
async fn hear(mut events: Events, relay: &Arc<Relay>, link: &Link) {
    while let Some(message) = events.next().await {
        if matches!(&events.kind[..], b"" | b"message") {
            relay.hear(link, message, None);
        }
    }
}

async fn speak(pipe: DuplexStream, remote: &Arc<Remote>, relay: &Arc<Relay>) {
    let mut messages = lines::Reader::new(pipe, 2 * MAX_MESSAGE_BYTES);
    while let Some(Line::Whole(message)) = messages.message().await {
        let Ok(json) = Json::read(message.clone()) else { continue };
        let id = json.raw().get("method").and(json.raw().get("id"));
        let id = id.and_then(|id| mcp::own_id(id.as_str()));
        let (poster, relay) = (remote.clone(), relay.clone());
        let posted = async move {
            let response = poster.post(HeaderMap::new(), message.into()).await;
            let Some(id) = id else { return };
            let failure = match response {
                Ok(response) if response.status().is_success() => return,
                Ok(response) => {
                    // It has forgotten the session, so the next call connects afresh.
                    if response.status() == StatusCode::NOT_FOUND {
                        relay.flights.retire();
                    }
                    poster.rejection(response, id).await
                }
                Err(refusal) => refusal.into(),
            };
            match failure {
                Failure::Refused(refusal) => relay.flights.fail(id, refusal),
                answered => relay.flights.answer(id, Err(answered)),
            }
        };
        match id {
            // Some servers accept a request only once they have answered it.
            Some(_) => drop(remote.spawn(posted)),
            None => drop(tokio::time::timeout(ORDER_WAIT, posted).await),
        }
    }
}
