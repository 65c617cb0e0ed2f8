//! Reads have connections of their own, and wait for no writer.

use std::sync::Arc;

use crate::backend::Backend;
use crate::database::Database;
use crate::job::Job;
use crate::pool::{Worker, without_panic};
use crate::queue::Batch;
use crate::{Result, Shared, Tx};

pub struct Reader {
    pub backend: Box<dyn Backend>,
    pub shared: Arc<Shared>,
}

impl Reader {
    fn read(&mut self, job: &mut Job) -> Result<()> {
        let horizon = if job.in_order { self.backend.horizon()? } else { i64::MAX };
        self.backend.begin_reading()?;
        let database = Database::new(&*self.backend, Default::default(), false);
        job.task.run(&mut Tx::new(&database, None, &*self.shared.keyholder, horizon))
    }
}

impl Worker for Reader {
    fn work(&mut self, batch: &mut Batch) {
        for mut job in batch.jobs.drain(..) {
            let read = without_panic(|| self.read(&mut job));
            job.task.finish(read.clone());
            if let Err(fault) = read.and_then(|()| self.backend.commit()) {
                tracing::error!("the store failed: {fault}");
                self.backend.roll_back();
            }
        }
    }
}
