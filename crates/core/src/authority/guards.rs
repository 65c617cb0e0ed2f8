//! What keeps part of a mount from a sandbox: another mount inside a `write` one, or a hidden path.

use std::path::{Path, PathBuf};

use crate::policy::sandbox::{Access, Mount};
use crate::refusal::{Code, Refusal};

pub struct Guards {
    /// The mounts of each `sandbox` table that binds the agent.
    pub tables: Vec<Vec<Mount>>,
    pub hidden: Vec<PathBuf>,
}

impl Guards {
    /// Refuses a `write` mount if, among the `given` ones, it would open a guarded path.
    pub fn check_write(&self, mount: &Mount, given: &[Mount]) -> Result<(), Refusal> {
        // Each of the other `write` mounts answers for what it opens.
        let counts = |other: &&Mount| other.access != Access::Write || other.path == mount.path;
        let given = Vec::from_iter(given.iter().filter(counts).cloned());
        let opens = |table: &Vec<Mount>| {
            let inner = table.iter().filter(|inner| holds(mount, &inner.path));
            inner.chain([mount]).any(|Mount { path, .. }| {
                is_guarded(table, path) && is_writable(&given, path) && !covers(&self.hidden, path)
            })
        };
        match mount.access == Access::Write && self.tables.iter().any(opens) {
            true => Err(Refusal::new(Code::NotAllowed, "the mount would open a read-only path")
                .with_hint("a read-only mount inside this one is missing")),
            false => Ok(()),
        }
    }

    /// Refuses a mount that shows a path which is hidden now, and was not at the launch.
    pub fn check_shown(&self, mount: &Mount, at_launch: &[PathBuf]) -> Result<(), Refusal> {
        match self.hidden.iter().any(|path| holds(mount, path) && !covers(at_launch, path)) {
            true => {
                Err(Refusal::new(Code::ProtectedPath, "the mount shows a newly protected path"))
            }
            false => Ok(()),
        }
    }
}

fn holds(mount: &Mount, path: impl AsRef<Path>) -> bool {
    path.as_ref().starts_with(&mount.path)
}

fn covers(hidden: &[PathBuf], path: impl AsRef<Path>) -> bool {
    hidden.iter().any(|above| path.as_ref().starts_with(above))
}

/// The innermost mount decides, and of two at one path the later.
fn is_writable(mounts: &[Mount], path: &str) -> bool {
    let above = mounts.iter().filter(|mount| holds(mount, path));
    above.max_by_key(|mount| mount.path.len()).is_some_and(|mount| mount.access == Access::Write)
}

fn is_guarded(table: &[Mount], path: &str) -> bool {
    !is_writable(table, path)
        && table.iter().any(|outer| outer.access == Access::Write && holds(outer, path))
}
