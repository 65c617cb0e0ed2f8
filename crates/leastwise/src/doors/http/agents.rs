//! Routes for runs and agents.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use leastwise_core::messages::envelope::MessageKind;
use leastwise_core::policy::Params;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::signing::jws::PublicKey;
use leastwise_core::text::quote;
use leastwise_engine::agents::Identity;
use leastwise_engine::team::{self, Custody, NewAgent, NewRun, Picked};
use leastwise_engine::{AgentRow, Letter, Status, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::extract::{Acting, Caller, Claimant, Host, Strict, needs_host_or_agent};
use super::problem::Answer;
use super::{App, Created, Id};

#[derive(Serialize, JsonSchema)]
pub struct Spawned {
    id: String,
    run: String,
    role: String,
    expires: String,
    /// Only host code gets it, and an isolated agent has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    credential: Option<String>,
    /// The request that came with the spawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Letter>,
    /// Compact JWS links, root first.
    token: Vec<String>,
    tools: Vec<String>,
    /// Its run is observed, and not enforced.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    observed: bool,
}

pub(super) async fn spawned(
    app: &App,
    team::Spawned { principal, credential, request }: team::Spawned,
) -> Answer<Spawned> {
    Ok(Spawned {
        id: principal.id.clone(),
        run: principal.run.clone(),
        role: principal.agent().role.clone(),
        expires: ids::timestamp(principal.expires),
        credential,
        request,
        token: app.engine.agents.token(&principal.id).await?,
        tools: app.engine.catalog.tool_names(&principal),
        observed: principal.agent().is_observed(),
    })
}

pub async fn open_run(
    State(app): State<App>,
    _: Host,
    Strict(new): Strict<NewRun>,
) -> Answer<Created<Spawned>> {
    spawned(&app, app.engine.spawner.open_run(&new).await?).await.map(Created)
}

pub async fn spawn(
    State(app): State<App>,
    Acting(parent): Acting,
    new: Answer<Strict<NewAgent>>,
) -> Answer<Created<Spawned>> {
    let new = new.map(|Strict(new)| new).map_err(|problem| problem.0);
    spawned(&app, app.engine.spawner.spawn(&parent, new, Custody::Caller).await?).await.map(Created)
}

pub async fn claim(State(app): State<App>, _: Claimant, Id(id): Id) -> Answer<Json<Spawned>> {
    spawned(&app, app.engine.spawner.claim(&id).await?).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Turn {
    request: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Recorded {
    id: String,
}

pub async fn add_turn(
    State(app): State<App>,
    _: Host,
    Id(run): Id,
    Strict(turn): Strict<Turn>,
) -> Answer<Json<Recorded>> {
    Ok(Json(Recorded { id: app.engine.spawner.add_turn(&run, turn.request).await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Picks {
    values: Vec<Picked>,
}

pub async fn vouch(
    State(app): State<App>,
    _: Host,
    Id(run): Id,
    Strict(picks): Strict<Picks>,
) -> Answer<Json<Recorded>> {
    Ok(Json(Recorded { id: app.engine.spawner.vouch(&run, picks.values).await? }))
}

#[derive(Serialize, JsonSchema)]
pub struct Agent {
    id: String,
    run: String,
    parent: Option<String>,
    role: String,
    task: Option<String>,
    level: &'static str,
    /// Its public key, as a JWK.
    #[schemars(with = "Map<String, Value>")]
    key: PublicKey,
    /// `active`, `expired`, `ended` or `revoked`.
    status: &'static str,
    tainted: bool,
    private: bool,
    expires: String,
    /// Its run is observed, and not enforced.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    observed: bool,
}

fn description(app: &App, agent: &Identity, row: &AgentRow) -> Answer<Agent> {
    let now = ids::now();
    let is_void = agent.is_void(&app.engine.state.keys.current()?.roots, now);
    Ok(Agent {
        id: row.id.clone(),
        run: agent.run.clone(),
        parent: agent.parent.clone(),
        role: agent.role.clone(),
        task: agent.task.clone(),
        level: agent.level.name(),
        key: agent.key.clone(),
        status: if is_void { Status::Revoked } else { row.status_at(now) }.name(),
        tainted: row.marks.tainted,
        private: row.marks.private,
        observed: agent.observed,
        expires: ids::timestamp(row.expires),
    })
}

pub async fn describe(State(app): State<App>, caller: Caller, Id(id): Id) -> Answer<Json<Agent>> {
    let viewer = caller.host_or_agent()?;
    if let Some(viewer) = viewer {
        app.engine.agents.check_alive(viewer).await?;
    }
    let identity = app.engine.agents.visible_to(&id, viewer).await?;
    description(&app, &identity, &app.engine.agents.row(&id).await?).map(Json)
}

/// What an agent's own code needs in order to start, above all in a sandbox.
#[derive(Serialize, JsonSchema)]
pub struct Own {
    #[serde(flatten)]
    agent: Agent,
    params: Params,
    tools: Vec<String>,
    /// The roles that it may send notes.
    notes: Vec<String>,
    /// The roles that it may send reports.
    reports: Vec<String>,
    /// The user's request. Only a run's first agent has its marks, so only that one gets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Value>,
}

pub async fn describe_self(State(app): State<App>, Acting(principal): Acting) -> Answer<Json<Own>> {
    app.engine.agents.check_alive(&principal).await?;
    let row = app.engine.agents.row(&principal.id).await?;
    Ok(Json(Own {
        agent: description(&app, &principal.identity, &row)?,
        params: principal.agent().params.clone(),
        tools: app.engine.catalog.tool_names(&principal),
        notes: app.engine.agents.recipients(&principal, MessageKind::Note),
        reports: app.engine.agents.recipients(&principal, MessageKind::Report),
        request: app.engine.agents.request_for(&row).await?.map(Value::from),
    }))
}

#[derive(Serialize, JsonSchema)]
pub struct Run {
    id: String,
    agents: Vec<Agent>,
}

pub async fn describe_run(State(app): State<App>, _: Host, Id(id): Id) -> Answer<Json<Run>> {
    let mut agents = Vec::new();
    for row in app.engine.agents.rows_of_run(&id).await? {
        agents.push(description(&app, &*app.engine.agents.identity(&row.id).await?, &row)?);
    }
    match agents.is_empty() {
        true => Err(Refusal::new(Code::NotFound, format!("there is no run {}", quote(&id))).into()),
        false => Ok(Json(Run { id, agents })),
    }
}

pub async fn end(State(app): State<App>, caller: Caller, Id(id): Id) -> Answer<StatusCode> {
    match caller {
        Caller::Host(name) => app.engine.agents.revoke(&id, &name).await?,
        Caller::Agent(principal) => app.engine.agents.end(&id, &principal).await?,
        Caller::Approver(_) => return Err(needs_host_or_agent().into()),
    }
    Ok(StatusCode::NO_CONTENT)
}

/// The exact text, so that its digest can be checked.
pub async fn layer(State(app): State<App>, caller: Caller, Id(id): Id) -> Answer<Json<LayerText>> {
    if let Some(viewer) = caller.host_or_agent()? {
        app.engine.agents.check_alive(viewer).await?;
    }
    let missing = || {
        Refusal::new(
            Code::NotFound,
            format!("there is no layer (set of rules) with the id {}", quote(&id)),
        )
    };
    Ok(Json(LayerText(app.engine.agents.layer_text(&id).await?.ok_or_else(missing)?)))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Layer")]
pub struct LayerText(#[schemars(with = "Map<String, Value>")] Box<RawValue>);

pub async fn root_keys(State(app): State<App>) -> Answer<Json<Value>> {
    Ok(Json(leastwise_engine::base::keys::jwks(&app.engine.state.keys.current()?.roots)))
}
