//! The runtime's side of every sandbox, an agent's or a server's: the launcher, and the spec.

pub(crate) mod excepted;
pub(crate) mod git_folders;
pub(crate) mod links;
pub(crate) mod plain_file;
pub(crate) mod proxy;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use leastwise_core::calls::exceptions::Exceptions;
use leastwise_core::constraint::address;
use leastwise_core::policy::sandbox::{Access, Mount, Sandbox};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_sandbox::{self as confined, Launcher, Limits, Spec, WORKSPACE};
use parking_lot::Mutex;

use crate::base::keys::Keys;
use crate::base::open_files;
use crate::base::policies::Policies;
use crate::egress::inside;

/// This program, if it is `leastwise` and not a host that links the library.
pub static OWN_PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// For code that says "Invalid cross-device link".
pub(crate) const CANT_RENAME: &str = "The sandbox can't rename from one mount to another, or some \
    folders in an overlay. Use `mv`, which copies, and then `git add -A` in place of `git mv`.";

pub struct Sandboxes {
    policies: Policies,
    keys: Arc<Keys>,
    launcher: Mutex<Option<Arc<Launcher>>>,
}

impl Sandboxes {
    pub fn new(policies: &Policies, keys: &Arc<Keys>) -> Arc<Self> {
        let sandboxes =
            Self { policies: policies.clone(), keys: keys.clone(), launcher: Mutex::default() };
        // Now, since a cgroup can be taken over only before this process has children.
        if policies.current().uses_sandbox()
            && let Err(refusal) = sandboxes.launcher()
        {
            tracing::warn!("{refusal}");
        }
        Arc::new(sandboxes)
    }

    pub fn launcher(&self) -> Result<Arc<Launcher>, Refusal> {
        let mut known = self.launcher.lock();
        match &*known {
            Some(launcher) => Ok(launcher.clone()),
            None => Ok(known.insert(Arc::new(launcher().map_err(unavailable)?)).clone()),
        }
    }

    /// What no mount shows.
    pub fn hidden(&self) -> Result<Vec<PathBuf>, Refusal> {
        let (policy, keys) = (self.policies.current(), self.keys.current()?);
        Ok(policy.protected.iter().chain(&keys.files).map(PathBuf::from).collect())
    }

    /// `cwd` is used if it is in sight, and the policy names no other. The proxy is the last
    /// listener.
    pub async fn spec(
        &self,
        settings: &Sandbox,
        mounts: &[Mount],
        exceptions: &Exceptions,
        command: Vec<String>,
        cwd: &Path,
    ) -> Result<Spec, Refusal> {
        let in_sight = mounts.iter().any(|mount| cwd.starts_with(&mount.path));
        let cwd = settings
            .cwd
            .as_ref()
            .map_or(if in_sight { cwd } else { Path::new(WORKSPACE) }, Path::new);
        let hidden = self.hidden()?;
        let mut git = git_folders::of(mounts, &settings.mounts, exceptions, &hidden);
        // Only a shell keeps hooks and settings from being changed.
        for folder in git.iter_mut().filter(|folder| folder.access == Access::Write) {
            folder.access = Access::Read;
        }
        let mounts = &[mounts, git.as_slice()].concat();
        let tops = Vec::from_iter(mounts.iter().map(|mount| PathBuf::from(&mount.path)));
        let mut excepted = Vec::new();
        if tops.iter().any(|top| exceptions.bear_on(top)) {
            let exceptions = exceptions.clone();
            let search = tokio::task::spawn_blocking(move || excepted::find(&tops, &exceptions));
            excepted = search.await.map_err(unavailable)??;
        }
        Ok(Spec {
            hidden,
            links: links::to_mounts(mounts),
            excepted,
            mounts: mounts_of(mounts),
            cwd: cwd.into(),
            ..spec(settings, command)
        })
    }
}

pub fn launcher() -> Result<Launcher, confined::Error> {
    let on_path = || {
        let path = std::env::var_os("PATH")?;
        let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        folders.map(|folder| folder.join("leastwise")).find(|file| file.is_file())
    };
    let missing = || confined::Error {
        step: "find the sandbox's helper".into(),
        cause: "no `leastwise` is on PATH".into(),
    };
    Launcher::new(OWN_PROGRAM.get().cloned().or_else(on_path).ok_or_else(missing)?)
}

/// With no mount.
pub fn spec(settings: &Sandbox, command: Vec<String>) -> Spec {
    let Sandbox { timeout: time, cpu, memory, processes, disk, subprocesses, .. } = *settings;
    Spec {
        command,
        env: environment(settings),
        cwd: WORKSPACE.into(),
        files: vec![proxy::node_preload()],
        mounts: Vec::new(),
        links: Vec::new(),
        hidden: Vec::new(),
        excepted: Vec::new(),
        listen: vec![inside::PROXY],
        limits: Limits { time, cpu, memory, processes, disk, subprocesses },
        inherit: false,
        shell: None,
    }
}

fn environment(settings: &Sandbox) -> Vec<(String, String)> {
    // The sandbox has a loopback of its own, unless the policy lists the host's.
    let is_own = !settings.egress.iter().any(|entry| address::is_loopback(&entry.host));
    let usual =
        [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("HOME", WORKSPACE), ("LANG", "C.UTF-8")];
    let mut env = proxy::variables(is_own, !settings.egress.is_empty());
    env.extend(usual.map(|(name, value)| (name.into(), value.into())));
    proxy::add(&mut env, settings.env.clone());
    env
}

pub fn mounts_of(mounts: &[Mount]) -> Vec<confined::Mount> {
    let access = |mount: &Mount| match mount.access {
        Access::Read => confined::Access::Read,
        Access::Overlay => confined::Access::Overlay,
        Access::Write => confined::Access::Write,
    };
    mounts
        .iter()
        .map(|mount| confined::Mount { path: mount.path.clone().into(), access: access(mount) })
        .collect()
}

/// As [`unavailable`], for a library's error, which doesn't say what was being done.
pub fn cant<E: std::fmt::Display>(step: impl std::fmt::Display) -> impl FnOnce(E) -> Refusal {
    move |cause| unavailable(format!("can't {step}: {cause}"))
}

pub fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    let fix = match open_files::ran_out(&cause) {
        true => open_files::FIX,
        false => "check the `sandbox` table in the policy, and run `leastwise doctor`",
    };
    Refusal { code: Code::SandboxUnavailable, ..Refusal::malformed(cause) }.with_fix(fix)
}
