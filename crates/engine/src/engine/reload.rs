//! Replacing the policy of a running engine.

use std::sync::Arc;

use leastwise_core::policy::{Policy, Server};
use leastwise_core::record::Reload;
use leastwise_store as store;
use leastwise_store::ids;

use super::Engine;
use crate::Error;
use crate::base::policies;
use crate::base::policies::Policies;
use crate::monitor::webhook;
use crate::sandboxes::Sandboxes;
use crate::upstream::{LIST_WAIT, Upstreams};

impl Engine {
    /// Whatever would have stopped a start leaves the old policy in force.
    pub async fn reload(&self) -> Result<(), Error> {
        let mut webhook_worker = self.webhook_worker.lock().await;
        let (old, new) = (self.policy(), Arc::new(policies::load(&self.file, &self.state.folder)?));
        let names = old.servers.keys().chain(new.servers.keys()).map(String::as_str);
        let changed: Vec<&str> =
            names.filter(|name| launch_of(old, name) != launch_of(&new, name)).collect();
        if !changed.is_empty() {
            self.try_servers(&new).await?;
        }
        let deliveries = webhook::start(&new, &self.state).await?;
        let digests = Reload { policy: new.digest.clone(), was: old.digest.clone() };
        let event = store::event(&ids::fresh("policy"), digests);
        self.state.store.record(event).await?;
        self.policies.replace(new.clone());
        self.upstreams.renew(&changed);
        *webhook_worker = deliveries;
        self.upstreams.check(&[], LIST_WAIT).await
    }

    /// Starts the new and the changed ones beside those that run, and stops them again.
    async fn try_servers(&self, new: &Arc<Policy>) -> Result<(), Error> {
        let policies = Policies::new(new.clone());
        let trial = Arc::new(Upstreams::new(
            &policies,
            &self.state,
            &self.agents,
            &Sandboxes::new(&policies, &self.state.keys),
            self.stopping.clone(),
        ));
        let is_new = |(name, server): &(&String, &Server)| {
            !server.is_host() && launch_of(self.policy(), name) != launch_of(new, name)
        };
        let names = new.servers.iter().filter(is_new).map(|(name, _)| name.as_str());
        let checked = trial.check(&Vec::from_iter(names), LIST_WAIT).await;
        trial.stop().await;
        checked
    }
}

/// All that goes into starting a server and naming its tools, in a form that can be compared.
fn launch_of(policy: &Policy, name: &str) -> Option<String> {
    let Server { endpoint, prefix, timeout, per_agent, roots, .. } = policy.servers.get(name)?;
    Some(format!("{:?}", (endpoint, prefix, timeout, per_agent, roots)))
}
