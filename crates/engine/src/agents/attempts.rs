//! Keeping this process's view of an agent in step with the layers that it takes on.
//!
//! Work is prepared outside the store's transaction, from that view. The transaction then checks
//! that the view was whole, and if it wasn't the work is prepared again.

use std::sync::Arc;

use leastwise_core::authority::agent::{AcquiredLayers, Agent};
use leastwise_core::record::Details;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::{Mode, Scope, ids};

use super::Agents;
use super::principal::{Attempt, Principal};

/// Each repeat takes a new layer, so few are ever needed.
const MAX_ATTEMPTS: usize = 32;

impl Agents {
    /// Does `work` until it was prepared from a whole view of the agent.
    pub(crate) async fn retry<T, E, F>(
        &self,
        principal: &Principal,
        mut work: impl FnMut(Arc<Agent>) -> F,
    ) -> Result<T, E>
    where
        E: From<Refusal>,
        F: Future<Output = Result<Attempt<T>, E>>,
    {
        for _ in 0..MAX_ATTEMPTS {
            self.renew(principal).await?;
            match work(principal.agent()).await? {
                Some(done) => return Ok(done),
                None => self.refresh(principal).await?,
            }
        }
        Err(Refusal::new(
            Code::Conflict,
            "this agent's layers (the limits that it carries) keep changing, or some are \
             missing from the store",
        )
        .into())
    }

    pub async fn refresh(&self, principal: &Principal) -> Result<(), Refusal> {
        self.catch_up(principal, self.row(&principal.id).await?.layers).await
    }

    pub(crate) async fn catch_up(&self, principal: &Principal, count: u32) -> Result<(), Refusal> {
        self.renew(principal).await?;
        let newer = self.extended(principal.agent(), count).await?;
        principal.current.send_if_modified(|current| {
            (newer.later.count > current.later.count).then(|| *current = newer).is_some()
        });
        Ok(())
    }

    /// An agent with just the layers that it had at an earlier moment.
    pub(crate) async fn as_it_was(
        &self,
        principal: &Principal,
        later: &AcquiredLayers,
    ) -> Result<Arc<Agent>, Refusal> {
        let agent = self.with_first_layers(principal, later.count).await?;
        Some(agent).filter(|agent| agent.later == *later).ok_or_else(|| {
            Refusal::new(
                Code::Forged,
                "the sender's layers (the limits that it carries) differ from those that it signed",
            )
        })
    }

    /// An agent with the first `count` of its later layers.
    pub(crate) async fn with_first_layers(
        &self,
        principal: &Principal,
        count: u32,
    ) -> Result<Arc<Agent>, Refusal> {
        self.renew(principal).await?;
        let start = Some(principal.agent())
            .filter(|agent| agent.later.count <= count)
            .unwrap_or_else(|| principal.signed.lock().clone());
        self.extended(start, count).await
    }

    pub(crate) async fn extended(
        &self,
        agent: Arc<Agent>,
        count: u32,
    ) -> Result<Arc<Agent>, Refusal> {
        let (id, known) = (agent.id.clone(), agent.later.count);
        if known >= count {
            return Ok(agent);
        }
        let layers = self.state.store.read(move |tx| tx.carried(&id, known, count)).await?;
        self.with_build_context(|build_context| agent.with_layers(&layers, build_context))
            .map(Arc::new)
    }

    /// Records `outcome` if it is a refusal, as `denial` draws it up, and adds where to find that.
    pub(crate) async fn record_refusal<T>(
        &self,
        principal: &Principal,
        outcome: Result<T, Refusal>,
        denial: impl FnOnce(Refusal) -> Details,
    ) -> Result<T, Refusal> {
        let refusal = match outcome {
            Err(refusal)
                if !matches!(refusal.code, Code::StoreUnavailable | Code::SignatureNeeded) =>
            {
                refusal
            }
            outcome => return outcome,
        };
        let details = denial(refusal.clone());
        let mut event = principal.event(&ids::fresh(details.kind()), details);
        let (id, me) = (event.id.clone(), principal.id.clone());
        self.state
            .store
            .write(Scope::run(&principal.run).brief(), Mode::Write, move |tx| {
                event.cause = tx.agent(&me)?.map(|row| row.cause).or(event.cause);
                tx.append(event)
            })
            .await?;
        Err(Refusal { record: Some(id), ..refusal })
    }
}
