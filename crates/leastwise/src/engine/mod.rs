//! The runtime proper. The gateway, the API, the command line and the library are doors to it.

mod agents;
mod asks;
mod attempts;
mod calls;
mod catalog;
mod decision;
mod draft;
mod endings;
mod exchange;
mod execution;
mod exposure;
mod features;
mod guards;
mod isolation;
pub mod memory;
mod pace;
mod principal;
mod quarters;
mod questions;
mod receiving;
mod reload;
mod reports;
mod results;
pub mod review;
mod roster;
mod seen;
mod sending;
mod settle;
mod tenant;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use leastwise_core::policy::Policy;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::monitor::{Monitor, webhook};
use crate::policies::{self, Policies};
use crate::sandboxes::Sandboxes;
use crate::state::State;
use crate::store::{Mode, Store};
use crate::telemetry::Telemetry;
use crate::upstream::Upstreams;
use crate::{Error, ids};
pub use agents::{Born, Custody};
pub use asks::{NewAgent, NewMessage, NewRun, read_duration, read_wait};
pub use calls::{Admission, Options};
pub use catalog::Listing;
pub use decision::{Decision, Verdict};
pub use endings::{Ender, end_in, end_subtree, revoke_from};
pub use exchange::{Client, Exchange, Step};
pub use features::Watch;
pub use isolation::Foreground;
pub use principal::Principal;
pub use receiving::Received;
pub use results::Labelled;
use roster::Roster;
pub use settle::Stop;
pub use tenant::Tenant;

/// The most that one request may weigh, through any door.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

pub struct Engine {
    file: PathBuf,
    policies: Policies,
    pub state: State,
    pub upstreams: Upstreams,
    pub sandboxes: Arc<Sandboxes>,
    pub telemetry: Telemetry,
    roster: Roster,
    /// How many pieces of code may be parsed at once.
    reviews: tokio::sync::Semaphore,
    /// Keeps the webhook's deliveries going. It is locked throughout a reload.
    courier: tokio::sync::Mutex<Option<DropGuard>>,
    /// Ends every agent's sandboxes, and `tasks` are what has to finish then.
    stopping: CancellationToken,
    tasks: TaskTracker,
    /// Fires when a drain begins, which ends long waits. `under_way` are the calls that it waits for.
    pub draining: CancellationToken,
    pub under_way: TaskTracker,
    _running: DropGuard,
}

impl Engine {
    /// Loads the policy and opens the state. No upstream runs until it is needed or checked.
    pub async fn start(
        file: &Path,
        state: Option<&Path>,
        store: Option<&str>,
    ) -> Result<Arc<Self>, Error> {
        let folder = State::locate(file, state)?;
        let policies = Policies::new(policies::load(file, &folder)?.into());
        let state = State::create(folder, store, None)?;
        let running = CancellationToken::new();
        tokio::spawn(
            running.clone().run_until_cancelled_owned(clear_old_runs(state.store.clone())),
        );
        let sandboxes = Sandboxes::new(&policies, &state.keys);
        state.store.observe(Monitor::new(policies.clone()));
        isolation::end_orphans(&state).await;
        Ok(Arc::new(Self {
            file: file.into(),
            upstreams: Upstreams::new(&policies, &state, &sandboxes, running.clone()),
            telemetry: Telemetry::start(&state)?,
            roster: Roster::start(&state, running.clone()).await?,
            courier: webhook::start(policies.current(), &state).await?.into(),
            stopping: running.child_token(),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            under_way: TaskTracker::new(),
            reviews: tokio::sync::Semaphore::new(4),
            policies,
            state,
            sandboxes,
            _running: running.drop_guard(),
        }))
    }

    pub fn policy(&self) -> &Arc<Policy> {
        self.policies.current()
    }

    /// Starts these servers, and stops them all again if one can't be used.
    pub async fn check_upstreams(&self, servers: Vec<&str>) -> Result<(), Error> {
        let checked = self.upstreams.check(&servers).await;
        if checked.is_err() {
            self.stop().await;
        }
        checked
    }

    /// Stops the sandboxes and the upstreams, and waits until all that was queued is on disk.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.upstreams.stop().await;
        drop(self.state.store.run(Mode::Read, |_| Ok(())).await);
        self.telemetry.flush().await;
    }
}

/// Drops the working data of runs that have expired: handles, vouched values and old questions.
async fn clear_old_runs(store: Store) {
    loop {
        let expired =
            store.run(Mode::Read, |tx| tx.runs_expired_by(ids::now())).await.unwrap_or_default();
        let pause = Duration::from_millis(if expired.is_empty() { 60_000 } else { 100 });
        if !expired.is_empty() {
            drop(
                store
                    .run(Mode::Write, move |tx| {
                        expired.iter().try_for_each(|run| tx.clear_run(run))
                    })
                    .await,
            );
        }
        tokio::time::sleep(pause).await;
    }
}
