//! Routes for the approver.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use leastwise_core::record::Remember;
use leastwise_core::refusal::Refusal;
use leastwise_engine::approvals::{self, Question, RememberedAnswer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::extract::{Approver, Params, Strict};
use super::problem::Answer;
use super::{App, Id};

#[derive(Serialize, JsonSchema)]
pub struct Questions {
    approvals: Vec<Question>,
}

pub async fn pending(
    State(app): State<App>,
    Approver(by): Approver,
    Params(Whose { user }): Params<Whose>,
) -> Answer<Json<Questions>> {
    let users = by.users.narrowed(user)?;
    let approvals = approvals::pending_of(&app.engine.state, users, |_| false).await?;
    Ok(Json(Questions { approvals }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    approve: bool,
    /// How long a yes is remembered.
    #[schemars(with = "Option<String>", extend("enum" = ["run", "always", null]))]
    remember: Option<Remember>,
    /// Answer only if the question is of this user's run.
    user: Option<String>,
}

impl Choice {
    fn checked(&self) -> Result<approvals::Choice, Refusal> {
        match (self.approve, self.remember) {
            (true, remember) => Ok(approvals::Choice::Approve(remember)),
            (false, None) => Ok(approvals::Choice::Refuse),
            (false, Some(_)) => {
                Err(Refusal::malformed("only a yes can be remembered").with_fix("omit `remember`"))
            }
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Outcome {
    /// `approved` or `refused`.
    status: &'static str,
    /// Other questions that no longer wait, since what was remembered covers them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    covered: Vec<String>,
}

async fn give(
    app: &App,
    ids: Vec<String>,
    choice: Choice,
    by: approvals::Approver,
) -> Answer<Outcome> {
    let status = if choice.approve { "approved" } else { "refused" };
    let (checked, by) = (choice.checked()?, by.narrowed(choice.user)?);
    let covered = approvals::answer_together(&app.engine.state, ids, checked, by).await?;
    Ok(Outcome { status, covered })
}

#[derive(Serialize, JsonSchema)]
pub struct Answered {
    id: String,
    #[serde(flatten)]
    outcome: Outcome,
}

pub async fn answer(
    State(app): State<App>,
    Approver(by): Approver,
    Id(id): Id,
    Strict(choice): Strict<Choice>,
) -> Answer<Json<Answered>> {
    let outcome = give(&app, vec![id.clone()], choice, by).await?;
    Ok(Json(Answered { id, outcome }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChoiceForSeveral {
    ids: Vec<String>,
    approve: bool,
    /// How long a yes is remembered.
    #[schemars(with = "Option<String>", extend("enum" = ["run", "always", null]))]
    remember: Option<Remember>,
    /// Answer only if every question is of this user's runs.
    user: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct AnsweredTogether {
    ids: Vec<String>,
    #[serde(flatten)]
    outcome: Outcome,
}

pub async fn answer_together(
    State(app): State<App>,
    Approver(by): Approver,
    Strict(ChoiceForSeveral { ids, approve, remember, user }): Strict<ChoiceForSeveral>,
) -> Answer<Json<AnsweredTogether>> {
    let outcome = give(&app, ids.clone(), Choice { approve, remember, user }, by).await?;
    Ok(Json(AnsweredTogether { ids, outcome }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Whose {
    /// Only what belongs to this user's runs.
    user: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Answers {
    answers: Vec<RememberedAnswer>,
}

pub async fn remembered(
    State(app): State<App>,
    Approver(by): Approver,
    Params(Whose { user }): Params<Whose>,
) -> Answer<Json<Answers>> {
    let answers = approvals::remembered_of(&app.engine.state, by.users.narrowed(user)?).await?;
    Ok(Json(Answers { answers }))
}

pub async fn forget(
    State(app): State<App>,
    Approver(by): Approver,
    Id(id): Id,
    Params(Whose { user }): Params<Whose>,
) -> Answer<StatusCode> {
    approvals::forget(&app.engine.state, &id, by.narrowed(user)?).await?;
    Ok(StatusCode::NO_CONTENT)
}
