//! Isolated agents: each a program in a sandbox, which is over when the agent is, and the reverse.

use super::session::RightInUse;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use leastwise_core::record::{Exit, Launch};
use leastwise_store::{Status, ids};

use super::Execution;
use super::session::SandboxSession;
use crate::agents::{Ender, Principal, end_subtree};
use crate::base::lines;
use crate::base::state::State;
use crate::egress::inside;
use crate::sandboxes::{cant, unavailable};
use futures::FutureExt;
use leastwise_core::authority::agent::Agent;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::{Marks, Secrecy};
use leastwise_sandbox::{Ending, Limit, Sandbox};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

/// A program that the user starts, on their own terminal.
pub struct Foreground {
    /// Empty for the role's own.
    pub command: Vec<String>,
    pub cwd: PathBuf,
}

impl Execution {
    /// Starts the program of an agent that was born isolated. If that fails, the agent ends.
    pub async fn launch(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
        foreground: Option<Foreground>,
    ) -> Result<JoinHandle<Ending>, Refusal> {
        let (execution, principal) = (self.clone(), principal.clone());
        // In a task, so that a caller who leaves doesn't leave an agent with no program.
        let task = self.tasks.spawn(async move {
            let start = async {
                let folder = execution.state.folder.join(RUNNING);
                let step = format!("make a lock file in {}", folder.display());
                let claim = claim(&execution.state, &principal.id).map_err(cant(step))?;
                Ok::<_, Refusal>((claim, execution.start_program(&principal, foreground).await?))
            };
            match start.await {
                Ok((claim, (session, sandbox, listening))) => Ok(execution
                    .tasks
                    .spawn(attend(session, sandbox, listening).inspect(|_| drop(claim)))),
                Err(refusal) => {
                    let (code, reason) = (Some(refusal.code), Some(refusal.to_string()));
                    execution.close(&principal, Exit { code, reason, ..Default::default() }).await;
                    Err(refusal)
                }
            }
        });
        task.await.map_err(unavailable)?
    }

    async fn start_program(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
        foreground: Option<Foreground>,
    ) -> Result<(SandboxSession, Sandbox, [DropGuard; 2]), Refusal> {
        let session = SandboxSession::new(self, principal, None, Marks::default()).await?;
        let inherit = foreground.is_some();
        let (given, cwd) = foreground
            .map_or((Vec::new(), self.policies.current().base.clone().into()), |given| {
                (given.command, given.cwd)
            });
        let command =
            Some(given).filter(|words| !words.is_empty()).or(session.resources.command.clone());
        let mut prepared = session.build_spec(command.unwrap_or_default(), &cwd).await?;
        for mount in &prepared.withheld {
            tracing::warn!("{} starts without a mount: {}", principal.id, json!(mount));
        }
        self.launch_mounts.lock().insert(principal.id.clone(), prepared.mounts);
        principal.isolate();
        let spec = &mut prepared.spec;
        spec.inherit = inherit;
        spec.listen.insert(0, inside::API);
        let own = principal
            .environment()
            .into_iter()
            .chain([("LEASTWISE_URL", format!("http://{}", inside::API))]);
        spec.env.extend(own.map(|(name, value)| (name.into(), value)));

        let details = Launch {
            command: spec.command.clone().into(),
            limits_by: self.sandboxes.launcher()?.limits_by().into(),
        };
        let event = principal.event(&ids::fresh("launch"), details);
        self.state.store.record(event).await?;
        let (mut sandbox, proxy) = session.launch(prepared.spec, Secrecy::Open).await?;
        let socket = sandbox.listeners.pop().ok_or_else(|| {
            unavailable("the sandbox started without the socket for the agent's API")
        })?;
        let door = (self.door)(principal, socket).ok_or_else(|| {
            unavailable("this process serves no HTTP API for an isolated agent to call")
        })?;
        Ok((session, sandbox, [proxy, door]))
    }

    fn mounts_of(&self, principal: &Principal) -> Option<Vec<RightInUse>> {
        self.launch_mounts.lock().get(&principal.id).cloned()
    }

    async fn close(&self, principal: &Principal, details: Exit) {
        self.launch_mounts.lock().remove(&principal.id);
        let event = principal.event(&ids::fresh("exit"), details);
        self.state.store.leave_record(event);
        if ids::now() >= principal.expires {
            return;
        }
        let ended = end_subtree(
            &self.state.store,
            &principal.id,
            Status::Ended,
            Ender::Agent(principal.id.clone()),
        );
        self.agents.note_ended(&ended.await.unwrap_or_default(), Status::Ended);
    }

    /// A mount can't be taken back, so an isolated agent takes on no layer that lacks one of its
    /// own.
    pub(crate) fn check_mounts(
        &self,
        principal: &Principal,
        agent: &Agent,
        layers: &[String],
    ) -> Result<(), Refusal> {
        let Some(mounts) = self.mounts_of(principal).filter(|_| !layers.is_empty()) else {
            return Ok(());
        };
        let narrowed = self
            .agents
            .with_build_context(|build_context| agent.with_layers(layers, build_context))?;
        let refusal = mounts.iter().find_map(|mount| mount.check(&self.agents, &narrowed).err());
        refusal.map_or(Ok(()), |refusal| {
            Err(Refusal {
                reason: format!(
                    "this would leave the agent with a mount that it may not have: {}",
                    refusal.reason
                ),
                ..refusal
            })
        })
    }
}

async fn attend(
    session: SandboxSession,
    mut sandbox: Sandbox,
    _listening: [DropGuard; 2],
) -> Ending {
    let (SandboxSession { execution, principal, .. }, overflow) =
        (&session, CancellationToken::new());
    if let Some((_, output, errors)) = sandbox.pipes.take() {
        let name = format!("{} ({})", principal.agent().role, principal.id);
        let limit = (session.resources.settings.output, overflow.clone());
        lines::log(&name, output, principal.redactor(), Some(limit.clone()));
        lines::log(&name, errors, principal.redactor(), Some(limit));
    }
    tokio::select! {
        _ = sandbox.process.wait() => {}
        () = session.evicted() => {}
        () = overflow.cancelled() => {}
        refusal = session.clone().loses(execution.mounts_of(principal).unwrap_or_default()) => {
            tracing::warn!(
                "Leastwise ended {}, since it has lost a mount (it may no longer use a folder \
                 that is in its sandbox): {refusal}",
                principal.id
            );
        }
    }
    sandbox.process.kill();
    let mut ending = sandbox.process.wait().await;
    ending.limit = ending.limit.or(overflow.is_cancelled().then_some(Limit::Output));
    let (exit_code, limit) = (Some(ending.exit_code), ending.limit.map(|it| it.name().into()));
    execution.close(principal, Exit { exit_code, limit, ..Default::default() }).await;
    ending
}

/// In the state folder: a file for each isolated agent, which the process that launched it keeps
/// locked.
const RUNNING: &str = "running";

fn claim(state: &State, agent: &str) -> std::io::Result<NamedTempFile> {
    let folder = state.folder.join(RUNNING);
    fs::create_dir_all(&folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.as_file().lock()?;
    std::io::Write::write_all(&mut file, agent.as_bytes()).map(|()| file)
}

/// Ends the agents whose programs died with the process that launched them.
pub(crate) async fn end_orphans(state: &State) {
    for path in fs::read_dir(state.folder.join(RUNNING))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        // An empty one has only just been made, and is about to be locked.
        let Some(agent) = fs::read_to_string(&path).ok().filter(|agent| !agent.is_empty()) else {
            continue;
        };
        if File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            let ended = end_subtree(&state.store, &agent, Status::Ended, Ender::Runtime).await;
            if ended.err().is_none_or(|refusal| refusal.code == Code::NotFound) {
                drop(fs::remove_file(path));
            }
        }
    }
}
