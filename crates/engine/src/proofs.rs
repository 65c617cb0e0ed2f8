//! Requests of an agent that has its own key must prove it, so a stolen credential is of no use.

use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::signing::dpop::{self, Request};
use leastwise_store::{Mode, Scope, Tx, ids};

use crate::agents::Principal;
use crate::base::state::State;

pub fn refused(failure: &str) -> Refusal {
    Refusal::new(Code::BadProof, format!("the DPoP proof {failure}"))
}

/// Checks a request's one proof, and spends it.
pub async fn check(
    state: &State,
    principal: &Principal,
    proof: Option<&str>,
    request: &Request<'_>,
) -> Result<(), Refusal> {
    let agent = principal.agent();
    // The runtime can work out any other agent's key, so a proof of one would show nothing.
    if !agent.own_key {
        return Err(refused(
            "has another key than this agent, which was given no key of its own; use \
             Authorization: Bearer",
        ));
    }
    let proof = proof.ok_or_else(|| refused("is missing, or is given twice"))?;
    let proven = dpop::verify(proof, &agent.key, request, ids::now()).map_err(refused)?;
    let spend = move |tx: &mut Tx| tx.spend_nonce(&proven.nonce, proven.expires, ids::now());
    let is_fresh = state.store.write(Scope::run(&principal.run), Mode::Write, spend).await?;
    is_fresh.then_some(()).ok_or_else(|| refused("was used before"))
}
