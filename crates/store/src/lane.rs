//! A lane commits batches of jobs over its own connection, and writes its own hash chain.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use leastwise_core::record::{Head, Record};
use parking_lot::RwLock;

use crate::backend::Backend;
use crate::database::Database;
use crate::job::{Job, Mode};
use crate::pool::{Worker, without_panic};
use crate::queue::Batch;
use crate::{Result, Shared, Tx, fault, ids};

/// Each lane of the process holds this, to read, from the start of a transaction to its end.
static COMMITTING: RwLock<()> = RwLock::new(());

/// Does `work` while this process holds no lock of any store.
pub fn between_commits<T>(work: impl FnOnce() -> T) -> T {
    let _idle = COMMITTING.write();
    work()
}

pub struct Lane {
    backend: Box<dyn Backend>,
    head: Head,
    shared: Arc<Shared>,
}

impl Lane {
    pub fn new(backend: Box<dyn Backend>, shared: Arc<Shared>) -> Self {
        Self { backend, head: Head::start(&ids::fresh("wr")), shared }
    }

    /// Moves the jobs that it could start from the batch to `taken`, each with its own outcome.
    fn commit(&mut self, batch: &mut Batch, taken: &mut Vec<(Job, Result<()>)>) -> Result<()> {
        let Self { backend, head, shared } = self;
        let mode = batch.jobs.iter().map(|job| job.mode).max().unwrap_or(Mode::Read);
        let names = Vec::from_iter(batch.names.iter().map(String::as_str));
        let committing = COMMITTING.read();
        let held = backend.begin(mode, &names, batch.must_wait);
        let mut missed = HashSet::<String>::new();
        if let Some(held) = held.as_ref().ok().filter(|held| held.len() < names.len()) {
            missed.extend(batch.names.iter().cloned());
            held.iter().for_each(|held| _ = missed.remove(&held.name));
        }
        let can_start = |job: &mut Job| {
            let can_start = !job.scope.names.iter().any(|name| missed.contains(name));
            // No later job under one of its names may overtake it.
            missed.extend(job.scope.names.iter().filter(|_| !can_start).cloned());
            can_start
        };
        taken.extend(batch.jobs.extract_if(.., can_start).map(|job| (job, Ok(()))));

        let database = Database::new(&**backend, shared.caches.take(&held?), taken.len() > 1);
        let (observers, mut records) = (shared.observers.read().clone(), Vec::<Record>::new());
        for (job, outcome) in taken {
            let before = head.clone();
            database.start_job(std::mem::take(&mut job.scope));
            let mut tx = Tx::new(&database, Some(&mut *head), &*shared.keyholder, i64::MAX);
            let mut own = Vec::new();
            let done = job.task.run(&mut tx).and_then(|()| {
                own = std::mem::take(&mut tx.appended);
                let mut observers = observers.iter().filter(|_| !own.is_empty());
                observers.try_for_each(|observer| observer.before_commit(&mut tx, &own))
            });
            own.append(&mut tx.appended);
            *outcome = database.end_job(done)?;
            match outcome {
                Ok(()) => records.append(&mut own),
                Err(fault) => {
                    tracing::error!("the store failed: {fault}");
                    observers.iter().for_each(|observer| observer.rolled_back());
                    *head = before;
                }
            }
        }
        if !records.is_empty() {
            let signer = shared.keyholder.signer().map_err(fault)?;
            Tx::new(&database, Some(head), &*shared.keyholder, i64::MAX).checkpoint(&signer)?;
        }
        let state = database.commit()?;
        drop(committing);
        shared.caches.put_back(state.caches);
        state.notices.into_iter().for_each(|notice| shared.listeners.tell(notice));
        if !records.is_empty() {
            shared.is_failing.store(false, Ordering::Relaxed);
            observers.iter().for_each(|observer| observer.committed(&records));
        }
        Ok(())
    }
}

impl Worker for Lane {
    fn work(&mut self, batch: &mut Batch) {
        let mut taken = Vec::with_capacity(batch.jobs.len());
        let committed = without_panic(|| self.commit(batch, &mut taken));
        if let Err(fault) = &committed {
            self.backend.roll_back();
            tracing::error!("the store failed: {fault}");
            self.shared.is_failing.store(true, Ordering::Relaxed);
            self.shared.observers.read().iter().for_each(|observer| observer.rolled_back());
            // A failed commit may still have landed, so the old chain's end is unknown.
            self.head = Head::start(&ids::fresh("wr"));
        }
        for (job, outcome) in taken {
            job.task.finish(outcome.and(committed.clone()));
        }
    }
}
