//! Requests of an agent that has its own key must prove it, so a stolen credential is of no use.

use axum::http::header::HOST;
use axum::http::request::Parts;
use leastwise_core::dpop::{self, Request};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::agents::Principal;
use leastwise_engine::ids;
use leastwise_engine::store::Mode;

use super::App;

pub(super) fn refused(failure: &str) -> Refusal {
    Refusal::new(Code::BadProof, format!("the DPoP proof {failure}"))
}

pub(super) async fn check(
    app: &App,
    parts: &Parts,
    principal: &Principal,
    credential: Option<&str>,
) -> Result<(), Refusal> {
    let (mut proofs, agent) = (parts.headers.get_all("dpop").iter(), principal.agent());
    // The runtime can work out any other agent's key, so a proof of one would show nothing.
    if !agent.own_key {
        return Err(refused("has another key than this agent"));
    }
    let proof =
        proofs.next().and_then(|proof| proof.to_str().ok()).filter(|_| proofs.next().is_none());
    let proof = proof.ok_or_else(|| refused("is missing, or is given twice"))?;
    let host = parts.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let request =
        Request { method: parts.method.as_str(), host, path: parts.uri.path(), credential };
    let proven = dpop::verify(proof, &agent.key, &request, ids::now()).map_err(refused)?;
    let is_fresh = app
        .engine
        .state
        .store
        .run(Mode::Write, move |tx| tx.spend_nonce(&proven.nonce, proven.expires, ids::now()));
    is_fresh.await?.then_some(()).ok_or_else(|| refused("was used before"))
}
