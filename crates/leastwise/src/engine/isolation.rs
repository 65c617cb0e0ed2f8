//! Isolated agents: each a program in a sandbox, which is over when the agent is, and the reverse.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use crate::state::State;
use futures::FutureExt;
use leastwise_core::agent::Agent;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::Marks;
use leastwise_sandbox::{Ending, Limit, Sandbox};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::quarters::Secrecy;
use super::{Ender, Engine, Principal, Tenant, end_subtree};
use crate::sandboxes::unavailable;
use crate::store::{Mode, Status};
use crate::{api, ids, inside, lines};

/// A program that the user starts, on their own terminal.
pub struct Foreground {
    /// Empty for the role's own.
    pub command: Vec<String>,
    pub cwd: PathBuf,
}

impl Engine {
    /// Starts the program of an agent that was born isolated. If that fails, the agent ends.
    pub async fn launch(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
        foreground: Option<Foreground>,
    ) -> Result<JoinHandle<Ending>, Refusal> {
        let (engine, principal) = (self.clone(), principal.clone());
        // In a task, so that a caller who leaves doesn't leave an agent with no program.
        let task = self.tasks.spawn(async move {
            let start = async {
                let claim = claim(&engine.state, &principal.id).map_err(unavailable)?;
                Ok::<_, Refusal>((claim, engine.start_program(&principal, foreground).await?))
            };
            match start.await {
                Ok((claim, (tenant, sandbox, listening))) => Ok(engine
                    .tasks
                    .spawn(attend(tenant, sandbox, listening).inspect(|_| drop(claim)))),
                Err(refusal) => {
                    engine
                        .close(
                            &principal,
                            json!({ "code": refusal.code, "reason": refusal.to_string() }),
                        )
                        .await;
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
    ) -> Result<(Tenant, Sandbox, [DropGuard; 2]), Refusal> {
        let tenant = Tenant::new(self, principal, None, Marks::default()).await?;
        let inherit = foreground.is_some();
        let (given, cwd) = foreground
            .map_or((Vec::new(), self.policy().base.clone().into()), |given| {
                (given.command, given.cwd)
            });
        let command =
            Some(given).filter(|words| !words.is_empty()).or(tenant.quarters.command.clone());
        let mut furnished = tenant.furnish(command.unwrap_or_default(), &cwd).await?;
        for mount in &furnished.withheld {
            tracing::warn!("{} starts without a mount: {mount}", principal.id);
        }
        principal.mounts.get_or_init(|| furnished.mounts);
        let spec = &mut furnished.spec;
        spec.inherit = inherit;
        spec.listen.insert(0, inside::API);
        let own = principal
            .environment()
            .into_iter()
            .chain([("LEASTWISE_URL", format!("http://{}", inside::API))]);
        spec.env.extend(own.map(|(name, value)| (name.into(), value)));

        let details =
            json!({ "command": spec.command, "limits_by": self.sandboxes.launcher()?.limits_by() });
        let event = principal.event("launch", &ids::fresh("launch"), details);
        self.state.store.run(Mode::Sync, |tx| tx.append(event)).await?;
        let (mut sandbox, proxy) = tenant.launch(furnished.spec, Secrecy::Open).await?;
        let socket =
            sandbox.listeners.pop().ok_or_else(|| unavailable("the sandbox has no socket"))?;
        Ok((tenant, sandbox, [proxy, api::serve_isolated(self, principal, socket)]))
    }

    async fn close(&self, principal: &Principal, details: Value) {
        let event = principal.event("exit", &ids::fresh("exit"), details);
        drop(self.state.store.run(Mode::Write, |tx| tx.append(event)));
        if ids::now() >= principal.expires {
            return;
        }
        let ended = end_subtree(
            &self.state.store,
            &principal.id,
            Status::Ended,
            Ender::Agent(principal.id.clone()),
        );
        ended.await.into_iter().flatten().for_each(|id| self.roster.end(&id, Status::Ended));
    }

    /// A mount can't be taken back, so an isolated agent takes on no layer that lacks one of its own.
    pub(super) fn check_mounts(
        &self,
        principal: &Principal,
        agent: &Agent,
        layers: &[String],
    ) -> Result<(), Refusal> {
        let Some(mounts) = principal.mounts.get().filter(|_| !layers.is_empty()) else {
            return Ok(());
        };
        let narrowed =
            self.with_build_context(|build_context| agent.with_layers(layers, build_context))?;
        let refusal = mounts.iter().find_map(|mount| mount.check(self, &narrowed).err());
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

async fn attend(tenant: Tenant, mut sandbox: Sandbox, _listening: [DropGuard; 2]) -> Ending {
    let (Tenant { engine, principal, .. }, overflow) = (&tenant, CancellationToken::new());
    if let Some((_, output, errors)) = sandbox.pipes.take() {
        let name = format!("{} ({})", principal.agent().role, principal.id);
        let limit = (tenant.quarters.settings.output, overflow.clone());
        lines::log(&name, output, &engine.state.redactor, Some(limit.clone()));
        lines::log(&name, errors, &engine.state.redactor, Some(limit));
    }
    tokio::select! {
        _ = sandbox.process.wait() => {}
        () = tenant.evicted() => {}
        () = overflow.cancelled() => {}
        refusal = tenant.clone().loses(principal.mounts.get().cloned().unwrap_or_default()) => {
            tracing::warn!("{} is ended, since it has lost a mount: {refusal}", principal.id);
        }
    }
    sandbox.process.kill();
    let mut ending = sandbox.process.wait().await;
    ending.limit = ending.limit.or(overflow.is_cancelled().then_some(Limit::Output));
    engine.close(principal, json!(ending)).await;
    ending
}

/// In the state folder: a file for each isolated agent, which the process that launched it keeps locked.
const RUNNING: &str = "running";

fn claim(state: &State, agent: &str) -> std::io::Result<NamedTempFile> {
    let folder = state.folder.join(RUNNING);
    fs::create_dir_all(&folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.as_file().lock()?;
    std::io::Write::write_all(&mut file, agent.as_bytes()).map(|()| file)
}

/// Ends the agents whose programs died with the process that launched them.
pub(super) async fn end_orphans(state: &State) {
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
