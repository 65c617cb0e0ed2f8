//! Work on a large message, which must not hold up the small calls of other agents.

use std::cell::Cell;
use std::io;
use std::num::NonZero;
use std::sync::LazyLock;

use leastwise_core::json;
use serde_json::Value;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

/// Checking this much takes about as long as a small call does.
const LARGE: usize = 32 << 10;
/// How much is read or sent before other tasks get a turn.
pub const SLICE: usize = 128 << 10;

/// More at once would end no sooner, and each holds a copy of its message.
static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)));

thread_local! {
    /// Only on our own runtime's threads. On those of a program that embeds the library,
    /// `block_in_place` could panic.
    static MAY_STEP_ASIDE: Cell<bool> = const { Cell::new(false) };
}

/// A runtime on which [`on_bytes`] keeps large work out of other tasks' way.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().enable_all().on_thread_start(|| MAY_STEP_ASIDE.set(true)).build()
}

/// Does `work`, whose cost grows with `size`. If that is large, this thread first hands its other
/// tasks to another and waits for a turn. So the caller must hold no lock.
pub fn on_bytes<T>(size: usize, work: impl FnOnce() -> T) -> T {
    if size <= LARGE || !MAY_STEP_ASIDE.replace(false) {
        return work();
    }
    let done = tokio::task::block_in_place(|| {
        let _turn = Handle::current().block_on(TURNS.acquire());
        work()
    });
    MAY_STEP_ASIDE.set(true);
    done
}

/// A size for [`on_bytes`], found without reading all of a large value.
pub fn size_of(value: &Value) -> usize {
    if json::may_exceed(value, LARGE, 1) { usize::MAX } else { 0 }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_task_queued_behind_large_work_runs_before_that_ends() -> io::Result<()> {
        let runtime = runtime()?;
        let workers = runtime.metrics().num_workers();
        let (started, count) = mpsc::channel();
        let gate = std::sync::Arc::new(parking_lot::RwLock::new(()));
        let closed = gate.write();
        for _ in 0..=workers {
            let (gate, started) = (gate.clone(), started.clone());
            runtime.spawn(async move {
                _ = started.send(());
                on_bytes(usize::MAX, || on_bytes(usize::MAX, || drop(gate.read())));
            });
        }
        assert!((0..=workers).all(|_| count.recv_timeout(Duration::from_secs(60)).is_ok()));
        drop(closed);
        Ok(())
    }

    #[test]
    fn on_another_runtime_the_work_is_done_in_place() -> io::Result<()> {
        let runtime = Builder::new_current_thread().build()?;
        assert_eq!(runtime.block_on(async { on_bytes(usize::MAX, || 7) }), 7);
        Ok(())
    }
}
