//! Starting or dialling an upstream, with only what the policy gives it.

use std::path::Path;
use std::sync::Arc;

use leastwise_core::calls::exceptions::Exceptions;
use leastwise_core::policy::sandbox::Sandbox;
use leastwise_core::policy::{Endpoint, Server};
use leastwise_core::refusal::Refusal;
use leastwise_store::Store;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::access::{Access, Resolver};
use super::gate::ServerGate;
use super::peer::{Link, Peer};
use super::process::{Pipes, Program};
use super::relay::Relay;
use super::remote::Remote;
use crate::base::secrets;
use crate::egress;
use crate::sandboxes::{Sandboxes, unavailable};

#[derive(Clone)]
pub enum StartError {
    /// The operator must mend something: a missing program or secret.
    Setup(String),
    /// It may come up later.
    Down(String),
}

pub struct Launch<'a> {
    pub server: &'a Server,
    pub resolver: Resolver,
    pub sandboxes: &'a Sandboxes,
    pub store: &'a Store,
    pub closing: &'a CancellationToken,
    pub tasks: &'a TaskTracker,
}

impl Launch<'_> {
    /// Tries the newer era first. Some older servers quit at a method that they don't know, so
    /// after a failure the server gets a second start that opens with `initialize`.
    pub async fn connect(
        &self,
        relay: impl Fn() -> Arc<Relay>,
        modern_first: bool,
    ) -> Result<Peer, StartError> {
        match self.start(relay(), modern_first).await {
            Err(StartError::Down(_)) => self.start(relay(), !modern_first).await,
            started => started,
        }
    }

    async fn start(&self, relay: Arc<Relay>, probes: bool) -> Result<Peer, StartError> {
        let closing = self.closing.child_token();
        let link = self.open(&relay, &closing).await.map_err(StartError::Setup)?;
        let peer = Peer::new(link, &relay, closing).greet(probes).await;
        peer.map_err(|failure| StartError::Down(failure.to_string()))
    }

    async fn open(&self, relay: &Arc<Relay>, closing: &CancellationToken) -> Result<Link, String> {
        match &self.server.endpoint {
            Endpoint::Host => Err("the host runs its tools".into()),
            Endpoint::Command { command, env, pass_env, cwd, sandbox } => {
                // Without PATH, no script could find its interpreter.
                let passed = pass_env.iter().map(String::as_str).chain(["PATH"]);
                let mut variables: Vec<(String, String)> = passed
                    .filter_map(|name| Some((name.into(), std::env::var(name).ok()?)))
                    .collect();
                for (name, setting) in env {
                    variables.push((name.clone(), self.resolver.resolve(setting).await?));
                }
                let (program, pipes) = match sandbox {
                    Some(settings) => self
                        .confined(&relay.server, settings, command, variables, cwd)
                        .await
                        .map_err(|refusal| refusal.to_string())?,
                    None => plain(command, variables, cwd)?,
                };
                let pipes = pipes.ok_or("its streams are missing")?;
                Ok(program.attach(pipes, relay, closing, self.tasks))
            }
            Endpoint::Http { url, bearer, headers } => {
                let client = secrets::http_client().build();
                let client = client.map_err(|error| format!("can't set up HTTP: {error}"))?;
                let access = Access::new(self.resolver.clone(), bearer.clone(), headers.clone());
                Ok(Remote::open(client, (url.clone(), access.await?), relay, closing, self.tasks))
            }
        }
    }

    async fn confined(
        &self,
        name: &str,
        settings: &Arc<Sandbox>,
        command: &[String],
        env: Vec<(String, String)>,
        cwd: &str,
    ) -> Result<(Program, Option<Pipes>), Refusal> {
        let (mounts, exceptions) = (&settings.mounts, Exceptions::of_table(&settings.mounts));
        let mut spec = self
            .sandboxes
            .spec(settings, mounts, &exceptions, command.into(), Path::new(cwd))
            .await?;
        spec.env.extend(env);
        let launcher = self.sandboxes.launcher()?;
        let workspace =
            launcher.workspace(settings.disk, &spec.mounts).await.map_err(unavailable)?;
        let mut sandbox = launcher.launch(&workspace, spec).await.map_err(unavailable)?;
        let gate =
            ServerGate { name: name.into(), settings: settings.clone(), store: self.store.clone() };
        let _proxy = sandbox.listeners.pop().map(|listener| egress::serve(listener, gate));
        Ok((Program::Confined { process: sandbox.process, _proxy }, sandbox.pipes))
    }
}

fn plain(
    words: &[String],
    env: Vec<(String, String)>,
    cwd: &str,
) -> Result<(Program, Option<Pipes>), String> {
    let (program, arguments) = words.split_first().ok_or("its command is empty")?;
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).current_dir(cwd).env_clear().envs(env);
    Program::plain(command).map_err(|error| format!("can't start {program}: {error}"))
}
