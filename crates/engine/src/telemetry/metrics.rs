//! Prometheus metrics. Every label's values are the runtime's own words, so their number is
//! bounded.

use leastwise_core::record::{Details, Record, Verdict};
use leastwise_core::refusal::Code;
use leastwise_core::refusal::Refusal;
use leastwise_store::{Observer, ids};
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
};

use crate::base::state::State;

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    records: IntCounterVec,
    waived: IntCounterVec,
    failures: IntCounter,
    census: [IntGauge; 3],
    pub decisions: Histogram,
}

impl Metrics {
    pub(super) fn new(is_observing: bool) -> prometheus::Result<Self> {
        let records =
            Opts::new("leastwise_records_total", "Records that this process has committed.");
        let waived = Opts::new(
            "leastwise_observed_total",
            "Calls, messages and spawns that went ahead only because their run is observed.",
        );
        let observing =
            IntGauge::new("leastwise_observing", "1 if this process observes new runs.")?;
        observing.set(is_observing.into());
        let decisions = HistogramOpts::new(
            "leastwise_decision_seconds",
            "Time to decide a call and commit its record.",
        );
        let metrics = Self {
            registry: Registry::new(),
            records: IntCounterVec::new(records, &["kind", "decision", "code"])?,
            waived: IntCounterVec::new(waived, &["kind", "would", "code"])?,
            failures: IntCounter::new(
                "leastwise_store_failures_total",
                "Batches that the store could not commit.",
            )?,
            census: [
                IntGauge::new(
                    "leastwise_live_agents",
                    "Agents that are active, in the whole store.",
                )?,
                IntGauge::new("leastwise_pending_approvals", "Questions that wait for a person.")?,
                IntGauge::new("leastwise_open_alerts", "Alerts that nobody has acknowledged.")?,
            ],
            decisions: Histogram::with_opts(
                decisions.buckets(prometheus::exponential_buckets(0.0001, 2.5, 12)?),
            )?,
        };
        metrics.registry.register(Box::new(metrics.records.clone()))?;
        metrics.registry.register(Box::new(metrics.waived.clone()))?;
        metrics.registry.register(Box::new(observing))?;
        metrics.registry.register(Box::new(metrics.failures.clone()))?;
        metrics.registry.register(Box::new(metrics.decisions.clone()))?;
        metrics
            .census
            .iter()
            .try_for_each(|gauge| metrics.registry.register(Box::new(gauge.clone())))?;
        Ok(metrics)
    }

    /// While the store is away, the gauges stay as they were, and the failures say why.
    pub async fn text(&self, State { store, .. }: &State) -> Result<String, Refusal> {
        let counts = store.read(|tx| tx.census(ids::now())).await;
        self.census
            .iter()
            .zip(counts.into_iter().flatten())
            .for_each(|(gauge, count)| gauge.set(count));
        TextEncoder::new().encode_to_string(&self.registry.gather()).map_err(Refusal::malformed)
    }
}

impl Observer for Metrics {
    fn committed(&self, records: &[Record]) {
        for Record { event, .. } in records {
            let code = match &event.details {
                Details::Result(result) => result.outcome.name(),
                other => other.code().map_or("", Code::name),
            };
            let labels =
                [event.details.kind(), event.details.verdict().map_or("", Verdict::name), code];
            if let Ok(counter) = self.records.get_metric_with_label_values(&labels) {
                counter.inc();
            }
            if let Some(would) = event.details.would()
                && let Ok(counter) = self.waived.get_metric_with_label_values(&[
                    event.details.kind(),
                    would.name(),
                    code,
                ])
            {
                counter.inc();
            }
        }
    }

    fn rolled_back(&self) {
        self.failures.inc();
    }
}
