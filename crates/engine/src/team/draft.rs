//! The time, ids and signer of one spawn or message.
//!
//! An agent that has its own key is told what to sign, and asks again with the signature. The draft
//! that it brings back makes the second pass come to the same claims, on any replica, so there is
//! one path for every agent, and nothing that it signs is of its own making.

use leastwise_core::Time;
use leastwise_core::authority::agent::Agent;
use leastwise_core::json::digest;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::signing::jws::{Key, Signatory};
use leastwise_store::ids;

use super::requests::Signing;
use crate::base::keys::KeySet;

const LIFE: Time = 60_000;
const MAX_SIGNED: usize = 8;

pub(crate) struct Draft {
    pub time: Time,
    seed: u64,
    /// Only the runtime has it.
    secret: Key,
    pub signer: Signatory,
}

impl Draft {
    pub fn of_host(keys: &KeySet) -> Self {
        Self {
            time: ids::now(),
            seed: rand::random(),
            secret: keys.signer.clone(),
            signer: Signatory::Held(keys.signer.clone()),
        }
    }

    pub fn of(agent: &Agent, keys: &KeySet, signing: Signing) -> Result<Self, Refusal> {
        let secret = keys.key_of(agent)?;
        let signed = signing.signed.iter().flatten().rev().take(MAX_SIGNED).cloned().collect();
        let signer = if agent.own_key {
            Signatory::Own { key: agent.key.clone(), signed }
        } else {
            Signatory::Held(secret.clone())
        };
        let fresh = Self { time: ids::now(), seed: rand::random(), secret, signer };
        let Some(text) = signing.draft.as_ref().filter(|_| agent.own_key) else { return Ok(fresh) };
        let mut parts = text.split('.');
        let brought = parts
            .next()
            .and_then(|time| time.parse().ok())
            .zip(parts.next().and_then(|seed| seed.parse().ok()));
        let draft = brought.map(|(time, seed)| Self { time, seed, ..fresh });
        let is_good =
            |draft: &Self| digest(draft.text()) == digest(text) && ids::now() < draft.time + LIFE;
        draft.filter(is_good).ok_or_else(|| {
            Refusal::new(
                Code::Stale,
                "this runtime didn't issue the request's `draft`, or issued it over a minute ago",
            )
            .with_fix("send the request without `draft` to get a new one")
        })
    }

    pub fn id(&self, prefix: &str) -> String {
        ids::made_of(prefix, self.time, self.seed)
    }

    /// A credential that is the same on each pass, and that only the runtime can work out.
    pub fn credential(&self) -> String {
        ids::credential(self.secret.secret(&format!("credential {} {}", self.time, self.seed)))
    }

    /// Adds the draft to a refusal that asks for a signature.
    pub fn attach(&self, mut refusal: Refusal) -> Refusal {
        refusal.unsigned.iter_mut().for_each(|unsigned| unsigned.draft = self.text());
        refusal
    }

    fn text(&self) -> String {
        let parts = format!("{}.{}", self.time, self.seed);
        format!("{parts}.{}", digest(self.secret.secret(&format!("draft {parts}"))))
    }
}

pub(crate) fn spent() -> Refusal {
    Refusal::new(Code::Conflict, "this draft was used already")
}
