//! Limits on memory and processes, in a cgroup beneath the launcher's own, where it may make one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::Step;
use crate::{Error, Limit, Limits};

const ROOT: &str = "/sys/fs/cgroup";

struct Version {
    name: &'static str,
    memory: &'static str,
    /// Its file, and whether the number there counts memory as well.
    swap: (&'static str, bool),
    memory_events: &'static str,
    /// In version 1, moving a thread spares the wait for a lock on the whole system.
    members: &'static str,
}

const V1: Version = Version {
    name: "cgroup v1",
    memory: "memory.limit_in_bytes",
    swap: ("memory.memsw.limit_in_bytes", true),
    memory_events: "memory.oom_control",
    members: "tasks",
};

const V2: Version = Version {
    name: "cgroup v2",
    memory: "memory.max",
    swap: ("memory.swap.max", false),
    memory_events: "memory.events",
    members: "cgroup.procs",
};

/// The folders of the two controllers, which in version 2 are one.
pub struct Cgroups {
    version: &'static Version,
    memory: PathBuf,
    pids: PathBuf,
}

/// One sandbox's. It is removed on drop, which works once its processes are gone.
pub struct Cgroup(Cgroups);

impl Cgroups {
    pub fn find() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |controller: &str| {
            let key = format!(":{controller}:/");
            let (_, path) = memberships.lines().find_map(|line| line.split_once(&key))?;
            Some(Path::new(ROOT).join(controller).join(path))
        };
        let found = match own("memory").zip(own("pids")) {
            Some((memory, pids)) => Self { version: &V1, memory, pids },
            None => {
                let folder = own("").filter(|folder| take_over(folder).is_some())?;
                Self { version: &V2, memory: folder.clone(), pids: folder }
            }
        };
        found.folders().for_each(remove_stale);
        let trial = found.child().ok()?;
        let is_whole = trial.0.memory.join(found.version.memory).exists()
            && trial.0.pids.join("pids.max").exists();
        is_whole.then_some(found)
    }

    pub fn name(&self) -> &'static str {
        self.version.name
    }

    pub fn create(&self, limits: &Limits) -> Result<Cgroup, Error> {
        let cgroup = self.child().step("make a cgroup")?;
        let Self { version, memory, pids } = &cgroup.0;
        let set =
            |file: PathBuf, value: u64| fs::write(file, value.to_string()).step("limit the cgroup");
        if limits.memory != Limits::NONE {
            set(memory.join(version.memory), limits.memory)?;
            let (swap, with_memory) = (memory.join(version.swap.0), version.swap.1);
            if swap.exists() {
                set(swap, if with_memory { limits.memory } else { 0 })?;
            }
        }
        // Bubblewrap and process 1 are in it too.
        set(pids.join("pids.max"), limits.processes.saturating_add(2))?;
        Ok(cgroup)
    }

    fn child(&self) -> std::io::Result<Cgroup> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let name =
            format!("leastwise-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let (memory, pids) = (self.memory.join(&name), self.pids.join(&name));
        let cgroup = Cgroup(Self { version: self.version, memory, pids });
        cgroup.0.folders().try_for_each(fs::create_dir)?;
        Ok(cgroup)
    }

    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.memory].into_iter().chain((self.pids != self.memory).then_some(&self.pids))
    }
}

impl Cgroup {
    /// A process joins by writing `0` to each.
    pub fn doors(&self) -> Result<Vec<File>, Error> {
        let open = |folder: &PathBuf| {
            File::options().write(true).open(folder.join(self.0.version.members))
        };
        self.0.folders().map(open).collect::<Result<_, _>>().step("join the cgroup")
    }

    pub fn limit_met(&self) -> Option<Limit> {
        let happened = |file: PathBuf, event: &str| {
            let counts = fs::read_to_string(file).unwrap_or_default();
            counts.lines().any(|line| line.strip_prefix(event).is_some_and(|count| count != "0"))
        };
        let Cgroups { version, memory, pids } = &self.0;
        let killed = happened(memory.join(version.memory_events), "oom_kill ");
        killed
            .then_some(Limit::Memory)
            .or(happened(pids.join("pids.events"), "max ").then_some(Limit::Processes))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.0.folders().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

/// In version 2 a cgroup holds processes or hands out controllers, never both. So one is ours to
/// divide only if this process is alone in it, as in a unit with `Delegate=yes`.
fn take_over(folder: &Path) -> Option<()> {
    let words = |name: &str| {
        let text = fs::read_to_string(folder.join(name)).unwrap_or_default();
        text.split_whitespace().map(String::from).collect::<Vec<_>>()
    };
    let has_both =
        |name: &str| ["memory", "pids"].iter().all(|one| words(name).contains(&one.to_string()));
    if has_both("cgroup.subtree_control") {
        return Some(());
    }
    (has_both("cgroup.controllers") && words("cgroup.procs") == [std::process::id().to_string()])
        .then_some(())?;
    fs::create_dir_all(folder.join("runtime")).ok()?;
    fs::write(folder.join("runtime/cgroup.procs"), "0").ok()?;
    fs::write(folder.join("cgroup.subtree_control"), "+memory +pids").ok()
}

/// Removes the empty cgroups of launchers that were killed.
fn remove_stale(folder: &PathBuf) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix("leastwise-")?.split_once('-'));
        if owner.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
            drop(fs::remove_dir(entry.path()));
        }
    }
}
