//! Calls: deciding and recording one, carrying it through an upstream, and delivering its result.

mod admission;
mod catalog;
mod decision;
mod exchange;
mod features;
mod origins;
mod questions;
mod results;
mod review;
mod transaction;

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::agents::Agents;
use crate::base::policies::Policies;
use crate::base::state::State;
use crate::content::Content;
use crate::sandboxes::Sandboxes;
use crate::telemetry::Metrics;
use crate::upstream::Upstreams;
pub use admission::{Admission, Options};
pub(crate) use admission::{AdmittedCall, Within, is_built_in};
pub use catalog::{Catalog, Listing};
pub use decision::{Decision, Verdict};
pub use exchange::{Client, Exchange, Step};
pub use features::{PermittedResource, Watch};
pub(crate) use origins::Links;
pub use results::Delivered;
pub(crate) use results::Receipt;
pub use review::CodeReview;
pub(crate) use review::source;
pub use transaction::Stop;

pub struct Calls {
    policies: Policies,
    state: State,
    agents: Arc<Agents>,
    content: Arc<Content>,
    catalog: Arc<Catalog>,
    upstreams: Arc<Upstreams>,
    sandboxes: Arc<Sandboxes>,
    metrics: Metrics,
    /// Ends the waits for approvals.
    draining: CancellationToken,
    /// How many pieces of code may be parsed at once.
    reviews: Semaphore,
}

/// What the services for calls, execution and messages all use.
pub(crate) struct Foundation<'a> {
    pub policies: &'a Policies,
    pub state: &'a State,
    pub agents: &'a Arc<Agents>,
    pub content: &'a Arc<Content>,
    pub sandboxes: &'a Arc<Sandboxes>,
    pub draining: &'a CancellationToken,
}

impl Calls {
    pub(crate) fn new(
        foundation: &Foundation,
        catalog: &Arc<Catalog>,
        upstreams: &Arc<Upstreams>,
        metrics: &Metrics,
    ) -> Arc<Self> {
        Arc::new(Self {
            policies: foundation.policies.clone(),
            state: foundation.state.clone(),
            agents: foundation.agents.clone(),
            content: foundation.content.clone(),
            catalog: catalog.clone(),
            upstreams: upstreams.clone(),
            sandboxes: foundation.sandboxes.clone(),
            metrics: metrics.clone(),
            draining: foundation.draining.clone(),
            reviews: Semaphore::new(4),
        })
    }
}
