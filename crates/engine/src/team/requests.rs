//! What a caller can ask for. The HTTP API reads these from JSON, and the library builds them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use leastwise_core::json::as_text;
use leastwise_core::loader::parse_duration;
use leastwise_core::messages::envelope::{Body, MessageKind};
use leastwise_core::policy::Params;
use leastwise_core::refusal::Refusal;
use serde::Deserialize;
use serde_json::Value;

use crate::base::run_secrets::Secrets;

/// A run to open: one user request, and the role that takes it.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    pub(crate) role: String,
    pub(crate) params: Option<Params>,
    pub(crate) request: Option<String>,
    /// Whose request it is. Answers that are remembered always hold only for that user's runs.
    pub(crate) user: Option<String>,
    /// Its first use opens a run. A later one resumes that run, and `request` is the next turn.
    pub(crate) conversation: Option<String>,
    /// The agent's own public key, as a JWK.
    pub(crate) key: Option<Value>,
    /// The user's own credentials for upstreams, by their names in the policy. No agent sees them.
    /// For a conversation that resumes, they replace all that it had.
    pub(crate) secrets: Option<Secrets>,
    /// Text reaches its agent by ways that the runtime can't see, so that agent starts tainted.
    #[serde(skip)]
    pub(crate) exposed: bool,
}

/// A child to spawn. Its rights come from its role: nothing here can add to them.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAgent {
    pub(crate) role: String,
    pub(crate) narrow: Option<Value>,
    pub(crate) ttl: Option<Value>,
    pub(crate) task: Option<String>,
    pub(crate) body: Option<Value>,
    /// The child's own public key, as a JWK.
    pub(crate) key: Option<Value>,
    /// By which any process can find it again.
    #[serde(skip)]
    pub(crate) name: Option<String>,
    draft: Option<String>,
    signed: Option<Vec<String>>,
}

/// What a sender that has its own key adds when it asks again.
pub(crate) struct Signing<'a> {
    pub draft: &'a Option<String>,
    pub signed: &'a Option<Vec<String>>,
}

impl NewRun {
    /// A run that starts at this entry role.
    pub fn role(role: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            params: None,
            request: None,
            user: None,
            conversation: None,
            key: None,
            secrets: None,
            exposed: false,
        }
    }

    /// Gives the run a secret that the policy names as `{ run = "NAME" }`. No agent sees it.
    pub fn secret(mut self, name: impl Into<String>, secret: impl Into<String>) -> Self {
        self.secrets.get_or_insert_default().insert(name.into(), secret.into());
        self
    }

    /// Binds one of the role's `params`.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.params.get_or_insert_default().insert(name.into(), value.into());
        self
    }

    /// The user's request, which every action of the run traces back to.
    pub fn request(self, text: impl Into<String>) -> Self {
        Self { request: Some(text.into()), ..self }
    }

    /// Whose request it is. Answers that are remembered always hold only for that user's runs.
    pub fn user(self, name: impl Into<String>) -> Self {
        Self { user: Some(name.into()), ..self }
    }

    /// The first use of this id opens a run. A later one, in any process on the same store, resumes
    /// that run, and the request is the user's next turn.
    pub fn conversation(self, id: impl Into<String>) -> Self {
        Self { conversation: Some(id.into()), ..self }
    }
}

impl NewAgent {
    /// A child of this role, which must be among the parent's `spawns`.
    pub fn role(role: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            narrow: None,
            ttl: None,
            task: None,
            body: None,
            key: None,
            name: None,
            draft: None,
            signed: None,
        }
    }

    /// Limits the child and all beneath it to a JSON list of rules, written as in a policy.
    pub fn narrow(self, rules: Value) -> Self {
        Self { narrow: Some(rules), ..self }
    }

    /// Gives the child its first request. It ends when it replies.
    pub fn task(self, task: impl Into<String>, body: Value) -> Self {
        Self { task: Some(task.into()), body: Some(body), ..self }
    }

    pub(crate) fn signing(&self) -> Signing<'_> {
        Signing { draft: &self.draft, signed: &self.signed }
    }

    /// Shortens the child's life.
    pub fn ttl(self, ttl: std::time::Duration) -> Self {
        Self { ttl: Some(humantime::format_duration(ttl).to_string().into()), ..self }
    }
}

/// A message to send.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    /// An agent's id, or for a request the name of a role that is a service.
    pub(crate) to: Option<String>,
    #[schemars(with = "String", extend("enum" = ["request", "reply", "note", "report"]))]
    pub(crate) kind: MessageKind,
    pub(crate) task: Option<String>,
    pub(crate) reply_to: Option<String>,
    body: Value,
    encoding: Option<Encoding>,
    pub(crate) ttl: Option<Value>,
    draft: Option<String>,
    signed: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    Base64,
}

impl NewMessage {
    /// Asks an agent to do a task. From then on it can do only what the sender may cause.
    pub fn request(to: impl Into<String>, task: impl Into<String>, body: Value) -> Self {
        Self {
            to: Some(to.into()),
            task: Some(task.into()),
            ..Self::of(MessageKind::Request, body)
        }
    }

    /// Answers a request that was opened.
    pub fn reply(request: impl Into<String>, body: Value) -> Self {
        Self { reply_to: Some(request.into()), ..Self::of(MessageKind::Reply, body) }
    }

    /// Free text. From then on the reader needs approval for what the sender may not cause.
    pub fn note(to: impl Into<String>, body: Value) -> Self {
        Self { to: Some(to.into()), ..Self::of(MessageKind::Note, body) }
    }

    /// Free text that informs. From then on the reader needs approval for an outward or critical
    /// effect that the sender may not cause, unless the user named its target.
    pub fn report(to: impl Into<String>, body: Value) -> Self {
        Self { to: Some(to.into()), ..Self::of(MessageKind::Report, body) }
    }

    /// Replaces the body with bytes.
    pub fn binary(self, bytes: &[u8]) -> Self {
        Self { body: STANDARD.encode(bytes).into(), encoding: Some(Encoding::Base64), ..self }
    }

    fn of(kind: MessageKind, body: Value) -> Self {
        Self {
            to: None,
            kind,
            task: None,
            reply_to: None,
            body,
            encoding: None,
            ttl: None,
            draft: None,
            signed: None,
        }
    }

    pub(crate) fn signing(&self) -> Signing<'_> {
        Signing { draft: &self.draft, signed: &self.signed }
    }

    pub(crate) fn body(&self) -> Result<Body, Refusal> {
        match self.encoding {
            None => leastwise_core::json::reparse(self.body.clone())
                .map(Body::Json)
                .map_err(Refusal::malformed),
            Some(Encoding::Base64) => {
                let bytes = self.body.as_str().and_then(|text| STANDARD.decode(text).ok());
                bytes.map(Body::Binary).ok_or_else(|| {
                    Refusal::malformed(
                        "with `encoding`, the body must be a string of padded base64",
                    )
                })
            }
        }
    }
}

/// A duration in a request: text such as `5m`, or a number of seconds.
pub fn read_duration(ttl: &Value) -> Result<std::time::Duration, Refusal> {
    let text = as_text(ttl);
    // A computed number, such as the time left, can be finer than the millisecond that we count in.
    let seconds = text.parse::<f64>().ok().filter(|seconds| *seconds > 0.0);
    let text = seconds.map_or(text, |seconds| format!("{:.3}s", seconds.max(0.001)).into());
    parse_duration(&text).ok_or_else(|| {
        Refusal::malformed(
            "a duration must be text such as \"5m\", or a number of seconds above zero",
        )
    })
}

/// How long to wait, where zero and nothing both mean not at all.
pub fn read_wait(wait: Option<&Value>) -> Result<Option<std::time::Duration>, Refusal> {
    let is_zero =
        |wait: &&Value| wait.is_null() || as_text(wait).trim_end_matches('s').parse() == Ok(0.0);
    wait.filter(|wait| !is_zero(wait)).map(read_duration).transpose()
}
