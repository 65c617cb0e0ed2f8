//! The store: the source of truth. Work reaches it as jobs, which are committed in batches.

mod backend;
pub mod ids;
pub mod pem;
mod tables;
pub mod traceparent;

use std::path::PathBuf;
use std::sync::Arc;

use leastwise_core::authority::token::Root;
use leastwise_core::record::{Event, Head, Record, Unproven};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::signing::jws::Key;
use parking_lot::Mutex;

use tokio::sync::{mpsc, oneshot};

use backend::Database;
pub use backend::database::needs_migration;
pub use backend::{secret_files, transfer};
pub use tables::*;

const MAX_BATCH: usize = 256;

#[derive(Clone)]
pub enum Address {
    File(PathBuf),
    Postgres(String),
}

/// What the store needs from whoever keeps the keys and the secrets.
pub trait Keyholder: Send {
    /// The root key that signs checkpoints now.
    fn signer(&self) -> std::result::Result<Key, Refusal>;
    fn roots(&self) -> std::result::Result<Vec<Root>, Refusal>;
    /// Takes the secrets out of a record.
    fn redact(&self, event: &mut Event);
}

/// Why the store couldn't do a job. It fails the job's whole batch.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Read,
    /// Survives the death of the process.
    Write,
    /// Survives the death of the machine.
    Sync,
}

#[derive(Clone)]
pub struct Store {
    jobs: mpsc::UnboundedSender<Job>,
    observers: Observers,
}

type Observers = Arc<Mutex<Vec<Box<dyn Observer>>>>;

/// Sees the records that this process appends, batch by batch.
pub trait Observer: Send {
    /// What it writes is committed with them, or not at all.
    fn before_commit(&mut self, _: &mut Tx, _: &[Record]) -> Result<()> {
        Ok(())
    }

    fn committed(&mut self, _: &[Record]) {}

    fn rolled_back(&mut self) {}
}

/// One transaction. While it writes, no other process does.
pub struct Tx<'a> {
    database: &'a Database,
    head: &'a mut Head,
    keyholder: &'a dyn Keyholder,
    appended: Vec<Record>,
}

struct Job {
    mode: Mode,
    task: Box<dyn Task>,
}

trait Task: Send {
    fn run(&mut self, tx: &mut Tx) -> Result<()>;
    /// Called once the batch is committed or lost, and never before.
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Work<F, T> {
    work: Option<F>,
    output: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: FnOnce(&mut Tx) -> Result<T> + Send, T: Send> Task for Work<F, T> {
    fn run(&mut self, tx: &mut Tx) -> Result<()> {
        self.output = self.work.take().map(|work| work(tx)).transpose()?;
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { output, reply, .. } = *self;
        let output = output.ok_or_else(|| Fault("the job did not run".into()));
        drop(reply.send(committed.and(output)));
    }
}

impl Store {
    pub fn open(address: &Address, keyholder: Box<dyn Keyholder>) -> Result<Self> {
        let ((sender, jobs), (opened, outcome)) =
            (mpsc::unbounded_channel(), std::sync::mpsc::channel());
        let (store, place) =
            (Self { jobs: sender, observers: Observers::default() }, address.clone());
        let observers = store.observers.clone();
        let work = move || {
            let writer = Database::open(&place).map(|database| Writer {
                database,
                is_shared: matches!(place, Address::Postgres(_)),
                keyholder,
                head: Head::start(&ids::fresh("wr")),
                observers,
            });
            match writer.and_then(Writer::check_keys) {
                Ok(writer) => opened.send(Ok(())).map(|()| writer.work(jobs)),
                Err(fault) => opened.send(Err(fault)),
            }
        };
        std::thread::Builder::new().name("store".into()).spawn(work).map_err(fault)?;
        outcome.recv().map_err(fault).flatten().map(|()| store)
    }

    /// A way back to it that doesn't keep it open.
    pub fn downgrade(&self) -> impl Fn() -> Option<Self> + use<> {
        let (jobs, observers) = (self.jobs.downgrade(), Arc::downgrade(&self.observers));
        move || Some(Self { jobs: jobs.upgrade()?, observers: observers.upgrade()? })
    }

    pub fn observe(&self, observer: impl Observer + 'static) {
        self.observers.lock().push(Box::new(observer));
    }

    /// Queues `work` at once, behind all that was queued before. It runs even if the returned
    /// future is dropped, and its output is released only after the commit.
    pub fn run<T, F>(
        &self,
        mode: Mode,
        work: F,
    ) -> impl Future<Output = std::result::Result<T, Refusal>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    {
        let (reply, output) = oneshot::channel();
        drop(
            self.jobs
                .send(Job { mode, task: Box::new(Work { work: Some(work), output: None, reply }) }),
        );
        async {
            let output = output.await.unwrap_or_else(|_| Err(Fault("it has stopped".into())));
            output.map_err(|fault| {
                Refusal::new(Code::StoreUnavailable, format!("the store failed: {fault}"))
            })
        }
    }
}

struct Writer {
    database: Database,
    keyholder: Box<dyn Keyholder>,
    head: Head,
    is_shared: bool,
    observers: Observers,
}

impl Writer {
    /// A replica with keys of its own would sign records that no other could verify.
    fn check_keys(mut self) -> Result<Self> {
        self.database.0.begin(Mode::Read)?;
        let tx = Tx {
            database: &self.database,
            head: &mut self.head,
            keyholder: &*self.keyholder,
            appended: Vec::new(),
        };
        let (checkpoint, roots) = (tx.some_checkpoint()?, &self.keyholder.roots().map_err(fault)?);
        self.database.0.commit()?;
        match checkpoint.map(|jws| Head::verify(&jws, roots)) {
            Some(Err(Unproven::UnknownKey)) if self.is_shared => Err(fault(
                "it was written with other keys; give every replica the same state folder, or the \
                 same key",
            )),
            _ => Ok(self),
        }
    }

    fn work(mut self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let mut batch = Vec::new();
        while jobs.blocking_recv_many(&mut batch, MAX_BATCH) > 0 {
            let committed = self.commit(&mut batch);
            if let Err(fault) = &committed {
                tracing::error!("the store failed: {fault}");
                self.database.0.roll_back();
                self.observers.lock().iter_mut().for_each(|observer| observer.rolled_back());
                // A failed commit may still have landed, so the old chain's end is unknown.
                self.head = Head::start(&ids::fresh("wr"));
            }
            batch.drain(..).for_each(|job| job.task.finish(committed.clone()));
        }
    }

    fn commit(&mut self, batch: &mut [Job]) -> Result<()> {
        let before = self.head.seq;
        self.database.0.begin(batch.iter().map(|job| job.mode).max().unwrap_or(Mode::Read))?;
        let mut tx = Tx {
            database: &self.database,
            head: &mut self.head,
            keyholder: &*self.keyholder,
            appended: Vec::new(),
        };
        batch.iter_mut().try_for_each(|job| job.task.run(&mut tx))?;
        if tx.head.seq == before {
            return self.database.0.commit();
        }
        let (mut records, mut observers) =
            (std::mem::take(&mut tx.appended), self.observers.lock());
        observers.iter_mut().try_for_each(|observer| observer.before_commit(&mut tx, &records))?;
        records.append(&mut tx.appended);
        tx.checkpoint(&self.keyholder.signer().map_err(fault)?)?;
        self.database.0.commit()?;
        observers.iter_mut().for_each(|observer| observer.committed(&records));
        Ok(())
    }
}

pub fn fault(cause: impl std::fmt::Display) -> Fault {
    Fault(leastwise_core::reword::plainly(&cause.to_string()))
}
