//! Routes for messages.

use axum::Json;
use axum::extract::State;
use leastwise_engine::Letter;
use leastwise_engine::team::{NewMessage, Received, read_wait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::extract::{Acting, Params, Strict};
use super::problem::Answer;
use super::{App, Created, Maybe};

pub async fn send(
    State(app): State<App>,
    Acting(principal): Acting,
    new: Answer<Strict<NewMessage>>,
) -> Answer<Created<Letter>> {
    let new = new.map(|Strict(new)| new).map_err(|problem| problem.0);
    Ok(Created(app.engine.messages.send(&principal, new).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenEnvelope {
    envelope: String,
}

pub async fn open(
    State(app): State<App>,
    Acting(principal): Acting,
    Strict(open): Strict<OpenEnvelope>,
) -> Answer<Json<Received>> {
    Ok(Json(app.engine.messages.open(&principal, open.envelope.trim()).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    /// How long to wait for a message: seconds, or text such as `30s`.
    wait: Option<Value>,
}

pub async fn open_next(
    State(app): State<App>,
    Acting(principal): Acting,
    Strict(Wait { wait }): Strict<Wait>,
) -> Answer<Maybe<Received>> {
    Ok(Maybe(
        app.engine
            .messages
            .open_next(&principal, read_wait(wait.as_ref())?.unwrap_or_default())
            .await?,
    ))
}

#[derive(Serialize, JsonSchema)]
pub struct Inbox {
    messages: Vec<Letter>,
}

pub async fn inbox(
    State(app): State<App>,
    Acting(principal): Acting,
    Params(Wait { wait }): Params<Wait>,
) -> Answer<Json<Inbox>> {
    let wait = read_wait(wait.as_ref())?.unwrap_or_default();
    Ok(Json(Inbox { messages: app.engine.messages.inbox(&principal, wait).await? }))
}
