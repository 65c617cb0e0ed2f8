//! A server's lists. Each is fetched by a task of its own, which goes on whoever stops waiting,
//! tries again while the server is down, and tells the clients when it has something new.

use std::sync::{Arc, Weak};
use std::time::Duration;

use leastwise_core::policy::Setting;
use serde_json::Value;
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;

use super::launch::StartError;
use super::slot::ServerSlot;
use super::{Change, Changed, Connection, Failure, Upstreams};

/// How long a list waits for a server whose last list it can show instead.
const RELIST_WAIT: Duration = Duration::from_secs(3);
/// A server that took longer than this to fail isn't waited for again until it has answered.
const QUICK_FAILURE: Duration = Duration::from_secs(2);
/// A server is tried again after a quarter of the time that it has been down, within these bounds.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// Each start runs a secret's command, which may ask a person or mint a token.
const MIN_PAUSE_WITH_COMMAND: Duration = Duration::from_secs(30);
const MAX_PAUSE_WITH_COMMAND: Duration = Duration::from_secs(900);
/// A slow list that differs every time would otherwise keep its clients listing for ever.
const MAX_LATE_IN_A_ROW: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Listing {
    Tools,
    Resources,
    Templates,
    Prompts,
}

/// By name, in the server's order. A tool that is withheld has no definition.
pub(super) type Items = Arc<Vec<(String, Option<Arc<Value>>)>>;

#[derive(Clone, Default)]
pub(super) struct Listed {
    /// As last seen. There are none while the server is down.
    pub items: Option<Items>,
    /// Why the last attempt failed.
    pub error: Option<StartError>,
    /// The caller stopped waiting before an attempt ended.
    pub is_late: bool,
}

#[derive(Default)]
pub(super) struct Progress {
    listed: Listed,
    /// Callers' requests so far, and how many of them `listed` answers.
    asked: u64,
    answered: u64,
    /// Every wait counts from here, so a server that hangs uses up a wait only once.
    busy_since: Option<Instant>,
}

struct Lister {
    upstreams: Arc<Upstreams>,
    /// A run's slot closes when nobody holds it.
    slot: Weak<ServerSlot>,
    listing: Listing,
    progress: watch::Sender<Progress>,
    down_since: Option<Instant>,
    late_in_a_row: u32,
}

impl Listing {
    /// The method, the key of the list in its result, and the key that names an item.
    pub fn wire(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Tools => ("tools/list", "tools", "name"),
            Self::Resources => ("resources/list", "resources", "uri"),
            Self::Templates => ("resources/templates/list", "resourceTemplates", "uriTemplate"),
            Self::Prompts => ("prompts/list", "prompts", "name"),
        }
    }

    fn change(self) -> Changed {
        match self {
            Self::Tools => Changed::Tools,
            Self::Resources | Self::Templates => Changed::Resources,
            Self::Prompts => Changed::Prompts,
        }
    }
}

impl Upstreams {
    /// Has the list fetched afresh, and waits until the server has been at it for `wait`.
    pub(super) async fn list_at(
        self: &Arc<Self>,
        slot: &Arc<ServerSlot>,
        listing: Listing,
        wait: Duration,
    ) -> Listed {
        let progress = self.lister(slot, listing);
        let (mut goal, mut deadline) = (0, Instant::now());
        progress.send_modify(|it| {
            let since = *it.busy_since.get_or_insert(deadline);
            (goal, deadline) = match it.listed.items {
                Some(_) => (it.asked + 1, since + wait.min(RELIST_WAIT)),
                // With nothing to show, an attempt that is under way is fresh enough.
                None => (it.answered + 1, since + wait),
            };
            it.asked = it.asked.max(goal);
        });
        let mut watching = progress.subscribe();
        let done = async { watching.wait_for(|it| it.answered >= goal).await.is_ok() };
        let _ = tokio::time::timeout_at(deadline, slot.over.run_until_cancelled(done)).await;
        let mut listed = Listed::default();
        progress.send_if_modified(|it| {
            listed = Listed { is_late: it.answered < goal, ..it.listed.clone() };
            it.listed.is_late |= listed.is_late;
            false
        });
        listed
    }

    fn lister(
        self: &Arc<Self>,
        slot: &Arc<ServerSlot>,
        listing: Listing,
    ) -> watch::Sender<Progress> {
        let start = || {
            let progress = watch::Sender::new(Progress { asked: 1, ..Progress::default() });
            let lister = Lister {
                upstreams: self.clone(),
                slot: Arc::downgrade(slot),
                listing,
                progress: progress.clone(),
                down_since: None,
                late_in_a_row: 0,
            };
            self.tasks.spawn(slot.over.clone().run_until_cancelled_owned(lister.run()));
            progress
        };
        slot.lists.lock().entry(listing).or_insert_with(start).clone()
    }

    async fn items(&self, connection: &Connection, listing: Listing) -> Result<Items, String> {
        if listing == Listing::Tools {
            let catalog = self.refresh(connection, Duration::ZERO).await;
            return catalog.map(|catalog| catalog.items()).map_err(|refusal| refusal.reason);
        }
        let (method, list, key) = listing.wire();
        let items = match connection.list(method, list).await {
            Ok(items) => items,
            Err(Failure::Answered(_)) => Vec::new(),
            Err(Failure::Refused(refusal)) => return Err(refusal.reason),
        };
        let named = |item: Value| Some((item.get(key)?.as_str()?.to_owned(), Some(item.into())));
        Ok(Arc::new(items.into_iter().filter_map(named).collect()))
    }
}

impl Lister {
    async fn run(mut self) {
        let mut is_unasked = false;
        while let Some(slot) = self.slot.upgrade() {
            self.progress.send_modify(|it| it.busy_since = it.busy_since.or(Some(Instant::now())));
            let connection = slot.connect().await;
            // What is asked or restarted from here on needs another attempt.
            let (asked, mut changes) = (self.progress.borrow().asked, self.upstreams.changes());
            let is_connected = connection.is_ok();
            let outcome = match connection {
                Ok(it) => self.upstreams.items(&it, self.listing).await.map_err(StartError::Down),
                Err(error) => Err(error),
            };
            // The request itself may be what kills the server, so a restart doesn't repeat it.
            let may_harm = is_connected && outcome.is_err();
            let retries = outcome.is_err() && (!is_connected || self.listing == Listing::Tools);
            self.settle(&slot, asked, outcome, is_connected, is_unasked);
            let (server, owner) = (slot.server.clone(), slot.holder());
            drop(slot);

            let (pause, mut watching) = (self.pause(&server), self.progress.subscribe());
            is_unasked = tokio::select! {
                _ = async { watching.wait_for(|it| it.asked > it.answered).await.is_ok() } => false,
                () = restarted(&mut changes, &server, &owner), if !may_harm => true,
                () = tokio::time::sleep(pause), if retries => true,
            };
        }
    }

    fn settle(
        &mut self,
        slot: &ServerSlot,
        asked: u64,
        outcome: Result<Items, StartError>,
        is_connected: bool,
        is_unasked: bool,
    ) {
        let (mut before, mut differs) = (Listed::default(), false);
        self.progress.send_modify(|it| {
            before = std::mem::take(&mut it.listed);
            it.answered = asked;
            match &outcome {
                Ok(items) => {
                    differs = before.items.as_ref().map_or(!items.is_empty(), |old| old != items);
                    (it.listed.items, it.busy_since) = (Some(items.clone()), None);
                }
                Err(error) => {
                    it.listed.items = before.items.clone().filter(|_| is_connected);
                    it.listed.error = Some(error.clone());
                    it.busy_since = it.busy_since.filter(|since| since.elapsed() > QUICK_FAILURE);
                }
            }
            // Whoever gave up on a later request has yet to hear its outcome.
            it.listed.is_late = before.is_late && it.asked > it.answered;
        });
        self.down_since = outcome.is_err().then(|| self.down_since.unwrap_or_else(Instant::now));
        self.late_in_a_row = match differs && before.is_late {
            true => self.late_in_a_row.saturating_add(1),
            false => 0,
        };
        let is_missed = (1..=MAX_LATE_IN_A_ROW).contains(&self.late_in_a_row);
        if differs && (is_missed || is_unasked || before.error.is_some()) {
            let (server, owner, what) = (slot.server.clone(), slot.holder(), self.listing.change());
            drop(self.upstreams.changes.send(Change { server, owner, what }));
        }
        if let Err(StartError::Setup(cause) | StartError::Down(cause)) = outcome
            && before.is_late
            && before.error.is_none()
        {
            let cause = slot.own_redactor().text(&cause);
            tracing::warn!("{}", self.upstreams.unavailable(&slot.server, &cause));
        }
    }

    fn pause(&self, server: &str) -> Duration {
        let server = self.upstreams.policies.current().servers.get(server);
        let mut settings = server.into_iter().flat_map(|server| server.settings());
        let pause = self.down_since.map(|since| since.elapsed() / 4).unwrap_or_default();
        match settings.any(|setting| matches!(setting, Setting::Command(_))) {
            true => pause.clamp(MIN_PAUSE_WITH_COMMAND, MAX_PAUSE_WITH_COMMAND),
            false => pause.clamp(MIN_PAUSE, MAX_PAUSE),
        }
    }
}

async fn restarted(
    changes: &mut broadcast::Receiver<Change>,
    server: &str,
    owner: &Option<String>,
) {
    loop {
        match changes.recv().await {
            Ok(Change { server: which, owner: whose, what: Changed::Restarted })
                if which == server && whose == *owner =>
            {
                return;
            }
            Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
            _ => {}
        }
    }
}
