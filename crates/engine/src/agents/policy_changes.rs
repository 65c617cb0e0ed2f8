//! Live agents under a changed policy.
//!
//! An agent is built again when it next acts, from its token and the new policy. Both then bind it,
//! so it can lose rights and gain none.

use std::sync::Arc;

use leastwise_core::authority::agent::Agent;
use leastwise_core::messages::envelope::MessageKind;
use leastwise_core::policy::{Outline, Policy, Role};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::{Mode, Scope, Tx};

use super::{Agents, Principal};

impl Agents {
    /// Edges are read from today's policy. One that was added is only for agents spawned since.
    pub(crate) async fn check_was_edge(
        &self,
        agent: &Agent,
        code: Code,
        has: impl Fn(&Outline) -> bool,
    ) -> Result<(), Refusal> {
        if agent.born_under == self.policies.current().digest {
            return Ok(());
        }
        let principal = self.principal(&agent.id).await?;
        agent.check_was_edge(self.policies.current(), principal.born_as.as_ref(), code, has)
    }

    /// The roles to which an agent has an edge for free text of this kind.
    pub fn recipients(&self, principal: &Principal, kind: MessageKind) -> Vec<String> {
        let roles = &self.policies.current().roles;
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
    pub(crate) async fn born_as(&self, agent: &Agent) -> Result<Option<Outline>, Refusal> {
        let outline = |policy: &Policy| policy.roles.get(&agent.role).map(Role::outline);
        if let Some(policy) = self.policies.with_digest(&agent.born_under) {
            return Ok(outline(policy));
        }
        let (today, agent) = (outline(self.policies.current()), agent.clone());
        let work = move |tx: &mut Tx| {
            today.iter().try_for_each(|today| tx.keep_outline(&agent, today))?;
            tx.outline(&agent)
        };
        self.state.store.write(Scope::common(), Mode::Write, work).await
    }

    /// Builds an agent again if the policy has changed since.
    pub(crate) async fn renew(&self, principal: &Principal) -> Result<(), Refusal> {
        while principal.agent().policy != self.policies.current().digest {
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
