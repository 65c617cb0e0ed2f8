//! What a message holds, and how an envelope spells it. Nothing here decides.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Time;
use crate::authority::agent::{AcquiredLayers, Agent};
use crate::authority::observed::Waived;
use crate::json::{self, digest};
use crate::signing::jws::Signatory;
use crate::trust::Marks;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    Request,
    Reply,
    Note,
    Report,
}

impl MessageKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Reply => "reply",
            Self::Note => "note",
            Self::Report => "report",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Json(Value),
    Binary(Vec<u8>),
}

impl Body {
    /// Binary data is shown to schemas and to receivers as base64.
    pub fn into_value(self) -> Value {
        match self {
            Self::Json(value) => value,
            Self::Binary(bytes) => STANDARD.encode(bytes).into(),
        }
    }

    pub fn digest(&self) -> String {
        match self {
            Self::Json(value) => json::digest_value(value.clone()),
            Self::Binary(bytes) => digest(bytes),
        }
    }
}

/// What a sender has to say, and to whom.
#[derive(Clone, Debug)]
pub struct Message {
    /// Also its nonce.
    pub id: String,
    pub kind: MessageKind,
    pub task: Option<String>,
    pub reply_to: Option<String>,
    pub body: Body,
}

/// A new envelope, and when it goes stale.
pub struct Sealed {
    pub envelope: String,
    pub expires: Time,
    /// Why it would have been refused, were its run not observed.
    pub waived: Option<Waived>,
}

/// The sender's side of a message, at one moment.
pub struct Sender<'a> {
    pub agent: &'a Agent,
    pub key: &'a Signatory,
    pub marks: Marks,
}

/// A request that was sent.
#[derive(Clone, Debug)]
pub struct SentRequest {
    pub id: String,
    pub sender: String,
    pub recipient: String,
    pub task: String,
    /// It came with its recipient's spawn, so its reply ends the recipient.
    pub first: bool,
    pub opened: bool,
    /// The id of its reply, once that is sent.
    pub reply: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Claims {
    pub v: u8,
    pub jti: String,
    pub iss: String,
    pub aud: String,
    pub run: String,
    pub kind: MessageKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    /// The digest of the sender's own link.
    pub chain: String,
    pub later: AcquiredLayers,
    pub marks: Marks,
    pub iat: i64,
    pub exp: i64,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub body: Value,
    /// A binary body follows the JWS, after a `~`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body_sha256: Option<String>,
}

impl Claims {
    pub fn write(&self) -> Result<Value, serde_json::Error> {
        self.check_inputs()?;
        json::reparse(serde_json::to_value(self)?)
    }

    pub fn read(payload: &[u8]) -> Option<Self> {
        let claims = json::parse(payload).ok().filter(Value::is_object)?;
        let claims: Self = crate::request::parse(claims).ok()?;
        (claims.v == 1 && claims.check_inputs().is_ok()).then_some(claims)
    }

    /// A request's inputs are its arguments, so each has one reading.
    fn check_inputs(&self) -> Result<(), serde_json::Error> {
        let inputs = self.body.as_object().filter(|_| self.kind == MessageKind::Request);
        inputs.map_or(Ok(()), json::check_case)
    }
}

/// The one claim that is read before the signature is checked.
#[derive(Deserialize)]
pub(super) struct Issuer {
    pub iss: String,
}
