//! A server that runs as a child process and speaks on its standard streams.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, CustomResult, RequestId, ServerJsonRpcMessage,
    ServerResult,
};
use rmcp::transport::Transport;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio_util::sync::DropGuard;

use super::MAX_MESSAGE_BYTES;
use super::flight::Flights;
use super::relay::Relay;
use crate::base::lines;
use crate::base::lines::Line;

/// How long a server has to leave by itself once its input is closed.
const EXIT_WAIT: Duration = Duration::from_secs(1);

pub struct Process {
    program: Program,
    input: Option<lines::Writer>,
    output: mpsc::Receiver<Line>,
    flights: Arc<Flights>,
    /// Only `rmcp`'s handshake needs typed results. Others stay JSON, so that nothing is lost.
    handshake: Option<RequestId>,
}

pub type Pipes = (ChildStdin, ChildStdout, ChildStderr);

/// Dropping it kills the server.
pub enum Program {
    Plain(Child, Option<Pid>),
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
            Self::Plain(child, group),
            pipes.map(|((input, output), errors)| (input, output, errors)),
        ))
    }

    async fn wait(&mut self) {
        match self {
            Self::Plain(child, _) => drop(child.wait().await),
            Self::Confined { process, .. } => _ = process.wait().await,
        }
    }
}

impl Process {
    pub fn new(relay: &Relay, program: Program, (input, output, errors): Pipes) -> Self {
        lines::log(&relay.server, errors, &relay.redactor, None);
        Self {
            program,
            input: Some(lines::Writer::start(input).0),
            output: lines::read(output, MAX_MESSAGE_BYTES),
            flights: relay.flights.clone(),
            handshake: None,
        }
    }

    fn parse(&self, line: &[u8]) -> Result<ServerJsonRpcMessage, serde_json::Error> {
        let mut message: Value = serde_json::from_slice(line)?;
        let id = message.get("id").and_then(|id| serde_json::from_value(id.clone()).ok());
        match (id.filter(|id| Some(id) != self.handshake.as_ref()), message.get_mut("result")) {
            (Some(id), Some(result)) => Ok(ServerJsonRpcMessage::response(
                ServerResult::CustomResult(CustomResult(result.take())),
                id,
            )),
            _ => serde_json::from_value(message),
        }
    }
}

impl Transport<RoleClient> for Process {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        if let ClientJsonRpcMessage::Request(request) = &message
            && matches!(
                request.request,
                ClientRequest::InitializeRequest(_) | ClientRequest::DiscoverRequest(_)
            )
        {
            self.handshake = Some(request.id.clone());
        }
        std::future::ready(
            self.input
                .as_ref()
                .map_or(Err(io::ErrorKind::BrokenPipe.into()), |input| input.write(&message)),
        )
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            // A grandchild can hold the pipe open after the server has died.
            let line = tokio::select! {
                biased;
                line = self.output.recv() => line?,
                _ = self.program.wait() => {
                    let grace = Duration::from_millis(200);
                    tokio::time::timeout(grace, self.output.recv()).await.ok()??
                }
            };
            match line {
                Line::Oversized(ends) => {
                    self.flights.unreadable(lines::id_of(&ends), "is larger than 32 MiB")
                }
                Line::Whole(line) => match self.parse(&line) {
                    Ok(message) => return Some(message),
                    Err(_) => self
                        .flights
                        .unreadable(lines::id_of(&line), "is malformed or nested too deeply"),
                },
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.input = None;
        if tokio::time::timeout(EXIT_WAIT, self.program.wait()).await.is_err()
            && let Program::Plain(_, Some(group)) = self.program
        {
            let _ = kill_process_group(group, Signal::TERM);
            drop(tokio::time::timeout(EXIT_WAIT, self.program.wait()).await);
        }
        Ok(())
    }
}

/// Launchers such as `npx` leave the real server as a grandchild, so the whole group goes.
impl Drop for Program {
    fn drop(&mut self) {
        if let Self::Plain(_, Some(group)) = *self {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
