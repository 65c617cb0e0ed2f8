//! A coding client's shell commands, in a sandbox that looks like the user's own shell.
//!
//! An agent's commands share one sandbox, so that a server outlasts the command that started it.
//! A command that is given more has a sandbox of its own, which ends with it.

mod aside;
mod environment;
mod gate;
mod git;
mod harmless;
mod home;
mod host_programs;
mod index;
mod names;
mod notes;
mod opening;
mod sandbox;
mod watch;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use leastwise_core::calls::Call;
use leastwise_core::policy::sandbox::Sandbox;
use leastwise_core::refusal::Refusal;
use leastwise_sandbox::Workspace;
use leastwise_store::RecordedPermit;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::Execution;
use super::session::SandboxSession;
use crate::agents::Principal;
use crate::sandboxes::{self, unavailable};
pub(crate) use names::is_never_written;
use sandbox::ShellSandbox;
use watch::Watch;

/// Where the client would have run the command.
pub struct Terminal {
    pub cwd: PathBuf,
    /// The client's, unfiltered.
    pub env: Vec<(String, String)>,
    pub streams: [OwnedFd; 3],
}

/// What one command gets beyond its role's sandbox.
#[derive(Default)]
pub struct Widening {
    /// Each as `host:port`.
    pub hosts: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// It may carry a credential.
    pub env: Vec<(String, String)>,
    /// No project, and nothing else that an agent wrote: for a plain fetch.
    pub bare: bool,
}

pub struct CommandEnding {
    pub exit_code: i32,
    /// Where the shell ended.
    pub cwd: Option<PathBuf>,
    /// For the model, in our own words: what was set aside, and which host was refused.
    pub notes: Vec<String>,
}

impl Widening {
    fn is_empty(&self) -> bool {
        let Self { hosts, read, write, env, bare } = self;
        hosts.is_empty() && read.is_empty() && write.is_empty() && env.is_empty() && !bare
    }
}

/// What all of a runtime's shells share.
#[derive(Default)]
pub(super) struct Shells {
    watches: Mutex<Vec<Weak<Watch>>>,
    is_possible: OnceCell<bool>,
}

impl Shells {
    /// For when all have ended. The process may exit before a watch's own thread lets go of it.
    pub(super) fn tidy_up(&self) {
        let watches = Vec::from_iter(self.watches.lock().iter().filter_map(Weak::upgrade));
        watches.iter().for_each(|watch| watch.remove_placeholders());
    }
}

/// What lasts between one agent's commands.
#[derive(Default)]
pub(super) struct AgentShell {
    scratch: Option<Arc<Workspace>>,
    /// Its own task keeps it, for as long as it runs.
    sandbox: Weak<ShellSandbox>,
}

impl Execution {
    /// Whether a sandbox can be made here. It is tried once.
    pub async fn has_sandbox(&self) -> bool {
        let attempt = async || {
            let launcher = self.sandboxes.launcher().ok()?;
            let spec = sandboxes::spec(&Sandbox::default(), vec!["true".into()]);
            let workspace = launcher.workspace(spec.limits.disk, &[]).await.ok()?;
            Some(launcher.launch(&workspace, spec).await.ok()?.process.wait().await.exit_code)
        };
        *self.shells.is_possible.get_or_init(async || attempt().await == Some(0)).await
    }

    /// Keeps what an allowed call writes from being set aside as a running command's work.
    pub(crate) async fn expect_writes(&self, Call { tool, args }: &Call) {
        let watches = Vec::from_iter(self.shells.watches.lock().iter().filter_map(Weak::upgrade));
        let policy = self.policies.current();
        let tool = policy.tool(tool).ok().filter(|(_, it)| !watches.is_empty() && !it.is_read());
        let Some((_, tool)) = tool else { return };
        let found = tool.of_kind("path").flat_map(|selector| selector.select(args));
        let paths =
            Vec::from_iter(found.filter_map(|it| Some(PathBuf::from(it.value()?.as_str()?))));
        let values = args.as_object().into_iter().flat_map(|members| members.values());
        let texts = Vec::from_iter(values.filter_map(|it| it.as_str().map(String::from)));
        let expect = move || {
            for watch in watches {
                paths.iter().for_each(|path| watch.expect(path, &texts));
            }
        };
        drop(tokio::task::spawn_blocking(expect).await);
    }

    /// Runs a command whose call was allowed. It is a task of its own, so that a caller who leaves
    /// ends the command, and what it planted is still set aside.
    pub(crate) async fn run_shell(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
        permit: &RecordedPermit,
        command: &str,
        widening: Widening,
        terminal: Terminal,
        stop: CancellationToken,
    ) -> Result<CommandEnding, Refusal> {
        let (call, marks) = (permit.id().to_owned(), permit.delivery().marks);
        let session = SandboxSession::new(self, principal, Some(call.clone()), marks).await?;
        let (command, stop) = ((call, command.to_owned()), stop.child_token());
        let _on_leaving = stop.clone().drop_guard();
        let task = self.tasks.spawn(async move {
            let sandbox = sandbox_for(&session, &widening, &terminal).await?;
            let is_only = !widening.is_empty();
            let ending = sandbox.run(command, widening.env, terminal, stop, is_only).await;
            if is_only {
                sandbox.close().await;
            }
            session.execution.content.follow_mounts(&session.principal).await?;
            session.principal.ending().map_or(ending, Err)
        });
        task.await.map_err(unavailable)?
    }
}

async fn sandbox_for(
    session: &SandboxSession,
    widening: &Widening,
    terminal: &Terminal,
) -> Result<Arc<ShellSandbox>, Refusal> {
    // An earlier command may have changed a toolchain, which must not get a credential.
    if widening.bare || !widening.env.is_empty() {
        return opening::open(session, widening, terminal, &mut None).await;
    }
    let mut shell = session.resources.shell.lock().await;
    if let Some(sandbox) = shell.sandbox.upgrade().filter(|_| widening.is_empty()) {
        if sandbox.is_usable().await {
            return Ok(sandbox);
        }
        sandbox.close().await;
    }
    let sandbox = opening::open(session, widening, terminal, &mut shell.scratch).await?;
    if widening.is_empty() {
        shell.sandbox = Arc::downgrade(&sandbox);
    }
    Ok(sandbox)
}
