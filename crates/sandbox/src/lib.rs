//! Launches confined processes. It knows nothing of policy.
//!
//! A launch takes these steps, in order. If one fails, the program never starts.
//!
//! 1. Once for each [`Workspace`], a helper makes a user and a mount namespace, mounts a scratch
//!    file system, the overlays and an `/etc` there, hands both namespaces back as descriptors, and
//!    exits.
//! 2. A child joins a new cgroup, where there are any, enters those namespaces, covers the
//!    excepted files, and becomes bubblewrap, which builds the sandbox's own namespaces and
//!    files.
//! 3. The helper runs again, as process 1 inside. It checks the mounts, and opens the listeners.
//! 4. Its child takes on rlimits, Landlock and seccomp, and becomes the program.
//! 5. Process 1 exits when the program does, when a limit is passed, or when its socket to the
//!    launcher closes. The kernel then kills all that is left.
//!
//! A shell's sandbox lasts. After step 3 its process 1 takes on Landlock itself, and starts each
//! command that its [`Shell`] is given. Files are covered while it runs, by a helper from outside.
//!
//! This crate is internal to `leastwise` and makes no promise of stability.

#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(target_os = "linux")]
mod linux;
pub mod open_files;
mod spec;

#[cfg(not(target_os = "linux"))]
pub use elsewhere::{Launcher, NameHold, Running, Shell, Watcher, Workspace, help, open_unlinked};
#[cfg(target_os = "linux")]
pub use linux::{Launcher, NameHold, Running, Shell, Watcher, Workspace, help, open_unlinked};
pub use spec::{
    Abilities, Access, Complaint, Cover, Ending, Limit, Limits, Mount, ShellCommand, ShellEnding,
    ShellLayout, Spec,
};

use tokio::net::TcpListener;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{oneshot, watch};

/// A program that is started with this as its only argument must call [`help`], and nothing else.
pub const HELPER_ARGUMENT: &str = "--sandbox-helper";

/// Where the workspace is, seen from inside.
pub const WORKSPACE: &str = "/workspace";

/// A folder inside that process 1 fills, and that no program can write.
pub const OWN_FILES: &str = "/dev/.etc";

/// The step that failed, and why.
#[derive(Clone, Debug, thiserror::Error)]
#[error("can't {step}: {cause}")]
pub struct Error {
    pub step: String,
    pub cause: String,
}

/// A confined program that has started.
pub struct Sandbox {
    pub process: Process,
    /// Absent where the streams are inherited.
    pub pipes: Option<(ChildStdin, ChildStdout, ChildStderr)>,
    /// One for each of [`Spec::listen`].
    pub listeners: Vec<TcpListener>,
    /// Present if [`Spec::shell`] was.
    pub shell: Option<Shell>,
}

/// Dropping it kills everything in the sandbox.
pub struct Process {
    stop: Option<oneshot::Sender<()>>,
    ending: watch::Receiver<Option<Ending>>,
}

impl Process {
    pub fn kill(&mut self) {
        self.stop = None;
    }

    /// As [`Self::wait`], and it outlasts this value.
    pub fn ended(&self) -> impl Future<Output = Ending> + use<> {
        let mut other = Self { stop: None, ending: self.ending.clone() };
        async move { other.wait().await }
    }

    /// Resolves once no process of the sandbox is left.
    pub async fn wait(&mut self) -> Ending {
        while self.ending.changed().await.is_ok() {}
        self.finished().await
    }

    /// Resolves once neither the program nor any process of its making is left. Bubblewrap may
    /// hold its streams open a little longer.
    pub async fn finished(&mut self) -> Ending {
        let ending = self.ending.wait_for(Option::is_some).await;
        ending.ok().and_then(|ending| *ending).unwrap_or(Ending::killed(None))
    }
}
