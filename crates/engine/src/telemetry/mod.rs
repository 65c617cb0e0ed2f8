//! Metrics and spans. Both are made from committed records, and hold no argument or result.

mod collector;
mod metrics;
mod otlp;
mod settings;
mod spans;

use crate::Error;
use crate::base::state::State;
pub use metrics::Metrics;

pub struct Telemetry {
    pub metrics: Metrics,
    spans: Option<spans::Queue>,
}

impl Telemetry {
    pub fn start(state: &State) -> Result<Self, Error> {
        let metrics = Metrics::new(state.is_observing())
            .map_err(|error| Error::setup(format!("can't set up metrics: {error}")))?;
        state.store.observe(metrics.clone());
        let spans = spans::start(state)
            .map_err(|cause| Error::setup(format!("can't export spans: {cause}")))?;
        spans.iter().for_each(|queue| state.store.observe(queue.clone()));
        Ok(Self { metrics, spans })
    }

    /// Gives the spans that are still queued a moment to leave.
    pub async fn flush(&self) {
        if let Some(queue) = &self.spans {
            queue.flush().await;
        }
    }
}
