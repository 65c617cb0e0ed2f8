//! Ctrl-Z. A process that stopped amid a commit would lock every other out of the store.

use futures::FutureExt;
use leastwise_engine::between_commits;
use rustix::process::{self, Signal};
use tokio::signal::unix::{SignalKind, signal};

/// From now on, the process stops only once it holds no lock.
pub fn between_transactions() -> std::io::Result<()> {
    let listen = |kind: Signal| signal(SignalKind::from_raw(kind.as_raw()));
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
