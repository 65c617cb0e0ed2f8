//! The signals that end or suspend a command.

use futures::FutureExt;
use leastwise_engine::between_commits;
use rustix::process::{self, Signal};
use tokio::signal::unix::{self, SignalKind};

use crate::Error;

/// Resolves at SIGINT or SIGTERM. Ctrl-Z suspends the process between its commits.
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>, Error> {
    suspend_between_commits()?;
    interrupt_or_terminate()
}

/// For a command that handles Ctrl-Z itself.
pub(super) fn interrupt_or_terminate() -> Result<impl Future<Output = ()>, Error> {
    // Caught, so that a full quota fails a write, and so a call, and doesn't kill the process.
    drop(listen(Signal::XFSZ)?);
    let (mut interrupt, mut terminate) = (listen(Signal::INT)?, listen(Signal::TERM)?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub(super) fn listen(signal: Signal) -> Result<unix::Signal, Error> {
    unix::signal(SignalKind::from_raw(signal.as_raw()))
        .map_err(|error| Error::setup(format!("can't listen for signals: {error}")))
}

/// A process that stopped amid a commit would lock every other out of the store.
fn suspend_between_commits() -> Result<(), Error> {
    let (mut stops, mut resumes) = (listen(Signal::TSTP)?, listen(Signal::CONT)?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                biased;
                _ = stops.recv() => {}
                _ = resumes.recv() => continue,
            }
            let stop = move || {
                between_commits(|| {
                    // The stop comes a moment after the signal, so wait until it is over.
                    if resumes.recv().now_or_never().is_none()
                        && process::kill_process(process::getpid(), Signal::STOP).is_ok()
                    {
                        tokio::runtime::Handle::current().block_on(resumes.recv());
                    }
                });
                resumes
            };
            let Ok(back) = tokio::task::spawn_blocking(stop).await else { return };
            resumes = back;
        }
    });
    Ok(())
}
