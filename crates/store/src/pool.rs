//! Threads that take jobs from a queue, each with a connection. More start when all are busy.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::job::Job;
use crate::queue::{Batch, Batching, Queue};
use crate::{Result, fault};

/// How long a job that nobody waits for may wait for another's commit.
pub const RIDE: Duration = Duration::from_millis(3);
/// After the server has refused another connection, the pool makes do for this long.
const GROWTH_PAUSE: Duration = Duration::from_secs(5);

pub trait Worker {
    /// It leaves in the batch the jobs whose names another process holds.
    fn work(&mut self, batch: &mut Batch);
}

/// A bug must fail its jobs, and not keep their names or their worker for ever.
pub fn without_panic(work: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(fault("a thread crashed, which is a bug in Leastwise")))
}

/// Makes a worker, on its own thread.
type Hire = dyn Fn() -> Result<Box<dyn Worker>> + Send + Sync;

pub struct Pool {
    name: &'static str,
    most: usize,
    hire: Box<Hire>,
    state: Mutex<State>,
    wake: Condvar,
}

struct State {
    queue: Queue,
    /// With those that are still connecting.
    workers: usize,
    is_hiring: bool,
    asleep: usize,
    /// Those asleep that will look again by themselves.
    dozing: usize,
    refused: Option<Instant>,
    is_closed: bool,
}

impl Pool {
    pub fn new(name: &'static str, most: usize, batching: Batching, hire: Box<Hire>) -> Arc<Self> {
        let state = State {
            queue: Queue::new(batching, most.div_ceil(2)),
            workers: 0,
            is_hiring: false,
            asleep: 0,
            dozing: 0,
            refused: None,
            is_closed: false,
        };
        Arc::new(Self { name, most, hire, state: Mutex::new(state), wake: Condvar::new() })
    }

    pub fn push(self: &Arc<Self>, job: Job) {
        let (is_awaited, mut state) = (job.rides_until.is_none(), self.state.lock());
        state.queue.push(job);
        if is_awaited || state.dozing == 0 {
            self.summon(state);
        }
    }

    /// The workers finish what is queued, and end.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.wake.notify_all();
    }

    fn summon(self: &Arc<Self>, state: MutexGuard<State>) {
        if state.asleep > 0 {
            drop(state);
            self.wake.notify_one();
            return;
        }
        let may_grow = state.workers < self.most
            && !state.is_hiring
            && state.refused.is_none_or(|when| when.elapsed() > GROWTH_PAUSE)
            && state.queue.has_work(Instant::now());
        if state.workers == 0 || may_grow {
            drop(self.grow(state));
        }
    }

    pub fn hire_first(self: &Arc<Self>) -> Result<()> {
        self.grow(self.state.lock())
    }

    fn grow(self: &Arc<Self>, mut state: MutexGuard<State>) -> Result<()> {
        (state.workers, state.is_hiring) = (state.workers + 1, true);
        drop(state);
        let (pool, thread) = (self.clone(), std::thread::Builder::new().name(self.name.into()));
        let started = thread.spawn(move || pool.start()).map(drop);
        let started = started.map_err(|error| fault(error).during("start a thread"));
        started.inspect_err(|fault| self.give_up(Err(fault.clone())))
    }

    fn start(self: &Arc<Self>) {
        match (self.hire)() {
            Ok(mut worker) => self.serve(&mut *worker),
            Err(fault) => self.give_up(Err(fault)),
        }
    }

    /// A worker couldn't start. If there is no other, the jobs that wait fail with it.
    fn give_up(&self, failure: Result<()>) {
        let (mut state, mut failed) = (self.state.lock(), Vec::new());
        (state.workers, state.is_hiring) = (state.workers - 1, false);
        state.refused = Some(Instant::now());
        while state.workers == 0
            && let Some(mut batch) = state.queue.take(Instant::now() + RIDE)
        {
            failed.append(&mut batch.jobs);
            state.queue.give_back(batch);
        }
        drop(state);
        failed.into_iter().for_each(|job| job.task.finish(failure.clone()));
    }

    fn serve(self: &Arc<Self>, worker: &mut dyn Worker) {
        let mut state = self.state.lock();
        state.is_hiring = false;
        // After a commit it only dozes at first, so that a result's record needn't wake it.
        let mut has_worked = false;
        loop {
            if let Some(mut batch) = state.queue.take(Instant::now()) {
                match self.most > 1 && !state.queue.is_empty() {
                    true => self.summon(state),
                    false => drop(state),
                }
                worker.work(&mut batch);
                state = self.state.lock();
                state.queue.give_back(batch);
                has_worked = true;
                continue;
            }
            if state.is_closed && state.queue.is_empty() {
                return;
            }
            state.asleep += 1;
            if std::mem::take(&mut has_worked) || !state.queue.is_empty() {
                state.dozing += 1;
                self.wake.wait_for(&mut state, RIDE);
                state.dozing -= 1;
            } else {
                self.wake.wait(&mut state);
            }
            state.asleep -= 1;
        }
    }
}
