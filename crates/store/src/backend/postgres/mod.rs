//! PostgreSQL: one connection, made again whenever it fails.
//!
//! A writer takes an advisory lock for each name that its jobs work under. Every commit is synced:
//! replicas outlive a crash of the server, and a mark that it lost would leave an agent clean that
//! has read untrusted text.

mod cell;
mod link;
mod listener;
mod passfile;
mod tls;
mod url;

use rusqlite::types::{Value, ValueRef};
use tokio::runtime::Runtime;

use super::values::{Row, owned};
use super::{Backend, Held, Sql};
use crate::notices::Notice;
use crate::{Fault, Mode, Result, fault};
use cell::Cell;
use link::{Link, Parameter};
pub(super) use listener::listen;
use url::Target;
pub use url::secret_files;

const SCHEMAS: [&str; 2] = [include_str!("schema_1.sql"), include_str!("schema_2.sql")];

const BEGIN_READING: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const BEGIN_WRITING: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const WAIT_FOR_NAMES: &str = "SELECT pg_advisory_xact_lock(
        hashtextextended(current_schema() || ' ' || name, 0)) FROM unnest($1::text[]) AS name";
/// The first lock says that this connection is writing. The timeouts take the locks from a replica
/// that was cut off, between statements or amid an answer.
const TAKE_NAMES: &str = "WITH writing AS MATERIALIZED (
        SELECT pg_advisory_xact_lock(hashtext('leastwise ' || current_schema()), pg_backend_pid()),
            set_config('idle_in_transaction_session_timeout', '5s', true),
            set_config('tcp_user_timeout', '5s', true)
    ), held AS MATERIALIZED (
        SELECT name FROM unnest($1::text[]) AS name
        WHERE pg_try_advisory_xact_lock(hashtextextended(current_schema() || ' ' || name, 0))
    ), stamped AS (
        UPDATE runs SET stamp_before = stamp, stamp = $2
        WHERE id = ANY (ARRAY(SELECT name FROM held)) RETURNING id, stamp_before
    ) SELECT name, stamp_before
    FROM writing LEFT JOIN held ON true LEFT JOIN stamped ON id = name";
/// Whoever drew a position up to the first statement's is still writing, or has finished.
const HORIZON: [&str; 2] = [
    "SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence('records', 'n')::regclass), 0)",
    "SELECT pg_advisory_lock_shared(store, pid)::text, pg_advisory_unlock_shared(store, pid)::text
    FROM (
        SELECT store, pid FROM pg_locks, hashtext('leastwise ' || current_schema()) AS store
        WHERE locktype = 'advisory' AND classid = store::oid AND objid = pid::oid AND granted
    ) AS writing",
];
/// Their places in `search_path`. `to_regclass` won't do while another process makes the store: it
/// goes by a cache, which may be newer or older than what the transaction sees.
const SCHEMAS_WITH_A_STORE: &str = "SELECT array_position(current_schemas(false), nspname)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = 'leastwise_schema' AND nspname = ANY (current_schemas(false))";

pub struct Postgres {
    target: Target,
    link: Option<Link>,
    runtime: Runtime,
}

impl Postgres {
    pub fn open(url: &str) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(fault)?;
        Ok(Self { target: Target::parse(url).map_err(Fault)?, link: None, runtime })
    }

    fn link(&self) -> Result<&Link> {
        self.link.as_ref().ok_or_else(|| fault("there is no connection"))
    }

    fn enqueue(&self, sql: &str, params: Vec<Parameter>) -> Result<()> {
        self.runtime.block_on(self.link()?.enqueue(sql, params))
    }

    fn flush(&self) -> Result<Vec<Row>> {
        self.runtime.block_on(self.link()?.flush())
    }

    fn simple(&self, sql: &str) -> Result<()> {
        self.runtime.block_on(self.link()?.simple(sql))
    }

    /// The connection may have died while it was idle. No job has run yet, so a new one can take
    /// over.
    fn first<T>(&mut self, step: impl Fn(&Self) -> Result<T>) -> Result<T> {
        match step(self) {
            Err(_) if self.link.as_ref().is_none_or(Link::is_closed) => {
                self.link = None;
                self.connect().and_then(|()| step(self))
            }
            done => done,
        }
    }

    fn take(&self, names: &[&str], wait: bool, stamp: i64) -> Result<Vec<Row>> {
        let names = || -> Parameter {
            Box::new(Vec::from_iter(names.iter().map(|name| Cell(Value::Text((*name).into())))))
        };
        self.enqueue(BEGIN_WRITING, Vec::new())?;
        if wait {
            self.enqueue(WAIT_FOR_NAMES, vec![names()])?;
        }
        self.enqueue(TAKE_NAMES, vec![names(), Box::new(stamp)])?;
        self.flush()
    }
}

fn parameters(params: &[ValueRef]) -> Vec<Parameter> {
    params.iter().map(|param| Box::new(Cell(owned(*param))) as _).collect()
}

impl Backend for Postgres {
    fn pick(&self, sql: &Sql) -> &'static str {
        sql.postgres
    }

    fn connect(&mut self) -> Result<()> {
        if self.link.is_none() {
            self.link = Some(self.runtime.block_on(Link::connect(&self.target, drop))?);
        }
        Ok(())
    }

    fn begin_reading(&mut self) -> Result<()> {
        self.first(|this| this.simple(BEGIN_READING))
    }

    fn begin(&mut self, _: Mode, names: &[&str], wait: bool) -> Result<Vec<Held>> {
        // The whole store, which may have no tables yet. That can take any time.
        if names.is_empty() {
            let begin = format!("{BEGIN_WRITING}; SET LOCAL lock_timeout = 0");
            return self.first(|this| this.simple(&begin)).map(|()| Vec::new());
        }
        let stamp = rand::random();
        let mut held = Vec::new();
        for row in self.first(|this| this.take(names, wait, stamp))? {
            let versions = row.get::<Option<i64>>(1)?.map(|before| (before, stamp));
            held.extend(row.get::<Option<String>>(0)?.map(|name| Held { name, versions }));
        }
        Ok(held)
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
        self.enqueue(sql, parameters(params))
    }

    fn settle(&self) -> Result<()> {
        self.flush().map(drop)
    }

    fn undo(&self, savepoint: &str) -> Result<()> {
        // If this fails before the savepoint, there is none to go back to.
        drop(self.flush());
        self.simple(&format!("ROLLBACK TO {savepoint}; RELEASE {savepoint}"))
    }

    fn execute_each(&self, sql: &Sql, params: &[ValueRef], rows: Vec<Vec<Value>>) -> Result<()> {
        let mut columns = Vec::from_iter(rows.first().into_iter().flatten().map(|_| Vec::new()));
        for row in rows {
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(Cell(value)));
        }
        let arrays = columns.into_iter().map(|column| Box::new(column) as Parameter);
        self.enqueue(sql.postgres, parameters(params).into_iter().chain(arrays).collect())
    }

    fn query(&self, sql: &str, params: &[ValueRef]) -> Result<Vec<Row>> {
        self.execute(sql, params)?;
        self.flush()
    }

    fn announce(&self, notices: &[Notice]) -> Result<()> {
        let sql = "SELECT pg_notify('leastwise', notice) FROM unnest($1::text[]) AS notice";
        self.enqueue(sql, vec![Box::new(Vec::from_iter(notices.iter().map(Notice::text)))])
    }

    fn horizon(&mut self) -> Result<i64> {
        let [last, wait] = HORIZON;
        let rows = self.first(|this| this.query(last, &[]))?;
        self.query(wait, &[])?;
        rows.first().map_or(Ok(0), |row| row.get(0))
    }

    fn counts_records(&self) -> bool {
        false
    }

    fn version(&self) -> Result<usize> {
        let holds_text =
            "SELECT 1 WHERE current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')";
        // Or one agent's emoji would fail a whole batch.
        if self.query(holds_text, &[])?.is_empty() {
            return Err(fault("the database's encoding must be UTF8"));
        }
        let found = self.query(SCHEMAS_WITH_A_STORE, &[])?;
        if found.is_empty() {
            return Ok(0);
        }
        // The writers' locks go by the first schema.
        if !found.iter().any(|row| row.get(0).is_ok_and(|place: i64| place == 1)) {
            return Err(fault(
                "its tables are in a later schema of `search_path`; put that one first",
            ));
        }
        let rows = self.query("SELECT max(version) FROM leastwise_schema", &[])?;
        rows.first().map_or(Ok(0), |row| Ok(row.get::<u32>(0)? as usize))
    }

    fn migrate_to(&self, version: usize) -> Result<()> {
        let schema = SCHEMAS.get(version - 1).ok_or_else(|| fault("there is no such schema"))?;
        let sql = format!(
            "{schema}; CREATE TABLE IF NOT EXISTS leastwise_schema (version BIGINT);
            INSERT INTO leastwise_schema VALUES ({version})"
        );
        self.runtime.block_on(self.link()?.patiently(&sql))
    }
}
