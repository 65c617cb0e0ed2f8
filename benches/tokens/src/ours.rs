//! A token as the runtime issues it, and the ways to check it.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ed25519_dalek::{Signature, VerifyingKey};
use leastwise_core::authority::agent::{Agent, BuildContext};
use leastwise_core::authority::layer::Layer;
use leastwise_core::authority::spawn::{Origin, Spawn};
use leastwise_core::authority::token::{self, Root, Verified};
use leastwise_core::json::digest;
use leastwise_core::policy::{Params, Policy};
use leastwise_core::refusal::Refusal;
use leastwise_core::signing::jws::{Key, Signatory, Unverified};
use leastwise_core::{Disk, Time};
use serde_json::{Value, json};

use crate::{Case, Result};

const NOW: Time = 1_800_000_000_000;

pub struct Token {
    policy: Policy,
    chain: Vec<String>,
    signers: Vec<Key>,
}

struct PolicyOnly;

impl Disk for PolicyOnly {
    fn read(&self, _: &str) -> std::result::Result<String, String> {
        Ok(include_str!("../leastwise.toml").into())
    }

    fn resolve(&self, path: &str) -> std::result::Result<String, String> {
        Ok(path.into())
    }

    fn exists(&self, _: &str) -> bool {
        true
    }
}

impl Token {
    pub fn issue() -> Result<Self> {
        let policy = Policy::load("leastwise.toml", "/etc/leastwise.toml", &PolicyOnly)
            .map_err(|problem| problem.to_string())?;
        let params = Params::from([
            ("checkout".into(), json!("/srv/checkouts/acme/shop")),
            ("pr".into(), json!(1347)),
        ]);
        let root = Key::from_seed(&[1; 32]);
        let (mut chain, mut signers, mut parent) = (Vec::new(), Vec::new(), None::<Agent>);
        for (depth, role) in ["lead", "reviewer", "tester"].into_iter().enumerate() {
            let (id, run) = (format!("ag_{depth:021}"), format!("run_{:021}", 0));
            let (origin, signer) = match &parent {
                None => (Origin::Host { run: &run, params: &params }, root.clone()),
                Some(parent) => (Origin::Parent { parent, narrow: None }, root.derive(&parent.id)),
            };
            let spawn = Spawn {
                origin,
                role,
                task: None,
                ttl: None,
                id: &id,
                key: root.derive(&id).public(),
                own_key: false,
                credential_digest: &digest(&id),
                observing: false,
            };
            let held = Signatory::Held(signer.clone());
            chain.push(spawn.issue(&policy, &PolicyOnly, &held, NOW)?.link);
            signers.push(signer);
            parent = Some(build(&policy, &verify(&chain, &roots(&root))?)?);
        }
        Ok(Self { policy, chain, signers })
    }

    /// The rules of each link's reach, from which the peers' tokens are made.
    pub fn reaches(&self) -> Result<Vec<Vec<Value>>> {
        let rules = |link: &String| {
            let mut claims: Value =
                serde_json::from_slice(&Unverified::parse(link, token::TYPE)?.peek()?)?;
            Ok(serde_json::from_value(claims["layers"]["reach"]["rules"].take())?)
        };
        self.chain.iter().map(rules).collect()
    }

    /// The first case is the baseline.
    pub fn cases(self) -> Result<Vec<Case>> {
        let Self { policy, chain, signers } = self;
        let (bytes, stranger) = (chain.iter().map(String::len).sum(), Key::from_seed(&[2; 32]));
        let trusted = [roots(&signers[0]), roots(&stranger)];
        let checks = |root: &Key| -> Result<Vec<Check>> {
            let keys = [root].into_iter().chain(&signers[1..]);
            chain.iter().zip(keys).map(|(link, key)| Check::new(link, key)).collect()
        };
        let bare = [checks(&signers[0])?, checks(&stranger)?];
        Ok(vec![
            Case::new("three signature checks", bytes, {
                let bare = bare.clone();
                move |trust| bare[trust as usize].iter().all(Check::holds_from_key_bytes)
            }),
            Case::new("  with keys already decompressed", bytes, move |trust| {
                bare[trust as usize].iter().all(|check| check.holds(&check.key))
            }),
            Case::new("leastwise", bytes, {
                let (chain, trusted) = (chain.clone(), trusted.clone());
                move |trust| verify(&chain, &trusted[trust as usize]).is_ok()
            }),
            Case::new("  and building its agent", bytes, move |trust| {
                verify(&chain, &trusted[trust as usize])
                    .is_ok_and(|token| build(&policy, &token).is_ok())
            }),
        ])
    }
}

fn roots(key: &Key) -> [Root; 1] {
    [Root { key: key.public(), exp: None, revoked: false }]
}

fn verify(chain: &[String], roots: &[Root]) -> std::result::Result<Verified, Refusal> {
    let token = token::verify(chain.to_vec(), roots)?;
    token.check_current(roots, NOW).map(|()| token)
}

fn build(policy: &Policy, token: &Verified) -> std::result::Result<Agent, Refusal> {
    let build_context =
        BuildContext { policy, disk: &PolicyOnly, layer: &|json| Layer::parse(json).map(Arc::new) };
    Agent::new(token, &build_context)
}

/// One link's signature, with nothing left to decode.
#[derive(Clone)]
struct Check {
    key: VerifyingKey,
    signed: String,
    signature: Signature,
}

impl Check {
    fn new(link: &str, signer: &Key) -> Result<Self> {
        let (signed, signature) = link.rsplit_once('.').ok_or("a link has no signature")?;
        let x = BASE64.decode(json!(signer.public())["x"].as_str().ok_or("a JWK has no x")?)?;
        Ok(Self {
            key: VerifyingKey::from_bytes(x.as_slice().try_into()?).map_err(|_| "a bad key")?,
            signed: signed.into(),
            signature: Signature::from_bytes(BASE64.decode(signature)?.as_slice().try_into()?),
        })
    }

    fn holds_from_key_bytes(&self) -> bool {
        VerifyingKey::from_bytes(self.key.as_bytes()).is_ok_and(|key| self.holds(&key))
    }

    fn holds(&self, key: &VerifyingKey) -> bool {
        key.verify_strict(self.signed.as_bytes(), &self.signature).is_ok()
    }
}
