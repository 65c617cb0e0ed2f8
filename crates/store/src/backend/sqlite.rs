//! SQLite: a file that several processes of one machine share.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OpenFlags, params_from_iter};

use super::database::{Backend, Row};
use crate::{Fault, Mode, Result, fault};

/// How long to wait for another process, in steps that are short enough to get a turn under load.
const LOCK_WAIT: (i32, Duration) = (6000, Duration::from_micros(500));

pub struct Sqlite {
    connection: Connection,
    file: PathBuf,
    inodes: [u64; 2],
    syncing: bool,
}

impl Sqlite {
    pub fn open(file: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(file, flags)?;
        connection.busy_handler(Some(wait_for_lock))?;
        connection.set_prepared_statement_cache_capacity(128);
        // Switching to WAL can fail at once, without the handler, while another process does it.
        let mut tries = 0;
        while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
            tries += 10;
            if error.sqlite_error_code() != Some(rusqlite::ErrorCode::DatabaseBusy)
                || !wait_for_lock(tries)
            {
                return Err(error.into());
            }
        }
        connection.pragma_update(None, "synchronous", "FULL")?;
        // The first read makes the log.
        connection.pragma_query(None, "user_version", |_| Ok(()))?;
        Ok(Self {
            connection,
            file: file.into(),
            inodes: inodes(file).map_err(fault)?,
            syncing: true,
        })
    }

    fn check_file(&self) -> Result<()> {
        // Writes to a deleted file succeed, and nobody can ever read them.
        let gone = || Fault("its file was deleted or replaced; restart the runtime".into());
        (inodes(&self.file).ok() == Some(self.inodes)).then_some(()).ok_or_else(gone)
    }
}

impl Backend for Sqlite {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        if mode == Mode::Read {
            return self.execute("BEGIN", &[]);
        }
        if self.syncing != (mode == Mode::Sync) {
            self.connection.pragma_update(
                None,
                "synchronous",
                if self.syncing { "NORMAL" } else { "FULL" },
            )?;
            self.syncing = !self.syncing;
        }
        self.execute("BEGIN IMMEDIATE", &[])?;
        self.check_file()
    }

    fn commit(&self) -> Result<()> {
        self.execute("COMMIT", &[])
    }

    /// SQLite has often rolled back already. If this fails otherwise, so does the next `begin`.
    fn roll_back(&mut self) {
        drop(self.execute("ROLLBACK", &[]));
    }

    fn execute(&self, sql: &str, params: &[ValueRef]) -> Result<()> {
        Ok(self.connection.prepare_cached(sql)?.execute(params_from_iter(params)).map(drop)?)
    }

    fn query(&self, sql: &str, params: &[ValueRef]) -> Result<Vec<Row>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let width = statement.column_count();
        let read = |row: &rusqlite::Row| {
            (0..width)
                .map(|index| row.get_ref(index).map(owned))
                .collect::<rusqlite::Result<_>>()
                .map(Row)
        };
        Ok(statement.query_map(params_from_iter(params), read)?.collect::<rusqlite::Result<_>>()?)
    }

    fn version(&self) -> Result<usize> {
        Ok(self.connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?
            as usize)
    }

    fn apply(&self, migration: &str, version: usize) -> Result<()> {
        self.connection.execute_batch(migration)?;
        Ok(self.connection.pragma_update(None, "user_version", version as i64)?)
    }
}

/// Lossily, so that a record that was edited into bad UTF-8 can still be named.
pub(crate) fn owned(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Value::Text(String::from_utf8_lossy(bytes).into_owned())
        }
    }
}

/// Of the database and its write-ahead log.
fn inodes(file: &Path) -> std::io::Result<[u64; 2]> {
    Ok([file.metadata()?.ino(), file.with_extension("db-wal").metadata()?.ino()])
}

fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(LOCK_WAIT.1);
    tries < LOCK_WAIT.0
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        fault(error)
    }
}
