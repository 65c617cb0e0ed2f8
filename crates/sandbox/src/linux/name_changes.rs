//! Keeping every shell of this process from changing names, while a program outside the sandbox
//! opens a path that has been checked.
//!
//! Seccomp tells the launcher of each call that could change where a path leads. The launcher lets
//! it go on at once, or when the last hold ends. It never reads the call's arguments.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, mem, thread};

use libc::*;

use super::Step;
use super::notices::{go_on, next};
use crate::Error;

/// Folders and removals count too, since they change what `..` means in a link that is there.
#[rustfmt::skip]
pub(super) const CALLS: &[c_long] = &[
    SYS_symlinkat, SYS_linkat, SYS_renameat2, SYS_mkdirat, SYS_unlinkat,
    #[cfg(target_arch = "aarch64")] 38, // `renameat`
    #[cfg(target_arch = "x86_64")] SYS_renameat,
    #[cfg(target_arch = "x86_64")] SYS_rename,
    #[cfg(target_arch = "x86_64")] SYS_symlink,
    #[cfg(target_arch = "x86_64")] SYS_link,
    #[cfg(target_arch = "x86_64")] SYS_mkdir,
    #[cfg(target_arch = "x86_64")] SYS_rmdir,
    #[cfg(target_arch = "x86_64")] SYS_unlink,
];

/// How long the calls that are under way have to finish.
const FINISH_WAIT: Duration = Duration::from_secs(2);
/// Each time that this many more threads are listed, those that have ended are forgotten.
const FORGET_EVERY: usize = 1024;

static STATE: Mutex<State> =
    Mutex::new(State { holds: 0, waiting: BTreeMap::new(), let_go: BTreeSet::new() });

struct State {
    holds: usize,
    /// By thread, a listener and the id of its notice.
    waiting: BTreeMap<u32, (Arc<OwnedFd>, u64)>,
    /// The threads whose latest call may not have finished. The kernel doesn't say when it has.
    let_go: BTreeSet<u32>,
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While one exists, no command makes a link or a folder, or renames or removes anything.
pub struct NameHold(());

impl NameHold {
    pub async fn take() -> Result<Self, Error> {
        const STEP: &str = "keep the shell from changing paths";
        state().holds += 1;
        let hold = Self(());
        if !state().let_go.is_empty() {
            let (done, finished) = tokio::sync::oneshot::channel();
            // A thread of its own, whose end frees all that it has stopped.
            thread::Builder::new().spawn(move || done.send(finish_calls())).step(STEP)?;
            let has_finished = finished.await.step(STEP)?;
            has_finished.then_some(()).ok_or("a change is still under way").step(STEP)?;
        }
        Ok(hold)
    }
}

impl Drop for NameHold {
    fn drop(&mut self) {
        let mut state = state();
        state.holds -= 1;
        if state.holds == 0 {
            for (thread, (listener, id)) in mem::take(&mut state.waiting) {
                state.let_go.insert(thread);
                go_on(&listener, id);
            }
        }
    }
}

/// Answers a sandbox's calls until it ends. Its process 1, `init`, only writes settings of fixed
/// names, and isn't held, so that commands can start and end.
pub(super) fn answer(listener: OwnedFd, init: u32) -> io::Result<()> {
    let listener = Arc::new(listener);
    let serve = move || {
        while let Some(seccomp_notif { id, pid, .. }) = next(&listener) {
            let mut state = state();
            if pid == init {
                go_on(&listener, id);
            } else if state.holds > 0 {
                state.let_go.remove(&pid);
                state.waiting.insert(pid, (listener.clone(), id));
            } else {
                go_on(&listener, id);
                if state.let_go.insert(pid) && state.let_go.len().is_multiple_of(FORGET_EVERY) {
                    state.let_go.retain(|thread| !has_ended(*thread));
                }
            }
        }
    };
    thread::Builder::new().spawn(serve).map(drop)
}

/// Whether each call that was let go has finished in time.
fn finish_calls() -> bool {
    // Its own hold, since its caller may leave, and no call may be let go meanwhile.
    state().holds += 1;
    let (_hold, started) = (NameHold(()), Instant::now());
    while started.elapsed() < FINISH_WAIT {
        let threads = state().let_go.clone();
        for thread in threads {
            if has_finished(thread) {
                state().let_go.remove(&thread);
            } else {
                stop_after_call(thread);
            }
        }
        if state().let_go.is_empty() {
            return true;
        }
        thread::sleep(Duration::from_micros(200));
    }
    false
}

fn has_ended(thread: u32) -> bool {
    matches!(Path::new(&format!("/proc/{thread}")).try_exists(), Ok(false))
}

fn has_finished(thread: u32) -> bool {
    let field = |of: &str, name: &str| {
        let status = fs::read(format!("/proc/{of}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
    };
    let depth = |of: &str| field(of, "NSpid:").map(|ids| ids.split_whitespace().count());
    let it = thread.to_string();
    let call = fs::read_to_string(format!("/proc/{it}/syscall")).unwrap_or_default();
    let sleeps_in = call.split(' ').next().and_then(|number| number.parse().ok());
    has_ended(thread)
        || sleeps_in.is_some_and(|call| !CALLS.contains(&call))
        || field(&it, "State:").is_some_and(|state| state.starts_with(['t', 'T', 'Z']))
        // Its number has passed to a process outside the sandboxes.
        || depth(&it).is_some_and(|its| Some(its) == depth("self"))
}

/// Nothing shows whether a running thread is in a call. But it can stop only once it has left one,
/// and neither it nor its parent is told of a stop like this.
fn stop_after_call(thread: u32) {
    for request in [PTRACE_SEIZE, PTRACE_INTERRUPT] {
        // SAFETY: neither request reads or writes memory.
        unsafe { ptrace(request, thread as pid_t, 0usize, 0usize) };
    }
}
