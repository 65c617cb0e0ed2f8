//! One live connection to an upstream.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use leastwise_core::refusal::{Code, Refusal};
use rmcp::model::{ClientRequest, CustomRequest, MetaObject, RequestMetaObject};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient};
use serde_json::{Map, Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::Failure;
use super::flight::{Event, Flight};
use super::launch::Running;
use super::pins::Catalog;
use super::relay::Relay;

const MAX_PAGES: usize = 100;
const MAX_ITEMS: usize = 10_000;
const LISTEN_PAUSE: Duration = Duration::from_secs(1);
/// Stands in for no timeout, on requests that stay open by design.
const FOREVER: Duration = Duration::from_secs(3650 * 86_400);

pub struct Connection {
    pub server: String,
    peer: Peer<RoleClient>,
    pub(super) relay: Arc<Relay>,
    modern: bool,
    timeout: Duration,
    /// Its tools, when they were last listed. The lock is held across a listing.
    pub(super) listing: tokio::sync::Mutex<()>,
    pub(super) catalog: parking_lot::Mutex<Option<Arc<Catalog>>>,
    closing: CancellationToken,
    _close_on_drop: DropGuard,
}

/// Keeps updates of a resource coming until it is dropped.
pub struct Subscription(#[expect(dead_code, reason = "held for its drop")] Option<Flight>);

impl Connection {
    /// The connection lasts until `closing` fires, the server leaves, or it is dropped.
    pub(super) async fn open(
        running: Running,
        relay: Arc<Relay>,
        timeout: Duration,
        closing: CancellationToken,
        tasks: &TaskTracker,
    ) -> Arc<Self> {
        let peer = running.peer().clone();
        let connection = Arc::new(Self {
            server: relay.server.clone(),
            modern: peer.peer_info().is_some_and(|info| !info.protocol_version.has_initialize()),
            peer,
            relay: relay.clone(),
            timeout,
            listing: Default::default(),
            catalog: Default::default(),
            _close_on_drop: closing.clone().drop_guard(),
            closing: closing.clone(),
        });
        let listening = connection.listen_to_lists().await;
        let weak = Arc::downgrade(&connection);
        tasks.spawn(async move {
            // A server may end the stream of changes, and must then be asked for a new one.
            let hear = async {
                let mut listening = listening;
                while let Some(mut flight) = listening.take()
                    && let Event::Answer(Ok(_)) = flight.next().await
                {
                    tokio::time::sleep(LISTEN_PAUSE).await;
                    let Some(connection) = weak.upgrade() else { break };
                    listening = connection.listen_to_lists().await;
                    connection.set_tools_changed(true);
                }
                std::future::pending().await
            };
            // A server that lets a call time out, and then answers nothing else, is stuck.
            let stuck = async {
                loop {
                    relay.flights.late.notified().await;
                    let Some(connection) = weak.upgrade() else { return };
                    if let Err(Failure::Refused(_)) = connection.ask("tools/list", json!({})).await
                    {
                        return tracing::warn!(
                            "the server {} is stuck, and will be started again",
                            relay.server
                        );
                    }
                }
            };
            let stop = running.cancellation_token();
            let mut ended = std::pin::pin!(running.waiting());
            tokio::select! {
                _ = &mut ended => return,
                _ = closing.run_until_cancelled(stuck) => {}
                () = hear => {}
            }
            closing.cancel();
            stop.cancel();
            drop(ended.await);
        });
        connection
    }

    pub fn is_modern(&self) -> bool {
        self.modern
    }

    pub fn has_roots(&self) -> bool {
        self.relay.config.capabilities.roots.is_some()
    }

    pub fn roots(&self) -> Value {
        self.relay.roots.clone()
    }

    pub(super) fn is_open(&self) -> bool {
        !self.peer.is_transport_closed()
            && !self.closing.is_cancelled()
            && !self.relay.flights.is_broken()
    }

    pub(super) fn offers_tools(&self) -> bool {
        self.peer.peer_info().is_none_or(|info| info.capabilities.tools.is_some())
    }

    pub(super) fn tools_changed(&self) -> bool {
        self.relay.tools_changed.load(Ordering::SeqCst)
    }

    pub(super) fn set_tools_changed(&self, changed: bool) {
        self.relay.tools_changed.store(changed, Ordering::SeqCst);
    }

    /// Sends a request, once. Nothing here or below ever sends it again. The result of one that is
    /// `hidden` must not reach its agent.
    pub(super) async fn send(
        &self,
        method: &str,
        params: Value,
        meta: Map<String, Value>,
        hidden: bool,
    ) -> Result<Flight, Refusal> {
        let (mut flight, ticket) = Flight::new(&self.server, &self.relay.flights, self.timeout);
        if hidden {
            flight.hide();
        }
        let mut request = CustomRequest::new(method, Some(params));
        request.extensions.insert(ticket);
        flight.sent(self.dispatch(request, meta).await?);
        Ok(flight)
    }

    async fn dispatch(
        &self,
        request: CustomRequest,
        meta: Map<String, Value>,
    ) -> Result<rmcp::service::RequestHandle<RoleClient>, Refusal> {
        let options =
            PeerRequestOptions::no_options().with_meta(RequestMetaObject(MetaObject(meta)));
        let handle = self
            .peer
            .send_request_with_option(ClientRequest::CustomRequest(request), options)
            .await;
        handle.map_err(|_| {
            Refusal::new(Code::UpstreamUnavailable, format!("the server {} has gone", self.server))
        })
    }

    /// A request of the gateway's own, with no client to hear its progress.
    pub(super) async fn ask(&self, method: &str, params: Value) -> Result<Value, Failure> {
        let mut flight = self.send(method, params, Map::new(), false).await?;
        loop {
            if let Event::Answer(answer) = flight.next().await {
                return answer;
            }
        }
    }

    /// Every page of a list.
    pub(crate) async fn list(&self, method: &str, key: &str) -> Result<Vec<Value>, Failure> {
        let (mut items, mut params) = (Vec::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let mut page = self.ask(method, params).await?;
            let Some(Value::Array(more)) = page.get_mut(key).map(Value::take) else {
                return Err(Refusal::new(
                    Code::UpstreamFailed,
                    format!("the server {} answered {method} with no list", self.server),
                )
                .into());
            };
            items.extend(more);
            match page.get("nextCursor").filter(|cursor| cursor.is_string()) {
                _ if items.len() > MAX_ITEMS => break,
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(items),
            }
        }
        let reason = format!(
            "the server {} lists more than {MAX_ITEMS} items or {MAX_PAGES} pages",
            self.server
        );
        Err(Refusal::new(Code::UpstreamFailed, reason).into())
    }

    /// An older server is never told to stop, since other agents may share the subscription.
    pub(super) async fn subscribe(&self, uri: &str) -> Result<Subscription, Failure> {
        Ok(Subscription(match self.modern {
            true => Some(self.listen(json!({ "resourceSubscriptions": [uri] })).await?),
            false => self.ask("resources/subscribe", json!({ "uri": uri })).await.map(|_| None)?,
        }))
    }

    /// An older server tells of changes unasked.
    async fn listen_to_lists(&self) -> Option<Flight> {
        let lists = json!({
            "toolsListChanged": true,
            "promptsListChanged": true,
            "resourcesListChanged": true,
        });
        self.modern.then(|| self.listen(lists))?.await.ok()
    }

    /// It has no ticket, so that what names no request is never taken to be meant for it.
    async fn listen(&self, notifications: Value) -> Result<Flight, Refusal> {
        let (mut flight, _) = Flight::new(&self.server, &self.relay.flights, FOREVER);
        let request = CustomRequest::new(
            "subscriptions/listen",
            Some(json!({ "notifications": notifications })),
        );
        flight.sent(self.dispatch(request, Map::new()).await?);
        Ok(flight)
    }
}
