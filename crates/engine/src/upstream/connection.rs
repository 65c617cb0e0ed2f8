//! One live connection to an upstream.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use leastwise_core::raw::{Json, Raw};
use leastwise_core::refusal::Code;
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use super::flight::{Flight, Purpose};
use super::peer::{FOREVER, Peer, Request};
use super::pins::Catalog;
use super::relay::Relay;
use super::{Failure, MAX_MESSAGE_BYTES};

const MAX_PAGES: usize = 1000;
const MAX_ITEMS: usize = 10_000;
const LISTEN_PAUSE: Duration = Duration::from_secs(1);

pub struct Connection {
    pub server: String,
    pub(super) peer: Peer,
    pub(super) timeout: Duration,
    /// Its tools, when they were last listed. The lock is held across a listing.
    pub(super) listing: tokio::sync::Mutex<()>,
    pub(super) catalog: parking_lot::Mutex<Option<Arc<Catalog>>>,
}

/// Keeps updates of a resource coming until it is dropped.
pub struct Subscription(#[expect(dead_code, reason = "held for its drop")] Option<Flight>);

impl Connection {
    /// The connection lasts until it is closed, the server leaves, or it is dropped.
    pub(super) fn open(peer: Peer, timeout: Duration, tasks: &TaskTracker) -> Arc<Self> {
        let (relay, closing) = (peer.relay.clone(), peer.closing.clone());
        let connection = Arc::new(Self {
            server: relay.server.clone(),
            peer,
            timeout,
            listing: Default::default(),
            catalog: Default::default(),
        });
        let (weak, listening) = (Arc::downgrade(&connection), connection.listen_to_lists());
        tasks.spawn(async move {
            tokio::select! {
                () = closing.cancelled() => {}
                () = until_stuck(&weak, &relay) => closing.cancel(),
                () = keep_listening(&weak, listening) => {}
            }
            relay.asked.lock().clear();
        });
        connection
    }

    pub fn is_modern(&self) -> bool {
        self.peer.is_modern
    }

    pub fn roots(&self) -> Option<&Value> {
        self.peer.relay.roots.as_ref()
    }

    pub(super) fn is_open(&self) -> bool {
        !self.peer.closing.is_cancelled() && !self.peer.relay.flights.is_closed()
    }

    pub(super) fn offers_tools(&self) -> bool {
        self.peer.introduction.pointer("/capabilities/tools").is_some_and(|it| !it.is_null())
    }

    pub(super) fn tools_changed(&self) -> bool {
        self.peer.relay.tools_changed.load(Ordering::SeqCst)
    }

    pub(super) fn set_tools_changed(&self, changed: bool) {
        self.peer.relay.tools_changed.store(changed, Ordering::SeqCst);
    }

    /// A request of the gateway's own, with no client to hear its progress.
    async fn ask(&self, method: &'static str, params: Value) -> Result<Json, Failure> {
        self.peer.send(Request::new(method, params, Purpose::Plain), self.timeout)?.answered().await
    }

    /// Every page of a list, or those up to where the server's cursors go round or past the limits.
    pub(crate) async fn list(
        &self,
        method: &'static str,
        key: &str,
    ) -> Result<Vec<Value>, Failure> {
        let (mut items, mut cursor, mut cursors) = (Vec::new(), None, HashSet::new());
        let mut size = 0;
        while cursors.len() < MAX_PAGES && items.len() < MAX_ITEMS && size < MAX_MESSAGE_BYTES {
            let page = self.ask(method, json!({ "cursor": cursor })).await?;
            size += page.raw().as_str().len();
            let listed = page.raw().get(key).filter(|list| list.is_array() || list.is_null());
            let listed = listed.ok_or_else(|| {
                self.peer.relay.failed(&format!("answered {method} with no list"))
            })?;
            let before = items.len();
            items.extend(listed.items().filter_map(Raw::value).take(MAX_ITEMS - before));
            cursor = page.raw().get("nextCursor").and_then(Raw::text).map(String::from);
            // A server that ignores the cursor gives the same page again.
            if let Some((earlier, new)) = items.split_at_checked(before)
                && earlier.ends_with(new)
            {
                items.truncate(before);
            }
            if !cursor.clone().is_some_and(|next| !next.is_empty() && cursors.insert(next)) {
                return Ok(items);
            }
        }
        tracing::warn!(
            "the server {} lists more than {MAX_ITEMS} items, {MAX_PAGES} pages or 32 MiB; the \
             rest is left out",
            self.server
        );
        Ok(items)
    }

    /// An older server is never told to stop, since other agents may share the subscription.
    pub(super) async fn subscribe(&self, uri: &str) -> Result<Subscription, Failure> {
        Ok(Subscription(match self.is_modern() {
            true => Some(self.listen(json!({ "resourceSubscriptions": [uri] }))?),
            false => self.ask("resources/subscribe", json!({ "uri": uri })).await.map(|_| None)?,
        }))
    }

    /// An older server tells of changes unasked.
    fn listen_to_lists(&self) -> Option<Flight> {
        let lists = json!({
            "toolsListChanged": true,
            "promptsListChanged": true,
            "resourcesListChanged": true,
        });
        self.is_modern().then(|| self.listen(lists))?.ok()
    }

    fn listen(&self, notifications: Value) -> Result<Flight, Failure> {
        let params = json!({ "notifications": notifications });
        Ok(self
            .peer
            .send(Request::new("subscriptions/listen", params, Purpose::Listening), FOREVER)?)
    }
}

/// A newer server may end the stream of changes, and must then be asked for a new one. If the
/// stream breaks, the server may have restarted, so the next call connects afresh.
async fn keep_listening(connection: &Weak<Connection>, mut listening: Option<Flight>) {
    while let Some(mut flight) = listening.take() {
        let answer = flight.answered().await;
        if answer.is_ok() {
            tokio::time::sleep(LISTEN_PAUSE).await;
        }
        match (answer, connection.upgrade()) {
            (Ok(_), Some(connection)) => {
                listening = connection.listen_to_lists();
                connection.set_tools_changed(true);
            }
            (Err(Failure::Refused(refusal)), Some(connection))
                if refusal.code == Code::UpstreamFailed && refusal.hint.is_none() =>
            {
                connection.peer.relay.flights.retire();
            }
            _ => {}
        }
    }
    std::future::pending().await
}

/// A server that lets a call time out, and then answers nothing else, is stuck.
async fn until_stuck(connection: &Weak<Connection>, relay: &Relay) {
    loop {
        relay.flights.late.notified().await;
        let Some(connection) = connection.upgrade() else { return };
        if let Err(Failure::Refused(refusal)) = connection.ask("tools/list", json!({})).await
            && refusal.code == Code::UpstreamTimeout
        {
            return tracing::warn!(
                "the server {} is stuck, and will be started again",
                relay.server
            );
        }
    }
}
