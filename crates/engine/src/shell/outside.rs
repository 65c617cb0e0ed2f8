//! Running the user's own programs outside the sandbox, and never one that an agent could write.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use leastwise_core::constraint::path::may_be_within;
use leastwise_core::policy::Policy;
use leastwise_core::policy::rule::Rule;
use leastwise_core::policy::sandbox::MOUNT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

pub(super) struct Outside {
    /// Where any agent of the policy may write.
    writable: BTreeSet<String>,
}

impl Outside {
    pub fn new(policy: &Policy) -> Self {
        let writes = |rule: &&Rule| {
            rule.tools.names.iter().any(|name| match name.as_str() {
                MOUNT => (rule.args.iter().flat_map(|(_, each)| each.one_of.iter().flatten()))
                    .any(|access| access == "write"),
                name => !policy.tool(name).is_ok_and(|(_, tool)| tool.is_read()),
            })
        };
        let rules = policy.roles.values().flat_map(|role| &role.own).map(|it| &*it.rule);
        let constraints = rules.filter(writes).flat_map(|rule| {
            rule.args.iter().map(|(_, each)| each).chain(rule.kinds.iter().map(|(_, each)| each))
        });
        Self { writable: constraints.flat_map(|it| it.under.iter().flatten()).cloned().collect() }
    }

    /// Whether a shell in `cwd` would take this program from where no agent writes.
    pub fn is_users_program(&self, name: &str, path: &OsString, cwd: &Path) -> bool {
        let folders = Vec::from_iter(std::env::split_paths(path));
        let mut places = folders.iter().map(|folder| cwd.join(folder).join(name));
        let is_there = |file: &PathBuf| file.symlink_metadata().is_ok();
        // A shell passes over a file that it can't run, so each one of that name counts.
        places.clone().any(|file| is_there(&file))
            && places.all(|file| !is_there(&file) || self.is_users(&file))
    }

    fn is_users(&self, path: &Path) -> bool {
        let is_safe = |path: &Path| {
            let path = path.to_string_lossy();
            !self.writable.iter().any(|root| may_be_within(&path, root))
        };
        let resolved = [path.parent().unwrap_or(path), path].map(Path::canonicalize);
        path.is_absolute()
            && is_safe(path)
            && resolved.iter().all(|it| it.as_deref().is_ok_and(is_safe))
    }

    /// It starts in no repository, and finds programs only in the user's own folders.
    pub fn command(&self, name: &str) -> Option<Command> {
        let mut folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH")?));
        folders.retain(|folder| self.is_users(folder));
        let mut files = folders.iter().map(|folder| folder.join(name));
        let mut command = crate::base::open_files::command(
            files.find(|file| file.is_file() && self.is_users(file))?,
        );
        command
            .env("PATH", std::env::join_paths(&folders).ok()?)
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", ""), ("GCM_INTERACTIVE", "never")])
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        Some(command)
    }
}

/// What a command prints, if it succeeds in time.
pub(super) async fn output(command: &mut Command, input: &str, wait: Duration) -> Option<String> {
    let mut child = command.spawn().ok()?;
    let run = async {
        // It may end without reading.
        drop(child.stdin.take()?.write_all(input.as_bytes()).await);
        let mut text = String::new();
        child.stdout.take()?.take(MAX_OUTPUT_BYTES).read_to_string(&mut text).await.ok()?;
        let is_whole = (text.len() as u64) < MAX_OUTPUT_BYTES;
        (child.wait().await.ok()?.success() && is_whole).then_some(text)
    };
    tokio::time::timeout(wait, run).await.ok()?
}
