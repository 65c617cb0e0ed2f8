//! A shell's sandbox while it runs: keeping its covers current, and running a command in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::select_all;
use leastwise_core::authority::agent::Agent;
use leastwise_core::refusal::Refusal;
use leastwise_sandbox::{
    Access, Complaint, Cover, Ending, Limit, Mount, Running, Sandbox, Shell, ShellCommand,
    ShellEnding,
};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::gate::ShellGate;
use super::index::Guard;
use super::watch::{Watch, Writing};
use super::{CommandEnding, Terminal, environment, git, names, notes};
use crate::execution::session::RightInUse;
use crate::sandboxes::{CANT_RENAME, proxy, unavailable};

pub struct Parts {
    pub gate: ShellGate,
    pub watches: Vec<Arc<Watch>>,
    /// The mounts that aren't toolchains.
    pub projects: Vec<Mount>,
    pub hidden: Vec<PathBuf>,
    pub home: PathBuf,
    pub ignores: String,
    /// Over the client's variables.
    pub env: Vec<(String, String)>,
    pub rights: Vec<RightInUse>,
    /// The agent that those rights were decided for.
    pub basis: Arc<Agent>,
}

pub struct ShellSandbox {
    parts: Parts,
    shell: Shell,
    laid: Mutex<Laid>,
    closing: CancellationToken,
    /// Set once no process is left.
    ending: watch::Receiver<Option<Ending>>,
}

#[derive(Default)]
struct Laid {
    /// Of each watch. `None` before the first covers.
    versions: Option<Vec<u64>>,
    /// For the next command to write.
    files: BTreeMap<PathBuf, String>,
}

impl ShellSandbox {
    /// It lasts until it is closed, its agent is over, or that agent loses one of its mounts.
    pub fn attend(
        parts: Parts,
        Sandbox { mut process, shell, .. }: Sandbox,
        files: Vec<(PathBuf, String)>,
        serving: Vec<DropGuard>,
    ) -> Result<Arc<Self>, Refusal> {
        let shell = shell.ok_or_else(|| unavailable("the sandbox started without its shell"))?;
        let (ended, ending) = watch::channel(None);
        let laid = Laid { files: files.into_iter().collect(), ..Laid::default() }.into();
        let sandbox =
            Arc::new(Self { parts, shell, laid, closing: CancellationToken::new(), ending });
        let this = sandbox.clone();
        sandbox.parts.gate.session.execution.tasks.spawn(async move {
            let session = &this.parts.gate.session;
            tokio::select! {
                _ = process.wait() => {}
                () = this.closing.cancelled() => {}
                () = session.evicted() => {}
                _ = session.clone().loses(this.parts.rights.clone()) => {}
                refusal = this.keep_covered() => {
                    tracing::warn!("Leastwise ended a sandboxed shell: {refusal}");
                }
            }
            this.closing.cancel();
            drop(serving);
            process.kill();
            ended.send_replace(Some(process.wait().await));
        });
        Ok(sandbox)
    }

    /// Whether the agent, as it is now, may run another command here.
    pub async fn is_usable(&self) -> bool {
        let Parts { gate: ShellGate { session, .. }, rights, basis, .. } = &self.parts;
        let (session, agent, rights) = (session.clone(), session.principal.agent(), rights.clone());
        let is_same = Arc::ptr_eq(&agent, basis);
        let check = move || session.check_again(&agent, &rights).is_ok();
        !self.closing.is_cancelled() && (is_same || spawn_blocking(check).await.unwrap_or(false))
    }

    pub async fn close(&self) -> Option<Ending> {
        self.closing.cancel();
        *self.ending.clone().wait_for(Option::is_some).await.ok()?
    }

    async fn keep_covered(&self) -> Refusal {
        let mut changes =
            Vec::from_iter(self.parts.watches.iter().map(|it| it.changes.subscribe()));
        if changes.is_empty() {
            return std::future::pending().await;
        }
        loop {
            drop(select_all(changes.iter_mut().map(|it| Box::pin(it.changed()))).await);
            let mut laid = self.laid.lock().await;
            if laid.versions.is_some()
                && let Err(refusal) = self.cover(&mut laid).await
            {
                return refusal;
            }
        }
    }

    async fn cover(&self, laid: &mut Laid) -> Result<(), Refusal> {
        let Parts { watches, projects, hidden, home, ignores, .. } = &self.parts;
        let versions: Option<Vec<u64>> = watches.iter().map(|it| *it.changes.borrow()).collect();
        let versions = versions.ok_or_else(|| {
            unavailable("Leastwise lost track of which files the shell must not read or change")
        })?;
        if laid.versions.as_ref() == Some(&versions) {
            return Ok(());
        }
        let (watches, projects, hidden) = (watches.clone(), projects.clone(), hidden.clone());
        let (home, ignores) = (home.clone(), ignores.clone());
        let planned = spawn_blocking(move || {
            let covers = covers(&watches, &projects, &hidden);
            let blanks = covers.iter().filter(|(_, cover)| matches!(cover, Cover::Blank(_)));
            let blanks = Vec::from_iter(blanks.map(|(path, _)| path.as_path()));
            (git::around_blanks(&home, &ignores, &blanks), covers)
        });
        let (files, covers) = planned.await.map_err(unavailable)?;
        self.shell.cover(covers).await.map_err(unavailable)?;
        laid.files.extend(files);
        laid.versions = Some(versions);
        Ok(())
    }

    /// With `is_only`, the sandbox ends with the command.
    pub async fn run(
        self: &Arc<Self>,
        (call, text): (String, String),
        given: Vec<(String, String)>,
        terminal: Terminal,
        stop: CancellationToken,
        is_only: bool,
    ) -> Result<CommandEnding, Refusal> {
        let Parts { gate, watches, .. } = &self.parts;
        let (session, mut told) = (&gate.session, Vec::new());
        gate.command.lock().clone_from(&call);
        let (all, principal) = (watches.clone(), session.principal.clone());
        let begin = move || all.iter().map(|watch| watch.begin(&principal, &call)).collect();
        let writing: Result<Vec<Writing>, _> = spawn_blocking(begin).await.map_err(unavailable)?;
        let mut writing = writing?;

        let files = {
            let mut laid = self.laid.lock().await;
            self.cover(&mut laid).await.inspect_err(|_| self.closing.cancel())?;
            std::mem::take(&mut laid.files).into_iter().collect()
        };
        let cwd = terminal.cwd.canonicalize().ok().filter(|cwd| self.shows(cwd));
        told.extend(
            (cwd.is_none() && !self.parts.projects.is_empty()).then(|| notes::OUT_OF_SIGHT.into()),
        );
        let mut env = environment::harmless(&terminal.env, &session.execution.state.redactor);
        let is_here = |path: &Path| path.canonicalize().ok() == cwd;
        if !env.iter().any(|(name, path)| name == "PWD" && is_here(path.as_ref())) {
            env.push(("PWD".into(), terminal.cwd.to_string_lossy().into()));
        }
        proxy::add(&mut env, self.parts.env.iter().cloned());
        env.extend(given);
        let command = ShellCommand { text, env, cwd: cwd.unwrap_or("/tmp".into()), files };
        let mut running = self.shell.run(&command, terminal.streams).await.map_err(unavailable)?;

        let ending = self.wait(&mut running, &stop, &mut told).await;
        if is_only || ending.is_none() {
            let limit = self.close().await.and_then(|ending| ending.limit);
            told.extend(ending.is_none().then(|| notes::ended(limit)));
        }
        let others_run = !is_only && ending.as_ref().is_some_and(|ending| ending.others_run);
        let settle = move || {
            writing.retain(|_| others_run);
            writing.iter_mut().for_each(Writing::end_command);
            writing
        };
        let writing = spawn_blocking(settle).await.map_err(unavailable)?;
        let complaints = stop.run_until_cancelled(running.flush()).await.unwrap_or_default();
        if others_run {
            let this = self.clone();
            session.execution.tasks.spawn(async move {
                running.all_ended().await;
                // The socket also closes just before the kernel kills what is left.
                if this.closing.is_cancelled() {
                    this.close().await;
                }
                drop(spawn_blocking(move || drop(writing)).await);
            });
        }

        told.extend(watches.iter().flat_map(|watch| watch.take_notes()));
        told.append(&mut gate.notes.lock());
        let exit_code = ending.as_ref().map_or(Ending::killed(None).exit_code, |it| it.exit_code);
        let writes = self.parts.projects.iter().any(|mount| mount.access == Access::Write);
        let met_a_cover = complaints.contains(&Complaint::Covered);
        told.extend((met_a_cover && writes).then(|| notes::READ_ONLY.into()));
        told.extend(complaints.contains(&Complaint::Rename).then(|| CANT_RENAME.into()));
        let is_shown = |cwd: &PathBuf| cwd.canonicalize().is_ok_and(|it| self.shows(&it));
        Ok(CommandEnding {
            exit_code,
            cwd: ending.and_then(|it| it.cwd).filter(is_shown),
            notes: told,
        })
    }

    async fn wait(
        &self,
        running: &mut Running,
        stop: &CancellationToken,
        told: &mut Vec<String>,
    ) -> Option<ShellEnding> {
        let timeout = self.parts.gate.session.resources.settings.timeout;
        tokio::select! {
            ending = running.wait() => return ending,
            () = stop.cancelled() => {}
            () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => {
                told.push(notes::ended(Some(Limit::Time)));
            }
        }
        running.kill().await;
        running.wait().await
    }

    fn shows(&self, path: &Path) -> bool {
        self.parts.projects.iter().any(|mount| path.starts_with(&mount.path))
            && !self.parts.hidden.iter().any(|hidden| path.starts_with(hidden))
    }
}

/// In the order in which they are laid: a folder before what lies in it.
fn covers(watches: &[Arc<Watch>], projects: &[Mount], hidden: &[PathBuf]) -> Vec<(PathBuf, Cover)> {
    let is_writable = |path: &Path| {
        let above = projects.iter().filter(|mount| path.starts_with(&mount.path));
        above
            .max_by_key(|it| it.path.as_os_str().len())
            .is_some_and(|it| it.access == Access::Write)
    };
    let mut all = BTreeMap::new();
    for (path, guard) in watches.iter().flat_map(|watch| watch.covers()) {
        let cover = match guard {
            Guard::Hidden if hidden.contains(&path) => Cover::Blank(Vec::new()),
            Guard::Hidden => Cover::Blank(git::tracked_in(&path)),
            Guard::ReadOnly => Cover::ReadOnly,
            Guard::Writable if is_writable(&path) => Cover::Writable,
            Guard::Writable => continue,
        };
        if !matches!(all.get(&path), Some(Cover::Blank(_))) {
            all.insert(path, cover);
        }
    }
    // These may also lie among the system's files, or in a toolchain. `/proc` is its own.
    let is_elsewhere =
        |path: &&PathBuf| !path.starts_with("/proc") && !is_writable(path) && path.exists();
    all.extend(
        hidden.iter().filter(is_elsewhere).map(|path| (path.clone(), Cover::Blank(Vec::new()))),
    );
    // Installers move the folders of what they unpack, and a blank moves with its folder.
    let is_pinned =
        |(path, cover): &(&PathBuf, &Cover)| **cover == Cover::ReadOnly || !names::is_built(path);
    let held = all
        .iter()
        .filter(is_pinned)
        .map(|(path, _)| path)
        .chain(projects.iter().map(|it| &it.path));
    let above = held.flat_map(|path| path.ancestors().skip(1));
    let is_movable =
        |folder: &&Path| is_writable(folder) && folder.parent().is_some_and(is_writable);
    let pins = BTreeSet::from_iter(above.filter(is_movable).map(Path::to_owned));
    pins.into_iter().map(|folder| (folder, Cover::Pin)).chain(all).collect()
}
