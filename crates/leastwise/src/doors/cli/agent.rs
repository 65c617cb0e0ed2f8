//! `mcp` and `run`: one agent, with a runtime of its own.

use std::io::{stderr, stdin, stdout};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use leastwise_core::policy::{ParamType, Params, Policy};
use leastwise_core::text::quote;
use leastwise_engine::Engine;
use leastwise_engine::agents::Principal;
use leastwise_engine::base::disk;
use leastwise_engine::execution::Foreground;
use leastwise_engine::team::Custody;
use leastwise_engine::upstream::{GREETING_WAIT, LIST_WAIT};
use rustix::process::{Signal, getpgrp};
use rustix::termios::tcgetpgrp;
use serde_json::{Value, json};

use super::signals::stop_signal;
use super::{Locations, Outcome};
use crate::doors::hooks::ClientName;
use crate::doors::mcp;
use crate::{Error, NewRun};

#[derive(Args)]
pub(super) struct EntryArgs {
    /// The role of the run's first agent. The policy must give that role an `entry`
    #[arg(long)]
    pub role: String,
    /// A value for one of the role's `params`. Repeat this option for each
    #[arg(long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// What the user asked for. If the role has `entry = "trusted"`, the addresses, URLs and paths
    /// in this text count as chosen by the user
    #[arg(long, value_name = "TEXT")]
    pub request: Option<String>,
}

impl EntryArgs {
    pub fn params(&self, policy: &Policy) -> Result<Params, Error> {
        let declared = &policy.role(&self.role)?.params;
        let read = |param: &String| {
            let (name, text) = param.split_once('=').ok_or_else(|| {
                Error::setup(format!("--param {} must be NAME=VALUE", quote(param)))
            })?;
            let value: Value = match declared.get(name) {
                Some(ParamType::Integer) => text.parse::<i64>().map_or(text.into(), Value::from),
                Some(ParamType::Path) => disk::resolve(Path::new(text))?.into(),
                _ => text.into(),
            };
            Ok((name.into(), value))
        };
        self.params.iter().map(read).collect()
    }

    fn new_run(&self, engine: &Engine) -> Result<NewRun, Error> {
        let new = self.request.iter().fold(NewRun::role(&self.role), NewRun::request);
        Ok(self
            .params(engine.policy())?
            .into_iter()
            .fold(new, |new, (name, value)| new.param(name, value)))
    }
}

async fn check_upstreams(
    engine: &Engine,
    principal: &Principal,
    wait: Duration,
) -> Result<(), Error> {
    let servers = engine.catalog.servers_of(principal).into_iter();
    engine.check_upstreams(servers.map(|(name, _)| name.as_str()).collect(), wait).await
}

#[derive(Args)]
pub struct Mcp {
    #[command(flatten)]
    entry: EntryArgs,
    /// Name the agent, so that a restart resumes it, with what it has read and spent [default: a
    /// new agent at each start]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Learn from this coding client's hooks which agent made each call, and refuse a call that no
    /// hook saw
    #[arg(long, value_enum, conflicts_with_all = ["agent", "params", "request"])]
    client: Option<ClientName>,
    /// Don't enforce the policy: let calls through, and record what it would have decided
    #[arg(long, conflicts_with = "client")]
    observe: bool,
}

impl Mcp {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let stop = stop_signal()?;
        let engine = locations.engine_as(self.observe).await?;
        let principal = self.principal(&engine).await?;
        if self.client.is_none() {
            principal.set_way_on(match self.agent {
                Some(_) => "restart this MCP server with another name after --agent",
                None => "restart or reconnect this MCP server in the client",
            });
        }
        if self.observe && !principal.agent().is_observed() {
            tracing::warn!(
                "--observe has no effect: this agent was first started without it, so it stays \
                 enforced; give --agent another name"
            );
        }
        let serve = async {
            engine.spawner.join_midway(&principal).await?;
            check_upstreams(&engine, &principal, GREETING_WAIT).await?;
            mcp::stdio::serve(&engine, &principal, self.client.map(ClientName::name)).await;
            Ok::<_, Error>(())
        };
        let served = tokio::select! {
            served = serve => served,
            () = stop => Ok(()),
        };
        if self.agent.is_none() {
            // It may be over already, and nobody holds its credential in any case.
            drop(engine.agents.end(&principal.id, &principal).await);
        }
        engine.stop().await;
        served.map(|()| Outcome::Fine)
    }

    async fn principal(&self, engine: &Engine) -> Result<Arc<Principal>, Error> {
        let (new, role) = (self.entry.new_run(engine)?, &self.entry.role);
        if engine.policy().role(role)?.has_command() {
            return Err(Error::setup(format!(
                "the role {role} has a `command`, so it runs only isolated, in a sandbox; use \
                 `leastwise run`"
            )));
        }
        if self.client.is_some() {
            return Ok(engine.open_conversation(role, None).await?);
        }
        let Some(name) = &self.agent else {
            return Ok(engine.spawner.begin_run(&new, None, Custody::Caller).await?.principal);
        };
        if let Some(principal) = engine.spawner.resume(&new, name).await? {
            if let Some(request) = &self.entry.request {
                engine.spawner.add_turn(&principal.run, request.clone()).await?;
            }
            return Ok(principal);
        }
        match engine.spawner.begin_run(&new, Some(name), Custody::Caller).await {
            Ok(spawned) => Ok(spawned.principal),
            // Another process may have taken the name in between.
            Err(refusal) => Ok(engine.spawner.resume(&new, name).await?.ok_or(refusal)?),
        }
    }
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    entry: EntryArgs,
    /// The program and its arguments, as the sandbox sees them [default: the role's `command`]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl Run {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        // A sandbox has its own session, so job control can't keep it from reading the terminal
        // once the shell has that back. It runs in the foreground or not at all.
        let mut suspend = super::signals::listen(Signal::TSTP)?;
        let groups = [tcgetpgrp(stdin()), tcgetpgrp(stdout()), tcgetpgrp(stderr())];
        if groups.into_iter().flatten().any(|foreground| foreground != getpgrp()) {
            return Err(Error::setup(
                "in the background, the agent could read what you type; run this in the \
                 foreground, or redirect its input, output and errors",
            ));
        }
        let stop = super::signals::interrupt_or_terminate()?;
        let engine = locations.engine().await?;
        let outcome = tokio::select! {
            outcome = self.launch(&engine) => outcome,
            _ = suspend.recv() => Ok(Outcome::Exit(128 + Signal::TSTP.as_raw() as u8)),
            () = stop => Ok(Outcome::Exit(130)),
        };
        engine.stop().await;
        outcome
    }

    async fn launch(self, engine: &Arc<Engine>) -> Result<Outcome, Error> {
        let new = self.entry.new_run(engine)?;
        if self.command.is_empty() && !engine.policy().role(&self.entry.role)?.has_command() {
            return Err(Error::setup("name a program after `--`, or give the role a `command`"));
        }
        let principal = engine.spawner.begin_run(&new, None, Custody::Sandbox).await?.principal;
        check_upstreams(engine, &principal, LIST_WAIT).await?;
        let foreground =
            Foreground { command: self.command, cwd: disk::resolve(Path::new("."))?.into() };
        let ending = engine.execution.launch(&principal, Some(foreground)).await?.await;
        let ending = ending.map_err(|error| Error::setup(error.to_string()))?;
        if let Some(limit) = ending.limit {
            tracing::warn!("the program ran into its sandbox's limit on {}", json!(limit));
        }
        Ok(Outcome::Exit(ending.exit_code as u8))
    }
}
