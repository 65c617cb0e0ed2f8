//! Files that make things run, which `under` doesn't vouch for.

mod names;

use std::collections::BTreeSet;
use std::path::Path;

use crate::policy::{Policy, Tool};
use crate::programs::git::{self, Repository};
use crate::programs::{Load, join};
use crate::{Disk, FileKind};
use names::{ENVIRONMENT_FOLDERS, EXTENSIONS, HARMLESS, NAMES, SETTINGS, STEMS, TOOLS};

/// Whether writing `path`, which lies in the permitted folder `root`, could make something run.
pub(crate) fn is_runnable(
    path: &str,
    root: &str,
    tool: &Tool,
    policy: &Policy,
    disk: &dyn Disk,
) -> bool {
    // A git tool doesn't change the files that it is given, and only the host knows where a
    // relative path leads.
    let writes = !tool.is_read() && tool.git.is_none() && path.starts_with('/');
    is_named(path, root)
        || writes
            && (is_in_installation(path, root, tool.moves, disk)
                || is_pointed_at(path, root, tool.moves, policy, disk))
}

/// Whether a path makes things run by its name, or by that of a folder between it and `root`.
pub fn is_named(path: &str, root: &str) -> bool {
    let path = Path::new(path);
    let inside = path.strip_prefix(root).unwrap_or(path).to_string_lossy().to_lowercase();
    // Claude Code keeps working trees of the project there.
    let inside = inside.strip_prefix(".claude/worktrees/").unwrap_or(&inside);
    let (folders, name) = inside.rsplit_once('/').unwrap_or(("", inside));
    path.iter().any(|part| part.eq_ignore_ascii_case(".git"))
        || folders.split('/').any(runs)
        // With a `HEAD`, git can take a plain folder for a repository, and obey its `config`.
        || name == "head"
        || runs(name) && !is_harmless(name)
}

pub fn is_harmless(name: &str) -> bool {
    HARMLESS.contains(&name)
}

fn runs(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    let is_for =
        |tool: &&str| name.strip_prefix(tool).is_some_and(|it| it.starts_with(['.', '-', '_']));
    name.starts_with('.')
        || NAMES.contains(&name)
        || STEMS.contains(&stem)
        || name.starts_with("jenkinsfile")
        || name.ends_with(".gitlab-ci.yml")
        || EXTENSIONS.contains(&extension)
        || SETTINGS.contains(&extension) && TOOLS.iter().any(is_for)
}

/// Whether a path lies in a Python environment or a bare repository, which can have any name.
pub fn is_in_installation(path: &str, root: &str, moves: bool, disk: &dyn Disk) -> bool {
    let mut below: Option<&str> = None;
    let folders = Path::new(path).ancestors().take_while(|folder| folder.starts_with(root));
    folders.filter_map(Path::to_str).any(|folder| {
        let holds = |name| disk.kind(&join(folder, name));
        let is_loaded = match std::mem::replace(&mut below, folder.rsplit('/').next()) {
            Some(name) => ENVIRONMENT_FOLDERS.contains(&name.to_lowercase().as_str()),
            None => moves,
        };
        is_loaded && holds("pyvenv.cfg").or_else(|| holds("conda-meta")).is_some()
            || holds("HEAD").is_some() && holds("objects") == Some(FileKind::Folder)
    })
}

fn is_pointed_at(path: &str, root: &str, moves: bool, policy: &Policy, disk: &dyn Disk) -> bool {
    let covers = |load: &Load| load.covers(path, moves, disk);
    policy.startup(disk).loads.values().flatten().any(covers)
        || pointed_at(path, root, policy, disk).is_none_or(|loads| loads.iter().any(covers))
}

/// What is pointed at by the repositories around a path, by those that the policy names, and by
/// links such as `.husky` at the top of these or of `root`. `None` if that could be anything.
pub fn pointed_at(path: &str, root: &str, policy: &Policy, disk: &dyn Disk) -> Option<Vec<Load>> {
    let startup = policy.startup(disk);
    let named = startup.repositories.iter().filter_map(|it| git::worktrees(it, disk).next());
    let worktrees: BTreeSet<&str> = git::worktrees(path, disk).chain(named).collect();
    let mut loads = Vec::new();
    for worktree in worktrees.iter().copied().map(Some).chain(worktrees.is_empty().then_some(None))
    {
        let repository = Repository::read(worktree, &startup.git, disk);
        loads.extend((!repository.is_unreadable).then_some(repository.loads)?);
    }
    for folder in worktrees.iter().copied().chain((!worktrees.contains(root)).then_some(root)) {
        let links = disk.entries(folder).into_iter().filter(|entry| entry.is_link);
        let links = links.map(|link| join(folder, &link.name)).filter(|it| is_named(it, folder));
        let targets = links.filter_map(|link| disk.resolve(&link).ok());
        loads.extend(targets.filter(|target| !Path::new(root).starts_with(target)).map(Load::Tree));
    }
    Some(loads)
}
