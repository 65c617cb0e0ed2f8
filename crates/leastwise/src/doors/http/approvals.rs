//! Routes for the approver.

use axum::Json;
use axum::extract::State;
use leastwise_engine::approvals;
use leastwise_engine::approvals::Question;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::extract::{Approver, Strict};
use super::problem::Answer;
use super::{App, Id};

#[derive(Serialize, JsonSchema)]
pub struct Questions {
    approvals: Vec<Question>,
}

pub async fn pending(State(app): State<App>, _: Approver) -> Answer<Json<Questions>> {
    Ok(Json(Questions { approvals: approvals::pending(&app.engine.state, |_| false).await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    approve: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Answered {
    id: String,
    /// `approved` or `refused`.
    status: &'static str,
}

pub async fn answer(
    State(app): State<App>,
    Approver(name): Approver,
    Id(id): Id,
    Strict(choice): Strict<Choice>,
) -> Answer<Json<Answered>> {
    approvals::answer(&app.engine.state, &id, choice.approve, &name).await?;
    Ok(Json(Answered { id, status: if choice.approve { "approved" } else { "refused" } }))
}
