//! Agents' sandboxes: running code and shell commands, and launching isolated agents.

mod code;
mod isolation;
mod resources;
mod session;
mod shell;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::agents::{Agents, Principal};
use crate::base::policies::Policies;
use crate::base::state::State;
use crate::calls::{Calls, Foundation};
use crate::content::Content;
use crate::sandboxes::Sandboxes;
pub use isolation::Foreground;
pub(crate) use isolation::end_orphans;
use resources::ResourceCell;
use session::RightInUse;
pub(crate) use shell::is_never_written;
pub use shell::{CommandEnding, Terminal, Widening};

/// Serves the API to an isolated agent, on a listener inside its sandbox, until the guard is
/// dropped.
type Door = Box<dyn Fn(&Arc<Principal>, TcpListener) -> Option<DropGuard> + Send + Sync>;

pub struct Execution {
    policies: Policies,
    state: State,
    agents: Arc<Agents>,
    content: Arc<Content>,
    calls: Arc<Calls>,
    sandboxes: Arc<Sandboxes>,
    door: Door,
    /// By agent.
    resources: Mutex<HashMap<String, ResourceCell>>,
    /// By isolated agent: the mounts that its program has.
    launch_mounts: Mutex<HashMap<String, Vec<RightInUse>>>,
    shells: shell::Shells,
    /// Ends every agent's sandboxes, and `tasks` are what has to finish then.
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Execution {
    pub(crate) fn new(
        foundation: &Foundation,
        calls: &Arc<Calls>,
        door: Door,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            policies: foundation.policies.clone(),
            state: foundation.state.clone(),
            agents: foundation.agents.clone(),
            content: foundation.content.clone(),
            calls: calls.clone(),
            sandboxes: foundation.sandboxes.clone(),
            door,
            resources: Mutex::default(),
            launch_mounts: Mutex::default(),
            shells: shell::Shells::default(),
            stopping,
            tasks: TaskTracker::new(),
        })
    }

    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.shells.tidy_up();
    }
}
