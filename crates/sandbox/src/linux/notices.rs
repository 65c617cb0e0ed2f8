//! Seccomp's notices: a system call waits until a listener lets it go on.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{io, mem};

use libc::*;
use rustix::event::{PollFd, PollFlags, poll};

/// For this process, and all that it starts. While the listener is open, the kernel lets none of
/// them have another. A program's own filter bars the calls of other architectures.
pub fn listen(calls: &[c_long]) -> io::Result<OwnedFd> {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in calls {
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, 1, *call as u32));
        steps.push(step(BPF_RET | BPF_K, 0, SECCOMP_RET_USER_NOTIF));
    }
    steps.push(step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW));
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let install = |flags: c_ulong| {
        let flags = flags | SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the program outlives the call, and the descriptor that comes back is new.
        unsafe {
            match syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &raw const program) {
                -1 => Err(io::Error::last_os_error()),
                listener => Ok(OwnedFd::from_raw_fd(listener as RawFd)),
            }
        }
    };
    // From Linux 5.19, a signal doesn't fail a call that is being held.
    install(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
}

/// `None` once no process is left that could call.
pub fn next(listener: &OwnedFd) -> Option<seccomp_notif> {
    loop {
        let mut events = [PollFd::new(listener, PollFlags::IN)];
        if poll(&mut events, None).is_ok() && !events[0].revents().contains(PollFlags::IN) {
            return None;
        }
        if let Some(notice) = receive(listener) {
            return Some(notice);
        }
    }
}

fn receive(listener: &OwnedFd) -> Option<seccomp_notif> {
    // SAFETY: it holds only numbers, and is the type that this request fills.
    unsafe {
        let mut notice: seccomp_notif = mem::zeroed();
        let outcome = ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice);
        (outcome == 0).then_some(notice)
    }
}

pub fn go_on(listener: &OwnedFd, id: u64) {
    let flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    let answer = seccomp_notif_resp { id, val: 0, error: 0, flags };
    // SAFETY: it is the type that this request reads.
    while unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) } != 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
}
