//! What every route needs of a request: who sent it, and a body with one reading.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH};
use axum::http::request::Parts;
use futures::StreamExt;
use leastwise_core::json::{self, digest};
use leastwise_core::record::Duty;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::agents::Principal;
use leastwise_engine::base::channel;
use leastwise_engine::operators::Operator;
use leastwise_engine::{MAX_REQUEST_BYTES, approvals, operators};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::problem::{Answer, Problem};
use super::{App, Callers, Id, proof};

pub enum Caller {
    /// Each with the name of its credential.
    Host(String),
    Approver(approvals::Approver),
    /// It may be over. Each action checks that in its own transaction.
    Agent(Arc<Principal>),
}

impl Caller {
    /// The agent, or `None` for the host.
    pub fn host_or_agent(&self) -> Result<Option<&Arc<Principal>>, Refusal> {
        match self {
            Self::Host(_) => Ok(None),
            Self::Agent(principal) => Ok(Some(principal)),
            Self::Approver(_) => Err(needs_host_or_agent()),
        }
    }
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        let (host, approver) = match &app.callers {
            Callers::Anyone { host, approver } => (host, approver),
            Callers::Isolated(principal) => return Ok(Self::Agent(principal.clone())),
        };
        let missing = || {
            Refusal::new(
                Code::Unauthenticated,
                "send one header, Authorization: Bearer <credential>",
            )
        };
        let (scheme, credential) = authorization(&parts.headers).ok_or_else(missing)?;
        // Digests are compared, so the time that it takes says nothing of the credential.
        let caller = match digest(credential) {
            presented if presented == *host => Self::Host(channel::API.into()),
            presented if presented == *approver => Self::Approver(channel::API.into()),
            _ => match app.engine.agents.authenticate(credential).await {
                Err(unknown) if unknown.code == Code::Unauthenticated => {
                    match operators::holder(&app.engine.state, credential).await?.ok_or(unknown)? {
                        Operator { duty: Duty::Host, name, .. } => Self::Host(name),
                        operator @ Operator { duty: Duty::Approver, .. } => {
                            Self::Approver(operator.into())
                        }
                    }
                }
                principal => Self::Agent(principal?),
            },
        };
        match &caller {
            Self::Agent(principal) if principal.agent().own_key => {
                match scheme.eq_ignore_ascii_case("dpop") {
                    true => proof::check(app, parts, principal, Some(credential)).await?,
                    false => {
                        return Err(leastwise_engine::proofs::refused(
                            "is needed, since this agent has its own key; send one, with \
                             Authorization: DPoP <credential>",
                        )
                        .into());
                    }
                }
            }
            _ if !scheme.eq_ignore_ascii_case("bearer") => return Err(missing().into()),
            _ => {}
        }
        Ok(caller)
    }
}

/// The scheme and the credential.
fn authorization(headers: &HeaderMap) -> Option<(&str, &str)> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let (scheme, credential) = values.next()?.to_str().ok()?.split_once(' ')?;
    values.next().is_none().then(|| (scheme, credential.trim()))
}

pub struct Host(pub String);

impl FromRequestParts<App> for Host {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        match Caller::from_request_parts(parts, app).await? {
            Caller::Host(name) => Ok(Self(name)),
            _ => Err(needs("the host's").into()),
        }
    }
}

/// The host, or with no credential at all, the holder of the key of the agent that the route names.
pub struct Claimant;

impl FromRequestParts<App> for Claimant {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        if parts.headers.contains_key(AUTHORIZATION)
            || !parts.headers.contains_key("dpop")
            || matches!(app.callers, Callers::Isolated(_))
        {
            return Host::from_request_parts(parts, app).await.map(|_| Self);
        }
        let Id(id) = Id::from_request_parts(parts, app).await?;
        let unknown = |refusal: Refusal| {
            if refusal.code == Code::NotFound {
                leastwise_engine::proofs::refused("has another key than this agent")
            } else {
                refusal
            }
        };
        let principal = app.engine.agents.principal(&id).await.map_err(unknown)?;
        Ok(proof::check(app, parts, &principal, None).await.map(|()| Self)?)
    }
}

pub struct Approver(pub approvals::Approver);

impl FromRequestParts<App> for Approver {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        match Caller::from_request_parts(parts, app).await? {
            Caller::Approver(approver) => Ok(Self(approver)),
            _ => Err(needs("the approver's").into()),
        }
    }
}

pub struct Acting(pub Arc<Principal>);

impl FromRequestParts<App> for Acting {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        match Caller::from_request_parts(parts, app).await? {
            Caller::Agent(principal) => Ok(Self(principal)),
            _ => Err(needs("an agent's").into()),
        }
    }
}

pub fn needs_host_or_agent() -> Refusal {
    needs("the host's or an agent's")
}

fn needs(whose: &str) -> Refusal {
    Refusal::new(Code::Forbidden, format!("this route needs {whose} credential"))
}

/// A JSON object with no repeated key, and none that the route doesn't know.
pub struct Strict<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Strict<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Answer<Self> {
        read_object(request, json::parse_request).await.map(Self)
    }
}

/// The same, for a body that carries a result, which may hold more values.
pub struct Bulky<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Bulky<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Answer<Self> {
        read_object(request, json::parse_result).await.map(Self)
    }
}

async fn read_object<T: DeserializeOwned>(
    request: Request,
    parse: fn(&[u8]) -> serde_json::Result<Value>,
) -> Answer<T> {
    let (parts, body) = request.into_parts();
    let unreadable = |error| Refusal::malformed(format!("can't read the body as JSON: {error}"));
    let value = parse(&read_body(&parts.headers, body).await?).map_err(unreadable)?;
    if !value.is_object() {
        return Err(Refusal::malformed("the body must be a JSON object").into());
    }
    let args = value.get("args").and_then(Value::as_object);
    args.map_or(Ok(()), json::check_case).map_err(Refusal::malformed)?;
    Ok(leastwise_core::request::parse(value)?)
}

/// The query of a URL.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Answer<Self> {
        Ok(Self(Query::try_from_uri(&parts.uri).map_err(Refusal::malformed)?.0))
    }
}

pub async fn read_body(headers: &HeaderMap, body: Body) -> Result<Bytes, Refusal> {
    let declared = headers
        .get(CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse::<usize>().ok())
        .unwrap_or(0);
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while declared.max(bytes.len()) <= MAX_REQUEST_BYTES {
        match chunks.next().await {
            Some(Ok(chunk)) => bytes.extend_from_slice(&chunk),
            Some(Err(error)) => {
                let reason = format!("can't read the request's body: {error}");
                return Err(Refusal::malformed(reason));
            }
            None => return Ok(bytes.into()),
        }
    }
    // Closing on a client that is still sending would show it a reset in place of this answer.
    let drain = async move { while let Some(Ok(_)) = chunks.next().await {} };
    tokio::spawn(tokio::time::timeout(std::time::Duration::from_secs(5), drain));
    Err(Refusal::new(Code::TooLarge, "a request's body can be at most 16 MiB"))
}
