//! Every route of the API.

use std::sync::LazyLock;

use axum::Router;
use axum::http::Method;

use super::openapi::Api;
use super::{App, agents, approvals, calls, messages, operations, teams};

pub static ROUTES: LazyLock<Router<App>> = LazyLock::new(|| {
    let (get, post) = (|| Method::GET, || Method::POST);
    Api::new()
        .route(post(), "/v1/runs", agents::open_run, "Open a run")
        .route(get(), "/v1/runs/{id}", agents::describe_run, "List a run's agents")
        .route(post(), "/v1/runs/{id}/turns", agents::add_turn, "Add the user's next message")
        .route(post(), "/v1/runs/{id}/vouch", agents::vouch, "Vouch for what the user picked")
        .route(post(), "/v1/runs/{id}/members", teams::member, "Find or spawn a member by name")
        .route(post(), "/v1/runs/{id}/journal", teams::journal, "Add to the journal, and read on")
        .route(get(), "/v1/runs/{id}/approvals", teams::questions, "List a run's questions")
        .route(post(), "/v1/agents", agents::spawn, "Spawn a child")
        .route(get(), "/v1/agents/{id}", agents::describe, "Describe an agent")
        .route(Method::DELETE, "/v1/agents/{id}", agents::end, "End an agent and all beneath it")
        .route(
            post(),
            "/v1/agents/{id}/credential",
            agents::claim,
            "Fetch the credential of a child that a model spawned",
        )
        .route(get(), "/v1/layers/{id}", agents::layer, "Fetch a layer that a token names")
        .route(get(), "/v1/self", agents::describe_self, "Describe the caller")
        .route(post(), "/v1/calls", calls::call, "Decide a call, and make it if the runtime can")
        .route(post(), "/v1/calls/{id}/result", calls::report, "Report how a host's tool went")
        .route(post(), "/v1/handles/open", calls::open_handle, "Open a handle")
        .route(post(), "/v1/external", calls::take_external, "Take in untrusted content")
        .route(post(), "/v1/withheld", teams::withheld, "Record a text that a model wasn't shown")
        .route(post(), "/v1/messages", messages::send, "Send a message")
        .route(post(), "/v1/messages/open", messages::open, "Open an envelope")
        .route(get(), "/v1/inbox", messages::inbox, "List the envelopes that wait")
        .route(post(), "/v1/inbox/open", messages::open_next, "Open the next message")
        .route(get(), "/v1/approvals", approvals::pending, "List the open questions")
        .route(post(), "/v1/approvals/{id}", approvals::answer, "Answer a question")
        .route(post(), "/v1/approvals", approvals::answer_together, "Answer several questions")
        .route(get(), "/v1/answers", approvals::remembered, "List the remembered answers")
        .route(Method::DELETE, "/v1/answers/{id}", approvals::forget, "Forget an answer")
        .route(
            get(),
            "/v1/trace/{id}",
            operations::trace,
            "Follow a record back to the user's request",
        )
        .route(get(), "/v1/records", operations::records, "List a user's records, oldest first")
        .route(get(), "/v1/alerts", operations::alerts, "List alerts, newest first")
        .route(
            post(),
            "/v1/alerts/{id}/acknowledge",
            operations::acknowledge,
            "Acknowledge an alert",
        )
        .route(get(), "/.well-known/jwks.json", agents::root_keys, "The root keys")
        .route(get(), "/healthz", operations::health, "Whether the process is up")
        .route(
            get(),
            "/readyz",
            operations::readiness,
            "Whether it can record, and so allow anything",
        )
        .route(get(), "/metrics", operations::metrics, "Prometheus metrics")
        .finish()
});
