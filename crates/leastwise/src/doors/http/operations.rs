//! Routes for whoever operates the runtime: traces, alerts, health and metrics.

use axum::Json;
use axum::extract::State;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::audit::trace::Trace;
use leastwise_engine::audit::{history, trace};
use leastwise_engine::monitor::alerts;
use leastwise_engine::monitor::alerts::{Alert, Filter};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::extract::{Host, Params};
use super::problem::Answer;
use super::{App, Callers, Id};

pub async fn trace(State(app): State<App>, _: Host, Id(id): Id) -> Answer<Json<Trace>> {
    Ok(Json(trace::trace(&app.engine.state, &id).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Page {
    /// Whose runs.
    user: String,
    /// The id of the last record of the page before.
    after: Option<String>,
    /// At most 500, and by default 100.
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub struct Records {
    records: Vec<Value>,
}

pub async fn records(
    State(app): State<App>,
    _: Host,
    Params(Page { user, after, limit }): Params<Page>,
) -> Answer<Json<Records>> {
    let page = history::page_of_user(&app.engine.state, user, after, limit.unwrap_or(100));
    Ok(Json(Records { records: page.await? }))
}

#[derive(Serialize, JsonSchema)]
pub struct Alerts {
    alerts: Vec<Alert>,
}

pub async fn alerts(
    State(app): State<App>,
    _: Host,
    Params(filter): Params<Filter>,
) -> Answer<Json<Alerts>> {
    Ok(Json(Alerts { alerts: alerts::list(&app.engine.state, filter).await? }))
}

#[derive(Deserialize, JsonSchema)]
pub struct Seen {
    /// The alert's `revision` as you saw it. If it has risen since, only what you saw is taught,
    /// and the alert stays open.
    revision: Option<u64>,
}

pub async fn acknowledge(
    State(app): State<App>,
    Host(name): Host,
    Id(id): Id,
    Params(Seen { revision }): Params<Seen>,
) -> Answer<Json<Alert>> {
    Ok(Json(alerts::acknowledge(&app.engine.state, &id, revision, &name).await?))
}

#[derive(Serialize, JsonSchema)]
pub struct Health {
    ok: bool,
}

pub async fn health() -> Json<Health> {
    Json(Health { ok: true })
}

pub async fn readiness(State(app): State<App>) -> Answer<Json<Health>> {
    // Anyone may ask, so the cause stays in the log.
    if !app.engine.state.is_ready().await {
        return Err(Refusal::new(
            Code::StoreUnavailable,
            "the runtime can't write to its store or load its keys; its log says why",
        )
        .into());
    }
    Ok(health().await)
}

pub async fn metrics(State(app): State<App>) -> Answer<String> {
    if matches!(app.callers, Callers::Isolated(_)) {
        return Err(Refusal::new(
            Code::Forbidden,
            "an isolated agent may not read the metrics, which show what other agents do",
        )
        .into());
    }
    Ok(app.engine.telemetry.metrics.text(&app.engine.state).await?)
}
