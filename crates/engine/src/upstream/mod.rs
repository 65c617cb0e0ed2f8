//! The MCP servers behind the gateway: one connection to each, or one for each run or agent.

mod access;
mod connection;
mod cookies;
mod events;
mod flight;
mod forwarding;
mod gate;
mod instructions;
mod launch;
mod lists;
mod logins;
mod old_sse;
mod peer;
mod per_run;
mod pins;
mod process;
mod relay;
mod remote;
mod sameness;
mod slot;
mod survey;
mod tasks;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use leastwise_core::loader::check_clashes;
use leastwise_core::policy::Setting;
use leastwise_core::policy::rule::server_of;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::{quote, suggest};
use leastwise_store::Store;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Error;
use crate::agents::{Agents, Principal};
use crate::base::mcp::RpcError;
use crate::base::policies::Policies;
use crate::base::redact::Redactor;
use crate::base::secrets::Occasion;
use crate::base::state::State;
use crate::oauth::Logins;
use crate::sandboxes::Sandboxes;
pub use connection::{Connection, Subscription};
pub use flight::{Event, Flight};
pub(crate) use forwarding::Completion;
pub(crate) use instructions::pins_nothing;
use launch::StartError;
use lists::Listed;
pub use lists::Listing;
use per_run::RunSlots;
pub use relay::{Change, Changed};
use slot::ServerSlot;

/// The most that one message from an upstream may weigh.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// How long a server may be at its start before a client is greeted without it, and before a list
/// goes on without it. Many clients list only once, so the list waits longer.
pub const GREETING_WAIT: Duration = Duration::from_secs(5);
pub const LIST_WAIT: Duration = Duration::from_secs(10);
/// How long a call waits for a start, if the server's `timeout` is shorter.
const MIN_START_WAIT: Duration = Duration::from_secs(15);
/// For a command that can do nothing without the server's tools.
const SURVEY_WAIT: Duration = Duration::from_secs(180);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The server answered with an error, whose text is the server's own.
    #[error("{}", .0.message)]
    Answered(RpcError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Failure {
    pub fn redact(&mut self, redactor: &Redactor) {
        match self {
            Self::Answered(error) => {
                error.message = redactor.text(&error.message).into_owned();
                error.data.iter_mut().for_each(|data| redactor.value(data));
            }
            Self::Refused(refusal) => refusal.reason = redactor.text(&refusal.reason).into_owned(),
        }
    }
}

/// By server, and by agent where the server runs once for each.
type ServerSlots = HashMap<(String, Option<String>), Arc<ServerSlot>>;
/// `server.tool`, and its definition as last seen.
type Owner = (String, Option<Arc<Value>>);

pub struct Upstreams {
    policies: Policies,
    store: Store,
    redactor: Arc<Redactor>,
    logins: Logins,
    agents: Arc<Agents>,
    sandboxes: Arc<Sandboxes>,
    slots: Arc<Mutex<ServerSlots>>,
    run_slots: RunSlots,
    /// By the name that agents see. The first server to have a name keeps it, so that another
    /// can't draw its calls away by adding a tool later.
    owners: RwLock<HashMap<String, Owner>>,
    changes: broadcast::Sender<Change>,
    running: CancellationToken,
    tasks: TaskTracker,
}

impl Upstreams {
    pub fn new(
        policies: &Policies,
        state: &State,
        agents: &Arc<Agents>,
        sandboxes: &Arc<Sandboxes>,
        running: CancellationToken,
    ) -> Self {
        let tasks = TaskTracker::new();
        let upstreams = Self {
            logins: Logins::new(&state.folder, &state.redactor, &tasks),
            policies: policies.clone(),
            store: state.store.clone(),
            redactor: state.redactor.clone(),
            sandboxes: sandboxes.clone(),
            agents: agents.clone(),
            slots: Arc::default(),
            run_slots: RunSlots::default(),
            owners: RwLock::default(),
            changes: broadcast::channel(256).0,
            running: running.child_token(),
            tasks,
        };
        upstreams.renew(&Vec::from_iter(policies.current().servers.keys().map(String::as_str)));
        upstreams
    }

    /// After a change of policy: these servers start afresh when they are next needed, and every
    /// client is told to list its tools again.
    pub fn renew(&self, changed: &[&str]) {
        self.slots
            .lock()
            .extract_if(|(server, _), _| changed.contains(&server.as_str()))
            .for_each(|(_, slot)| slot.close());
        self.run_slots.close(changed);
        self.owners.write().retain(|_, (tool, _)| !changed.contains(&server_of(tool)));
        for (name, server) in
            self.policies.current().servers.iter().filter(|(_, server)| !server.is_host())
        {
            let unclaimed = server.tools.keys().filter(|tool| !self.owns(name, tool));
            unclaimed.for_each(|tool| self.claim(name, tool, None));
            drop(self.changes.send(Change {
                server: name.clone(),
                owner: None,
                what: Changed::Tools,
            }));
        }
    }

    /// Starts these servers and pins their tools. A missing program or secret, or a clash of
    /// names, is an error. A server that is only down, or not ready after `wait`, is left to come
    /// up in the background. One that takes a run's secrets waits for a run.
    pub async fn check(self: &Arc<Self>, servers: &[&str], wait: Duration) -> Result<(), Error> {
        // Also those of servers that this process will never start: another could come across them.
        let settings =
            self.policies.current().servers.values().flat_map(|server| server.settings());
        let settings =
            settings.chain(self.policies.current().credentials.values().map(|each| &each.secret));
        for setting in settings.filter(|setting| !matches!(setting, Setting::Command(_))) {
            drop(
                Occasion::at(&self.policies.current().base).resolve(setting, &self.redactor).await,
            );
        }
        let needs_no_run = |name: &&&str| {
            let server = self.policies.current().servers.get(**name);
            server.is_none_or(|server| server.run_secrets().next().is_none())
        };
        let listings = servers.iter().filter(needs_no_run).map(async |name| {
            let server = self.policies.current().servers.get(*name);
            let slot = if server.is_some_and(|server| server.per_agent) {
                ServerSlot::new(self, name, None, None)
            } else {
                self.slot(name, None)
            };
            let Listed { items, error, .. } = self.list_at(&slot, Listing::Tools, wait).await;
            let names = items.map(|items| Vec::from_iter(items.iter().map(|it| it.0.clone())));
            (*name, names.ok_or(error.unwrap_or(StartError::Down("it is slow to start".into()))))
        });
        let mut catalogs = Vec::new();
        for (name, listing) in join_all(listings).await {
            match listing {
                Ok(catalog) => catalogs.push((name, catalog)),
                Err(StartError::Down(cause)) => {
                    tracing::warn!("{}", self.unavailable(name, &cause))
                }
                Err(StartError::Setup(cause)) => {
                    let place = self
                        .policies
                        .current()
                        .servers
                        .get(name)
                        .map(|server| server.location.clone())
                        .unwrap_or_default();
                    return Err(Error::setup(format!(
                        "{place}: the server `{name}` can't be used: {cause}"
                    )));
                }
            }
        }
        catalogs.iter().for_each(|(name, tools)| self.warn_of_missing_tools(name, tools));
        let offered = catalogs
            .iter()
            .flat_map(|(name, tools)| tools.iter().map(|tool| (*name, tool.as_str())));
        Ok(check_clashes(self.policies.current(), offered)?)
    }

    /// The connection that this agent's calls to a server go over. A dead one is replaced.
    pub async fn connection(
        &self,
        server: &str,
        principal: &Arc<Principal>,
    ) -> Result<Arc<Connection>, Refusal> {
        let slot = self.slot_of(server, principal).await?;
        if let Some(connection) = slot.connected() {
            return Ok(connection);
        }
        let timeout = self.policies.current().servers.get(server).map(|known| known.timeout);
        let wait = timeout.unwrap_or_default().max(MIN_START_WAIT);
        let connected = tokio::time::timeout(wait, slot.connect()).await;
        let late = |_| Err(StartError::Down("it is still starting".into()));
        connected.unwrap_or_else(late).map_err(
            |(StartError::Setup(cause) | StartError::Down(cause))| {
                self.unavailable(server, &principal.redactor().text(&cause))
            },
        )
    }

    /// A server's usable tools, however slow it is.
    pub async fn tools(
        self: &Arc<Self>,
        server: &str,
        principal: &Arc<Principal>,
    ) -> Vec<(String, Arc<Value>)> {
        self.list(server, principal, Listing::Tools, SURVEY_WAIT).await.unwrap_or_default()
    }

    /// What a server offers, by name. If it is slow to answer, that is as last seen, and is `None`
    /// if it is yet to answer at all. Clients are told when there is more.
    pub(crate) async fn list(
        self: &Arc<Self>,
        server: &str,
        principal: &Arc<Principal>,
        listing: Listing,
        wait: Duration,
    ) -> Option<Vec<(String, Arc<Value>)>> {
        let Ok(slot) = self.slot_of(server, principal).await else { return Some(Vec::new()) };
        let Listed { items, is_late, .. } = self.list_at(&slot, listing, wait).await;
        let items = items.or_else(|| (!is_late).then(Default::default))?;
        let own = items.iter().filter(|it| listing != Listing::Tools || self.owns(server, &it.0));
        Some(own.filter_map(|(name, item)| Some((name.clone(), item.clone()?))).collect())
    }

    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    pub fn owner(&self, shown: &str) -> Option<Owner> {
        self.owners.read().get(shown).cloned()
    }

    /// Every `server.tool` that a server was seen to offer.
    pub fn known_tools(&self) -> Vec<String> {
        self.owners
            .read()
            .values()
            .filter(|(_, definition)| definition.is_some())
            .map(|(tool, _)| tool.clone())
            .collect()
    }

    /// Whether one of a server's tools, as last seen, has such a `_meta`.
    pub(crate) fn has_tool_meta(&self, server: &str, is_such: impl Fn(&Value) -> bool) -> bool {
        let owners = self.owners.read();
        let own = owners.values().filter(|(tool, _)| server_of(tool) == server);
        own.filter_map(|(_, definition)| definition.as_ref()?.get("_meta")).any(is_such)
    }

    pub async fn stop(&self) {
        self.running.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn slot_of(
        &self,
        server: &str,
        principal: &Arc<Principal>,
    ) -> Result<Arc<ServerSlot>, Refusal> {
        self.follow_login(server);
        Ok(match self.policies.current().servers.get(server) {
            Some(known) if known.run_secrets().next().is_some() => {
                self.slot_of_run(server, known, principal).await?
            }
            known => self.slot(server, known.is_some_and(|it| it.per_agent).then_some(principal)),
        })
    }

    fn slot(&self, server: &str, owner: Option<&Arc<Principal>>) -> Arc<ServerSlot> {
        let key = (server.to_owned(), owner.map(|owner| owner.id.clone()));
        let create = || {
            if let Some(owner) = owner.cloned() {
                let (slots, key, running) = (self.slots.clone(), key.clone(), self.running.clone());
                tokio::spawn(async move {
                    running.run_until_cancelled(owner.gone.cancelled()).await;
                    slots.lock().remove(&key).inspect(|slot| slot.close());
                });
            }
            ServerSlot::new(self, server, owner.map(Arc::as_ref), None)
        };
        self.slots.lock().entry(key.clone()).or_insert_with(create).clone()
    }

    fn shown(&self, server: &str, tool: &str) -> String {
        format!(
            "{}{tool}",
            self.policies.current().servers.get(server).map_or("", |server| &server.prefix)
        )
    }

    fn claim(&self, server: &str, tool: &str, definition: Option<Arc<Value>>) {
        let (full, mut owners) = (format!("{server}.{tool}"), self.owners.write());
        let owner = owners.entry(self.shown(server, tool)).or_insert_with(|| (full.clone(), None));
        if owner.0 == full {
            owner.1 = definition;
        } else {
            tracing::warn!(
                "the tool {} is withheld from agents, since {} has its name; give one server a \
                 `prefix`",
                quote(&full),
                quote(&owner.0)
            );
        }
    }

    fn owns(&self, server: &str, tool: &str) -> bool {
        self.owner(&self.shown(server, tool))
            .is_some_and(|(owner, _)| owner == format!("{server}.{tool}"))
    }

    fn unavailable(&self, server: &str, cause: &str) -> Refusal {
        let cause = Refusal::malformed(self.redactor.text(cause)).reason;
        let reason = format!("the server {server} is not available: {cause}");
        let hint = self.needs_login(server).then(|| access::login_hint(server));
        Refusal { hint, ..Refusal::new(Code::UpstreamUnavailable, reason) }
    }

    /// Without a profile, a misspelt tool shows only now. It may also be one that comes later.
    fn warn_of_missing_tools(&self, server: &str, offered: &[String]) {
        for written in self.policies.current().roles.values().flat_map(|role| &role.own) {
            let tool = written.name.strip_prefix(server).and_then(|rest| rest.strip_prefix('.'));
            if let Some(tool) =
                tool.filter(|tool| *tool != "*" && !offered.iter().any(|name| name == tool))
            {
                tracing::warn!(
                    "{}: `{server}` offers no tool {}; {}",
                    written.location,
                    quote(tool),
                    suggest(tool, offered)
                );
            }
        }
    }
}
