//! The git folder of a linked working tree or a submodule. It lies outside the tree, which is of no
//! use to git without it.

use std::fs;
use std::path::{Component, Path, PathBuf};

use leastwise_core::calls::exceptions::Exceptions;
use leastwise_core::policy::sandbox::Mount;
use leastwise_core::programs::{git, git_config};

use super::plain_file::text;
use crate::base::disk::LocalDisk;

/// A mount like its tree's, for each such tree among `given`. Where the table, which is `named`,
/// has a mount for the folder, that mount decides.
pub fn of(given: &[Mount], named: &[Mount], except: &Exceptions, hidden: &[PathBuf]) -> Vec<Mount> {
    let mut found = Vec::<Mount>::new();
    for tree in given {
        let file = Path::new(&tree.path).join(".git");
        let Some((own, shared)) = folders(&file) else { continue };
        let mut mounts = given.iter().chain(named).chain(&found);
        let is_mounted =
            own.starts_with(&tree.path) || mounts.any(|it| shared.starts_with(&it.path));
        // What the tree excepts of `.git` would not be hidden under the folder's other name.
        let entries = fs::read_dir(&shared).into_iter().flatten().flatten();
        let mut names = entries.map(|entry| file.join(entry.file_name())).chain([shared.clone()]);
        let is_kept_out = names.any(|path| except.hides(&path))
            || hidden.iter().any(|above| shared.starts_with(above));
        if !is_mounted && !is_kept_out && !holds_a_tree(&shared) {
            found.push(Mount::new(shared.to_string_lossy().into(), tree.access));
        }
    }
    found
}

/// The tree's own git folder, and the repository's. Anyone can write a `.git` file, so they must
/// lie as git lays them, and name this tree in their turn.
fn folders(file: &Path) -> Option<(PathBuf, PathBuf)> {
    text(file)?;
    let tree = file.parent()?;
    let folders = git::git_folders(&tree.to_string_lossy(), &LocalDisk);
    let (own, shared) = (Path::new(folders.first()?), Path::new(folders.last()?));
    let is_linked = own.parent() == Some(&shared.join("worktrees"))
        && text(&own.join("gitdir")).is_some_and(|it| named(own, &it) == file);
    let settings = git_config::parse(&text(&own.join("config")).unwrap_or_default());
    let is_submodule = own == shared
        && own.ancestors().skip(1).any(|above| above.ends_with("modules"))
        && settings.iter().any(|line| line.key == "worktree" && named(own, &line.value) == tree);
    let is_repository = shared.join("HEAD").is_file() && shared.join("objects").is_dir();
    (is_repository && (is_linked || is_submodule)).then(|| (own.into(), shared.into()))
}

/// A bare repository often does, and their files are no part of its history.
fn holds_a_tree(shared: &Path) -> bool {
    let entries = fs::read_dir(shared.join("worktrees")).into_iter().flatten().flatten();
    let is_inside = |own: PathBuf| {
        text(&own.join("gitdir")).is_some_and(|it| named(&own, &it).starts_with(shared))
    };
    entries.map(|entry| entry.path()).any(is_inside)
}

/// The path that a git folder gives. Git writes one with no link in it, and none is followed, since
/// code could put a link to its own mount in the place of a deeper tree.
fn named(own: &Path, text: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for part in own.join(text.trim()).components() {
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}
