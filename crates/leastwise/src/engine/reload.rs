//! Replacing the policy of a running engine.
//!
//! An agent is built again when it next acts, from its token and the new policy. Both then bind it,
//! so it can lose rights and gain none.

use std::sync::Arc;

use leastwise_core::agent::Agent;
use leastwise_core::envelope::Kind;
use leastwise_core::policy::{Outline, Policy, Role, Server};
use leastwise_core::refusal::{Code, Refusal};
use serde_json::json;

use super::{Engine, Principal};
use crate::monitor::webhook;
use crate::policies::{self, Policies};
use crate::sandboxes::Sandboxes;
use crate::store::{self, Mode, Tx};
use crate::upstream::Upstreams;
use crate::{Error, ids};

impl Engine {
    /// Whatever would have stopped a start leaves the old policy in force.
    pub async fn reload(&self) -> Result<(), Error> {
        let mut courier = self.courier.lock().await;
        let (old, new) = (self.policy(), Arc::new(policies::load(&self.file, &self.state.folder)?));
        let names = old.servers.keys().chain(new.servers.keys()).map(String::as_str);
        let changed: Vec<&str> =
            names.filter(|name| launch_of(old, name) != launch_of(&new, name)).collect();
        if !changed.is_empty() {
            self.try_servers(&new).await?;
        }
        let deliveries = webhook::start(&new, &self.state).await?;
        let event = store::event(
            "policy",
            &ids::fresh("policy"),
            json!({ "policy": new.digest, "was": old.digest }),
        );
        self.state.store.run(Mode::Sync, |tx| tx.append(event)).await?;
        self.policies.replace(new.clone());
        self.upstreams.renew(&changed);
        *courier = deliveries;
        self.upstreams.check(&[]).await
    }

    /// Starts the new and the changed ones beside those that run, and stops them again.
    async fn try_servers(&self, new: &Arc<Policy>) -> Result<(), Error> {
        let policies = Policies::new(new.clone());
        let trial = Upstreams::new(
            &policies,
            &self.state,
            &Sandboxes::new(&policies, &self.state.keys),
            self.stopping.clone(),
        );
        let is_new = |(name, server): &(&String, &Server)| {
            !server.is_host() && launch_of(self.policy(), name) != launch_of(new, name)
        };
        let checked = trial
            .check(&Vec::from_iter(
                new.servers.iter().filter(is_new).map(|(name, _)| name.as_str()),
            ))
            .await;
        trial.stop().await;
        checked
    }

    /// Edges are read from today's policy. One that was added is only for agents spawned since.
    pub(super) async fn check_was_edge(
        &self,
        agent: &Agent,
        code: Code,
        has: impl Fn(&Outline) -> bool,
    ) -> Result<(), Refusal> {
        if agent.born_under == self.policy().digest {
            return Ok(());
        }
        let is_new = self.policy().roles.get(&agent.role).is_some_and(|role| has(&role.outline()))
            && !self.principal(&agent.id).await?.born_as.as_ref().is_some_and(has);
        let refusal = || {
            Refusal::new(code, "this edge was added after the agent was spawned")
                .with_fix("use a new agent")
        };
        (!is_new).then_some(()).ok_or_else(refusal)
    }

    /// The roles to which an agent has an edge for free text of this kind.
    pub fn recipients(&self, principal: &Principal, kind: Kind) -> Vec<String> {
        let roles = &self.policy().roles;
        let today = roles.get(&principal.agent().role).map(Role::outline);
        let has_edge = |to: &&String| {
            let sends =
                |role: &Option<Outline>| role.as_ref().is_some_and(|it| it.sends(kind, None, to));
            sends(&today) && sends(&principal.born_as)
        };
        roles.keys().filter(has_edge).cloned().collect()
    }

    /// An agent's role in the policy that it was spawned under. A store of version 1 kept none, so
    /// for its agents the role is kept as it is when they are first met.
    pub(super) async fn born_as(&self, agent: &Agent) -> Result<Option<Outline>, Refusal> {
        let outline = |policy: &Policy| policy.roles.get(&agent.role).map(Role::outline);
        if let Some(policy) = self.policies.with_digest(&agent.born_under) {
            return Ok(outline(policy));
        }
        let (today, agent) = (outline(self.policy()), agent.clone());
        let work = move |tx: &mut Tx| {
            today.iter().try_for_each(|today| tx.keep_outline(&agent, today))?;
            tx.outline(&agent)
        };
        self.state.store.run(Mode::Write, work).await
    }

    /// Builds an agent again if the policy has changed since.
    pub(super) async fn renew(&self, principal: &Principal) -> Result<(), Refusal> {
        while principal.agent().policy != self.policy().digest {
            let (agent, row) = self.load(&principal.id).await?;
            let signed = Arc::new(agent);
            let renewed = self.extended(signed.clone(), row.layers).await?;
            *principal.signed.lock() = signed;
            principal.current.send_if_modified(|current| {
                (renewed.later.count >= current.later.count).then(|| *current = renewed).is_some()
            });
        }
        Ok(())
    }
}

/// All that goes into starting a server and naming its tools, in a form that can be compared.
fn launch_of(policy: &Policy, name: &str) -> Option<String> {
    let Server { endpoint, prefix, timeout, per_agent, roots, .. } = policy.servers.get(name)?;
    Some(format!("{:?}", (endpoint, prefix, timeout, per_agent, roots)))
}
