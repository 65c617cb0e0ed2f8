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
        .route(
            post(),
            "/v1/runs/{id}/vouch",
            agents::vouch,
            "Trust values that the user picked, such as a recipient",
        )
        .route(
            post(),
            "/v1/runs/{id}/members",
            teams::member,
            "Find or spawn a run's agent by name",
        )
        .route(
            post(),
            "/v1/runs/{id}/journal",
            teams::journal,
            "Add entries to a run's journal, and read the later ones",
        )
        .route(
            get(),
            "/v1/runs/{id}/approvals",
            teams::questions,
            "List a run's calls that wait for a person",
        )
        .route(post(), "/v1/agents", agents::spawn, "Spawn a child")
        .route(get(), "/v1/agents/{id}", agents::describe, "Describe an agent")
        .route(
            Method::DELETE,
            "/v1/agents/{id}",
            agents::end,
            "End an agent and all its descendants",
        )
        .route(
            post(),
            "/v1/agents/{id}/credential",
            agents::claim,
            "Fetch the credential of a child that a model spawned",
        )
        .route(
            get(),
            "/v1/layers/{id}",
            agents::layer,
            "Fetch a layer: a set of rules that an agent's token names",
        )
        .route(get(), "/v1/self", agents::describe_self, "Describe the caller")
        .route(
            post(),
            "/v1/calls",
            calls::call,
            "Check a tool call, and run it if the tool is an MCP server's",
        )
        .route(
            post(),
            "/v1/calls/{id}/result",
            calls::report,
            "Report the result of a tool that the host ran",
        )
        .route(post(), "/v1/handles/open", calls::open_handle, "Read the text behind a handle")
        .route(
            post(),
            "/v1/external",
            calls::take_external,
            "Tell the runtime that an agent was given untrusted content",
        )
        .route(post(), "/v1/withheld", teams::withheld, "Record a text that a model wasn't shown")
        .route(post(), "/v1/messages", messages::send, "Send a message")
        .route(
            post(),
            "/v1/messages/open",
            messages::open,
            "Verify and read a signed message (an envelope)",
        )
        .route(
            get(),
            "/v1/inbox",
            messages::inbox,
            "List the signed messages that wait for the caller",
        )
        .route(post(), "/v1/inbox/open", messages::open_next, "Open the next message")
        .route(get(), "/v1/approvals", approvals::pending, "List the calls that wait for a person")
        .route(
            post(),
            "/v1/approvals/{id}",
            approvals::answer,
            "Approve or refuse a call that waits",
        )
        .route(
            post(),
            "/v1/approvals",
            approvals::answer_together,
            "Approve or refuse several calls that wait",
        )
        .route(get(), "/v1/answers", approvals::remembered, "List the remembered answers")
        .route(Method::DELETE, "/v1/answers/{id}", approvals::forget, "Forget a remembered answer")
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
        .route(
            get(),
            "/.well-known/jwks.json",
            agents::root_keys,
            "The public root keys, which verify tokens and the record",
        )
        .route(get(), "/healthz", operations::health, "Whether the process is up")
        .route(
            get(),
            "/readyz",
            operations::readiness,
            "Whether the runtime can write its record; if not, it denies every call",
        )
        .route(get(), "/metrics", operations::metrics, "Prometheus metrics")
        .finish()
});
