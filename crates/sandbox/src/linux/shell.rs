//! The launcher's side of a sandbox that lasts, and runs one command after another.
//!
//! Each command has a socket of its own to process 1. The command goes down it as one line, and
//! its ending comes back as one. Process 1 closes it once no process is left in the sandbox.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;

use super::channel::{Order, give_descriptors};
use super::streams::{self, Relay};
use super::{Step, Workspace, live_covers, name_changes, start};
use crate::{Complaint, Cover, Error, ShellCommand, ShellEnding};

pub struct Shell {
    helper: PathBuf,
    user_namespace: Arc<OwnedFd>,
    mount_namespace: OwnedFd,
    commands: OwnedFd,
}

impl Shell {
    /// Takes the last three of the descriptors that process 1 passed out.
    pub(super) fn new(
        helper: &Path,
        workspace: &Workspace,
        descriptors: &mut Vec<OwnedFd>,
    ) -> Result<Self, Error> {
        let both = descriptors.pop().zip(descriptors.pop());
        let (commands, mount_namespace) = both.ok_or("it has no socket").step("start the shell")?;
        let changes = descriptors.pop().ok_or("it has no listener").step("start the shell")?;
        let init = rustix::net::sockopt::socket_peercred(&commands).step("start the shell")?.pid;
        name_changes::answer(changes, init.as_raw_nonzero().get() as u32)
            .step("start the shell")?;
        let user_namespace = workspace.namespaces().0;
        Ok(Self { helper: helper.into(), user_namespace, mount_namespace, commands })
    }

    /// Lays those of these covers that are missing, and lifts each pin that isn't among them. A
    /// folder must come before what lies in it.
    pub async fn cover(&self, covers: Vec<(PathBuf, Cover)>) -> Result<(), Error> {
        const STEP: &str = "hide or protect files in the sandbox";
        let mut command = Command::new(&self.helper);
        command.stdin(self.user_namespace.try_clone().step(STEP)?);
        command.stdout(self.mount_namespace.try_clone().step(STEP)?).stderr(Stdio::piped());
        let order = Order::Cover(live_covers::Plan::new(covers));
        let (mut child, ..) = start(command, &order, STEP).await?;
        drop(child.wait().await);
        Ok(())
    }

    pub async fn run(&self, command: &ShellCommand, given: [OwnedFd; 3]) -> Result<Running, Error> {
        let start = async {
            let ([input, output, errors], relays) = streams::connect(given)?;
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            let all = [theirs.as_fd(), input.as_fd(), output.as_fd(), errors.as_fd()];
            give_descriptors(&self.commands, &all)?;
            drop(theirs);
            ours.set_nonblocking(true)?;
            let mut socket = UnixStream::from_std(ours)?;
            socket.write_all((serde_json::to_string(command)? + "\n").as_bytes()).await?;
            let socket = BufReader::new(socket);
            Ok::<_, std::io::Error>(Running { socket, line: Vec::new(), relays })
        };
        start.await.step("start the command")
    }
}

/// A command that has started. Dropping it before it ends kills it.
pub struct Running {
    socket: BufReader<UnixStream>,
    line: Vec<u8>,
    relays: Vec<Relay>,
}

impl Running {
    /// `None` if the whole sandbox ended. It may be given up, and called again.
    pub async fn wait(&mut self) -> Option<ShellEnding> {
        self.socket.read_until(b'\n', &mut self.line).await.ok()?;
        serde_json::from_slice(&self.line).ok()
    }

    /// Kills its process group.
    pub async fn kill(&mut self) {
        drop(self.socket.get_mut().shutdown().await);
    }

    /// Passes on the last of its output.
    pub async fn flush(&mut self) -> BTreeSet<Complaint> {
        let mut complained = BTreeSet::new();
        for relay in self.relays.drain(..) {
            complained.extend(relay.flush().await);
        }
        complained
    }

    /// Resolves once no process is left in the sandbox, of this command or any other.
    pub async fn all_ended(mut self) {
        drop(self.socket.read_to_end(&mut self.line).await);
    }
}
