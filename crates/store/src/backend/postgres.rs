//! PostgreSQL: one connection, made again whenever it fails.
//!
//! Writers take one advisory lock, as SQLite's take its file, so both engines order transactions
//! alike. Every commit is synced: replicas outlive a crash of the server, and a mark that it lost
//! would leave an agent clean that has read untrusted text.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use futures::future::try_join_all;
use rusqlite::types::ValueRef;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Statement};

use super::database::{Backend, Row};
use super::postgres_dialect::Cell;
use super::postgres_url::Target;
use super::{postgres_dialect as dialect, sqlite};
use crate::{Fault, Mode, Result, fault};

/// For a server that has stopped answering. The limits inside it are shorter, and so come first.
const PATIENCE: Duration = Duration::from_secs(15);
const CONNECT_WAIT: Duration = Duration::from_secs(5);

/// A plan that is made while a table is small is kept, and must not scan it once it is large.
const SETTINGS: &str = "SET enable_seqscan = off; SET jit = off; SET lock_timeout = '10s';
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE \
        'on' END, false)";
const BEGIN_READING: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// The timeouts take the lock from a replica that was cut off, between statements or amid an
/// answer.
const BEGIN_WRITING: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL tcp_user_timeout = '5s';
    SELECT pg_advisory_xact_lock(hashtext('leastwise'), hashtext(current_schema()))";
const MAX_QUEUED: usize = 512;

pub struct Postgres {
    target: Target,
    link: Option<Link>,
    runtime: Runtime,
}

struct Link {
    client: Client,
    task: JoinHandle<()>,
    statements: RefCell<HashMap<String, Statement>>,
    /// Statements that go with the next query, to spare a round trip each.
    queued: RefCell<Vec<(Statement, Vec<Cell>)>>,
}

impl Postgres {
    pub fn open(url: &str) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(fault)?;
        Ok(Self { target: Target::parse(url).map_err(Fault)?, link: None, runtime })
    }

    fn connect(&self) -> Result<Link> {
        let mut config = self.target.config.clone();
        let each = config.get_connect_timeout().copied().unwrap_or(CONNECT_WAIT);
        let limit = each.saturating_mul(config.get_hosts().len().max(1) as u32);
        let connecting = config.connect_timeout(each).connect(self.target.tls.clone());
        let (client, connection) = self.wait(limit, connecting)?;
        let task = self.runtime.spawn(async move { drop(connection.await) });
        let link =
            Link { client, task, statements: RefCell::default(), queued: RefCell::default() };
        self.wait(CONNECT_WAIT, link.client.batch_execute(SETTINGS)).map(|()| link)
    }

    fn wait<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let outcome = self.runtime.block_on(async { tokio::time::timeout(limit, work).await });
        outcome.map_err(|_| fault("PostgreSQL did not answer in time"))?.map_err(|error| {
            // Not its detail, which can quote a row.
            let cause = error.as_db_error().map(|inner| inner.message().into());
            let cause = cause.or(std::error::Error::source(&error).map(ToString::to_string));
            Fault(format!("{error}: {}", cause.unwrap_or_default()))
        })
    }

    fn link(&self) -> Result<&Link> {
        self.link.as_ref().ok_or_else(|| fault("there is no connection"))
    }

    fn simple(&self, sql: &str) -> Result<()> {
        self.wait(PATIENCE, self.link()?.client.batch_execute(sql))
    }

    fn enqueue(&self, sql: &str, params: &[ValueRef]) -> Result<usize> {
        let link = self.link()?;
        let known = link.statements.borrow().get(sql).cloned();
        let statement = match known {
            Some(statement) => statement,
            None => {
                let statement =
                    self.wait(PATIENCE, link.client.prepare(&dialect::statement(sql)))?;
                link.statements.borrow_mut().insert(sql.into(), statement.clone());
                statement
            }
        };
        let mut queued = link.queued.borrow_mut();
        queued.push((statement, params.iter().map(|param| Cell(sqlite::owned(*param))).collect()));
        Ok(queued.len())
    }

    /// Sends all that is queued at once, in order, and returns the rows of the last.
    fn flush(&self) -> Result<Vec<Row>> {
        let link = self.link()?;
        let queued = link.queued.take();
        let send = async |(statement, cells): &(Statement, Vec<Cell>)| {
            link.client.query(statement, &Vec::from_iter(cells.iter().map(|cell| cell as _))).await
        };
        // A longer list would not be started in its order.
        let mut rows = Vec::new();
        for some in queued.chunks(30) {
            rows =
                self.wait(PATIENCE, try_join_all(some.iter().map(send)))?.pop().unwrap_or_default();
        }
        let read = |row: &tokio_postgres::Row| {
            (0..row.len())
                .map(|index| Ok(row.try_get::<_, Cell>(index).map_err(fault)?.0))
                .collect::<Result<_>>()
        };
        rows.iter().map(|row| read(row).map(Row)).collect()
    }
}

impl Backend for Postgres {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        let begin = if mode == Mode::Read { BEGIN_READING } else { BEGIN_WRITING };
        match self.simple(begin) {
            // It may have died while it was idle. No job has run yet, so a new one can take over.
            Err(_)
                if self
                    .link
                    .as_ref()
                    .is_none_or(|link| link.client.is_closed() || link.task.is_finished()) =>
            {
                self.link = Some(self.connect()?);
                self.simple(begin)
            }
            begun => begun,
        }
    }

    fn commit(&self) -> Result<()> {
        self.query("COMMIT", &[]).map(drop)
    }

    /// By hanging up, which also works when the server can't be heard.
    fn roll_back(&mut self) {
        self.link = None;
        self.runtime.block_on(tokio::task::yield_now());
    }

    fn execute(&self, sql: &str, params: &[ValueRef]) -> Result<()> {
        if self.enqueue(sql, params)? < MAX_QUEUED { Ok(()) } else { self.flush().map(drop) }
    }

    fn query(&self, sql: &str, params: &[ValueRef]) -> Result<Vec<Row>> {
        self.enqueue(sql, params)?;
        self.flush()
    }

    fn version(&self) -> Result<usize> {
        let holds = |condition: &str| {
            self.query(&format!("SELECT 1 WHERE {condition}"), &[]).map(|rows| !rows.is_empty())
        };
        // Or one agent's emoji would fail a whole batch.
        if !holds("current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')")? {
            return Err(fault("the database's encoding must be UTF8"));
        }
        if !holds("to_regclass('leastwise_schema') IS NOT NULL")? {
            return Ok(0);
        }
        // The writers' lock goes by the first schema.
        if !holds("to_regclass(quote_ident(current_schema()) || '.leastwise_schema') IS NOT NULL")?
        {
            return Err(fault(
                "its tables are in a later schema of `search_path`; put that one first",
            ));
        }
        let rows = self.query("SELECT max(version) FROM leastwise_schema", &[])?;
        rows.first().map_or(Ok(0), |row| Ok(row.get::<u32>(0)? as usize))
    }

    fn apply(&self, migration: &str, version: usize) -> Result<()> {
        self.simple(&dialect::migration(migration))?;
        self.simple(&format!(
            "CREATE TABLE IF NOT EXISTS leastwise_schema (version BIGINT);
            INSERT INTO leastwise_schema VALUES ({version})"
        ))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}
