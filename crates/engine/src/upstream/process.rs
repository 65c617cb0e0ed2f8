//! A server that runs as a child process and speaks on its standard streams.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::MAX_MESSAGE_BYTES;
use super::peer::Link;
use super::relay::Relay;
use crate::base::lines;

/// A grandchild can hold the pipe open after the server has died.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How long a server has to leave by itself once its input is closed.
const EXIT_WAIT: Duration = Duration::from_secs(1);

/// Its input closes when the gateway dies, by whatever signal. It then ends its process group as
/// [`Program::stop`] would have.
const WATCHER: &str =
    "trap '' HUP INT TERM; read -r line; sleep 1; kill -s TERM 0; sleep 1; kill -s KILL 0";

pub type Pipes = (ChildStdin, ChildStdout, ChildStderr);

/// Dropping it kills the server.
pub enum Program {
    Plain { child: Child, group: Option<Pid>, _watcher: Option<Box<Child>> },
    Confined { process: leastwise_sandbox::Process, _proxy: Option<DropGuard> },
}

impl Program {
    /// `command` has its program, arguments and environment already.
    pub fn plain(mut command: Command) -> io::Result<(Self, Option<Pipes>)> {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.process_group(0).kill_on_drop(true).spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok((
            Self::Plain { child, group, _watcher: group.and_then(watch).map(Box::new) },
            pipes.map(|((input, output), errors)| (input, output, errors)),
        ))
    }

    /// Gives the relay what it says, until it dies or `closing` fires.
    pub fn attach(
        mut self,
        (input, output, errors): Pipes,
        relay: &Arc<Relay>,
        closing: &CancellationToken,
        tasks: &TaskTracker,
    ) -> Link {
        lines::log(&relay.server, errors, &relay.redactor, None);
        let (input, relay, closing) =
            (lines::Writer::start(input).0, relay.clone(), closing.clone());
        let link = Link::Pipe(input.clone());
        let (mut output, back) = (lines::Reader::new(output, MAX_MESSAGE_BYTES), link.clone());
        tasks.spawn(async move {
            let mut listen = std::pin::pin!(async {
                while let Some(line) = output.message().await {
                    relay.hear(&back, line, None);
                }
            });
            tokio::select! {
                biased;
                () = &mut listen => {}
                () = closing.cancelled() => {}
                () = self.wait() => drop(tokio::time::timeout(LAST_WORDS, &mut listen).await),
            }
            relay.flights.close();
            closing.cancel();
            input.close();
            self.stop().await;
        });
        link
    }

    async fn wait(&mut self) {
        match self {
            Self::Plain { child, .. } => drop(child.wait().await),
            Self::Confined { process, .. } => _ = process.wait().await,
        }
    }

    async fn stop(&mut self) {
        if tokio::time::timeout(EXIT_WAIT, self.wait()).await.is_err()
            && let Self::Plain { group: Some(group), .. } = *self
        {
            let _ = kill_process_group(group, Signal::TERM);
            drop(tokio::time::timeout(EXIT_WAIT, self.wait()).await);
        }
    }
}

/// The watcher joins the server's group, so that the group's id can't pass to strangers. It is a
/// shell, since a program that embeds the library has no `leastwise` to run.
fn watch(group: Pid) -> Option<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", WATCHER, "leastwise-watcher"]).current_dir("/");
    shell.env_clear().env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin");
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let started = shell.process_group(group.as_raw_nonzero().get()).kill_on_drop(true).spawn();
    let warn = |error: &io::Error| {
        tracing::warn!("a server may outlive a crash of the gateway: can't start /bin/sh: {error}");
    };
    started.inspect_err(warn).ok()
}

/// Launchers such as `npx` leave the real server as a grandchild, so the whole group goes.
impl Drop for Program {
    fn drop(&mut self) {
        if let Self::Plain { group: Some(group), .. } = *self {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
