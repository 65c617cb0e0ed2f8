//! An agent's token: a chain of signed links from a root key down.

use serde_json::value::RawValue;

pub use super::types::{Added, Confirmation, Layers, Link, Root};
use crate::Time;
use crate::json::{self, digest, object};
use crate::policy::MAX_DEPTH;
use crate::refusal::{Code, Refusal};
use crate::signing::jws::{PublicKey, Unverified};

pub const TYPE: &str = "leastwise-link+jwt";

impl TryFrom<Box<RawValue>> for Confirmation {
    type Error = &'static str;

    fn try_from(text: Box<RawValue>) -> Result<Self, Self::Error> {
        let cnf = json::parse(text.get().as_bytes()).unwrap_or_default();
        let alone = cnf.as_object().filter(|members| members.len() == 1);
        let jwk = alone.and_then(|members| PublicKey::from_jwk(members.get("jwk")?));
        jwk.map(|jwk| Self { jwk }).ok_or("`cnf` holds a public Ed25519 key and nothing else")
    }
}

impl Root {
    pub fn is_valid(&self, now: Time) -> bool {
        !self.revoked && self.exp.is_none_or(|exp| now / 1000 < exp)
    }
}

/// A chain in which every link was checked against the one before. Only [`verify`] makes one.
#[derive(Debug)]
pub struct Verified {
    pub(crate) chain: Vec<String>,
    pub(crate) ancestors: Vec<Link>,
    pub(crate) holder: Link,
}

impl Verified {
    pub fn holder(&self) -> &Link {
        &self.holder
    }

    /// The id of the root key.
    pub fn root(&self) -> &str {
        &self.ancestors.first().unwrap_or(&self.holder).iss
    }

    /// What can change after signing: the time, and the root key's standing.
    pub fn check_current(&self, roots: &[Root], now: Time) -> Result<(), Refusal> {
        check_current(self.root(), self.holder.exp, roots, now)
    }
}

pub(crate) fn check_current(
    root: &str,
    exp: i64,
    roots: &[Root],
    now: Time,
) -> Result<(), Refusal> {
    if !roots.iter().any(|known| known.is_valid(now) && known.key.id() == root) {
        let reason = "the root key of this agent's token was revoked or has retired";
        return Err(Refusal::new(Code::Revoked, reason));
    }
    if now / 1000 >= exp {
        return Err(super::wording::expired());
    }
    Ok(())
}

/// Checks every signature, and that no link holds more than its parent could give.
pub fn verify(chain: Vec<String>, roots: &[Root]) -> Result<Verified, Refusal> {
    let refuse = |reason: String| Refusal::new(Code::BadToken, reason);
    if chain.len() as u64 > MAX_DEPTH + 1 {
        return Err(refuse(format!("a token has at most {} links", MAX_DEPTH + 1)));
    }
    let mut links: Vec<Link> = Vec::with_capacity(chain.len());
    let mut above: Option<&String> = None;
    for (index, jws) in chain.iter().enumerate() {
        let link = check_link(jws, links.last().zip(above), roots).and_then(|link| {
            let is_new = links.iter().all(|other| other.sub != link.sub);
            is_new.then_some(link).ok_or("has the id of an agent above it")
        });
        links.push(link.map_err(|failure| refuse(format!("link {index} {failure}")))?);
        above = Some(jws);
    }
    let holder = links.pop().ok_or_else(|| refuse("a token has at least one link".into()))?;
    Ok(Verified { chain, ancestors: links, holder })
}

fn check_link(
    jws: &str,
    parent: Option<(&Link, &String)>,
    roots: &[Root],
) -> Result<Link, &'static str> {
    let unverified = Unverified::parse(jws, TYPE)?;
    let key = match parent {
        Some((parent, _)) => &parent.cnf.jwk,
        None => roots
            .iter()
            .map(|root| &root.key)
            .find(|key| key.id() == unverified.key_id)
            .ok_or("is signed by an unknown root key")?,
    };
    let link: Link = object(&unverified.verify(key)?).ok_or("has claims that are not valid")?;
    let demands: &[(bool, &str)] = match parent {
        None => &[
            (link.iss == unverified.key_id, "names another issuer than its signer"),
            (link.prev.is_none() && link.depth == 0, "is not the first link of its chain"),
        ],
        Some((parent, parent_jws)) => &[
            (
                link.iss == parent.sub && key.id() == unverified.key_id,
                "names another issuer than its signer",
            ),
            (link.prev == Some(digest(parent_jws)), "follows another link than the one before it"),
            (link.run == parent.run && link.params.is_empty(), "leaves its parent's run"),
            (!link.observed, "says that its run is observed, as only the first may"),
            (link.level <= parent.max_grant, "has a level above its parent's `max_grant`"),
            (link.exp <= parent.exp, "outlives its parent"),
            (link.depth == parent.depth + 1, "misstates its depth"),
            (link.max_depth <= parent.max_depth, "allows a greater depth than its parent"),
        ],
    };
    let always = [
        ([1, 2].contains(&link.v), "has an unknown version"),
        (link.v >= link.layers.version(), "names a layer by its digest, as version 1 can't"),
        (link.max_grant <= link.level, "grants a level above its own"),
        (link.depth <= link.max_depth, "is deeper than its chain allows"),
    ];
    demands
        .iter()
        .chain(&always)
        .find(|(holds, _)| !holds)
        .map_or(Ok(link), |(_, failure)| Err(failure))
}
