//! One sandbox of an agent's. Whatever it gets or reaches is decided as that agent's call.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::join_all;
use leastwise_core::authority::agent::Agent;
use leastwise_core::authority::guards::Guards;
use leastwise_core::calls::Call;
use leastwise_core::calls::exceptions::Exceptions;
use leastwise_core::policy::Role;
use leastwise_core::policy::sandbox::{Access, MOUNT, Mount};
use leastwise_core::record::{CallResult, Event, Withheld};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::{Marks, Secrecy};
use leastwise_sandbox::{Sandbox, Spec};
use leastwise_store::{RecordedPermit, Store};
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;

use super::Execution;
use super::resources::SandboxResources;
use crate::agents::Agents;
use crate::agents::Principal;
use crate::base::disk::LocalDisk;
use crate::calls::{Admission, Options, Within};
use crate::egress;
use crate::egress::{Gate, Opening, Route};
use crate::sandboxes::{excepted, git_folders, unavailable};

const POLL: Duration = Duration::from_millis(500);

const GIT_IS_READ: &str = "this git folder is read-only; for git to stage and commit, the policy \
    must name it in `sandbox.write`";

#[derive(Clone)]
pub struct SandboxSession {
    pub execution: Arc<Execution>,
    pub principal: Arc<Principal>,
    pub(crate) resources: Arc<SandboxResources>,
    within: Within,
    /// Whether a use that asks waits while a person is watching.
    waits: bool,
}

/// An allowed use of a right, which lasts for a while.
#[derive(Clone)]
pub struct RightInUse {
    pub id: String,
    /// As it was checked.
    pub call: Call,
    /// The agent, as it was just before.
    basis: Arc<Agent>,
    /// For a mount, the paths that it doesn't show.
    pub(super) hidden: Vec<PathBuf>,
    /// And the exceptions that its sandbox was launched with.
    exceptions: Arc<Exceptions>,
}

impl RightInUse {
    /// Refuses if `agent` lacks this right, or has a layer that excepts what this mount shows.
    pub(crate) fn check(&self, agents: &Agents, agent: &Agent) -> Result<(), Refusal> {
        let examined = agents.examine(agent, self.call.clone());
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
            false => Err(Refusal::new(
                Code::NotAllowed,
                "the sandbox already shows a path that an `except` list now hides",
            )),
        }
    }

    /// An overlay counts as a `read` mount, which is the right that it needs.
    fn mount(&self) -> Option<Mount> {
        let argument = |name| self.call.args.get(name).and_then(Value::as_str);
        let path = argument("path").filter(|_| self.call.tool == MOUNT)?.into();
        let access = if argument("access")? == "write" { Access::Write } else { Access::Read };
        Some(Mount::new(path, access))
    }
}

/// What every layer lets a sandbox start with.
pub(crate) struct SessionSpec {
    pub spec: Spec,
    pub mounts: Vec<RightInUse>,
    /// The mounts that were left out, and why.
    pub withheld: Vec<Withheld>,
}

/// The mounts that every layer allows.
#[derive(Default)]
pub(super) struct DecidedMounts {
    pub mounts: Vec<Mount>,
    pub rights: Vec<RightInUse>,
    pub withheld: Vec<Withheld>,
    pub exceptions: Arc<Exceptions>,
}

impl SandboxSession {
    /// `cause` is the record that its calls hang from, or none for the agent's own cause. They are
    /// judged with `marks` beside the agent's.
    pub(crate) async fn new(
        execution: &Arc<Execution>,
        principal: &Arc<Principal>,
        cause: Option<String>,
        marks: Marks,
    ) -> Result<Self, Refusal> {
        let resources = execution.resources(principal).await?;
        Ok(Self {
            execution: execution.clone(),
            principal: principal.clone(),
            resources,
            within: Within { cause, marks },
            waits: false,
        })
    }

    /// For what a shell does during the command with this record.
    pub(super) fn for_command(&self, call: String) -> Self {
        Self { within: Within { cause: Some(call), ..self.within }, waits: true, ..self.clone() }
    }

    /// Decides and records a use of one of the sandbox's rights.
    async fn use_right(&self, call: Call) -> Result<(RightInUse, RecordedPermit), Refusal> {
        let basis = self.principal.agent();
        let options = Options {
            within: Some(self.within.clone()),
            while_watched: self.waits,
            ..Options::default()
        };
        let Admission { id, outcome } =
            self.execution.calls.admit_within(&self.principal, call, &options).await;
        let permit = outcome.map_err(|stop| stop.refusal)?.permit;
        let call = permit.call().clone();
        Ok((RightInUse { id, call, basis, hidden: Vec::new(), exceptions: Arc::default() }, permit))
    }

    /// Resolves once the agent is under a layer or a policy that would not have given one of these
    /// rights.
    pub async fn loses(self, mut rights: Vec<RightInUse>) -> Refusal {
        let mut changes = self.principal.current.subscribe();
        loop {
            let agent = changes.borrow_and_update().clone();
            if rights.iter().any(|right| !Arc::ptr_eq(&right.basis, &agent)) {
                // It may search the mounts.
                let (session, now, held) = (self.clone(), agent.clone(), rights.clone());
                let checked = tokio::task::spawn_blocking(move || session.check_again(&now, &held));
                if let Err(refusal) = checked.await.unwrap_or_else(|cause| Err(unavailable(cause)))
                {
                    return refusal;
                }
                rights.iter_mut().for_each(|right| right.basis = agent.clone());
            }
            // It may open a message through another process, or another agent may write its mounts.
            if tokio::time::timeout(POLL, changes.changed()).await.is_err() {
                drop(self.execution.content.follow_mounts(&self.principal).await);
                drop(self.execution.agents.refresh(&self.principal).await);
            }
        }
    }

    pub(super) fn check_again(
        &self,
        agent: &Arc<Agent>,
        rights: &[RightInUse],
    ) -> Result<(), Refusal> {
        let (guards, given) =
            (self.guards()?, Vec::from_iter(rights.iter().filter_map(RightInUse::mount)));
        for right in rights {
            right.check(&self.execution.agents, agent)?;
            if let Some(mount) = right.mount() {
                guards.check_write(&mount, &given)?;
                guards.check_shown(&mount, &right.hidden)?;
            }
        }
        Ok(())
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = &Route> {
        self.resources.routes.iter().map(|(route, _)| route)
    }

    pub(crate) async fn build_spec(
        &self,
        command: Vec<String>,
        cwd: &Path,
    ) -> Result<SessionSpec, Refusal> {
        let settings = &self.resources.settings;
        let DecidedMounts { mounts, mut rights, mut withheld, exceptions } =
            self.decide_mounts().await?;
        let mut spec =
            self.execution.sandboxes.spec(settings, &mounts, &exceptions, command, cwd).await?;
        let git = git_folders::of(&mounts, &settings.mounts, &exceptions, &spec.hidden);
        let written = git.into_iter().filter(|folder| folder.access == Access::Write);
        withheld.extend(written.map(|it| Withheld { path: it.path, message: GIT_IS_READ.into() }));
        let hidden = [spec.hidden.as_slice(), &spec.excepted].concat();
        rights.iter_mut().for_each(|right| right.hidden = hidden.clone());
        spec.env.extend(self.routes().flat_map(|route| route.env.clone()));
        Ok(SessionSpec { spec, mounts: rights, withheld })
    }

    pub(super) async fn decide_mounts(&self) -> Result<DecidedMounts, Refusal> {
        let settings = &self.resources.settings;
        let call = |path: &str, access| {
            let access = if access == Access::Write { "write" } else { "read" };
            Call { tool: MOUNT.into(), args: json!({ "path": path, "access": access }) }
        };
        let verdicts = join_all(settings.mounts.iter().map(async |mount| {
            Ok::<_, Refusal>(self.use_right(call(&mount.path, mount.access)).await?.0)
        }));
        let (mut mounts, mut rights, mut withheld) = (Vec::new(), Vec::new(), Vec::new());
        let verdicts = Vec::from_iter(settings.mounts.iter().zip(verdicts.await));
        let given = verdicts.iter().filter_map(|(_, right)| right.as_ref().ok()?.mount());
        let (guards, given) = (self.guards()?, Vec::from_iter(given));
        let (agent, mut exceptions) = (self.principal.agent(), Exceptions::default());
        for right in verdicts.iter().filter_map(|(_, right)| right.as_ref().ok()) {
            exceptions
                .extend(&self.execution.agents.examine(&agent, right.call.clone()).exceptions()?);
        }
        let exceptions = Arc::new(exceptions);
        let guarded = |right: RightInUse| {
            let checked = right.mount().ok_or_else(|| unavailable("a mount has no path"))?;
            guards.check_write(&checked, &given)?;
            Ok((checked.path, RightInUse { exceptions: exceptions.clone(), ..right }))
        };
        for (mount, verdict) in verdicts {
            match verdict.and_then(guarded) {
                // Its right is kept, since the cover guards its path as the mount would have.
                Ok((path, right)) if exceptions.hides(Path::new(&path)) => {
                    withheld.push(Withheld {
                        path,
                        message: "another mount's `except` list hides it".into(),
                    });
                    rights.push(right);
                }
                Ok((path, right)) => {
                    mounts.push(Mount { path, ..mount.clone() });
                    rights.push(right);
                }
                Err(refusal) if refusal.code == Code::StoreUnavailable => return Err(refusal),
                Err(refusal) => {
                    withheld.push(Withheld { path: mount.path.clone(), message: refusal.told() })
                }
            }
        }
        Ok(DecidedMounts { mounts, rights, withheld, exceptions })
    }

    /// Like rules, guards bind as they were at the agent's spawn and as they are now.
    fn guards(&self) -> Result<Guards, Refusal> {
        let (agent, policy) = (self.principal.agent(), self.execution.policies.current());
        let today = policy.roles.get(&agent.role).map(Role::outline);
        let versions = self.principal.born_as.iter().chain(&today);
        let mut tables = Vec::from_iter(
            versions.filter_map(|role| role.mounts(policy, &agent.params, &LocalDisk).ok()),
        );
        tables.push(self.resources.settings.mounts.clone());
        Ok(Guards { tables, hidden: self.execution.sandboxes.hidden()? })
    }

    /// The proxy is served until the guard is dropped.
    pub(crate) async fn launch(
        &self,
        spec: Spec,
        secrecy: Secrecy,
    ) -> Result<(Sandbox, DropGuard), Refusal> {
        let launcher = self.execution.sandboxes.launcher()?;
        let workspace = self.resources.workspace(&launcher, &spec, secrecy).await?;
        let mut sandbox = launcher.launch(&workspace, spec).await.map_err(unavailable)?;
        // So that a runtime which stops leaves no cgroup behind.
        self.execution.tasks.spawn(sandbox.process.ended());
        let proxy = sandbox
            .listeners
            .pop()
            .ok_or_else(|| unavailable("the sandbox started without its network proxy"))?;
        Ok((sandbox, egress::serve(proxy, self.clone())))
    }

    /// Resolves when the agent is over or the runtime stops.
    pub(crate) async fn evicted(&self) {
        self.execution.stopping.run_until_cancelled(self.principal.gone.cancelled()).await;
    }
}

#[async_trait]
impl Gate for SandboxSession {
    async fn admit(&self, call: Call) -> Result<Opening, Refusal> {
        let (right, permit) = self.use_right(call).await?;
        let (id, permit) = (right.id.clone(), Some(permit));
        Ok(Opening { id, permit, lost: self.clone().loses(vec![right]).boxed().shared() })
    }

    fn lists(&self, host: &str, port: u16) -> bool {
        let call = egress::connection(host, port);
        self.execution.agents.examine(&self.principal.agent(), call).refusal().is_none()
    }

    fn route(&self, name: &str) -> Option<&Route> {
        self.routes().find(|route| route.name == name)
    }

    fn result(&self, id: &str, details: CallResult) -> (&Store, Event<CallResult>) {
        (&self.execution.state.store, self.principal.event(id, details))
    }
}
