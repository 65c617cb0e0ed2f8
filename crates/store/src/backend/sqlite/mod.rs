//! SQLite: a file that several processes of one machine share. One of them writes at a time.

mod checkpoints;
mod holder;
mod listener;

use std::cell::{Cell, OnceCell};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{CachedStatement, Connection, ErrorCode, OpenFlags};

use super::values::{Row, owned};
use super::{Backend, Held, Sql, failed};
use crate::notices::Notice;
use crate::{Fault, Mode, Result, fault};
use checkpoints::Checkpoints;
pub(super) use listener::listen;

const SCHEMAS: [&str; 2] = [include_str!("schema_1.sql"), include_str!("schema_2.sql")];
/// How long to wait for another process, in steps that are short enough to get a turn under load.
const LOCK_WAIT: (i32, Duration) = (6000, Duration::from_micros(500));

pub struct Sqlite {
    connection: Connection,
    file: PathBuf,
    log: PathBuf,
    inodes: [u64; 2],
    syncing: bool,
    is_writing: bool,
    /// This transaction has notices for other processes.
    announces: Cell<bool>,
    checkpoints: OnceCell<Checkpoints>,
}

/// What a new store's file starts as. So a file with nothing in it has lost what it held.
pub fn empty_file() -> Result<Vec<u8>> {
    let mut connection = Connection::open_in_memory()?;
    connection.pragma_update(None, "user_version", 0)?;
    Ok(connection.serialize(rusqlite::MAIN_DB)?.to_vec())
}

pub(super) fn tables() -> impl Iterator<Item = &'static str> {
    let lines = SCHEMAS.iter().flat_map(|sql| sql.lines());
    lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next())
}

impl Sqlite {
    pub fn open(file: &Path) -> Result<Self> {
        if file.metadata().is_ok_and(|it| it.len() == 0) {
            return Err(fault(
                "it is empty, so the record and every agent are gone; restore it from a backup, \
                 or delete it to start a new record",
            ));
        }
        if matches!(file.try_exists(), Ok(false)) {
            return Err(fault(
                "its file is missing; restore it from a backup, or run `leastwise serve` to start \
                 a new record",
            ));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(file, flags)?;
        connection.busy_handler(Some(wait_for_lock))?;
        connection.set_prepared_statement_cache_capacity(768);
        // Switching to WAL can fail at once, without the handler, while another process does it.
        let mut tries = 0;
        while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
            tries += 10;
            if !is_busy(&error) || !wait_for_lock(tries) {
                return Err(error.into());
            }
        }
        connection.pragma_update(None, "synchronous", "FULL")?;
        connection.pragma_update(None, "wal_autocheckpoint", checkpoints::MAX_PAGES)?;
        // The first read makes the log.
        connection.pragma_query(None, "user_version", |_| Ok(()))?;
        let log = file.with_extension("db-wal");
        Ok(Self {
            connection,
            inodes: inodes(file, &log)
                .map_err(|error| fault(error).during("look up its file and its write-ahead log"))?,
            file: file.into(),
            log,
            syncing: true,
            is_writing: false,
            announces: Cell::new(false),
            checkpoints: OnceCell::new(),
        })
    }

    fn begin_writing(&mut self, syncs: bool) -> Result<()> {
        if self.syncing != syncs {
            let level = if syncs { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level)?;
            self.syncing = syncs;
        }
        match self.connection.prepare_cached("BEGIN IMMEDIATE")?.raw_execute() {
            Err(error) if is_busy(&error) => return Err(holder::locked(&self.file)),
            begun => begun?,
        };
        // Writes to a deleted file succeed, and nobody can ever read them.
        let gone = || Fault("its file was deleted or replaced; restart the runtime".into());
        (inodes(&self.file, &self.log).ok() == Some(self.inodes)).then_some(()).ok_or_else(gone)
    }

    fn bound(&self, sql: &str, params: &[ValueRef]) -> Result<CachedStatement<'_>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        bind(&mut statement, params).map(|()| statement)
    }
}

/// To SQLite `$2` is a name, and its index goes by where it first stands.
fn bind(statement: &mut CachedStatement, params: &[ValueRef]) -> Result<()> {
    for index in 1..=statement.parameter_count() {
        let number = statement.parameter_name(index).and_then(|name| name.get(1..)?.parse().ok());
        let value = number.and_then(|number: usize| params.get(number.checked_sub(1)?));
        statement.raw_bind_parameter(index, value.ok_or_else(|| fault("a value is missing"))?)?;
    }
    Ok(())
}

impl Backend for Sqlite {
    fn pick(&self, sql: &Sql) -> &'static str {
        sql.sqlite
    }

    fn connect(&mut self) -> Result<()> {
        Ok(())
    }

    fn begin_reading(&mut self) -> Result<()> {
        self.is_writing = false;
        self.execute("BEGIN", &[])
    }

    fn begin(&mut self, mode: Mode, names: &[&str], _: bool) -> Result<Vec<Held>> {
        match mode {
            Mode::Read => self.begin_reading()?,
            Mode::Write | Mode::Sync => self.begin_writing(mode == Mode::Sync)?,
        }
        self.is_writing = mode != Mode::Read;
        // It changes with each commit of another connection's, and with none of this one's.
        let version = self.query("PRAGMA data_version", &[])?.pop().map(|row| row.get(0));
        let versions = version.transpose()?.map(|version| (version, version));
        Ok(names.iter().map(|name| Held { name: (*name).into(), versions }).collect())
    }

    fn commit(&self) -> Result<()> {
        self.execute("COMMIT", &[])?;
        if self.announces.take() {
            listener::ring(&self.file);
        }
        if self.is_writing {
            self.checkpoints.get_or_init(|| Checkpoints::start(&self.file)).note_commit();
        }
        Ok(())
    }

    /// SQLite has often rolled back already. If this fails otherwise, so does the next `begin`.
    fn roll_back(&mut self) {
        drop(self.execute("ROLLBACK", &[]));
    }

    fn execute(&self, sql: &str, params: &[ValueRef]) -> Result<()> {
        let run = || Ok(self.bound(sql, params)?.raw_execute().map(drop)?);
        run().map_err(failed(sql))
    }

    fn settle(&self) -> Result<()> {
        Ok(())
    }

    fn undo(&self, savepoint: &str) -> Result<()> {
        Ok(self
            .connection
            .execute_batch(&format!("ROLLBACK TO {savepoint}; RELEASE {savepoint}"))?)
    }

    fn execute_each(&self, sql: &Sql, params: &[ValueRef], rows: Vec<Vec<Value>>) -> Result<()> {
        let run = || {
            let mut statement = self.connection.prepare_cached(sql.sqlite)?;
            for row in &rows {
                let all =
                    Vec::from_iter(params.iter().copied().chain(row.iter().map(ValueRef::from)));
                bind(&mut statement, &all)?;
                statement.raw_execute()?;
            }
            Ok(())
        };
        run().map_err(failed(sql.sqlite))
    }

    fn query(&self, sql: &str, params: &[ValueRef]) -> Result<Vec<Row>> {
        let mut statement = self.bound(sql, params).map_err(failed(sql))?;
        let width = statement.column_count();
        let read = |row: &rusqlite::Row| {
            (0..width)
                .map(|index| row.get_ref(index).map(owned))
                .collect::<rusqlite::Result<_>>()
                .map(Row)
        };
        let rows = statement.raw_query().mapped(read).collect::<rusqlite::Result<_>>();
        rows.map_err(fault).map_err(failed(sql))
    }

    fn announce(&self, notices: &[Notice]) -> Result<()> {
        self.announces.set(true);
        listener::keep(self, notices)
    }

    fn horizon(&mut self) -> Result<i64> {
        Ok(i64::MAX)
    }

    fn counts_records(&self) -> bool {
        true
    }

    fn version(&self) -> Result<usize> {
        Ok(self.connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?
            as usize)
    }

    fn migrate_to(&self, version: usize) -> Result<()> {
        let schema = SCHEMAS.get(version - 1).ok_or_else(|| fault("there is no such schema"))?;
        self.connection.execute_batch(schema)?;
        Ok(self.connection.pragma_update(None, "user_version", version as i64)?)
    }
}

fn inodes(file: &Path, log: &Path) -> std::io::Result<[u64; 2]> {
    Ok([file.metadata()?.ino(), log.metadata()?.ino()])
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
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
