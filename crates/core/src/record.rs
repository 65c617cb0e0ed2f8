//! Records, their hash chains and the signed checkpoints of those.

mod details;
mod kinds;
mod layout;
mod member;
mod words;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::authority::token::Root;
use crate::json::digest;
use crate::signing::jws::{Key, Unverified};
pub use details::Details;
pub use kinds::*;
pub use member::{Edit, Object};
pub use words::*;

const CHECKPOINT: &str = "leastwise-checkpoint+jwt";
const ANCHOR: &str = "leastwise-anchor+jwt";

/// One thing that happened. Its JSON text is what the chain covers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub v: u8,
    pub writer: String,
    /// Its place in its writer's chain, from 1.
    pub seq: u64,
    /// RFC 3339, in UTC.
    pub time: String,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub kind: String,
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// Who acted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The id of the record that led to this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(flatten)]
    pub details: serde_json::Map<String, Value>,
}

impl Event {
    pub fn details(&self) -> Details {
        Details::read(&self.kind, &self.details)
    }

    /// All that follows the ids, as it was written, with what this version doesn't know.
    pub fn members(&self) -> Object {
        self.details.clone()
    }

    /// A member of the details, or nothing if it isn't text.
    pub fn text(&self, key: &str) -> &str {
        self.details.get(key).and_then(Value::as_str).unwrap_or_default()
    }
}

/// The end of one writer's chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Head {
    v: u8,
    pub writer: String,
    pub seq: u64,
    pub hash: String,
}

impl Head {
    pub fn start(writer: &str) -> Self {
        Self { v: 1, writer: writer.into(), seq: 0, hash: digest(writer) }
    }

    /// Extends the chain by the text of one record.
    pub fn advance(&mut self, record: &str) {
        self.seq += 1;
        self.hash = digest([&self.hash, record].concat());
    }

    /// A checkpoint: a root key's word that the chain once ended here.
    pub fn sign(&self, root: &Key) -> Result<String, serde_json::Error> {
        root.sign(CHECKPOINT, self)
    }

    pub fn verify(checkpoint: &str, roots: &[Root]) -> Result<Self, &'static str> {
        signed::<Self>(checkpoint, CHECKPOINT, roots).and_then(|head| known(head.v, head))
    }
}

/// Where every chain stood after the record at position `n`. Verification can start from here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Anchor {
    v: u8,
    pub n: i64,
    pub heads: Vec<Head>,
}

impl Anchor {
    pub fn new(n: i64, mut heads: Vec<Head>) -> Self {
        heads.sort_by(|a, b| a.writer.cmp(&b.writer));
        Self { v: 1, n, heads }
    }

    pub fn sign(&self, root: &Key) -> Result<String, serde_json::Error> {
        root.sign(ANCHOR, self)
    }

    /// With none, the record starts at its beginning.
    pub fn verify(anchor: Option<&str>, roots: &[Root]) -> Result<Self, &'static str> {
        let Some(anchor) = anchor else { return Ok(Self::new(0, Vec::new())) };
        signed::<Self>(anchor, ANCHOR, roots).and_then(|anchor| known(anchor.v, anchor))
    }
}

pub const UNKNOWN_KEY: &str = "is signed by an unknown key";
const UNKNOWN: &str = "has an unknown format";

fn known<T>(version: u8, claims: T) -> Result<T, &'static str> {
    (version == 1).then_some(claims).ok_or(UNKNOWN)
}

/// A retired key still speaks for the records that it signed.
pub fn signed<T: DeserializeOwned>(
    jws: &str,
    typ: &str,
    roots: &[Root],
) -> Result<T, &'static str> {
    let unverified = Unverified::parse(jws, typ)?;
    let root = roots.iter().find(|root| root.key.id() == unverified.key_id).ok_or(UNKNOWN_KEY)?;
    crate::json::object(&unverified.verify(&root.key)?).ok_or(UNKNOWN)
}
