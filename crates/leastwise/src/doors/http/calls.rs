//! Routes for calls, and for what else reaches a model.

use axum::Json;
use axum::extract::State;
use leastwise_core::calls::Call;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::calls::{Decision, Options, Verdict};
use leastwise_engine::content::Labelled;
use leastwise_engine::team::read_wait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::extract::{Acting, Bulky, Strict};
use super::problem::Answer;
use super::{App, Id};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCall {
    tool: String,
    args: Option<Map<String, Value>>,
    wait: Option<Value>,
    cause: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Open {
    handle: Value,
}

pub async fn call(
    State(app): State<App>,
    Acting(principal): Acting,
    Strict(new): Strict<NewCall>,
) -> Answer<Json<Decision>> {
    let options =
        Options { wait: read_wait(new.wait.as_ref())?, cause: new.cause, ..Options::default() };
    let decision = app
        .engine
        .call(
            &principal,
            Ok(Call { tool: new.tool, args: new.args.unwrap_or_default().into() }),
            &options,
        )
        .await;
    // The attempt is on record. What failed was the credential, which is no verdict on the call.
    let over = [Code::Expired, Code::Ended, Code::Revoked]
        .into_iter()
        .find(|code| Some(code.name()) == decision.code);
    match over.filter(|_| decision.decision == Verdict::Deny) {
        Some(code) => {
            let refusal = Refusal::new(code, decision.reason.unwrap_or_default());
            let hint = principal.ending().and_then(|why| why.hint);
            Err(Refusal { record: Some(decision.id), hint, ..refusal }.into())
        }
        None => Ok(Json(decision)),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Result(Value),
    Error(Value),
}

/// A string has its label, and any other value its structure.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Content {
    Result(Value),
    Error(Value),
    Value(Value),
}

#[derive(Serialize, JsonSchema)]
pub struct ForModel {
    #[serde(flatten)]
    content: Content,
    /// The whole as text, inside a label if it is untrusted.
    text: String,
    untrusted: bool,
    flags: Vec<&'static str>,
}

fn for_model(
    Labelled { bare, text, untrusted, flags, .. }: Labelled,
    key: fn(Value) -> Content,
) -> Json<ForModel> {
    let content = key(if bare.is_string() { text.as_str().into() } else { bare });
    Json(ForModel { content, text, untrusted, flags })
}

pub async fn report(
    State(app): State<App>,
    Acting(principal): Acting,
    Id(id): Id,
    Bulky(report): Bulky<Report>,
) -> Answer<Json<ForModel>> {
    let (result, key): (_, fn(_) -> _) = match report {
        Report::Result(value) => (Ok(value), Content::Result),
        Report::Error(value) => (Err(value), Content::Error),
    };
    Ok(for_model(app.engine.calls.report(&principal, &id, result).await?, key))
}

pub async fn open_handle(
    State(app): State<App>,
    Acting(principal): Acting,
    Strict(open): Strict<Open>,
) -> Answer<Json<ForModel>> {
    Ok(for_model(app.engine.content.open_handle(&principal, &open.handle).await?, Content::Value))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct External {
    source: String,
    content: Value,
    /// The agents of this run that could have written it. It is a report from each.
    #[serde(default)]
    from: Vec<String>,
}

pub async fn take_external(
    State(app): State<App>,
    Acting(principal): Acting,
    Bulky(External { source, content, from }): Bulky<External>,
) -> Answer<Json<ForModel>> {
    let labelled = app.engine.content.take_external(&principal, &source, content, from).await?;
    Ok(for_model(labelled, Content::Value))
}
