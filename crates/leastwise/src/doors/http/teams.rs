//! Routes by which any process of a host takes up a run's team.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use leastwise_core::record::Blanked;
use leastwise_engine::approvals::{self, Question};
use leastwise_engine::team::{JournalPage, NewMember};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agents::{Spawned, spawned};
use super::extract::{Acting, Host, Strict};
use super::problem::Answer;
use super::{App, Id};

pub async fn member(
    State(app): State<App>,
    _: Host,
    Id(run): Id,
    Strict(new): Strict<NewMember>,
) -> Answer<Json<Spawned>> {
    spawned(&app, app.engine.spawner.member(&run, &new).await?).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JournalEntries {
    /// How many entries the caller has already.
    after: u32,
    #[serde(default)]
    entries: Vec<String>,
}

pub async fn journal(
    State(app): State<App>,
    _: Host,
    Id(run): Id,
    Strict(JournalEntries { after, entries }): Strict<JournalEntries>,
) -> Answer<Json<JournalPage>> {
    Ok(Json(app.engine.spawner.journal(&run, after, entries).await?))
}

#[derive(Serialize, JsonSchema)]
pub struct RunQuestion {
    #[serde(flatten)]
    question: Question,
    /// `pending`, `approved` or `refused`.
    status: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct RunQuestions {
    approvals: Vec<RunQuestion>,
}

pub async fn questions(State(app): State<App>, _: Host, Id(run): Id) -> Answer<Json<RunQuestions>> {
    let found = approvals::of_run(&app.engine.state, run).await?.into_iter();
    let approvals = found.map(|(question, status)| RunQuestion { question, status }).collect();
    Ok(Json(RunQuestions { approvals }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WithheldText {
    content_sha256: String,
    characters: u32,
    /// The id of the agent that wrote it.
    from: Option<String>,
    /// `unknown_origin`, or the code with which its delivery was refused.
    why: String,
}

pub async fn withheld(
    State(app): State<App>,
    Acting(principal): Acting,
    Strict(WithheldText { content_sha256, characters, from, why }): Strict<WithheldText>,
) -> Answer<StatusCode> {
    let blanked = Blanked { content_sha256, characters: characters.into(), from, why };
    app.engine.content.note_withheld(&principal, blanked).await?;
    Ok(StatusCode::NO_CONTENT)
}
