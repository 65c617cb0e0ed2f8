//! Starting a shell's sandbox: its mounts, home folder, limits and network.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leastwise_core::calls::exceptions::Exceptions;
use leastwise_core::constraint::address;
use leastwise_core::policy::sandbox::{Access, Mount, Sandbox};
use leastwise_core::refusal::Refusal;
use leastwise_sandbox::{self as confined, Limits, Spec, Workspace};

use super::gate::ShellGate;
use super::home::Home;
use super::index::Subject;
use super::sandbox::{Parts, ShellSandbox};
use super::watch::Watch;
use super::{Terminal, Widening, git, names, notes};
use crate::egress::{self, inside};
use crate::execution::Execution;
use crate::execution::session::{DecidedMounts, SandboxSession};
use crate::sandboxes::{self, git_folders, links, mounts_of, proxy, unavailable};

/// Where the policy names no limit. Scratch space takes memory only as it fills.
const USUAL_DISK: u64 = 16 << 30;
const USUAL_PROCESSES: u64 = 16_384;

/// A look for a tool's own update would be a needless question about a host.
const VARIABLES: [(&str, &str); 2] =
    [("npm_config_update_notifier", "false"), ("PIP_DISABLE_PIP_VERSION_CHECK", "1")];

/// How many ports of the host's loopback can be served on the sandbox's.
const MAX_FORWARDED: usize = 16;

/// `scratch` holds `/tmp` and the changes to toolchains. If it is empty, it is filled.
pub async fn open(
    session: &SandboxSession,
    widening: &Widening,
    terminal: &Terminal,
    scratch: &mut Option<Arc<Workspace>>,
) -> Result<Arc<ShellSandbox>, Refusal> {
    let (execution, settings) = (&session.execution, &session.resources.settings);
    let (basis, hidden) = (session.principal.agent(), execution.sandboxes.hidden()?);
    let mut decided = DecidedMounts::default();
    if !widening.bare {
        decided = session.decide_mounts().await?;
    }
    let DecidedMounts { mut mounts, mut rights, withheld, exceptions } = decided;
    rights.iter_mut().for_each(|right| right.hidden = hidden.clone());
    let mut told =
        Vec::from_iter(withheld.iter().map(|it| notes::not_mounted(it.path.as_ref(), &it.message)));
    let outer = git_folders::of(&mounts, &settings.mounts, &exceptions, &hidden);
    let git_folders = Vec::from_iter(outer.iter().map(|folder| PathBuf::from(&folder.path)));
    mounts.extend(outer);
    let exceptions = add_widening(&mut mounts, widening, settings, &exceptions, &mut told);

    let tops = mounts.iter().chain(&settings.mounts).map(|mount| PathBuf::from(&mount.path));
    let taken = Vec::from_iter(tops.chain(hidden.iter().cloned()));
    let (env, cwd) = (terminal.env.clone(), terminal.cwd.clone());
    let survey = tokio::task::spawn_blocking(move || {
        let mut home = Home::survey(&env, &cwd, &taken);
        home.files.push(git::user_settings(&home.layout.home, &env, &cwd));
        (git::user_ignores(&home.layout.home), home)
    });
    let (ignores, Home { mut layout, mounts: tools, mut links, files }) =
        survey.await.map_err(unavailable)?;
    links.extend(links::to_mounts(&mounts));
    layout.limits_files = settings.states("disk");

    let limits = limits(settings);
    let (launcher, projects) = (execution.sandboxes.launcher()?, mounts_of(&mounts));
    let mut all = [tools, projects.clone()].concat();
    let workspace = match scratch.clone() {
        Some(workspace) => workspace,
        None => {
            let made = launcher.shell_workspace(limits.disk, &all).await.map_err(unavailable)?;
            scratch.insert(made.into()).clone()
        }
    };
    for mount in all.iter_mut().filter(|mount| workspace.lacks(mount)) {
        mount.access = confined::Access::Read;
    }

    let (forwarded, is_whole) = loopback_ports(settings, widening);
    let mut own = proxy::variables(is_whole, !settings.egress.is_empty());
    own.extend(VARIABLES.map(|(name, value)| (name.into(), value.into())));
    own.push(("HOME".into(), layout.home.to_string_lossy().into()));
    proxy::add(&mut own, settings.env.clone());
    own.extend(session.routes().flat_map(|route| route.env.clone()));
    let listen = forwarded.iter().map(|(_, address)| *address).chain([inside::PROXY]).collect();
    let (home, spec) = (layout.home.clone(), sandboxes::spec(settings, Vec::new()));
    let spec = Spec {
        mounts: all,
        links,
        hidden: hidden.clone(),
        listen,
        limits,
        shell: Some(layout),
        ..spec
    };
    let mut sandbox = launcher.launch(&workspace, spec).await.map_err(unavailable)?;

    let gate = ShellGate {
        session: session.clone(),
        given: widening.hosts.clone().into(),
        command: Arc::default(),
        notes: Arc::new(told.into()),
    };
    let proxy = sandbox
        .listeners
        .pop()
        .ok_or_else(|| unavailable("the sandbox started without its network proxy"))?;
    let mut serving = vec![egress::serve(proxy, gate.clone())];
    for (listener, (host, address)) in sandbox.listeners.drain(..).zip(forwarded) {
        serving.push(egress::forward(listener, gate.clone(), host, address.port()));
    }
    let watch = |mount: &confined::Mount| {
        execution.watch(Subject {
            top: mount.path.clone(),
            is_git: git_folders.contains(&mount.path) || mount.path.ends_with(".git"),
            is_writable: mount.access == confined::Access::Write,
            exceptions: exceptions.clone(),
            hidden: hidden.iter().filter(|it| it.starts_with(&mount.path)).cloned().collect(),
        })
    };
    let watches = projects.iter().filter(|mount| mount.path.is_dir()).map(watch).collect();
    let parts = Parts { gate, watches, projects, hidden, home, ignores, env: own, rights, basis };
    ShellSandbox::attend(parts, sandbox, files, serving)
}

fn limits(settings: &Sandbox) -> Limits {
    let or = |key, stated, usual| if settings.states(key) { stated } else { usual };
    Limits {
        time: None,
        cpu: settings.cpu,
        memory: or("memory", settings.memory, Limits::NONE),
        processes: or("processes", settings.processes, USUAL_PROCESSES),
        disk: or("disk", settings.disk, USUAL_DISK),
        subprocesses: settings.subprocesses,
    }
}

/// Gives the exceptions of all the mounts. What the role's own except is excepted in these too.
fn add_widening(
    mounts: &mut Vec<Mount>,
    widening: &Widening,
    settings: &Sandbox,
    exceptions: &Arc<Exceptions>,
    told: &mut Vec<String>,
) -> Arc<Exceptions> {
    let mut all = Exceptions::clone(exceptions);
    let reads = widening.read.iter().map(|path| (Path::new(path), Access::Read));
    for (path, access) in
        reads.chain(widening.write.iter().map(|it| (Path::new(it), Access::Write)))
    {
        let holder =
            mounts.iter().filter(|it| path.starts_with(&it.path)).max_by_key(|it| it.path.len());
        let why = if path.canonicalize().ok().is_none_or(|real| real != path) {
            "it doesn't exist, or its path goes through a symbolic link"
        } else if exceptions.hides(path) {
            "an `except` list in the policy hides it"
        } else if access == Access::Write && names::is_never_written(path) {
            "it can make things run outside the sandbox, so no command may write it"
        } else if holder.is_some_and(|it| access == Access::Read || it.access == Access::Write) {
            continue;
        } else {
            let mount = Mount::new(path.to_string_lossy().into(), access);
            for except in settings.mounts.iter().map(|own| own.except.clone()) {
                all.extend(&Exceptions::of_table(&[Mount { except, ..mount.clone() }]));
            }
            mounts.push(mount);
            continue;
        };
        told.push(notes::not_mounted(path, why));
    }
    all.into()
}

/// The ports of the host's loopback that the shell may reach, to be served on its own, so that its
/// other ports stay its own. And whether that is all of them.
fn loopback_ports(settings: &Sandbox, widening: &Widening) -> (Vec<(String, SocketAddr)>, bool) {
    let listed =
        settings.egress.iter().flat_map(|it| it.ports.iter().map(|port| (&*it.host, *port)));
    let given = widening.hosts.iter().filter_map(|address| {
        let (host, port) = address.rsplit_once(':')?;
        Some((host, port.parse().ok()?))
    });
    let (mut ports, mut is_whole) = (Vec::<(String, SocketAddr)>::new(), true);
    for (host, port) in listed.chain(given).filter(|(host, _)| address::is_loopback(host)) {
        let at =
            SocketAddr::new(address::address(host).unwrap_or(Ipv4Addr::LOCALHOST.into()), port);
        if port < 1024 || at.is_ipv6() || ports.len() == MAX_FORWARDED {
            is_whole = false;
        } else if !ports.iter().any(|(_, other)| *other == at) {
            ports.push((host.into(), at));
        }
    }
    (ports, is_whole)
}

impl Execution {
    /// The one that other shells have, if it is alike.
    fn watch(&self, subject: Subject) -> Arc<Watch> {
        let mut all = self.shells.watches.lock();
        all.retain(|watch| watch.strong_count() > 0);
        let is_alike = |watch: &Arc<Watch>| {
            let Subject { top, is_git, is_writable, exceptions, hidden } = &watch.subject;
            (top, is_git, is_writable, hidden)
                == (&subject.top, &subject.is_git, &subject.is_writable, &subject.hidden)
                && exceptions.includes(&subject.exceptions)
                && subject.exceptions.includes(exceptions)
        };
        all.iter().filter_map(|watch| watch.upgrade()).find(is_alike).unwrap_or_else(|| {
            let watch = Watch::start(
                subject.clone(),
                &self.policies,
                &self.state.store,
                &self.state.folder,
            );
            all.push(Arc::downgrade(&watch));
            watch
        })
    }
}
