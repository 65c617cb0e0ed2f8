//! The console: pages for an operator, rendered here.

mod agent;
mod alert_search;
mod alerts;
mod answers;
mod approvals;
mod arguments;
mod connecting;
mod fate;
mod graph;
mod happenings;
mod history;
mod overview;
mod page;
mod participants;
mod question;
mod record;
mod record_search;
mod request;
mod revoke;
mod roster;
mod run;
mod run_search;
mod search;
mod session;
mod text;
mod words;

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::{Redirect, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Router};
use leastwise_engine::Engine;
use leastwise_engine::console::Console;

use page::Failure;
pub use session::login_link;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cache-control", "no-store"),
    // Under `no-referrer`, a form's `Origin` would be `null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// Each handler that shows or changes anything takes a [`session::Operator`], which only a
/// session's cookie makes. So a page that rebinds its name to this machine gets nothing.
pub fn routes(engine: &Arc<Engine>) -> Router {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, kind)], text) })
    };
    Router::new()
        .route("/", get(async || Redirect::to("/console")))
        .route("/console", get(overview::show))
        .route("/console/", get(async || Redirect::to("/console")))
        .route("/console/login", get(session::log_in).head(async || StatusCode::NO_CONTENT))
        .route("/console/logout", post(session::log_out))
        .route("/console/runs", get(run_search::show))
        .route("/console/agents/{id}", get(agent::show))
        .route("/console/records", get(record_search::show))
        .route("/console/runs/{id}", get(run::show))
        .route("/console/records/{id}", get(record::show))
        .route("/console/revoke/{id}", get(revoke::confirm).post(revoke::revoke))
        .route("/console/approvals", get(approvals::queue).post(approvals::answer_together))
        .route("/console/approvals/{id}", get(approvals::show).post(approvals::answer))
        .route("/console/counts", get(page::counts))
        .route("/console/history", get(history::list))
        .route("/console/answers", get(answers::list))
        .route("/console/answers/{id}", post(answers::forget))
        .route("/console/alerts", get(alert_search::list))
        .route("/console/alerts/{id}", get(alerts::show).post(alerts::acknowledge))
        .route(
            "/console/console.css",
            asset(
                "text/css; charset=utf-8",
                concat!(
                    include_str!("console.css"),
                    include_str!("approvals.css"),
                    include_str!("search.css"),
                    include_str!("alerts.css")
                ),
            ),
        )
        .route(
            "/console/console.js",
            asset("text/javascript; charset=utf-8", include_str!("console.js")),
        )
        .route("/console/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .route("/console/{*rest}", any(async || Failure::missing("page")))
        .layer(Extension(engine.clone()))
        .layer(map_response(harden))
        .with_state(Console::new(engine))
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
