//! Copying SQLite's log into its file in the background, so that no caller waits for that.

use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use super::Sqlite;
use crate::backend::Backend;

/// The log starts over only once all of it is copied, which a stream of commits never lets happen.
/// So at this length the writer copies the last few pages itself.
pub const MAX_PAGES: i64 = 16_384;
const PAUSE: Duration = Duration::from_millis(200);

pub struct Checkpoints(SyncSender<()>);

impl Checkpoints {
    /// If it fails, the writer is left to copy everything.
    pub fn start(file: &Path) -> Self {
        let ((sender, commits), file) = (sync_channel(1), file.to_owned());
        let work = move || {
            let mut store = None;
            while commits.recv().is_ok() {
                std::thread::sleep(PAUSE);
                store = store.or_else(|| Sqlite::open(&file).ok());
                let checkpoint = "PRAGMA wal_checkpoint(PASSIVE)";
                store.iter().for_each(|store| drop(store.query(checkpoint, &[])));
            }
        };
        drop(std::thread::Builder::new().name("checkpoints".into()).spawn(work));
        Self(sender)
    }

    pub fn note_commit(&self) {
        let _ = self.0.try_send(());
    }
}
