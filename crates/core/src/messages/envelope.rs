//! Envelopes: messages that are signed, addressed and typed.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

use super::edge;
pub use super::types::{Body, Message, MessageKind, Sealed, Sender};
use super::types::{Claims, Issuer};
use super::wording::EnvelopeFault;
pub use super::wording::stale;
use crate::Time;
use crate::authority::agent::{AcquiredLayers, Agent};
use crate::json::digest;
use crate::policy::Policy;
use crate::refusal::Refusal;
use crate::route::Via;
use crate::signing::jws::Unverified;
use crate::trust::Marks;

pub const TYPE: &str = "leastwise-envelope+jwt";
pub const MAX_BYTES: usize = 4 << 20;
/// How far ahead of ours a signer's clock may be, in seconds.
const SKEW: i64 = 30;

impl MessageKind {
    /// Whether it only informs, and so still opens once its sender has finished.
    fn informs(self) -> bool {
        matches!(self, Self::Reply | Self::Report)
    }

    /// How the sender's reach binds the receiver. A reply's text waits in handles, and binds only
    /// whoever opens those.
    pub fn via(self) -> Option<Via> {
        match self {
            Self::Request => Some(Via::Request),
            Self::Note => Some(Via::Note),
            Self::Report => Some(Via::Report),
            Self::Reply => None,
        }
    }
}

impl Message {
    /// Checks what the receiver will check, so that a sender hears of a mistake at once, and signs.
    pub fn seal(
        self,
        policy: &Policy,
        sender: &Sender,
        to: &Agent,
        ttl: Option<std::time::Duration>,
        now: Time,
    ) -> Result<Sealed, Refusal> {
        let from = sender.agent;
        let waived = edge::check(policy, from, to, &self)?;
        let ttl = ttl.map_or(policy.message_ttl, |asked| asked.min(policy.message_ttl));
        let last = if self.kind.informs() { to.exp } else { from.exp };
        let exp = ((now + ttl.as_millis() as Time + 999) / 1000).min(last);
        let (body, bytes) = match self.body {
            Body::Json(value) => (value, None),
            Body::Binary(bytes) => (Value::Null, Some(bytes)),
        };
        let claims = Claims {
            v: 1,
            jti: self.id,
            iss: from.id.clone(),
            aud: to.id.clone(),
            run: from.run.clone(),
            kind: self.kind,
            task: self.task,
            reply_to: self.reply_to,
            chain: from.link_digest.clone(),
            later: from.later.clone(),
            marks: sender.marks,
            iat: now / 1000,
            exp,
            body,
            body_sha256: bytes.as_ref().map(digest),
        };
        // The claims add to the body's size and depth, and the receiver's limits are on the whole.
        let claims = claims.write().map_err(EnvelopeFault::WouldHold)?;
        let mut envelope = sender.key.sign(TYPE, &claims)?;
        envelope.extend(bytes.map(|bytes| format!("~{}", URL_SAFE_NO_PAD.encode(bytes))));
        check_size(&envelope)?;
        Ok(Sealed { envelope, expires: exp * 1000, waived })
    }
}

fn check_size(envelope: &str) -> Result<(), Refusal> {
    (envelope.len() <= MAX_BYTES).then_some(()).ok_or_else(|| EnvelopeFault::TooLarge.into())
}

/// A string that has the shape of an envelope.
pub struct Unopened<'a> {
    jws: Unverified<'a>,
    attachment: Option<&'a str>,
}

/// An envelope that its sender did sign. Only [`Unopened::verify`] makes one.
pub struct Signed {
    claims: Claims,
    bytes: Option<Vec<u8>>,
}

/// A message that passed every check but the nonce, which only the store can spend.
#[derive(Debug)]
#[non_exhaustive]
pub struct Admitted {
    pub message: Message,
    /// The sender's marks and later layers when it sent this.
    pub marks: Marks,
    pub later: AcquiredLayers,
    pub expires: Time,
}

impl<'a> Unopened<'a> {
    pub fn parse(envelope: &'a str) -> Result<Self, Refusal> {
        check_size(envelope)?;
        let (jws, attachment) =
            envelope.split_once('~').map_or((envelope, None), |(jws, rest)| (jws, Some(rest)));
        let jws = Unverified::parse(jws, TYPE).map_err(EnvelopeFault::NotAJws)?;
        Ok(Self { jws, attachment })
    }

    /// The key that it claims to be signed with.
    pub fn key_id(&self) -> &str {
        &self.jws.key_id
    }

    /// The agent that it claims to be from, by which to choose among those that share a key.
    pub fn issuer(&self) -> Option<String> {
        serde_json::from_slice::<Issuer>(&self.jws.peek().ok()?).ok().map(|claims| claims.iss)
    }

    /// `signer` is the agent whose key has that id, if there is one.
    pub fn verify(self, signer: Option<&Agent>) -> Result<Signed, Refusal> {
        let signer = signer.ok_or(EnvelopeFault::UnknownKey)?;
        let payload = self.jws.verify(&signer.key).map_err(|_| EnvelopeFault::Altered)?;
        let claims = Claims::read(&payload).ok_or(EnvelopeFault::BadClaims)?;
        if claims.iss != signer.id || claims.chain != signer.link_digest || claims.run != signer.run
        {
            return Err(EnvelopeFault::OtherSender.into());
        }
        let bytes = self
            .attachment
            .map(|text| URL_SAFE_NO_PAD.decode(text))
            .transpose()
            .map_err(|_| EnvelopeFault::Altered)?;
        if claims.body_sha256 != bytes.as_ref().map(digest)
            || bytes.is_some() && !claims.body.is_null()
        {
            return Err(EnvelopeFault::Altered.into());
        }
        Ok(Signed { claims, bytes })
    }
}

/// How things stand with a sender when its message is opened.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Active,
    /// It ended or expired.
    Over,
    Revoked,
}

impl Standing {
    /// A worker ends with its reply, which must still open. Nothing opens from a revoked one.
    pub fn check(self, kind: MessageKind) -> Result<(), Refusal> {
        match self {
            Self::Revoked => Err(EnvelopeFault::SenderRevoked.into()),
            Self::Over if !kind.informs() => Err(EnvelopeFault::SenderEnded.into()),
            _ => Ok(()),
        }
    }
}

impl Signed {
    pub fn id(&self) -> &str {
        &self.claims.jti
    }

    /// Checks, in order: the run, the recipient, freshness, revocation, the edge and the schema.
    pub fn admit(
        self,
        policy: &Policy,
        sender: (&Agent, Standing),
        receiver: &Agent,
        now: Time,
    ) -> Result<Admitted, Refusal> {
        let Self { claims, bytes } = self;
        if claims.run != receiver.run {
            return Err(EnvelopeFault::OtherRun.into());
        }
        if claims.aud != receiver.id {
            return Err(EnvelopeFault::OtherRecipient.into());
        }
        // The policy's limit holds too, so that no signer can make us keep a nonce for longer.
        let exp =
            claims.exp.min(claims.iat.saturating_add(policy.message_ttl.as_secs() as i64 + 2));
        if now / 1000 >= exp || claims.iat > now / 1000 + SKEW {
            return Err(stale());
        }
        sender.1.check(claims.kind)?;
        let body = bytes.map_or(Body::Json(claims.body), Body::Binary);
        let message = Message {
            id: claims.jti,
            kind: claims.kind,
            task: claims.task,
            reply_to: claims.reply_to,
            body,
        };
        edge::check(policy, sender.0, receiver, &message)?;
        Ok(Admitted { message, marks: claims.marks, later: claims.later, expires: exp * 1000 })
    }
}
