//! What a spawn asks for, and how a token spells it. Nothing here decides.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::agent::Agent;
use super::grant::Carried;
use super::layer::Layer;
use super::lifetime::Status;
use super::observed::Waived;
use crate::policy::{Level, Params, Policy};
use crate::refusal::Refusal;
use crate::route::Hop;
use crate::signing::jws::PublicKey;
use crate::{Disk, Time};

/// An agent that is asked for.
pub struct Spawn<'a> {
    pub origin: Origin<'a>,
    pub role: &'a str,
    pub task: Option<&'a str>,
    /// A shorter life than the role's. A longer one is cut to fit.
    pub ttl: Option<Duration>,
    pub id: &'a str,
    pub key: PublicKey,
    pub own_key: bool,
    pub credential_digest: &'a str,
    /// The operator started this process to observe. It counts only for a run's first agent.
    pub observing: bool,
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Host {
        run: &'a str,
        params: &'a Params,
    },
    /// A run that the host comes back to, request after request.
    Conversation {
        run: &'a str,
        params: &'a Params,
    },
    Parent {
        parent: &'a Agent,
        narrow: Option<&'a Value>,
    },
    /// A request to a service. It needs a `requests` edge, which adds nothing to a reach.
    Caller(&'a Agent),
}

impl<'a> Origin<'a> {
    pub fn parent(self) -> Option<&'a Agent> {
        match self {
            Self::Host { .. } | Self::Conversation { .. } => None,
            Self::Parent { parent, .. } | Self::Caller(parent) => Some(parent),
        }
    }

    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Conversation { .. }) || self.parent().is_some_and(|it| it.lasting)
    }
}

/// What building an agent needs from outside.
pub struct BuildContext<'a> {
    pub policy: &'a Policy,
    pub disk: &'a dyn Disk,
    /// Parses a layer, or finds the one that a digest names. Many agents carry equal ones, so the
    /// caller may share them.
    pub layer: &'a dyn Fn(&RawValue) -> Result<Arc<Layer>, Refusal>,
}

/// A new link, and to the millisecond when its holder expires.
pub struct Issued {
    pub link: String,
    /// The layers that it names by their digests, which must be kept beside it.
    pub named: Vec<Arc<Layer>>,
    pub expires: Time,
    /// Why the spawn would have been refused, were its run not observed.
    pub waived: Option<Waived>,
}

/// The claims of one link. The parent's key signs it, or for a run's first agent a root key.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub v: u8,
    /// The parent's id, or the root key's.
    pub iss: String,
    pub sub: String,
    pub cnf: Confirmation,
    /// The holder has that key to itself, and must prove it with each request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_key: bool,
    /// The digest of the parent's link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prev: Option<String>,
    pub run: String,
    pub role: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    pub level: Level,
    pub max_grant: Level,
    pub depth: u64,
    /// The greatest depth that any link beneath this one may have.
    pub max_depth: u64,
    /// In seconds, as JWT has them.
    pub iat: i64,
    pub exp: i64,
    /// The digest of the holder's credential, so that an edit of the store can't swap it.
    pub cred: String,
    /// The run is observed, and not enforced. Only the first link can say so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observed: bool,
    /// The digest of the policy that the layers came from.
    pub policy: String,
    /// Only the first link has them.
    #[serde(default, skip_serializing_if = "Params::is_empty")]
    pub params: Params,
    /// The run is a conversation. Only the first link's word counts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lasting: bool,
    pub layers: Layers,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Confirmation {
    pub jwk: PublicKey,
}

/// Layers stay unparsed until an agent is built, since verifying a chain doesn't need them. From
/// version 2, each may be the digest of its text.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layers {
    /// Binds the holder alone.
    pub own: Box<RawValue>,
    /// Binds whoever the holder directs.
    pub reach: Box<RawValue>,
    /// Bind the holder and whoever it directs, beside what the earlier links pass down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<Added>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Added {
    pub route: Vec<Hop>,
    pub layer: Box<RawValue>,
}

impl From<&Carried> for Added {
    fn from(carried: &Carried) -> Self {
        Self { route: carried.route.clone(), layer: carried.layer.json().to_owned() }
    }
}

/// Names the layers that an agent has taken on since its token was signed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AcquiredLayers {
    pub count: u32,
    /// Of the one before and the newest layer's text. Empty at first.
    pub digest: String,
}

/// A key that the operator trusts to start chains.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Root {
    #[serde(flatten)]
    pub key: PublicKey,
    /// When its chains stop being valid, in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exp: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revoked: bool,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Expired => "expired",
            Self::Ended => "ended",
            Self::Revoked => "revoked",
        }
    }
}
