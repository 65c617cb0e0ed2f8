//! With no sandbox: whether a command plainly only reads what the agent's mounts would show.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use leastwise_core::Disk;
use leastwise_core::constraint::path::may_be_within;
use leastwise_core::programs::git::Repository;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_review::command::{self, Read};

use super::AdmittedCommand;
use super::git::{self, Setting, Settings};
use super::outside::Outside;
use super::plan::{Plan, mount};
use super::widening::secrets_at;
use crate::Engine;
use crate::agents::Principal;
use crate::base::disk::LocalDisk;
use crate::execution::Terminal;
use crate::sandboxes::excepted;

/// Each is a call of its own.
const MAX_PATHS: usize = 32;

/// The settings that a repository may have, by their section and last word. None runs anything.
#[rustfmt::skip]
const HARMLESS_SETTINGS: &[&str] = &[
    "branch.merge", "branch.pushremote", "branch.rebase", "branch.remote",
    "branch.vscode-merge-base", "core.autocrlf", "core.bare", "core.filemode", "core.hookspath",
    "core.ignorecase", "core.logallrefupdates", "core.precomposeunicode",
    "core.repositoryformatversion", "core.symlinks", "pull.rebase", "remote.fetch",
    "remote.gh-resolved", "remote.pushurl", "remote.url", "user.email", "user.name",
];
/// Even the user's own can name a program in the project.
const RUNNING_SETTINGS: [&str; 4] =
    ["core.fsmonitor", "diff.external", "log.showsignature", "hook."];

pub(super) struct PlainRead {
    /// They are still to be decided.
    pub paths: BTreeSet<String>,
    programs: Vec<String>,
    folder: PathBuf,
}

impl Engine {
    /// Refuses to let a plain read start in another place than it was judged for. A client may not
    /// tell its hook the folder, and its shell can have another `PATH`.
    pub fn check_start(
        &self,
        admitted: &AdmittedCommand,
        terminal: &Terminal,
    ) -> Result<(), Refusal> {
        let Plan::ReadOnly(PlainRead { programs, folder, .. }) = &admitted.plan else {
            return Ok(());
        };
        let path = terminal.env.iter().find(|(name, _)| name == "PATH").map(|(_, it)| it.into());
        let (outside, path) = (Outside::new(self.policy()), path.unwrap_or_default());
        let mut programs = programs.iter().map(String::as_str).chain(["bash"]);
        let hint = if folder.canonicalize().ok().is_none_or(|it| it != terminal.cwd) {
            "with no sandbox, name no working folder for a command: put the path in its arguments"
        } else if !programs.all(|name| outside.is_users_program(name, &path, folder)) {
            "start it with the line `# leastwise: unconfined` to ask the user"
        } else {
            return Ok(());
        };
        let reason = "the command was allowed as read-only, but would now run in another folder, \
                      or run other programs, than were checked";
        Err(Refusal::new(Code::BadArgument, reason).with_hint(hint))
    }

    /// What a command reads, if that is all that it does.
    pub(super) async fn plain_read(
        &self,
        principal: &Principal,
        command: &str,
        cwd: &Path,
    ) -> Option<PlainRead> {
        let found = command::read_only(command).filter(|it| it.reads.len() <= MAX_PATHS)?;
        let outside = Outside::new(self.policy());
        let path = std::env::var_os("PATH")?;
        if !found.programs.iter().all(|name| outside.is_users_program(name, &path, cwd)) {
            return None;
        }
        let mut paths = BTreeSet::new();
        for read in &found.reads {
            let path = match read {
                Read::File(path) | Read::Entries(path) | Read::Names(path) | Read::Tree(path) => {
                    cwd.join(path)
                }
                Read::Repository => self.quiet_repository(&outside, cwd).await?,
            };
            let path = LocalDisk.resolve(path.to_str()?).ok()?;
            let is_plain = self.shows_nothing_hidden(principal, read, &path).await?;
            paths.insert(is_plain.then_some(path)?);
        }
        Some(PlainRead { paths, programs: found.programs, folder: cwd.into() })
    }

    async fn shows_nothing_hidden(
        &self,
        principal: &Principal,
        read: &Read,
        path: &str,
    ) -> Option<bool> {
        let examined = self.agents.examine(&principal.agent(), mount(path, "read"));
        let exceptions = examined.exceptions().ok().filter(|_| examined.refusal().is_none())?;
        let file = Path::new(path).metadata().ok()?;
        if exceptions.hides(Path::new(path)) || !secrets_at(path).is_empty() {
            return Some(false);
        }
        let reads_text = match read {
            Read::Entries(_) | Read::Repository => return Some(true),
            Read::Names(_) => false,
            Read::Tree(_) if file.is_dir() => true,
            // Its other name may be an excepted one.
            Read::File(_) | Read::Tree(_) => return Some(file.is_file() && file.nlink() == 1),
        };
        let top = [PathBuf::from(path)];
        let search = tokio::task::spawn_blocking(move || excepted::find(&top, &exceptions));
        let mut hidden = search.await.ok()?.ok()?;
        let keys = self.state.keys.current().ok()?;
        let protected = self.policy().protected.iter().chain(&keys.files);
        hidden.extend(protected.filter(|it| may_be_within(it, path)).map(PathBuf::from));
        Some(!hidden.iter().any(|it| if reads_text { it.exists() } else { it.is_dir() }))
    }

    /// The top of the working tree, if git would run no other program to read it.
    async fn quiet_repository(&self, outside: &Outside, cwd: &Path) -> Option<PathBuf> {
        let is_quiet = |Setting { is_local, key, .. }: &Setting| match is_local {
            true => (key.split_once('.').zip(key.rsplit_once('.'))).is_some_and(|(first, last)| {
                HARMLESS_SETTINGS.contains(&format!("{}.{}", first.0, last.1).as_str())
            }),
            false => !RUNNING_SETTINGS.iter().any(|start| key.starts_with(start)),
        };
        if !Settings::read(outside, cwd).await?.0.iter().all(is_quiet) {
            return None;
        }
        let top = git::ask(outside, cwd, &["rev-parse", "--show-toplevel"]).await?;
        let repository =
            Repository::read(Some(&top), &self.policy().startup(&LocalDisk).git, &LocalDisk);
        // Each submodule has settings and hooks of its own.
        let is_alone = !LocalDisk.exists(&format!("{top}/.gitmodules"));
        let runs = repository.runs(&["post-index-change".into()], &LocalDisk);
        (is_alone && runs.is_none()).then(|| top.into())
    }
}
