//! Notices between the processes that share a file. They are committed to a table, and then the
//! file's times are set, which wakes whoever watches it.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::ValueRef;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use super::Sqlite;
use crate::Result;
use crate::backend::Backend;
use crate::notices::{Listeners, Notice};

const MAX_KEPT: i64 = 4096;
/// A process can die between its commit and its ring.
const LOOK_ANYWAY: Duration = Duration::from_secs(2);
/// Where the file can't be watched.
const POLL: Duration = Duration::from_millis(100);

pub fn keep(store: &Sqlite, notices: &[Notice]) -> Result<()> {
    for notice in notices {
        store.execute("INSERT INTO notices (notice) VALUES ($1)", &[(*notice.text()).into()])?;
    }
    let sql = "DELETE FROM notices WHERE n <= (SELECT max(n) FROM notices) - $1";
    store.execute(sql, &[ValueRef::Integer(MAX_KEPT)])
}

pub fn ring(file: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    let _ = rustix::fs::utimensat(CWD, file, &times, AtFlags::empty());
}

pub async fn listen(file: &Path, listeners: &Listeners) -> Result<()> {
    let (store, mut bell) = (Sqlite::open(file)?, bell::watch(file));
    let newest = store.query("SELECT coalesce(max(n), 0) FROM notices", &[])?.pop();
    let mut last: i64 = newest.map_or(Ok(0), |row| row.get(0))?;
    listeners.tell(Notice::Missed);
    loop {
        match &mut bell {
            Some(bell) => drop(tokio::time::timeout(LOOK_ANYWAY, bell::rung(bell)).await),
            None => tokio::time::sleep(POLL).await,
        }
        let sql = "SELECT n, notice FROM notices WHERE n > $1 ORDER BY n";
        for row in store.query(sql, &[ValueRef::Integer(last)])? {
            let before = std::mem::replace(&mut last, row.get(0)?);
            let notice = Notice::parse(&row.get::<String>(1)?);
            listeners.tell(if last == before + 1 { notice } else { Notice::Missed });
        }
    }
}

#[cfg(target_os = "linux")]
mod bell {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use tokio::io::AsyncReadExt;
    use tokio::net::unix::pipe::Receiver;

    /// A watcher reads as a pipe does.
    pub fn watch(file: &std::path::Path) -> Option<Receiver> {
        let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        inotify::add_watch(&watcher, file, WatchFlags::ATTRIB).ok()?;
        Receiver::from_owned_fd_unchecked(watcher).ok()
    }

    pub async fn rung(bell: &mut Receiver) {
        drop(bell.read(&mut [0; 1024]).await);
    }
}

#[cfg(not(target_os = "linux"))]
mod bell {
    pub fn watch(_: &std::path::Path) -> Option<()> {
        None
    }

    pub async fn rung((): &mut ()) {}
}
