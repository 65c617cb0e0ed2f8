//! Bringing the search index up to date, which happens only while the console is used.

use std::time::Duration;

use leastwise_core::refusal::Refusal;
use leastwise_store::{Mode, Scope, Store, Tx};

use super::Console;

/// How long a page waits for the index.
const PATIENCE: Duration = Duration::from_secs(1);

/// The index lacks the newest records, so what it finds and counts may be too little.
#[derive(Clone, Copy)]
pub struct Behind {
    /// How much of the record it has.
    pub percent: i64,
}

impl Console {
    /// Indexes all that is recorded by now. If that takes long, it goes on after this returns.
    pub async fn catch_up(&self) -> Result<Option<Behind>, Refusal> {
        let store = self.state.store.clone();
        let work = async {
            let turn = self.indexing.clone().lock_owned().await;
            tokio::spawn(async move { (index_the_rest(&store).await, turn).0 }).await
        };
        // The store has logged any failure. One that can't be written can still be read.
        if let Ok(Ok(Ok(()))) = tokio::time::timeout(PATIENCE, work).await {
            return Ok(None);
        }
        let measure = |tx: &mut Tx| {
            let (first, last) = (tx.first_position()?, tx.last_position()?);
            let indexed = tx.indexed_position()?;
            let percent = (indexed - first).max(0).saturating_mul(100) / (last - first).max(1);
            Ok((indexed < last).then_some(Behind { percent }))
        };
        self.state.store.read(measure).await
    }
}

async fn index_the_rest(store: &Store) -> Result<(), Refusal> {
    while let Some(step) = store.read_in_order(|tx| tx.next_index_step()).await? {
        let is_last = step.is_last;
        let taken = store.write(Scope::common(), Mode::Write, |tx| tx.take_index_step(step));
        if taken.await? && is_last {
            break;
        }
    }
    Ok(())
}
