//! The launcher's side, and the helper's way in.

mod cgroup;
mod channel;
mod confine;
mod covers;
mod etc;
mod folder_renames;
mod init;
mod layout;
mod live_covers;
mod name_changes;
mod notices;
mod seccomp;
mod shell;
mod shell_init;
mod streams;
mod system;
mod usage;
mod watcher;
mod workspace;

use std::fmt::Display;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::sync::{oneshot, watch};

use crate::{Abilities, Ending, Error, HELPER_ARGUMENT, Limits, Mount, Process, Sandbox, Spec};
use cgroup::{Cgroup, Cgroups};
use channel::{Channel, Order};
use covers::Covers;
pub use layout::open as open_unlinked;
pub use name_changes::NameHold;
pub use shell::{Running, Shell};
pub use watcher::Watcher;
pub use workspace::Workspace;

/// How long process 1 has to exit by itself once it is told to.
const EXIT_WAIT: Duration = Duration::from_secs(2);

pub struct Launcher {
    bwrap: PathBuf,
    helper: PathBuf,
    cgroups: Option<Cgroups>,
}

impl Launcher {
    /// `helper` is a program that calls [`help`].
    pub fn new(helper: PathBuf) -> Result<Self, Error> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        let bwrap = folders.map(|folder| folder.join("bwrap")).find(|file| file.is_file());
        let bwrap = bwrap
            .ok_or("no `bwrap` is on PATH; install the bubblewrap package")
            .step("find bubblewrap")?;
        Ok(Self { bwrap, helper, cgroups: Cgroups::find() })
    }

    pub fn abilities(&self) -> Abilities {
        confine::abilities()
    }

    /// What holds the limits on memory and processes.
    pub fn limits_by(&self) -> &'static str {
        self.cgroups.as_ref().map_or("rlimits", Cgroups::name)
    }

    /// Scratch space of `disk` bytes, with a view of each overlay among `mounts`.
    pub async fn workspace(&self, disk: u64, mounts: &[Mount]) -> Result<Workspace, Error> {
        self.make_workspace(workspace::Plan::new(disk, mounts)).await
    }

    /// As [`Self::workspace`], but it goes without an overlay that the kernel refuses.
    pub async fn shell_workspace(&self, disk: u64, mounts: &[Mount]) -> Result<Workspace, Error> {
        self.make_workspace(workspace::Plan::new(disk, mounts).lenient()).await
    }

    async fn make_workspace(&self, plan: workspace::Plan) -> Result<Workspace, Error> {
        let mut command = Command::new(&self.helper);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let order = Order::Workspace(plan.clone());
        let (mut child, mut channel, namespaces) =
            start(command, &order, "make a workspace").await?;
        let refused = channel
            .report()
            .await
            .ok_or("the helper process exited without an answer")
            .step("make a workspace")?;
        drop(child.wait().await);
        Workspace::new(plan, namespaces, refused)
    }

    pub async fn launch(&self, workspace: &Workspace, spec: Spec) -> Result<Sandbox, Error> {
        let limits = Limits { processes: init::max_threads(&spec), ..spec.limits.clone() };
        let cgroup = self.cgroups.as_ref().map(|all| all.create(&limits)).transpose()?;
        let doors = cgroup.as_ref().map(Cgroup::doors).transpose()?.unwrap_or_default();
        let (user, mount) = workspace.namespaces();
        let mut command = Command::new(&self.bwrap);
        command.args(layout::arguments(&spec, workspace, &self.helper)?);
        let stream = || if spec.inherit { Stdio::inherit() } else { Stdio::piped() };
        command.stdin(stream()).stdout(stream()).stderr(stream());
        let covers = Covers::new(&spec, workspace, &self.helper)?;
        let enter = move || {
            doors.iter().try_for_each(|door| rustix::io::write(door, b"0").map(drop))?;
            move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
            move_into_link_name_space(mount.as_fd(), Some(LinkNameSpaceType::Mount))?;
            covers.as_ref().map_or(Ok(()), Covers::lay)
        };
        // SAFETY: `enter` makes only system calls, on descriptors that it owns.
        unsafe { command.pre_exec(enter) };

        let expected = layout::identities(&spec.mounts)?;
        let is_shell = spec.shell.is_some();
        let (groups, in_cgroup) = (system::groups(), cgroup.is_some());
        let order = Order::Init(init::Plan { spec, expected, groups, in_cgroup });
        let (mut child, channel, mut sockets) = start(command, &order, "start the sandbox").await?;
        let shell = is_shell.then(|| Shell::new(&self.helper, workspace, &mut sockets));
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stop, stopped), (ended, ending)) = (oneshot::channel(), watch::channel(None));
        tokio::spawn(attend(child, channel, cgroup, stopped, ended));
        let process = Process { stop: Some(stop), ending };
        let listeners = sockets.into_iter().map(|socket| TcpListener::from_std(socket.into()));
        Ok(Sandbox {
            process,
            shell: shell.transpose()?,
            pipes: pipes.map(|((input, output), errors)| (input, output, errors)),
            listeners: listeners
                .collect::<Result<_, _>>()
                .step("take over the sandbox's listening sockets")?,
        })
    }
}

/// Starts the helper, and waits for the descriptors by which it says that it is ready.
async fn start(
    mut command: Command,
    order: &Order,
    step: &str,
) -> Result<(Child, Channel, Vec<OwnedFd>), Error> {
    // In a group of its own, so that Ctrl-C reaches the launcher alone, which then ends it.
    command.arg(HELPER_ARGUMENT).env_clear().process_group(0).kill_on_drop(true);
    let mut channel = Channel::attach(&mut command).step(step)?;
    let child = command
        .spawn()
        .map_err(|error| {
            let program = command.as_std().get_program().display();
            format!("can't run {program}: {error}")
        })
        .step(step)?;
    drop(command);
    match channel.order(order).await {
        Ok(descriptors) => return Ok((child, channel, descriptors)),
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => return Err(error).step(step),
        Err(_) => drop(channel),
    }
    let output = child.wait_with_output().await.step(step)?;
    let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    Err(if said.is_empty() { output.status.to_string() } else { said }).step(step)
}

async fn attend(
    mut child: Child,
    mut channel: Channel,
    cgroup: Option<Cgroup>,
    stopped: oneshot::Receiver<()>,
    ended: watch::Sender<Option<Ending>>,
) {
    let report = tokio::select! {
        report = channel.report() => report,
        _ = stopped => None,
    };
    drop(channel);
    let init::Report { mut ending, is_alone } =
        report.unwrap_or(init::Report { ending: Ending::killed(None), is_alone: false });
    let mut tell = || {
        if let Some(cgroup) = cgroup.as_ref().filter(|_| ending.exit_code != 0) {
            ending.limit = ending.limit.or_else(|| cgroup.limit_met());
        }
        ended.send_replace(Some(ending));
    };
    // Nobody need wait for the kernel to take down namespaces in which nothing runs.
    if is_alone {
        tell();
    }
    if tokio::time::timeout(EXIT_WAIT, child.wait()).await.is_err() {
        drop(child.kill().await);
    }
    if !is_alone {
        tell();
    }
    // Before `ended`, whose closing says that nothing is left.
    drop(cgroup);
}

/// The whole of the helper's run. It must be called before any thread is started.
pub fn help() -> ExitCode {
    let done = channel::receive().and_then(|(order, socket)| match order {
        Order::Workspace(plan) => plan.carry_out(&socket),
        Order::Init(plan) => plan.carry_out(&socket),
        Order::Cover(plan) => plan.carry_out(&socket),
    });
    done.map_or_else(
        |error| {
            drop(writeln!(std::io::stderr(), "{error}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

trait Step<T> {
    fn step(self, step: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error { step: step.to_string(), cause: cause.to_string() })
    }
}
