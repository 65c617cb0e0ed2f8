//! Saying so when this process has as many files open as it may.

use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

pub use leastwise_sandbox::open_files::limit;
use parking_lot::Mutex;
use rustix::io::Errno;

pub const FIX: &str = "end the agents that are done, or raise the hard limit on open files \
    (`ulimit -Hn`, or LimitNOFILE in a systemd unit)";
/// Between two lines of the log.
const QUIET: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(100);

/// A program that the runtime starts. It doesn't get the runtime's raised limit.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> tokio::process::Command {
    leastwise_sandbox::open_files::command(program).into()
}

/// Whether a failure came of that limit, which is then logged. It goes by the text, since some
/// causes have come from another process.
pub fn ran_out(cause: &impl Display) -> bool {
    let cause = cause.to_string();
    let is_it = [Errno::MFILE, Errno::NFILE].iter().any(|it| cause.contains(&it.to_string()));
    if is_it {
        static LAST: Mutex<Option<Instant>> = Mutex::new(None);
        warn(&LAST, &cause);
    }
    is_it
}

/// Logs a shortage, unless it was logged just now.
pub fn warn(last: &Mutex<Option<Instant>>, what: &str) {
    let mut last = last.lock();
    if last.is_none_or(|last| last.elapsed() >= QUIET) {
        *last = Some(Instant::now());
        tracing::warn!("{what}; this process may have {} files open; {FIX}", limit());
    }
}

/// Waits until it is worth accepting again. The connection stays in the listener's queue.
pub async fn after_failed_accept(error: io::Error) {
    if error.kind() != io::ErrorKind::ConnectionAborted {
        ran_out(&format!("can't accept a connection: {error}"));
        tokio::time::sleep(RETRY).await;
    }
}
