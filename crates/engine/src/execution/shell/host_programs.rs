//! The programs that a client starts outside the sandbox. They can lie in the project, as in an
//! activated `.venv`, and no command may then write them.

use std::env;
use std::path::{Path, PathBuf};

use crate::base::disk;

/// What the clients, their launchers and their scripts look for on `PATH`.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "claude", "codex", "gemini", "leastwise", "opencode",
    "awk", "bash", "bwrap", "cat", "cut", "env", "getconf", "getopt", "gh", "git", "grep", "head",
    "id", "node", "ps", "rg", "sed", "sh", "ssh", "tr", "uname", "zsh",
];

/// This program, and each place where `PATH` has or could have one of the others.
pub fn all() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    let folders = folders.filter_map(|folder| disk::resolve(&folder).ok());
    let in_folder = |folder: String| NAMES.iter().map(move |name| Path::new(&folder).join(name));
    folders.flat_map(in_folder).chain(own()).collect()
}

/// After an upgrade, the next hook starts the file that has taken this program's place.
fn own() -> Option<PathBuf> {
    let path = env::current_exe().ok()?;
    let replaced = path.to_str().and_then(|it| it.strip_suffix(" (deleted)"));
    Some(replaced.map_or(path.clone(), PathBuf::from))
}
