//! The system calls that are barred: what would cross the namespaces, and the parts of the kernel
//! that ordinary programs do without.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

#[rustfmt::skip]
const BARRED: &[c_long] = &[
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd,
    SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_tree,
    SYS_move_mount, SYS_fsopen, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_open_by_handle_at,
    SYS_keyctl, SYS_add_key, SYS_request_key, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd,
    SYS_syslog, SYS_quotactl, SYS_kexec_load, SYS_init_module, SYS_finit_module,
    SYS_sched_setscheduler, SYS_sched_setattr,
];

/// Their arguments lie in memory, where a filter can't see them. Told that there is no such call,
/// libraries use the older one.
const OPAQUE: [c_long; 3] = [SYS_clone3, SYS_openat2, SYS_io_uring_setup];

/// Memory that these take is counted by a cgroup, and by nothing else.
const UNCOUNTED: [c_long; 4] = [SYS_memfd_create, SYS_shmget, SYS_msgget, SYS_semget];

/// Calls that set a file's mode, and the argument that holds it. 452 is `fchmodat2`.
const MODES: &[(c_long, u8)] = &[(SYS_fchmod, 1), (SYS_fchmodat, 2), (452, 2), (SYS_mknodat, 2)];

#[cfg(target_arch = "x86_64")]
mod older {
    use libc::*;
    pub const MODES: &[(c_long, u8)] = &[(SYS_chmod, 1), (SYS_creat, 1), (SYS_mknod, 1)];
    pub const OPENS: &[(c_long, u8)] = &[(SYS_open, 1)];
    pub const FORKS: &[c_long] = &[SYS_fork, SYS_vfork];
}

#[cfg(not(target_arch = "x86_64"))]
mod older {
    pub const MODES: &[(libc::c_long, u8)] = &[];
    pub const OPENS: &[(libc::c_long, u8)] = &[];
    pub const FORKS: &[libc::c_long] = &[];
}

/// For each call, the ways to make it that are barred. With none, all are.
#[derive(Default)]
struct Rules(BTreeMap<c_long, Vec<SeccompRule>>);

type Condition = (u8, SeccompCmpOp, c_int);

impl Rules {
    fn bar(&mut self, call: c_long, conditions: &[Condition]) -> Result<(), BackendError> {
        let condition = |(argument, comparison, value): &Condition| {
            SeccompCondition::new(
                *argument,
                SeccompCmpArgLen::Dword,
                comparison.clone(),
                *value as u64,
            )
        };
        let rule = SeccompRule::new(conditions.iter().map(condition).collect::<Result<_, _>>()?)?;
        self.0.entry(call).or_default().push(rule);
        Ok(())
    }

    fn bar_wholly(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
    }
}

fn has(argument: u8, bits: c_int) -> Condition {
    (argument, MaskedEq(bits as u64), bits)
}

/// What a sandbox's programs may do beyond the least.
pub struct Allowed {
    pub subprocesses: bool,
    /// Memory that only a cgroup can count.
    pub shared_memory: bool,
    pub unix_sockets: bool,
}

pub fn filter(allowed: &Allowed) -> Result<BpfProgram, seccompiler::Error> {
    let mut rules = Rules::default();
    rules.bar_wholly(BARRED);
    // No mount's flags keep a Unix socket in it from being connected to, even from half of a
    // datagram pair. `vsock` has no namespace at all.
    let mut others = vec![(0, Ne, AF_INET), (0, Ne, AF_INET6), (0, Ne, AF_NETLINK)];
    others.extend(allowed.unix_sockets.then_some((0, Ne, AF_UNIX)));
    rules.bar(SYS_socket, &others)?;
    rules.bar(SYS_socket, &[(0, Eq, AF_NETLINK), (2, Ne, NETLINK_ROUTE)])?;
    rules.bar(SYS_socketpair, &[(0, Ne, AF_UNIX)])?;
    for kind in [SOCK_DGRAM, SOCK_RAW].into_iter().filter(|_| !allowed.unix_sockets) {
        rules.bar(SYS_socketpair, &[(1, MaskedEq(0xf), kind)])?;
    }
    for request in [TIOCSTI, TIOCLINUX] {
        rules.bar(SYS_ioctl, &[(1, Eq, request as c_int)])?;
    }
    rules.bar(SYS_clone, &[has(0, CLONE_NEWUSER)])?;
    // Process 1 must be left the means to keep the limits.
    rules.bar(SYS_prlimit64, &[(0, Ne, 0)])?;
    rules.bar(SYS_setpriority, &[(1, Ne, 0)])?;
    rules.bar(SYS_setpriority, &[(0, Ne, PRIO_PROCESS as c_int)])?;
    // A set-user-id file in a writable mount would work on the host.
    for bit in [S_ISUID as c_int, S_ISGID as c_int] {
        for (call, mode) in MODES.iter().chain(older::MODES) {
            rules.bar(*call, &[has(*mode, bit)])?;
        }
        for (call, flags) in older::OPENS.iter().chain(&[(SYS_openat, 2)]) {
            rules.bar(*call, &[has(*flags, O_CREAT), has(flags + 1, bit)])?;
            rules.bar(*call, &[has(*flags, O_TMPFILE), has(flags + 1, bit)])?;
        }
    }
    if !allowed.shared_memory {
        rules.bar(SYS_mmap, &[has(3, MAP_SHARED | MAP_ANONYMOUS)])?;
    }
    if !allowed.subprocesses {
        rules.bar(SYS_clone, &[(0, MaskedEq(CLONE_THREAD as u64), 0)])?;
        rules.bar_wholly(older::FORKS);
    }
    let (refuse, machine) =
        (SeccompAction::Errno(EPERM as u32), std::env::consts::ARCH.try_into()?);
    let filter = SeccompFilter::new(rules.0, SeccompAction::Allow, refuse, machine)?;
    let missing = OPAQUE.iter().chain(UNCOUNTED.iter().filter(|_| !allowed.shared_memory));
    Ok([as_missing(missing), BpfProgram::try_from(filter)?].concat())
}

/// A start for the filter that answers these calls with `ENOSYS`, which `seccompiler` can't mix
/// with another answer. It does the same for x32, whose numbers would pass every other check.
fn as_missing<'a>(calls: impl Iterator<Item = &'a c_long>) -> BpfProgram {
    const X32: u32 = 0x4000_0000;
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let tests = calls.map(|call| (BPF_JEQ, *call as u32)).chain([(BPF_JGE, X32)]);
    let refusals = tests.flat_map(|(test, number)| {
        let refuse = step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | ENOSYS as u32);
        [step(BPF_JMP | test | BPF_K, 1, number), refuse]
    });
    [step(BPF_LD | BPF_W | BPF_ABS, 0, 0)].into_iter().chain(refusals).collect()
}
