//! The protected files that honest work makes, and that may stay: what `git init`, `git clone` and
//! `git worktree add` leave. They stay writable, so they are judged again after every command.

use std::fs;
use std::path::{Path, PathBuf};

use leastwise_core::programs::git_config::{self, ConfigLine};

use super::names::REBASE_PLAN;
use crate::sandboxes::plain_file::{MAX_BYTES, bytes, text};

const MAX_COMPARED: usize = 1000;

/// By section, the settings that name no program and no other file.
#[rustfmt::skip]
const SETTINGS: &[(&str, &[&str])] = &[
    ("branch", &["description", "merge", "rebase", "remote"]),
    ("commit", &["gpgsign", "verbose"]),
    ("core", &[
        "autocrlf", "bare", "eol", "filemode", "ignorecase", "logallrefupdates", "precomposeunicode",
        "quotepath", "repositoryformatversion", "symlinks",
    ]),
    ("diff", &["algorithm", "renames"]),
    ("extensions", &["objectformat", "refstorage"]),
    ("fetch", &["prune"]),
    ("init", &["defaultbranch"]),
    ("merge", &["conflictstyle", "ff"]),
    ("pull", &["ff", "rebase"]),
    ("push", &["autosetupremote", "default"]),
    ("rebase", &["autosquash", "autostash"]),
    ("remote", &["fetch", "mirror", "partialclonefilter", "promisor", "tagopt", "url"]),
    ("user", &["email", "name"]),
];

pub fn is_harmless_setting(ConfigLine { section, key, value }: &ConfigLine) -> bool {
    // `helper::address` runs a program.
    let runs = value.starts_with('-') || value.contains("::");
    !runs && SETTINGS.iter().any(|(name, keys)| name == section && keys.contains(&key.as_str()))
}

/// `top` is the mount that `path` lies in.
pub fn is_harmless(path: &Path, top: &Path) -> bool {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return false };
    let in_git = folder.iter().any(|part| part == ".git") || folder.join("HEAD").exists();
    match name.to_str().unwrap_or_default() {
        ".git" => main_worktree(path).is_some(),
        "HEAD" => ["config", "config.worktree", "commondir", "hooks"]
            .map(|name| folder.join(name))
            .iter()
            .all(|it| it.symlink_metadata().is_err() || is_harmless(it, top)),
        "config" if in_git => {
            text(path).is_some_and(|it| git_config::parse(&it).iter().all(is_harmless_setting))
        }
        "hooks" if in_git => holds_only(path, |name| name.ends_with(".sample")),
        "info" if in_git => holds_only(path, |name| ["exclude", "refs"].contains(&name)),
        "branches" | "remotes" if in_git => holds_only(path, |_| false),
        "commondir" if in_git => {
            is_worktree_folder(folder) && text(path).is_some_and(|it| it == "../..\n")
        }
        "gitdir" if in_git => is_worktree_folder(folder) && text(path).is_some(),
        REBASE_PLAN => text(path).is_some_and(|plan| {
            !plan.lines().any(|line| matches!(line.split_whitespace().next(), Some("x" | "exec")))
        }),
        _ => original(path, top).is_some_and(|it| is_copy(path, &it, &mut MAX_COMPARED.clone())),
    }
}

fn is_worktree_folder(folder: &Path) -> bool {
    folder.parent().is_some_and(|above| above.ends_with(".git/worktrees"))
}

/// For the `.git` file of a linked working tree. Its git folder is then guarded by its names.
fn main_worktree(file: &Path) -> Option<PathBuf> {
    let line = text(file)?;
    let folder = Path::new(line.strip_prefix("gitdir: ")?.strip_suffix('\n')?);
    let is_real = folder.canonicalize().ok()? == folder && is_worktree_folder(folder);
    let points_back = Path::new(text(&folder.join("gitdir"))?.trim_end()) == file;
    Some(folder.ancestors().nth(3).filter(|_| is_real && points_back)?.into())
}

/// The same file in the main working tree, for one in a linked tree.
fn original(path: &Path, top: &Path) -> Option<PathBuf> {
    let mut folders = path.ancestors().skip(1).take_while(|it| *it != top);
    let worktree = folders.find(|it| it.join(".git").exists())?;
    let main = main_worktree(&worktree.join(".git")).filter(|it| it == top)?;
    Some(main.join(path.strip_prefix(worktree).ok()?))
}

fn is_copy(path: &Path, original: &Path, budget: &mut usize) -> bool {
    let (Ok(file), Some(left)) = (path.symlink_metadata(), budget.checked_sub(1)) else {
        return false;
    };
    *budget = left;
    if file.is_dir() {
        return fs::read_dir(path).is_ok_and(|mut entries| {
            entries.all(|it| {
                it.is_ok_and(|it| is_copy(&it.path(), &original.join(it.file_name()), budget))
            })
        });
    }
    bytes(path, MAX_BYTES).is_some_and(|copy| bytes(original, MAX_BYTES) == Some(copy))
}

fn holds_only(folder: &Path, is_fine: impl Fn(&str) -> bool) -> bool {
    // Nothing beneath this folder is judged, so a folder in it could hold a repository.
    let is_fine = |entry: fs::DirEntry| {
        entry.file_type().is_ok_and(|it| it.is_file())
            && entry.file_name().to_str().is_some_and(&is_fine)
    };
    folder.symlink_metadata().is_ok_and(|it| it.is_dir())
        && fs::read_dir(folder).is_ok_and(|mut entries| entries.all(|it| it.is_ok_and(is_fine)))
}
