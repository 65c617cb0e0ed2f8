//! Finding the DPoP proof in a request, and what it has to cover.

use axum::http::header::HOST;
use axum::http::request::Parts;
use leastwise_core::refusal::Refusal;
use leastwise_core::signing::dpop::Request;
use leastwise_engine::agents::Principal;
use leastwise_engine::proofs;

use super::App;

pub(super) async fn check(
    app: &App,
    parts: &Parts,
    principal: &Principal,
    credential: Option<&str>,
) -> Result<(), Refusal> {
    let mut given = parts.headers.get_all("dpop").iter();
    let proof =
        given.next().and_then(|proof| proof.to_str().ok()).filter(|_| given.next().is_none());
    let host = parts.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let request =
        Request { method: parts.method.as_str(), host, path: parts.uri.path(), credential };
    proofs::check(&app.engine.state, principal, proof, &request).await
}
