//! Starting or dialling an upstream, with only what the policy gives it.

use std::path::Path;
use std::sync::Arc;

use leastwise_core::calls::exceptions::Exceptions;
use leastwise_core::policy::sandbox::Sandbox;
use leastwise_core::policy::{Endpoint, Server, Setting};
use leastwise_core::refusal::Refusal;
use leastwise_store::Store;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport};

use super::MAX_MESSAGE_BYTES;
use super::gate::ServerGate;
use super::process::{Pipes, Process, Program};
use super::relay::{Relay, Responder, Tap};
use crate::base::redact::Redactor;
use crate::base::run_secrets::Secrets;
use crate::base::secrets;
use crate::base::secrets::Occasion;
use crate::egress;
use crate::sandboxes::{Sandboxes, unavailable};

pub type Running = RunningService<RoleClient, Responder>;

#[derive(Clone)]
pub enum StartError {
    /// The operator must mend something: a missing program or secret.
    Setup(String),
    /// It may come up later.
    Down(String),
}

pub struct Launch<'a> {
    pub server: &'a Server,
    pub folder: &'a str,
    pub redactor: &'a Arc<Redactor>,
    /// The run's, for a server that takes any.
    pub secrets: Option<&'a Secrets>,
    pub relay: &'a Arc<Relay>,
    pub sandboxes: &'a Sandboxes,
    pub store: &'a Store,
}

impl Launch<'_> {
    /// Tries the newer era first. Some older servers quit at a method that they don't know, so
    /// after a failure the server gets a second start that opens with `initialize`.
    pub async fn connect(&self, modern_first: bool) -> Result<Running, StartError> {
        let auto = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        let (first, second) = if modern_first {
            (auto, ClientLifecycleMode::Initialize)
        } else {
            (ClientLifecycleMode::Initialize, auto)
        };
        match self.start(first).await {
            Err(StartError::Down(_)) => self.start(second).await,
            started => started,
        }
    }

    async fn start(&self, lifecycle: ClientLifecycleMode) -> Result<Running, StartError> {
        match &self.server.endpoint {
            Endpoint::Host => Err(StartError::Setup("the host runs its tools".into())),
            Endpoint::Command { command, env, pass_env, cwd, sandbox } => {
                // Without PATH, no script could find its interpreter.
                let passed = pass_env.iter().map(String::as_str).chain(["PATH"]);
                let mut variables: Vec<(String, String)> = passed
                    .filter_map(|name| Some((name.into(), std::env::var(name).ok()?)))
                    .collect();
                for (name, setting) in env {
                    variables.push((name.clone(), self.resolve(setting).await?));
                }
                let started = match sandbox {
                    Some(settings) => self
                        .confined(settings, command, variables, cwd)
                        .await
                        .map_err(|refusal| refusal.to_string()),
                    None => plain(command, variables, cwd),
                };
                let (program, pipes) = started.map_err(StartError::Setup)?;
                let pipes =
                    pipes.ok_or_else(|| StartError::Setup("its streams are missing".into()))?;
                self.greet(Process::new(self.relay, program, pipes), lifecycle).await
            }
            Endpoint::Http { url, bearer, headers } => {
                // Sending a call again after a lost session could repeat its effect.
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .reinit_on_expired_session(false);
                config = config
                    .max_concurrent_requests(1024)
                    .max_sse_event_size(MAX_MESSAGE_BYTES)
                    .max_json_response_size(MAX_MESSAGE_BYTES);
                if let Some(bearer) = bearer {
                    config.auth_header = Some(self.resolve(bearer).await?);
                }
                for (name, setting) in headers {
                    let header = HeaderName::try_from(name)
                        .ok()
                        .zip(HeaderValue::try_from(self.resolve(setting).await?).ok());
                    config.custom_headers.extend([header.ok_or_else(|| {
                        StartError::Setup(format!("the header {name} is not valid"))
                    })?]);
                }
                self.greet(
                    StreamableHttpClientTransport::with_client(http_client()?, config),
                    lifecycle,
                )
                .await
            }
        }
    }

    async fn confined(
        &self,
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
        let gate = ServerGate {
            name: self.relay.server.clone(),
            settings: settings.clone(),
            store: self.store.clone(),
        };
        let _proxy = sandbox.listeners.pop().map(|listener| egress::serve(listener, gate));
        Ok((Program::Confined { process: sandbox.process, _proxy }, sandbox.pipes))
    }

    async fn greet(
        &self,
        transport: impl Transport<RoleClient> + 'static,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Running, StartError> {
        let running = Responder(self.relay.clone())
            .serve_with_lifecycle(Tap(transport, self.relay.clone()), lifecycle)
            .await;
        running.map_err(|error| StartError::Down(error.to_string()))
    }

    async fn resolve(&self, setting: &Setting) -> Result<String, StartError> {
        if let Some((name, secrets)) = setting.of_run().zip(self.secrets) {
            return secrets.get(name).cloned().map_err(|refusal| StartError::Setup(refusal.reason));
        }
        Occasion::at(self.folder).resolve(setting, self.redactor).await.map_err(StartError::Setup)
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

fn http_client() -> Result<reqwest::Client, StartError> {
    secrets::http_client()
        .build()
        .map_err(|error| StartError::Setup(format!("can't set up HTTP: {error}")))
}
