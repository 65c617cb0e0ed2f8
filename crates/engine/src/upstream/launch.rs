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
use super::old_sse;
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
        // By custom this path is for the old transport, and some such servers never answer a POST.
        let url =
            if let Endpoint::Http { url, .. } = &self.server.endpoint { Some(url) } else { None };
        let looks_old = url.is_some_and(|url| url.path().trim_end_matches('/').ends_with("/sse"));
        if looks_old && let Some(started) = self.start_old_sse(relay()).await {
            return started;
        }
        let started = match self.start(relay(), modern_first).await {
            Err(StartError::Down(_)) => self.start(relay(), !modern_first).await,
            started => started,
        };
        match &started {
            Err(StartError::Down(cause)) if !looks_old && is_wrong_transport(cause) => {
                self.start_old_sse(relay()).await.unwrap_or(started)
            }
            _ => started,
        }
    }

    /// `None` if the server doesn't speak that transport.
    async fn start_old_sse(&self, relay: Arc<Relay>) -> Option<Result<Peer, StartError>> {
        let closing = self.closing.child_token();
        let close_on_failure = closing.clone().drop_guard();
        let link = match self.open(&relay, &closing).await {
            Ok(Link::Http(remote)) => old_sse::open(remote, &relay, &closing).await?,
            Ok(Link::Pipe(_)) => return None,
            Err(cause) => return Some(Err(StartError::Setup(cause))),
        };
        let greeted = match link {
            Ok(link) => Peer::new(link, &relay, close_on_failure.disarm()).greet(false).await,
            Err(cause) => return Some(Err(StartError::Down(cause))),
        };
        Some(greeted.map_err(|failure| StartError::Down(failure.to_string())))
    }

    async fn start(&self, relay: Arc<Relay>, probes: bool) -> Result<Peer, StartError> {
        let closing = self.closing.child_token();
        let link = self.open(&relay, &closing).await.map_err(StartError::Setup)?;
        let peer = Peer::new(link, &relay, closing).greet(probes).await;
        peer.map_err(|failure| StartError::Down(failure.to_string()))
    }

    async fn open(&self, relay: &Arc<Relay>, closing: &CancellationToken) -> Result<Link, String> {
        match &self.server.endpoint {
            Endpoint::Host => {
                Err("it has no `command` or `url`, so your own code runs its tools".into())
            }
            Endpoint::Command { command, env, pass_env, cwd, sandbox } => {
                // Without PATH, no script could find its interpreter.
                let passed = pass_env.iter().map(String::as_str).chain(["PATH"]);
                let mut variables: Vec<(String, String)> = passed
                    .filter_map(|name| Some((name.into(), std::env::var(name).ok()?)))
                    .collect();
                // A proxy's address may hold a password.
                let proxies = variables.iter().filter(|it| it.0.to_uppercase().ends_with("_PROXY"));
                let addresses = proxies.filter_map(|(_, value)| url::Url::parse(value).ok());
                for password in addresses.filter_map(|url| url.password().map(String::from)) {
                    self.resolver.redactor.learn(&password).map_err(|error| error.to_string())?;
                }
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
                let pipes = pipes.ok_or("it started without pipes for its input and output")?;
                Ok(program.attach(pipes, relay, closing, self.tasks))
            }
            Endpoint::Http { url, bearer, headers, .. } => {
                let client = secrets::server_client().build();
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
        crate::sandboxes::proxy::add(&mut spec.env, env);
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

/// The statuses by which the protocol says to try the old transport.
fn is_wrong_transport(cause: &str) -> bool {
    [400, 404, 405].iter().any(|status| cause.contains(&format!("answered HTTP {status}")))
}

fn plain(
    words: &[String],
    env: Vec<(String, String)>,
    cwd: &str,
) -> Result<(Program, Option<Pipes>), String> {
    let (program, arguments) = words.split_first().ok_or("its command is empty")?;
    let mut command = crate::base::open_files::command(program);
    command.args(arguments).current_dir(cwd).env_clear().envs(env);
    // A missing folder and a missing program give the same error.
    Program::plain(command).map_err(|error| match std::path::Path::new(cwd).is_dir() {
        true => format!("can't start {program}: {error}"),
        false => format!("can't start {program} in {cwd}, which is not a folder; check its `cwd`"),
    })
}
