//! The limit on open files. The usual soft one is too low for a server, and is kept only because
//! programs that use `select` break above it. So the programs that this one starts get it back.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The second is for macOS, which may refuse more whatever the hard limit says.
const WANTED: [u64; 2] = [1 << 20, 10_240];

static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

pub fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Raises the soft limit to the hard one.
pub fn raise_limit() {
    let original = getrlimit(Resource::Nofile);
    let raise = |wanted: u64| {
        let wanted = wanted.min(original.maximum.unwrap_or(u64::MAX));
        wanted > limit()
            && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..original }).is_ok()
    };
    if WANTED.into_iter().any(raise) {
        ORIGINAL.get_or_init(|| original);
    }
}

/// A command that runs under the limit that this process started with.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    if let Some(original) = ORIGINAL.get() {
        // It fails only if the hard limit was lowered meanwhile.
        let restore = || setrlimit(Resource::Nofile, *original).or(Ok(()));
        // SAFETY: `restore` makes one system call, and allocates nothing.
        unsafe { command.pre_exec(restore) };
    }
    command
}
