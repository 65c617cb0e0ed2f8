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
                    if resumes.recv().now_or_never().is_none() {
                        _ = process::kill_process(process::getpid(), Signal::STOP);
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
