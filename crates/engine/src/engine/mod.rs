//! The services, put together: starting them, reloading their policy, and stopping them.

mod dispatch;
mod reload;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use leastwise_core::policy::Policy;
use leastwise_store::{Mode, Scope, Store, Tx, ids};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::Error;
use crate::agents::{Agents, Principal};
use crate::base::policies::{self, Policies};
use crate::base::state::State;
use crate::calls::{Calls, Catalog, Foundation};
use crate::content::Content;
use crate::execution::{Execution, end_orphans};
use crate::monitor::{Monitor, webhook};
use crate::sandboxes::Sandboxes;
use crate::team::{Messages, Spawner};
use crate::telemetry::Telemetry;
use crate::upstream::Upstreams;
pub use dispatch::Started;

/// The most that one request may weigh, through any door.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// Serves the API to an isolated agent, on a listener inside its sandbox, until the guard is
/// dropped.
pub type IsolatedDoor = fn(&Arc<Engine>, &Arc<Principal>, TcpListener) -> DropGuard;

/// Each service uses only those that stand before it here.
pub struct Engine {
    pub state: State,
    pub telemetry: Telemetry,
    pub agents: Arc<Agents>,
    pub upstreams: Arc<Upstreams>,
    pub content: Arc<Content>,
    pub catalog: Arc<Catalog>,
    pub calls: Arc<Calls>,
    pub execution: Arc<Execution>,
    pub spawner: Arc<Spawner>,
    pub messages: Messages,
    /// Fires when a drain begins, which ends long waits. `under_way` are the calls that it waits
    /// for.
    pub draining: CancellationToken,
    pub under_way: TaskTracker,
    file: PathBuf,
    pub(crate) policies: Policies,
    /// Keeps the webhook's deliveries going. It is locked throughout a reload.
    webhook_worker: tokio::sync::Mutex<Option<DropGuard>>,
    stopping: CancellationToken,
    _running: DropGuard,
}

impl Engine {
    /// Loads the policy and opens the state. No upstream runs until it is needed or checked. With
    /// no `door`, no isolated agent can be launched.
    pub async fn start(
        file: &Path,
        state: Option<&Path>,
        store: Option<&str>,
        door: Option<IsolatedDoor>,
    ) -> Result<Arc<Self>, Error> {
        Self::start_as(false, file, state, store, door).await
    }

    /// If it is `observing`, each run that it opens is observed, and not enforced.
    pub async fn start_as(
        observing: bool,
        file: &Path,
        state: Option<&Path>,
        store: Option<&str>,
        door: Option<IsolatedDoor>,
    ) -> Result<Arc<Self>, Error> {
        let folder = State::locate(file, state)?;
        let policies = Policies::new(policies::load(file, &folder)?.into());
        let mut state = State::create(folder, store, None)?;
        state.observing = observing;
        if observing {
            tracing::warn!("observing: in new runs, calls that the policy would stop go ahead");
        }
        let running = CancellationToken::new();
        tokio::spawn(
            running.clone().run_until_cancelled_owned(clear_old_runs(state.store.clone())),
        );
        let sandboxes = Sandboxes::new(&policies, &state.keys);
        state.store.observe(Monitor::new(policies.clone()));
        end_orphans(&state).await;

        let (draining, under_way) = (CancellationToken::new(), TaskTracker::new());
        let telemetry = Telemetry::start(&state)?;
        let agents = Agents::start(&policies, &state, &under_way, running.clone()).await?;
        let upstreams =
            Arc::new(Upstreams::new(&policies, &state, &agents, &sandboxes, running.clone()));
        upstreams.watch_logins();
        let webhook_worker = webhook::start(policies.current(), &state).await?.into();
        let content = Content::new(&policies, &state, &agents);
        let catalog = Catalog::new(&policies, &agents, &content, &upstreams);
        Ok(Arc::new_cyclic(|engine: &Weak<Self>| {
            let foundation = Foundation {
                policies: &policies,
                state: &state,
                agents: &agents,
                content: &content,
                sandboxes: &sandboxes,
                draining: &draining,
            };
            let (engine, stopping) = (engine.clone(), running.child_token());
            let door = move |principal: &Arc<Principal>, listener| {
                Some(door?(&engine.upgrade()?, principal, listener))
            };
            let calls = Calls::new(&foundation, &catalog, &upstreams, &telemetry.metrics);
            let execution = Execution::new(&foundation, &calls, Box::new(door), stopping.clone());
            let spawner = Spawner::new(&foundation, &execution);
            Self {
                messages: Messages::new(&foundation, &spawner),
                state,
                telemetry,
                agents,
                upstreams,
                content,
                catalog,
                calls,
                execution,
                spawner,
                draining,
                under_way,
                file: file.into(),
                policies,
                webhook_worker,
                stopping,
                _running: running.drop_guard(),
            }
        }))
    }

    pub fn policy_file(&self) -> &Path {
        &self.file
    }

    pub fn policy(&self) -> &Arc<Policy> {
        self.policies.current()
    }

    /// Starts these servers, and stops them all again if one can't be used.
    pub async fn check_upstreams(&self, servers: Vec<&str>, wait: Duration) -> Result<(), Error> {
        let checked = self.upstreams.check(&servers, wait).await;
        if checked.is_err() {
            self.stop().await;
        }
        checked
    }

    /// Stops the sandboxes and the upstreams, and waits for the records that nothing else waits for.
    pub async fn stop(&self) {
        self.execution.stop().await;
        self.upstreams.stop().await;
        self.state.store.flush().await;
        self.telemetry.flush().await;
    }
}

/// Drops the working data of runs that have expired: handles, vouched values and old questions.
async fn clear_old_runs(store: Store) {
    loop {
        let expired = store.read(|tx| tx.runs_expired_by(ids::now())).await.unwrap_or_default();
        if expired.is_empty() {
            tokio::time::sleep(Duration::from_secs(60)).await;
            continue;
        }
        let scope = Scope::common().and_runs(&expired);
        let clear = move |tx: &mut Tx| {
            expired.iter().try_for_each(|run| tx.clear_run(run))?;
            tx.clear_charges(ids::now()).and_then(|()| tx.clear_answers(ids::now()))
        };
        drop(store.write(scope, Mode::Write, clear).await);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
