//! What the program's process gives up, for itself and all its children, just before it starts.

use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, Scope, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::BpfProgram;

use super::{Step, init, seccomp};
use crate::{Abilities, Access, Error, Limits, Spec, WORKSPACE};

pub fn abilities() -> Abilities {
    const ASK_FOR_VERSION: usize = 1;
    // SAFETY: with this flag it reads no memory, and only gives a number.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_FOR_VERSION)
    };
    Abilities::of_landlock(version)
}

pub fn confine(spec: &Spec, in_cgroup: bool) -> Result<(), Error> {
    restrict_files(spec)?;
    restrict_process(spec, &filter(spec, in_cgroup)?, in_cgroup)
}

pub fn restrict_files(spec: &Spec) -> Result<(), Error> {
    if landlock(spec).step("apply Landlock")? == RulesetStatus::NotEnforced {
        return Err("this kernel has no Landlock, or it is switched off").step("apply Landlock");
    }
    Ok(())
}

pub fn filter(spec: &Spec, in_cgroup: bool) -> Result<BpfProgram, Error> {
    let allowed = seccomp::Allowed {
        subprocesses: spec.limits.subprocesses,
        shared_memory: in_cgroup || spec.limits.memory == Limits::NONE,
        // In a shell the host's sockets are covered, which serves where Landlock can't.
        unix_sockets: abilities().unix_sockets || spec.shell.is_some(),
    };
    seccomp::filter(&allowed).step("apply seccomp")
}

pub fn restrict_process(spec: &Spec, filter: &BpfProgram, in_cgroup: bool) -> Result<(), Error> {
    seccompiler::apply_filter(filter).step("apply seccomp")?;
    rlimits(spec, in_cgroup).step("set rlimits")
}

/// The mounts say the same. This holds too for what is reached around them, as through
/// `/proc/self/fd`.
fn landlock(spec: &Spec) -> Result<RulesetStatus, RulesetError> {
    const VERSION: ABI = ABI::V6;
    let mounts = spec.mounts.iter().filter(|mount| mount.access != Access::Read);
    // Not `/dev/zero`, whose shared mappings are memory that only a cgroup counts.
    let writable =
        [WORKSPACE, "/tmp", "/dev/shm", "/dev/null", "/dev/full", "/dev/tty", "/dev/pts"]
            .map(Path::new)
            .into_iter();
    let writable = writable.chain(mounts.map(|mount| mount.path.as_path()));
    let writable = writable.chain(spec.shell.iter().map(|shell| shell.home.as_path()));
    // No rule grants it, so only sockets that were made in the sandbox can be connected to.
    let restriction = Ruleset::default()
        .handle_access(AccessFs::from_all(VERSION) | AccessFs::ResolveUnix)?
        .scope(Scope::from_all(VERSION))?
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::from_read(VERSION)))?
        .add_rules(path_beneath_rules(writable, AccessFs::from_all(VERSION)))?
        .restrict_self()?;
    Ok(restriction.ruleset)
}

fn rlimits(spec @ Spec { limits, shell, .. }: &Spec, in_cgroup: bool) -> rustix::io::Result<()> {
    let without_cgroup = |limit| (!in_cgroup).then_some(limit);
    let all = [
        (Resource::Core, Some(0)),
        (Resource::Fsize, shell.as_ref().is_none_or(|it| it.limits_files).then_some(limits.disk)),
        (Resource::Nofile, Some(if shell.is_some() { 65_536 } else { 4096 })),
        // Process 1 keeps the total. This is for one that it can't see the time of.
        (Resource::Cpu, limits.cpu.map(|cpu| cpu.as_secs() + 2)),
        // Not the address space, of which Node.js, Go and Java reserve far more than they use.
        (Resource::Data, without_cgroup(limits.memory)),
        (Resource::Nproc, without_cgroup(init::max_threads(spec).saturating_add(1))),
    ];
    for (resource, limit) in all {
        if let Some(limit) = limit {
            let limit = Some(limit.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
            setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
    }
    Ok(())
}
