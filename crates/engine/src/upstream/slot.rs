//! The place of one upstream connection, which is filled again when the server dies.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use leastwise_core::policy::Server;
use leastwise_store::Store;
use serde_json::{Map, Value, json};
use tokio::sync::{Mutex, broadcast, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::access::Resolver;
use super::launch::{Launch, StartError};
use super::lists::{Listing, Progress};
use super::relay::Relay;
use super::{Change, Changed, Connection, Upstreams};
use crate::agents::Principal;
use crate::base::policies::Policies;
use crate::base::redact::Redactor;
use crate::base::run_secrets::Secrets;
use crate::base::secrets::Occasion;
use crate::oauth::{Login, Target};
use crate::sandboxes::Sandboxes;

/// After a failed start, calls fail at once for this long.
const BACKOFF: Duration = Duration::from_millis(500);
/// A short `timeout` is meant for calls. A first start may have a package to download.
const MIN_START_TIME: Duration = Duration::from_secs(120);

pub struct ServerSlot {
    pub server: String,
    owner: Option<String>,
    access: Option<RunAccess>,
    /// What the owner may be asked for: sampling, elicitation, both or neither.
    features: Vec<&'static str>,
    policies: Policies,
    redactor: Arc<Redactor>,
    login: Arc<Login>,
    sandboxes: Arc<Sandboxes>,
    store: Store,
    changes: broadcast::Sender<Change>,
    closing: CancellationToken,
    tasks: TaskTracker,
    last: Arc<Mutex<Option<Attempt>>>,
    /// The last connection, for those who won't wait while another starts.
    latest: parking_lot::Mutex<Weak<Connection>>,
    pub(super) lists: parking_lot::Mutex<HashMap<Listing, watch::Sender<Progress>>>,
    /// Fires when it is closed or dropped. Calls on its connection outlast a drop.
    pub over: CancellationToken,
    _over_on_drop: DropGuard,
}

/// The run that a connection is for, and those of its secrets that the server takes.
pub struct RunAccess {
    pub run: String,
    pub secrets: Secrets,
    pub redactor: Arc<Redactor>,
}

enum Attempt {
    Connected(Arc<Connection>),
    Failed(Instant, StartError),
}

impl ServerSlot {
    pub fn new(
        upstreams: &Upstreams,
        server: &str,
        owner: Option<&Principal>,
        access: Option<RunAccess>,
    ) -> Arc<Self> {
        let granted = |feature: &&str| {
            owner.is_some_and(|owner| owner.agent().grant().names(&format!("{server}:{feature}")))
        };
        let closing = upstreams.running.child_token();
        let over = closing.child_token();
        Arc::new(Self {
            server: server.into(),
            owner: owner.map(|owner| owner.id.clone()),
            access,
            features: ["sampling", "elicitation"].into_iter().filter(granted).collect(),
            policies: upstreams.policies.clone(),
            redactor: upstreams.redactor.clone(),
            login: upstreams.logins.of(server),
            sandboxes: upstreams.sandboxes.clone(),
            store: upstreams.store.clone(),
            changes: upstreams.changes.clone(),
            closing,
            tasks: upstreams.tasks.clone(),
            last: Arc::default(),
            latest: Default::default(),
            lists: Default::default(),
            _over_on_drop: over.clone().drop_guard(),
            over,
        })
    }

    pub fn close(&self) {
        self.closing.cancel();
    }

    /// The agent, or else the run, that has this server to itself.
    pub fn holder(&self) -> Option<String> {
        self.owner.clone().or_else(|| Some(self.access.as_ref()?.run.clone()))
    }

    /// For what the server says.
    pub fn own_redactor(&self) -> &Arc<Redactor> {
        self.access.as_ref().map_or(&self.redactor, |access| &access.redactor)
    }

    pub fn connected(&self) -> Option<Arc<Connection>> {
        self.latest.lock().upgrade().filter(|connection| connection.is_open())
    }

    pub fn carries(&self, secrets: &Secrets) -> bool {
        self.access.as_ref().is_some_and(|access| access.secrets == *secrets)
    }

    /// Nobody is connecting, and no call holds its connection.
    pub fn is_idle(self: &Arc<Self>) -> bool {
        let is_unused = |last: &Option<Attempt>| match last {
            Some(Attempt::Connected(connection)) => Arc::strong_count(connection) == 1,
            _ => true,
        };
        Arc::strong_count(self) == 1 && self.last.try_lock().is_ok_and(|last| is_unused(&last))
    }

    pub async fn connect(self: &Arc<Self>) -> Result<Arc<Connection>, StartError> {
        let mut last = self.last.clone().lock_owned().await;
        let modern_first = match &*last {
            Some(Attempt::Connected(connection)) if connection.is_open() => {
                return Ok(connection.clone());
            }
            Some(Attempt::Failed(at, error)) if at.elapsed() < BACKOFF => return Err(error.clone()),
            Some(Attempt::Connected(connection)) => connection.is_modern(),
            _ => true,
        };
        // In a task, so that a caller who stops waiting doesn't kill a slow start for everyone.
        let slot = self.clone();
        let start = self.tasks.spawn(async move {
            let is_again = last.take().is_some();
            let started = slot.closing.run_until_cancelled(slot.start(modern_first)).await;
            let started = started.unwrap_or_else(|| Err(StartError::Down("it was stopped".into())));
            *last =
                Some(started.clone().map_or_else(
                    |error| Attempt::Failed(Instant::now(), error),
                    Attempt::Connected,
                ));
            started.inspect(|connection| {
                *slot.latest.lock() = Arc::downgrade(connection);
                if is_again {
                    connection.peer.relay.announce(Changed::Restarted);
                }
            })
        });
        start.await.unwrap_or_else(|error| {
            Err(StartError::Down(format!("its start was cut short: {error}")))
        })
    }

    async fn start(&self, modern_first: bool) -> Result<Arc<Connection>, StartError> {
        let server = self
            .policies
            .current()
            .servers
            .get(&self.server)
            .ok_or_else(|| StartError::Setup("it is not in the policy".into()))?;
        let launch = Launch {
            server,
            resolver: Resolver {
                occasion: Occasion::at(&self.policies.current().base),
                redactor: self.redactor.clone(),
                secrets: self.access.as_ref().map(|access| access.secrets.clone()),
                login: Target::of(server, &self.policies.current().base)
                    .map(|target| (self.login.clone(), target)),
            },
            sandboxes: &self.sandboxes,
            store: &self.store,
            closing: &self.closing,
            tasks: &self.tasks,
        };
        let connect = launch.connect(|| self.relay(server), modern_first);
        let limit = server.timeout.max(MIN_START_TIME);
        let late =
            || format!("it did not answer in time, within {} s of starting", limit.as_secs());
        let peer = tokio::time::timeout(limit, connect).await;
        let peer = peer.map_err(|_| StartError::Down(late()))??;
        Ok(Connection::open(peer, server.timeout, &self.tasks))
    }

    fn relay(&self, server: &Server) -> Arc<Relay> {
        let offered = self.features.iter().chain(server.roots.as_ref().map(|_| &"roots"));
        let capabilities: Map<String, Value> =
            offered.map(|feature| (feature.to_string(), json!({}))).collect();
        let root = |folder| Some(json!({ "uri": url::Url::from_file_path(folder).ok()? }));
        let roots = server.roots.as_ref().map(|all| Vec::from_iter(all.iter().filter_map(root)));
        Arc::new(Relay {
            server: self.server.clone(),
            owner: self.owner.clone(),
            run: self.access.as_ref().map(|access| access.run.clone()),
            redactor: self.own_redactor().clone(),
            capabilities: capabilities.into(),
            roots: roots.map(|roots| json!({ "roots": roots })),
            flights: Default::default(),
            asked: Default::default(),
            tools_changed: false.into(),
            changes: self.changes.clone(),
        })
    }
}
