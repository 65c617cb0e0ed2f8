//! What a role's mounts show, and let its code write.

use std::collections::BTreeSet;
use std::path::Path;

use leastwise_core::Disk;
use leastwise_core::constraint::Constraint;
use leastwise_core::policy::Role;
use leastwise_core::policy::rule::server_of;
use leastwise_core::policy::sandbox::{Access, EXEC, Mount, Sandbox};
use leastwise_core::programs::{Load, join};
use leastwise_core::trust::runnable;
use leastwise_engine::base::disk::LocalDisk;

use super::{Danger, Inspection, Use, describe, listed, reaches};

impl Inspection<'_> {
    /// `everyone` is what all roles use.
    pub(super) fn mounts(&mut self, everyone: &[Use]) {
        let (role, mounts) = (self.role, &self.sandbox.mounts);
        let shown = mounts.iter().find_map(|mount| {
            let mut users = everyone.iter().filter(|it| !it.name.starts_with("sandbox:"));
            users.find_map(|each| Some((mount, each, unhidden(mount, each)?)))
        });
        if let Some((mount, each, globs)) = shown {
            let path = listed([mount.path.clone()].into());
            self.found.push(
                self.finding(Danger {
                    kind: "mount_except",
                    subject: "sandbox",
                    place: self.place,
                    tools: Vec::new(),
                    message: format!(
                        "the sandbox of {role} mounts files that a rule's `except` excludes"
                    ),
                    path: vec![
                        format!("the rule at {} excepts {}", each.written.location, listed(globs)),
                        format!("{role} mounts {path}"),
                    ],
                    fix: "give the mount the same `except`, as in { path = \"project\", except = \
                    [\".env\"] }"
                        .into(),
                    guarded: false,
                }),
            );
        }

        if self.mounts_only_for_shell() {
            return;
        }
        let written = mounts.iter().filter(|mount| mount.access == Access::Write);
        let mut places: BTreeSet<_> =
            written.flat_map(|mount| self.runnable_in(&mount.path)).collect();
        // A folder that a run chooses can't be looked into. Git tools show that it is a repository.
        let chosen =
            everyone.iter().filter(|it| it.tool.git.is_some() && !it.written.params.is_empty());
        if chosen.flat_map(Use::roots).any(|root| can_write(&self.sandbox, &join(root, ".git"))) {
            places.insert("the `.git` of a run's repository".into());
        }
        if !places.is_empty() {
            self.found.push(
                self.finding(Danger {
                    kind: "mount_runs",
                    subject: "sandbox",
                    place: self.place,
                    tools: Vec::new(),
                    message: format!(
                        "the code of {role} can write files that make things run on the host"
                    ),
                    path: vec![format!("{role} writes {} through a mount", listed(places))],
                    fix:
                        "list the folder under `overlay`, which keeps writes off the host, and use \
                        `write` only for a folder of results"
                            .into(),
                    guarded: false,
                }),
            );
        }
    }

    /// A coding client's shell is kept from the files that make things run. Other code isn't.
    fn mounts_only_for_shell(&self) -> bool {
        let is_clients = |each: &Use| {
            let server = self.policy.servers.get(server_of(each.name));
            server.is_some_and(|it| it.is_host() && !it.protected.is_empty())
        };
        self.uses.iter().any(is_clients)
            && !self.uses.iter().any(|each| each.name == EXEC)
            && !self.policy.roles.get(self.role).is_some_and(Role::has_command)
    }

    /// What makes things run at the top of a folder, or is pointed at anywhere in it.
    fn runnable_in(&self, folder: &str) -> Vec<String> {
        let may_write = |path: &str| can_write(&self.sandbox, path);
        let entries = LocalDisk.entries(folder).into_iter().map(|it| join(folder, &it.name));
        let named = entries.filter(|path| {
            runnable::is_named(path, folder)
                || runnable::is_in_installation(path, folder, true, &LocalDisk)
        });
        let loads = self.pointed_at(folder).into_iter().filter(|it| reaches(it, folder, may_write));
        let mut found: Vec<_> = named.filter(|path| may_write(path)).collect();
        let unlisted = |it: &_| !runnable::is_named(Load::path(it), folder) || found.is_empty();
        let loads: Vec<_> = loads.filter(unlisted).map(|load| describe(&load)).collect();
        found.extend(loads);
        found
    }
}

/// Whether confined code can change a path on the host. The innermost mount decides.
pub(super) fn can_write(sandbox: &Sandbox, path: &str) -> bool {
    let around = sandbox.mounts.iter().filter(|mount| Path::new(path).starts_with(&mount.path));
    let innermost = around.max_by_key(|mount| mount.path.len());
    innermost.is_some_and(|mount| mount.access == Access::Write && !bounds(mount).excepts(path))
}

/// The globs that a rule excepts within a mount, and the mount doesn't, if there are any.
fn unhidden(mount: &Mount, each: &Use) -> Option<BTreeSet<String>> {
    // What may only not be written is no secret.
    if !each.tool.is_read() && mount.access != Access::Write {
        return None;
    }
    let own = bounds(mount);
    let hidden = own.excepted_beneath(&mount.path);
    let is_hidden = |glob: &String| {
        let example = glob.replace("**", "any/depth").replace(['*', '?'], "x");
        hidden.contains(glob) || own.excepts(&join(&mount.path, &example))
    };
    let globs = each.on_paths().into_iter().flat_map(|it| it.excepted_beneath(&mount.path));
    let is_shown = |name: &&String| {
        let folders = each.on_paths().into_iter().flat_map(|it| it.under.iter().flatten());
        let mut files = folders.chain([&mount.path]).map(|folder| join(folder, name));
        files.any(|file| {
            Path::new(&file).starts_with(&mount.path)
                && !own.excepts(&file)
                && each.on_paths().iter().any(|it| it.excepts(&file))
        })
    };
    let shown = globs.filter(|it| !is_hidden(it)).chain(own.spared().filter(is_shown).cloned());
    Some(BTreeSet::from_iter(shown)).filter(|it| !it.is_empty())
}

fn bounds(mount: &Mount) -> Constraint {
    let (under, except) = (Some(vec![mount.path.clone()]), mount.except.clone());
    Constraint { under, except, ..Constraint::default() }
}
