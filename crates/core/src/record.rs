//! Records, their hash chains and the signed checkpoints of those.

mod details;
mod event;
mod kinds;
mod layout;
mod member;
mod words;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::authority::token::Root;
use crate::json::digest;
use crate::signing::jws::{Key, Unverified};
pub use details::Details;
pub use event::{Event, Record};
pub use kinds::*;
pub use member::{Edit, Object};
pub use words::*;

const CHECKPOINT: &str = "leastwise-checkpoint+jwt";
const ANCHOR: &str = "leastwise-anchor+jwt";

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

    pub fn verify(checkpoint: &str, roots: &[Root]) -> Result<Self, Unproven> {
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

    /// How many records lie before it. Positions can have gaps.
    pub fn count(&self) -> u64 {
        self.heads.iter().fold(0, |count, head| count.saturating_add(head.seq))
    }

    pub fn sign(&self, root: &Key) -> Result<String, serde_json::Error> {
        root.sign(ANCHOR, self)
    }

    /// With none, the record starts at its beginning.
    pub fn verify(anchor: Option<&str>, roots: &[Root]) -> Result<Self, Unproven> {
        let Some(anchor) = anchor else { return Ok(Self::new(0, Vec::new())) };
        signed::<Self>(anchor, ANCHOR, roots).and_then(|anchor| known(anchor.v, anchor))
    }
}

/// Why a signed statement doesn't count. Its text follows the statement's name.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unproven {
    #[error("is signed by an unknown key")]
    UnknownKey,
    #[error("has an unknown format")]
    UnknownFormat,
    #[error("{0}")]
    Invalid(&'static str),
}

fn known<T>(version: u8, claims: T) -> Result<T, Unproven> {
    (version == 1).then_some(claims).ok_or(Unproven::UnknownFormat)
}

/// A retired key still speaks for the records that it signed.
pub fn signed<T: DeserializeOwned>(jws: &str, typ: &str, roots: &[Root]) -> Result<T, Unproven> {
    let unverified = Unverified::parse(jws, typ).map_err(Unproven::Invalid)?;
    let root = roots.iter().find(|root| root.key.id() == unverified.key_id);
    let key = &root.ok_or(Unproven::UnknownKey)?.key;
    let claims = unverified.verify(key).map_err(Unproven::Invalid)?;
    crate::json::object(&claims).ok_or(Unproven::UnknownFormat)
}
