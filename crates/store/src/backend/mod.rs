//! SQLite and PostgreSQL, behind one narrow interface.
//!
//! Both read `$1` as a parameter, so a statement that suits both is written once. One that doesn't
//! is an [`Sql`], and each engine has its own schema.

mod migration;
mod postgres;
mod sqlite;
mod transfer;
pub(crate) mod values;

use rusqlite::types::{Value, ValueRef};

use crate::notices::{Listeners, Notice};
use crate::{Address, Fault, Mode, Result};
pub use migration::needs_migration;
pub(crate) use migration::open;
pub use postgres::secret_files;
pub use sqlite::empty_file;
pub use transfer::transfer;
use values::Row;

/// One statement, as each engine needs it.
pub(crate) struct Sql {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

/// A name that a transaction has locked.
pub(crate) struct Held {
    pub name: String,
    /// For a run: its version as this transaction found it, and as it leaves it.
    pub versions: Option<(i64, i64)>,
}

/// One connection.
pub(crate) trait Backend {
    fn pick(&self, sql: &Sql) -> &'static str;
    /// Connects, if it hasn't.
    fn connect(&mut self) -> Result<()>;
    /// All that follows sees the store as it was at one moment.
    fn begin_reading(&mut self) -> Result<()>;
    /// Starts a transaction in which nobody else writes under these names, which come sorted.
    /// Unless it is to `wait`, it may leave out those that another holds.
    fn begin(&mut self, mode: Mode, names: &[&str], wait: bool) -> Result<Vec<Held>>;
    fn commit(&self) -> Result<()>;
    fn roll_back(&mut self);
    /// It may be sent later, and then its failure shows at a later step.
    fn execute(&self, sql: &str, params: &[ValueRef]) -> Result<()>;
    /// Sends what is still to be sent.
    fn settle(&self) -> Result<()>;
    /// Undoes all since a savepoint, and releases that.
    fn undo(&self, savepoint: &str) -> Result<()>;
    /// SQLite's statement runs once for each row, with its values after `params`. PostgreSQL's runs
    /// once, and has an array for each column.
    fn execute_each(&self, sql: &Sql, params: &[ValueRef], rows: Vec<Vec<Value>>) -> Result<()>;
    fn query(&self, sql: &str, params: &[ValueRef]) -> Result<Vec<Row>>;
    /// Other processes hear of these once the transaction is committed.
    fn announce(&self, notices: &[Notice]) -> Result<()>;
    /// Outside a transaction: a position up to which no further record can appear.
    fn horizon(&mut self) -> Result<i64>;
    /// Whether each record's position is one more than the last one's.
    fn counts_records(&self) -> bool;
    fn version(&self) -> Result<usize>;
    /// Brings the schema from the version before to this one.
    fn migrate_to(&self, version: usize) -> Result<()>;
}

/// Says what a statement was for, such as "read the table `agents`". It repeats no value.
pub(crate) fn failed(sql: &str) -> impl Fn(Fault) -> Fault {
    move |fault| {
        let words = || {
            sql.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|it| !it.is_empty())
        };
        let table = words().zip(words().skip(1)).find(|(before, name)| {
            ["FROM", "INTO", "UPDATE"].contains(before) && sqlite::tables().any(|it| it == *name)
        });
        let changes = words().any(|word| ["INSERT", "UPDATE", "DELETE"].contains(&word));
        fault.during(match table {
            Some((_, table)) if changes => format!("write to the table `{table}`"),
            Some((_, table)) => format!("read the table `{table}`"),
            None => format!("run a {} statement", words().next().unwrap_or_default()),
        })
    }
}

pub(crate) fn connect(address: &Address) -> Result<Box<dyn Backend>> {
    Ok(match address {
        Address::File(file) => Box::new(sqlite::Sqlite::open(file)?),
        Address::Postgres(url) => Box::new(postgres::Postgres::open(url)?),
    })
}

/// Passes on what other processes announce, until it fails.
pub(crate) async fn listen(address: &Address, listeners: &Listeners) -> Result<()> {
    match address {
        Address::File(file) => sqlite::listen(file, listeners).await,
        Address::Postgres(url) => postgres::listen(url, listeners).await,
    }
}
