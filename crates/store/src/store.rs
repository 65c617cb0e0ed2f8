//! An open store, and the ways to give it work.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use leastwise_core::record::{Details, Event, Head, Unproven};
use leastwise_core::refusal::{Code, Refusal};
use parking_lot::RwLock;
use tokio::sync::{Semaphore, oneshot, watch};

use crate::cache::Caches;
use crate::database::Database;
use crate::job::Job;
use crate::lane::Lane;
use crate::notices::{Antenna, Listeners};
use crate::pool::{Pool, RIDE, Worker};
use crate::queue::Batching;
use crate::reader::Reader;
use crate::{
    Address, Fault, Keyholder, Mode, Notices, Observer, Result, Scope, Tx, backend, fault,
};

/// The most connections that one process writes over, on PostgreSQL, and reads over.
const LANES: usize = 6;
const READERS: usize = 4;

type Outcome<T> = std::result::Result<T, Refusal>;

/// A job is queued at once, and runs even if its future is dropped. Its output is released only
/// after the commit.
#[derive(Clone)]
pub struct Store(Arc<Open>);

struct Open {
    address: Address,
    lanes: Arc<Pool>,
    readers: Arc<Pool>,
    shared: Arc<Shared>,
    antenna: Antenna,
    /// Reads in order can wait for a writer, and must leave readers for the rest.
    in_order: Arc<Semaphore>,
    /// How many jobs were left to run unawaited, and the numbers of those that haven't finished.
    left: watch::Sender<(u64, BTreeSet<u64>)>,
}

/// What every worker uses.
pub(crate) struct Shared {
    pub keyholder: Box<dyn Keyholder>,
    pub observers: RwLock<Vec<Arc<dyn Observer>>>,
    pub caches: Caches,
    pub listeners: Listeners,
    /// A commit failed, and no record has been written since.
    pub is_failing: AtomicBool,
}

impl Store {
    pub fn open(address: &Address, keyholder: Box<dyn Keyholder>) -> Result<Self> {
        let shared = Arc::new(Shared {
            keyholder,
            observers: RwLock::default(),
            caches: Caches::default(),
            listeners: Listeners::new(),
            is_failing: AtomicBool::new(false),
        });
        let (opened, outcome) = std::sync::mpsc::channel();
        let first = parking_lot::Mutex::new(Some(opened));
        let (place, common) = (address.clone(), shared.clone());
        let lane = move || {
            let backend = match first.lock().take() {
                Some(opened) => {
                    let backend = open_checked(&place, &*common.keyholder);
                    drop(opened.send(backend.as_ref().map(drop).map_err(Fault::clone)));
                    backend
                }
                None => connected(&place),
            };
            Ok(Box::new(Lane::new(backend?, common.clone())) as Box<dyn Worker>)
        };
        let (place, common) = (address.clone(), shared.clone());
        let reader = move || {
            Ok(Box::new(Reader { backend: connected(&place)?, shared: common.clone() }) as _)
        };
        let (most, batching) = match address {
            Address::File(_) => (1, Batching::All),
            Address::Postgres(_) => (LANES, Batching::ByName),
        };
        let store = Self(Arc::new(Open {
            address: address.clone(),
            lanes: Pool::new("store", most, batching, Box::new(lane)),
            readers: Pool::new("store reader", READERS, Batching::None, Box::new(reader)),
            shared,
            antenna: Antenna::new(),
            in_order: Arc::new(Semaphore::new(READERS / 2)),
            left: watch::Sender::default(),
        }));
        store.0.lanes.hire_first()?;
        let outcome = outcome.recv().map_err(|_| fault("its thread stopped before it connected"));
        outcome.flatten().map(|()| store)
    }

    /// A way back to it that doesn't keep it open.
    pub fn downgrade(&self) -> impl Fn() -> Option<Self> + use<> {
        let open = Arc::downgrade(&self.0);
        move || open.upgrade().map(Self)
    }

    pub fn observe(&self, observer: impl Observer + 'static) {
        self.0.shared.observers.write().push(Arc::new(observer));
    }

    /// What any process announces from now on.
    pub fn notices(&self) -> Notices {
        self.0.antenna.subscribe(&self.0.address, &self.0.shared.listeners)
    }

    /// It sees all that was committed before it.
    pub fn read<T, F>(&self, work: F) -> impl Future<Output = Outcome<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    {
        queue(&self.0.readers, Job::new(Mode::Read, Scope::default(), work))
    }

    /// A brief read of one run. Where that is cheaper, it goes by the writer's cache.
    pub fn read_run<T, F>(&self, run: &str, work: F) -> impl Future<Output = Outcome<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    {
        match self.0.address {
            Address::File(_) => queue(&self.0.lanes, Job::new(Mode::Read, Scope::run(run), work)),
            Address::Postgres(_) => {
                queue(&self.0.readers, Job::new(Mode::Read, Scope::default(), work))
            }
        }
    }

    /// For a reader that goes on from where it stopped. It sees this process's latest records, and
    /// its pages hold none that another could still be put in front of.
    pub async fn read_in_order<T, F>(&self, work: F) -> Outcome<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    {
        self.flush().await;
        // The job keeps it, since the job runs even if this future is dropped.
        let turn = self.0.in_order.clone().acquire_owned().await;
        let work = move |tx: &mut Tx| (work(tx), turn).0;
        let (job, output) = Job::new(Mode::Read, Scope::default(), work);
        queue(&self.0.readers, (Job { in_order: true, ..job }, output)).await
    }

    /// It runs after every job that was queued before under one of its names.
    pub fn write<T, F>(
        &self,
        scope: Scope,
        mode: Mode,
        work: F,
    ) -> impl Future<Output = Outcome<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    {
        queue(&self.0.lanes, Job::new(mode, scope, work))
    }

    /// Writes one record to disk.
    pub async fn record(&self, event: Event<impl Into<Details>>) -> Outcome<()> {
        let event = event.finish();
        self.write(Scope::of(event.run.as_deref()).brief(), Mode::Sync, |tx| tx.append(event)).await
    }

    /// For work that nothing waits for. It joins the next commit, or has its own in a moment.
    pub fn leave(&self, scope: Scope, work: impl FnOnce(&mut Tx) -> Result<()> + Send + 'static) {
        let (left, mut number) = (self.0.left.clone(), 0);
        left.send_if_modified(|(count, open)| {
            (number, *count) = (*count, *count + 1);
            !open.insert(number)
        });
        let finished = move |_| {
            left.send_if_modified(|(_, open)| open.remove(&number) && left.receiver_count() > 0);
        };
        let job = Job::then(Mode::Write, scope.brief(), work, finished);
        self.0.lanes.push(Job { rides_until: Some(Instant::now() + RIDE), ..job });
    }

    /// The same, for one record.
    pub fn leave_record(&self, event: Event<impl Into<Details>>) {
        let event = event.finish();
        self.leave(Scope::of(event.run.as_deref()), |tx| tx.append(event));
    }

    /// Waits for all that was left so far.
    pub async fn flush(&self) {
        let mut left = self.0.left.subscribe();
        let count = left.borrow().0;
        drop(left.wait_for(|(_, open)| open.first().is_none_or(|first| *first >= count)).await);
    }

    /// Whether it can be read and written. After a failure it takes a write larger than a call's to
    /// show that there is room again.
    pub async fn is_ready(&self) -> bool {
        let is_failing = &self.0.shared.is_failing;
        let bytes = if is_failing.load(Ordering::Relaxed) { 64 << 10 } else { 8 };
        let written = self.write(Scope::common(), Mode::Write, move |tx| tx.probe(bytes)).await;
        is_failing.fetch_and(written.is_err() || bytes == 8, Ordering::Relaxed);
        written.is_ok() && self.read(|tx| tx.last_position()).await.is_ok()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.lanes.close();
        self.readers.close();
    }
}

fn queue<T>(
    pool: &Arc<Pool>,
    (job, output): (Job, oneshot::Receiver<Result<T>>),
) -> impl Future<Output = Outcome<T>> + use<T> {
    pool.push(job);
    async {
        let output = output.await.unwrap_or_else(|_| Err(Fault("it has stopped".into())));
        output.map_err(|fault| {
            Refusal::new(Code::StoreUnavailable, format!("the store failed: {fault}"))
        })
    }
}

fn connected(address: &Address) -> Result<Box<dyn backend::Backend>> {
    let mut backend = backend::connect(address)?;
    backend.connect().map(|()| backend)
}

/// A replica with keys of its own would sign records that no other could verify.
fn open_checked(address: &Address, keyholder: &dyn Keyholder) -> Result<Box<dyn backend::Backend>> {
    let mut backend = backend::open(address)?;
    if let Address::Postgres(_) = address {
        backend.begin_reading()?;
        let database = Database::new(&*backend, Default::default(), false);
        let checkpoint = Tx::new(&database, None, keyholder, i64::MAX).some_checkpoint()?;
        database.commit()?;
        let roots = keyholder.roots().map_err(fault)?;
        if let Some(Err(Unproven::UnknownKey)) = checkpoint.map(|jws| Head::verify(&jws, &roots)) {
            return Err(fault(
                "it was written with other keys than this state folder's; give every replica the \
                 same state folder, or the same key",
            ));
        }
    }
    Ok(backend)
}
