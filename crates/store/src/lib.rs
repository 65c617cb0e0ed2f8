//! The store: the source of truth. Work reaches it as jobs. A job that writes names what it may
//! change, and waits only for jobs that name the same.

mod backend;
mod cache;
mod database;
pub mod ids;
mod job;
mod lane;
mod notices;
pub mod pem;
mod pool;
mod queue;
mod reader;
mod store;
mod tables;
pub mod traceparent;

use std::path::PathBuf;

use leastwise_core::authority::token::Root;
use leastwise_core::record::{Event, Head, Record};
use leastwise_core::refusal::Refusal;
use leastwise_core::signing::jws::Key;

pub use backend::{empty_file, needs_migration, secret_files, transfer};
use database::Database;
pub use job::{Mode, Scope};
pub use lane::between_commits;
pub use notices::{Notice, Notices};
use store::Shared;
pub use store::Store;
pub use tables::*;

#[derive(Clone)]
pub enum Address {
    File(PathBuf),
    Postgres(String),
}

/// What the store needs from whoever keeps the keys and the secrets.
pub trait Keyholder: Send + Sync {
    /// The root key that signs checkpoints now.
    fn signer(&self) -> std::result::Result<Key, Refusal>;
    fn roots(&self) -> std::result::Result<Vec<Root>, Refusal>;
    /// Takes the secrets out of a record.
    fn redact(&self, event: &mut Event);
}

/// Why the store couldn't do a job. Nothing of that job is kept.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

impl Fault {
    /// Names the step that failed, which a library's own error never does.
    pub(crate) fn during(self, step: impl std::fmt::Display) -> Self {
        Self(format!("can't {step}: {self}"))
    }
}

pub type Result<T> = std::result::Result<T, Fault>;

/// Sees the records that this process appends. Several lanes can call it at once.
pub trait Observer: Send + Sync {
    /// Those of one job. What it writes is committed with them, or not at all.
    fn before_commit(&self, _: &mut Tx, _: &[Record]) -> Result<()> {
        Ok(())
    }

    fn committed(&self, _: &[Record]) {}

    fn rolled_back(&self) {}
}

/// One job's part in a transaction. Nobody else changes what its [`Scope`] names.
pub struct Tx<'a> {
    database: &'a Database<'a>,
    /// None in a read.
    head: Option<&'a mut Head>,
    keyholder: &'a dyn Keyholder,
    /// Pages of the record end at this position.
    horizon: i64,
    appended: Vec<Record>,
}

impl<'a> Tx<'a> {
    fn new(
        database: &'a Database<'a>,
        head: Option<&'a mut Head>,
        keyholder: &'a dyn Keyholder,
        horizon: i64,
    ) -> Self {
        Self { database, head, keyholder, horizon, appended: Vec::new() }
    }

    /// Whether this job may change a run.
    pub fn holds(&self, run: &str) -> bool {
        self.database.in_scope(|scope| scope.has(run))
    }
}

pub fn fault(cause: impl std::fmt::Display) -> Fault {
    Fault(leastwise_core::reword::plainly(&cause.to_string()))
}
