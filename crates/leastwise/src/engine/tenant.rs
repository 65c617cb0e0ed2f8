//! One sandbox of an agent's. Whatever it gets or reaches is decided as that agent's call.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use leastwise_core::agent::Agent;
use leastwise_core::call::Call;
use leastwise_core::exceptions::Exceptions;
use leastwise_core::policy::Role;
use leastwise_core::policy::sandbox::{Access, MOUNT, Mount};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::Marks;
use leastwise_sandbox::{Sandbox, Spec};
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;

use super::calls::Within;
use super::guards::Guards;
use super::quarters::{Quarters, Secrecy};
use super::{Admission, Engine, Options, Principal};
use crate::disk::LocalDisk;
use crate::egress::{self, Gate, Route};
use crate::excepted;
use crate::sandboxes::unavailable;

const POLL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Tenant {
    pub engine: Arc<Engine>,
    pub principal: Arc<Principal>,
    pub(super) quarters: Arc<Quarters>,
    within: Within,
}

/// An allowed use of a right, which lasts for a while.
#[derive(Clone)]
pub struct Pass {
    pub id: String,
    /// As it was checked.
    pub call: Call,
    /// The agent, as it was just before.
    basis: Arc<Agent>,
    /// For a mount, the paths that it doesn't show.
    hidden: Vec<PathBuf>,
    /// And the exceptions that its sandbox was launched with.
    exceptions: Arc<Exceptions>,
}

impl Pass {
    /// Refuses if `agent` lacks this right, or has a layer that excepts what this mount shows.
    pub(super) fn check(&self, engine: &Engine, agent: &Agent) -> Result<(), Refusal> {
        let examined = engine.examine(agent, self.call.clone());
        if let Some(refusal) = examined.refusal() {
            return Err(refusal.clone());
        }
        let Some(mount) = self.mount() else { return Ok(()) };
        let exceptions = examined.exceptions()?;
        if self.exceptions.includes(&exceptions) {
            return Ok(());
        }
        let is_hidden = |path: &PathBuf| self.hidden.iter().any(|above| path.starts_with(above));
        match excepted::find(&[mount.path.into()], &exceptions)?.iter().all(is_hidden) {
            true => Ok(()),
            false => Err(Refusal::new(Code::NotAllowed, "it shows a path that is now excepted")),
        }
    }

    /// An overlay counts as a `read` mount, which is the right that it needs.
    fn mount(&self) -> Option<Mount> {
        let argument = |name| self.call.args.get(name).and_then(Value::as_str);
        let path = argument("path").filter(|_| self.call.tool == MOUNT)?.into();
        let access = if argument("access")? == "write" { Access::Write } else { Access::Read };
        Some(Mount { path, access, except: None, trusted: false })
    }
}

/// What every layer lets a sandbox start with.
pub(super) struct Furnished {
    pub spec: Spec,
    pub mounts: Vec<Pass>,
    /// The mounts that were left out, and why.
    pub withheld: Vec<Value>,
}

impl Tenant {
    /// `cause` is the record that its calls hang from, or none for the agent's own cause. They are
    /// judged with `marks` beside the agent's.
    pub(super) async fn new(
        engine: &Arc<Engine>,
        principal: &Arc<Principal>,
        cause: Option<String>,
        marks: Marks,
    ) -> Result<Self, Refusal> {
        let quarters = engine.quarters(principal).await?;
        Ok(Self {
            engine: engine.clone(),
            principal: principal.clone(),
            quarters,
            within: Within { cause, marks },
        })
    }

    /// Decides and records a use of one of the sandbox's rights.
    pub async fn admit(&self, call: Call) -> Result<Pass, Refusal> {
        let basis = self.principal.agent();
        let options = Options { within: Some(self.within.clone()), ..Options::default() };
        let Admission { id, outcome } =
            self.engine.admit_within(&self.principal, call, &options).await;
        let call = outcome.map_err(|stop| stop.refusal)?.into_parts().0;
        Ok(Pass { id, call, basis, hidden: Vec::new(), exceptions: Arc::default() })
    }

    pub fn holds(&self, call: Call) -> bool {
        self.engine.examine(&self.principal.agent(), call).refusal().is_none()
    }

    /// Resolves once the agent is under a layer or a policy that would not have given one of these passes.
    pub async fn loses(self, mut passes: Vec<Pass>) -> Refusal {
        let mut changes = self.principal.current.subscribe();
        loop {
            let agent = changes.borrow_and_update().clone();
            if passes.iter().any(|pass| !Arc::ptr_eq(&pass.basis, &agent)) {
                // It may search the mounts.
                let (tenant, now, held) = (self.clone(), agent.clone(), passes.clone());
                let checked = tokio::task::spawn_blocking(move || tenant.check_again(&now, &held));
                if let Err(refusal) = checked.await.unwrap_or_else(|cause| Err(unavailable(cause)))
                {
                    return refusal;
                }
                passes.iter_mut().for_each(|pass| pass.basis = agent.clone());
            }
            // It may open a message through another process, or another agent may write its mounts.
            if tokio::time::timeout(POLL, changes.changed()).await.is_err() {
                drop(self.engine.follow_mounts(&self.principal).await);
                drop(self.engine.refresh(&self.principal).await);
            }
        }
    }

    fn check_again(&self, agent: &Arc<Agent>, passes: &[Pass]) -> Result<(), Refusal> {
        let (guards, given) =
            (self.guards()?, Vec::from_iter(passes.iter().filter_map(Pass::mount)));
        for pass in passes {
            pass.check(&self.engine, agent)?;
            if let Some(mount) = pass.mount() {
                guards.check_write(&mount, &given)?;
                guards.check_shown(&mount, &pass.hidden)?;
            }
        }
        Ok(())
    }

    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.quarters.routes.iter().map(|(route, _)| route)
    }

    pub(super) async fn furnish(
        &self,
        command: Vec<String>,
        cwd: &Path,
    ) -> Result<Furnished, Refusal> {
        let settings = &self.quarters.settings;
        let call = |path: &str, access| {
            let access = if access == Access::Write { "write" } else { "read" };
            Call { tool: MOUNT.into(), args: json!({ "path": path, "access": access }) }
        };
        let verdicts = join_all(
            settings.mounts.iter().map(|mount| self.admit(call(&mount.path, mount.access))),
        );
        let (mut mounts, mut passes, mut withheld) = (Vec::new(), Vec::new(), Vec::new());
        let verdicts = Vec::from_iter(settings.mounts.iter().zip(verdicts.await));
        let given = verdicts.iter().filter_map(|(_, pass)| pass.as_ref().ok()?.mount());
        let (guards, given) = (self.guards()?, Vec::from_iter(given));
        let (agent, mut exceptions) = (self.principal.agent(), Exceptions::default());
        for pass in verdicts.iter().filter_map(|(_, pass)| pass.as_ref().ok()) {
            exceptions.extend(&self.engine.examine(&agent, pass.call.clone()).exceptions()?);
        }
        let exceptions = Arc::new(exceptions);
        let guarded = |pass: Pass| {
            let checked = pass.mount().ok_or_else(|| unavailable("a mount has no path"))?;
            guards.check_write(&checked, &given)?;
            Ok((checked.path, Pass { exceptions: exceptions.clone(), ..pass }))
        };
        for (mount, verdict) in verdicts {
            match verdict.and_then(guarded) {
                // Its pass is kept, since the cover guards its path as the mount would have.
                Ok((path, pass)) if exceptions.hides(Path::new(&path)) => {
                    withheld.push(json!({ "path": path, "message": "another mount excepts it" }));
                    passes.push(pass);
                }
                Ok((path, pass)) => {
                    mounts.push(Mount { path, ..mount.clone() });
                    passes.push(pass);
                }
                Err(refusal) if refusal.code == Code::StoreUnavailable => return Err(refusal),
                Err(refusal) => {
                    withheld.push(json!({ "path": mount.path, "message": refusal.told() }))
                }
            }
        }
        let mut spec =
            self.engine.sandboxes.spec(settings, &mounts, &exceptions, command, cwd).await?;
        let hidden = [guards.hidden.as_slice(), &spec.excepted].concat();
        passes.iter_mut().for_each(|pass| pass.hidden = hidden.clone());
        spec.env.extend(self.routes().flat_map(|route| route.env.clone()));
        Ok(Furnished { spec, mounts: passes, withheld })
    }

    /// Like rules, guards bind as they were at the agent's spawn and as they are now.
    fn guards(&self) -> Result<Guards, Refusal> {
        let (agent, policy) = (self.principal.agent(), self.engine.policy());
        let today = policy.roles.get(&agent.role).map(Role::outline);
        let versions = self.principal.born_as.iter().chain(&today);
        let mut tables = Vec::from_iter(
            versions.filter_map(|role| role.mounts(policy, &agent.params, &LocalDisk).ok()),
        );
        tables.push(self.quarters.settings.mounts.clone());
        Ok(Guards { tables, hidden: self.engine.sandboxes.hidden()? })
    }

    /// The proxy is served until the guard is dropped.
    pub(super) async fn launch(
        &self,
        spec: Spec,
        secrecy: Secrecy,
    ) -> Result<(Sandbox, DropGuard), Refusal> {
        let launcher = self.engine.sandboxes.launcher()?;
        let workspace = self.quarters.workspace(&launcher, secrecy).await?;
        let mut sandbox = launcher.launch(&workspace, spec).await.map_err(unavailable)?;
        let proxy =
            sandbox.listeners.pop().ok_or_else(|| unavailable("the sandbox has no proxy"))?;
        Ok((sandbox, egress::serve(proxy, Gate::Agent(self.clone()))))
    }

    /// Resolves when the agent is over or the runtime stops.
    pub(super) async fn evicted(&self) {
        self.engine.stopping.run_until_cancelled(self.principal.gone.cancelled()).await;
    }
}
