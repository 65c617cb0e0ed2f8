//! What a role's git tools would run, show or replace.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{Command, Stdio};

use leastwise_core::Disk;
use leastwise_core::policy::rule::server_of;
use leastwise_core::programs::git::{CHECKOUT_HOOK, Repository};
use leastwise_core::programs::join;
use leastwise_core::trust::runnable;
use leastwise_engine::base::disk::LocalDisk;

use super::{Danger, Finding, Inspection, Use, listed, mounts};

impl Inspection<'_> {
    pub(super) fn repositories(&mut self) {
        let mut tracked = BTreeMap::new();
        for each in &self.uses {
            let Some(git) = &each.tool.git else { continue };
            let folders = git.folders(&each.written.rule, each.tool);
            let worktrees: Vec<String> = folders.iter().flat_map(|it| worktrees(it)).collect();
            let is_known = !folders.is_empty() && each.written.params.is_empty();
            let hooks = self.hooks(each, &git.hooks, &worktrees, is_known);
            let checkout = git.hooks.iter().any(|hook| hook == CHECKOUT_HOOK);
            let replaced = checkout.then(|| self.replaced_policy(each, &worktrees)).flatten();
            let shown = self.shown_files(each, &worktrees, &mut tracked);
            self.found.extend([hooks, replaced, shown].into_iter().flatten());
        }
    }

    /// Unless `is_known`, the repository is chosen in the run, and may have any hook.
    fn hooks(
        &self,
        each: &Use,
        hooks: &[String],
        worktrees: &[String],
        is_known: bool,
    ) -> Option<Finding> {
        let (role, name) = (self.role, each.name);
        let user = &self.policy.startup(&LocalDisk).git;
        let sandbox = self.policy.servers.get(server_of(name))?.sandbox();
        let live = worktrees.iter().find_map(|worktree| {
            let repository = Repository::read(Some(worktree), user, &LocalDisk);
            let why = repository.runs(hooks, &LocalDisk)?;
            let folders = repository.hook_folders.iter().chain(&repository.git_folders);
            let is_planted = |sandbox| folders.clone().any(|it| mounts::can_write(sandbox, it));
            sandbox.is_none_or(is_planted).then(|| (listed([worktree.clone()].into()), why))
        });
        // Nearly every tool can set off this hook, and nearly no repository has it.
        let is_likely = hooks.iter().any(|hook| hook != "post-index-change");
        let unknown = (!is_known && is_likely && sandbox.is_none())
            .then(|| ("any repository".into(), "git runs the hooks that it finds there".into()));
        let (repository, why) = live.or(unknown)?;
        let is_free = each.is_free();
        let (how, fix) = match sandbox {
            Some(_) => (
                "in a sandbox that can write the repository's hooks and settings",
                "remove the server's `sandbox`, so that the call asks, or move this rule to `ask`",
            ),
            None if is_free => ("on the host, with no approval", "remove `tainted` from this rule"),
            None => ("on the host, so it asks once the agent has read untrusted text", ""),
        };
        Some(self.finding(Danger {
            kind: "runs_hooks",
            subject: name,
            place: &each.written.location,
            tools: vec![name],
            message: format!("{name} runs a repository's code {how}"),
            path: vec![format!("{role} calls {name} in {repository}"), why],
            fix: fix.into(),
            guarded: each.written.rule.ask || sandbox.is_none() && !is_free,
        }))
    }

    fn replaced_policy(&self, each: &Use, worktrees: &[String]) -> Option<Finding> {
        let (role, name) = (self.role, each.name);
        worktrees.iter().find(|worktree| Path::new(&self.policy.base).starts_with(worktree))?;
        Some(self.finding(Danger {
            kind: "checkout_policy",
            subject: name,
            place: &each.written.location,
            tools: vec![name],
            message: format!("{name} can replace the policy, which lies in the repository"),
            path: vec![
                format!("{role} checks out a branch that has another policy"),
                "Leastwise uses that policy at its next start or reload".into(),
            ],
            fix:
                "remove `tainted` from this rule, or keep the policy outside the repository".into(),
            guarded: !each.is_free(),
        }))
    }

    /// `tracked` keeps each repository's files, so that git is asked once.
    fn shown_files(
        &self,
        each: &Use,
        worktrees: &[String],
        tracked: &mut BTreeMap<String, Vec<String>>,
    ) -> Option<Finding> {
        let readers = self.uses.iter().filter(|it| it.tool.is_read());
        let mut excepting: Vec<_> = readers.flat_map(Use::on_paths).collect();
        excepting.retain(|each| each.except.is_some());
        if excepting.is_empty() || !each.tool.is_read() || !each.tool.recursive {
            return None;
        }
        let mut shown = BTreeSet::new();
        for worktree in worktrees {
            shown.extend(
                tracked
                    .entry(worktree.clone())
                    .or_insert_with(|| {
                        let mut files = tracked_files(worktree);
                        files.retain(|file| {
                            !file.rsplit('/').next().is_some_and(runnable::is_harmless)
                        });
                        files.retain(|file| excepting.iter().any(|each| each.excepts(file)));
                        files
                    })
                    .clone(),
            );
        }
        let (role, server) = (self.role, server_of(each.name));
        let showing = self
            .uses
            .iter()
            .filter(|it| server_of(it.name) == server && it.tool.is_read() && it.tool.recursive);
        shown.first()?;
        Some(self.finding(Danger {
            kind: "tracked_except",
            subject: server,
            place: &each.written.location,
            tools: showing.map(|it| it.name).collect(),
            message: format!(
                "git tracks a file that {role} may not read, so a commit or a diff \
                shows it"
            ),
            path: vec![
                format!("git tracks {}", listed(shown)),
                format!("{role} reads it through {server}"),
            ],
            fix: format!(
                "untrack it with `git rm --cached` and change its secrets, since old \
                commits keep them; or add the tools that show commits to `deny` of roles.{role}"
            ),
            guarded: false,
        }))
    }
}

/// The folder, if it is a working tree, and those directly in it.
pub fn worktrees(folder: &str) -> Vec<String> {
    let inner = LocalDisk.entries(folder).into_iter().map(|entry| join(folder, &entry.name));
    let folders = [folder.to_owned()].into_iter().chain(inner);
    folders.filter(|it| LocalDisk.kind(&join(it, ".git")).is_some()).collect()
}

/// A file monitor and a fetch of missing objects are the only programs that this command can start.
pub fn tracked_files(worktree: &str) -> Vec<String> {
    let mut git = Command::new("git");
    git.args(["-C", worktree, "-c", "core.fsmonitor=", "ls-files", "-z"]).env_clear();
    git.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.envs([("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "")]).stdin(Stdio::null());
    let Some(output) = git.output().ok().filter(|output| output.status.success()) else {
        let repository = listed([worktree.to_owned()].into());
        tracing::warn!(
            "git can't list the files of {repository}, so it is unknown whether git tracks a file \
             that an `except` excludes"
        );
        return Vec::new();
    };
    let names = String::from_utf8_lossy(&output.stdout);
    names.split_terminator('\0').map(|name| join(worktree, name)).collect()
}
