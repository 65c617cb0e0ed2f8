//! What an agent's sandboxes share for as long as it lives: scratch space and minted secrets.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use leastwise_core::policy::Credential;
use leastwise_core::policy::sandbox::Sandbox;
use leastwise_core::refusal::Refusal;
use leastwise_core::trust::Secrecy;
use leastwise_sandbox::{Launcher, Mount, Spec, Workspace};
use leastwise_store::ids;
use tokio::sync::{Mutex, Semaphore, oneshot};

use super::Execution;
use super::shell::AgentShell;
use crate::agents::Principal;
use crate::audit::trace;
use crate::base::disk::LocalDisk;
use crate::base::secrets::Occasion;
use crate::egress::{Route, RouteSecret};
use crate::sandboxes::{mounts_of, unavailable};
use leastwise_core::record::{self, CallResult, Event, Outcome};

/// Further ones wait their turn.
const MAX_EXECUTIONS: usize = 4;

/// Locked while they are being made.
pub(super) type ResourceCell = Arc<Mutex<Option<Arc<SandboxResources>>>>;

pub(crate) struct SandboxResources {
    pub settings: Sandbox,
    pub command: Option<Vec<String>>,
    /// Each with what has its secret revoked when it is dropped.
    pub routes: Vec<(Route, oneshot::Sender<()>)>,
    pub turns: Semaphore,
    pub(super) shell: Mutex<AgentShell>,
    workspaces: Mutex<HashMap<Secrecy, Arc<Workspace>>>,
}

impl SandboxResources {
    /// It has a view of each of the table's overlays, and of those that `first` has besides.
    pub async fn workspace(
        &self,
        launcher: &Launcher,
        first: &Spec,
        secrecy: Secrecy,
    ) -> Result<Arc<Workspace>, Refusal> {
        let mut workspaces = self.workspaces.lock().await;
        if let Some(workspace) = workspaces.get(&secrecy) {
            return Ok(workspace.clone());
        }
        let mut mounts = mounts_of(&self.settings.mounts);
        let is_more =
            |it: &&Mount| !self.settings.mounts.iter().any(|own| it.path == Path::new(&own.path));
        mounts.extend(first.mounts.iter().filter(is_more).cloned());
        let made = launcher.workspace(self.settings.disk, &mounts).await;
        Ok(workspaces.entry(secrecy).or_insert(made.map_err(unavailable)?.into()).clone())
    }
}

impl Execution {
    /// Made at the agent's first use of a sandbox, and given up when it is over or the runtime
    /// stops.
    pub(crate) async fn resources(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
    ) -> Result<Arc<SandboxResources>, Refusal> {
        let cell = self.cell_of(principal);
        let mut known = cell.lock().await;
        if let Some(resources) = &*known {
            return Ok(resources.clone());
        }
        let agent = principal.agent();
        let (settings, command) =
            self.policies.current().sandbox(&agent.role, &agent.params, &LocalDisk)?;
        let mut routes = Vec::new();
        let granted = |name: &String, credential: &Credential| {
            settings.credentials.contains(name)
                && credential
                    .samples(name)
                    .any(|call| self.agents.examine(&agent, call).is_matched())
        };
        for (name, credential) in
            self.policies.current().credentials.iter().filter(|(name, each)| granted(name, each))
        {
            routes.push(self.mint(principal, name, credential).await.map_err(|cause| {
                unavailable(format!(
                    "{}: the credential `{name}` can't be used: {cause}",
                    credential.location
                ))
            })?);
        }
        let turns = Semaphore::new(MAX_EXECUTIONS);
        let resources = SandboxResources {
            settings,
            command,
            routes,
            turns,
            shell: Mutex::default(),
            workspaces: Mutex::default(),
        };
        Ok(known.insert(resources.into()).clone())
    }

    fn cell_of(self: &Arc<Self>, principal: &Arc<Principal>) -> ResourceCell {
        let mut all = self.resources.lock();
        let fresh = || {
            let (execution, principal) = (self.clone(), principal.clone());
            self.tasks.spawn(async move {
                execution.stopping.run_until_cancelled(principal.gone.cancelled()).await;
                execution.resources.lock().remove(&principal.id);
            });
            ResourceCell::default()
        };
        all.entry(principal.id.clone()).or_insert_with(fresh).clone()
    }

    async fn mint(
        &self,
        principal: &Principal,
        name: &str,
        credential: &Credential,
    ) -> Result<(Route, oneshot::Sender<()>), String> {
        let occasion = Occasion {
            env: principal.environment().into(),
            ..Occasion::at(&self.policies.current().base)
        };
        let event =
            principal.event(&ids::fresh("secret"), record::Secret { credential: name.into() });
        let mut ending = Event {
            cause: Some(event.id.clone()),
            ..principal.event(&trace::result_id(&event.id), CallResult::default())
        };
        self.state.store.record(event).await.map_err(|refusal| refusal.reason)?;
        if let Some(given) = credential.secret.of_run() {
            let secret = RouteSecret::OfRun(principal.secrets.clone(), given.clone());
            return Ok((Route::new(name, credential, secret)?, oneshot::channel().0));
        }
        let secret = occasion.resolve(&credential.secret, &self.state.redactor).await?;
        let (route, (lease, given_up)) =
            (Route::new(name, credential, RouteSecret::Fixed(secret.clone())), oneshot::channel());
        if let Some(words) = credential.revoke.clone() {
            let (name, redactor, store) =
                (name.to_owned(), self.state.redactor.clone(), self.state.store.clone());
            self.tasks.spawn(async move {
                drop(given_up.await);
                let revoked = occasion.revoke(&words, &secret).await;
                ending.details.outcome =
                    if revoked.is_ok() { Outcome::Revoked } else { Outcome::Error };
                store.leave_record(ending);
                match revoked {
                    Ok(()) => redactor.forget(&secret),
                    Err(cause) => {
                        tracing::error!("a secret of `{name}` may still be valid: {cause}")
                    }
                }
            });
        }
        Ok((route?, lease))
    }
}
