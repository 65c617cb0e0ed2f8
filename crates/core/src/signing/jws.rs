//! Ed25519 keys, and compact JWS with EdDSA as the only algorithm.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ed25519_dalek::pkcs8::DecodePrivateKey;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::Sha256;

pub use super::jwk::PublicKey;
use super::wording;
use crate::json::object;
use crate::refusal::Refusal;

/// A private key. It has no `Debug`, so that it can't reach a log.
#[derive(Clone)]
pub struct Key(SigningKey);

/// Any other field, such as `jwk` or `crit`, is refused.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    alg: String,
    typ: String,
    kid: String,
}

impl Key {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// Reads PKCS#8.
    pub fn from_pem(pem: &str) -> Option<Self> {
        SigningKey::from_pkcs8_pem(pem).ok().map(Self)
    }

    /// A secret that only this key's holder can compute, for one purpose.
    pub fn secret(&self, purpose: &str) -> [u8; 32] {
        let mut block = [0; 64];
        block.iter_mut().zip(self.0.as_bytes()).for_each(|(to, from)| *to = *from);
        let mac =
            Hmac::<Sha256>::new(&block.into()).chain_update("leastwise v1 ").chain_update(purpose);
        mac.finalize().into_bytes().into()
    }

    /// The key of an agent under this root, so that agents' keys need not be stored.
    pub fn derive(&self, agent: &str) -> Self {
        Self::from_seed(&self.secret(&format!("key {agent}")))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey::unchecked(BASE64.encode(self.0.verifying_key()))
    }

    /// `typ` says what the bytes are for, so that one kind of signed thing can't pass as another.
    pub fn sign(&self, typ: &str, claims: &impl Serialize) -> Result<String, serde_json::Error> {
        let signed = self.public().signing_input(typ, claims)?;
        let signature = BASE64.encode(self.0.sign(signed.as_bytes()).to_bytes());
        Ok(format!("{signed}.{signature}"))
    }
}

/// Whoever signs for an agent.
#[derive(Clone)]
pub enum Signatory {
    Held(Key),
    /// The agent has its key to itself, and has sent these.
    Own {
        key: PublicKey,
        signed: Vec<String>,
    },
}

impl Signatory {
    pub fn public(&self) -> PublicKey {
        match self {
            Self::Held(key) => key.public(),
            Self::Own { key, .. } => key.clone(),
        }
    }

    /// An agent's own signature counts only over the very claims that the runtime would have
    /// signed. If it has sent none, the refusal holds what to sign.
    pub fn sign(&self, typ: &str, claims: &impl Serialize) -> Result<String, Refusal> {
        let (key, signed) = match self {
            Self::Held(key) => return key.sign(typ, claims).map_err(Refusal::malformed),
            Self::Own { key, signed } => (key, signed),
        };
        let input = key.signing_input(typ, claims).map_err(Refusal::malformed)?;
        let same_claims = |jws: &&String| jws.split('.').nth(1) == input.split('.').nth(1);
        let Some(jws) = signed.iter().find(same_claims) else {
            return Err(wording::signature_needed(input));
        };
        let checked = Unverified::parse(jws, typ).and_then(|parsed| {
            (parsed.key_id == key.id()).then_some(()).ok_or("names another key")?;
            parsed.verify(key)
        });
        checked.map(|_| jws.clone()).map_err(wording::bad_signature)
    }
}

impl PublicKey {
    /// From a JWK's `x`. A key of small order would take any signature.
    pub fn from_x(x: &str) -> Option<Self> {
        let key = Self::unchecked(x.into());
        key.point().is_some_and(|point| !point.is_weak()).then_some(key)
    }

    pub fn from_jwk(jwk: &Value) -> Option<Self> {
        Self::from_x(
            &Self::deserialize(jwk).ok().filter(|_| jwk.is_object() && jwk.get("d").is_none())?.x,
        )
    }

    fn point(&self) -> Option<VerifyingKey> {
        VerifyingKey::from_bytes(&BASE64.decode(&self.x).ok()?.try_into().ok()?).ok()
    }

    pub(crate) fn check(&self, input: &str, signature: &Signature) -> Result<(), &'static str> {
        let point = self.point().ok_or("names a key that is not valid")?;
        point.verify_strict(input.as_bytes(), signature).map_err(|_| "has a bad signature")
    }

    fn signing_input(
        &self,
        typ: &str,
        claims: &impl Serialize,
    ) -> Result<String, serde_json::Error> {
        let header = Header { alg: "EdDSA".into(), typ: typ.into(), kid: self.id() };
        Ok(format!(
            "{}.{}",
            BASE64.encode(serde_json::to_vec(&header)?),
            BASE64.encode(serde_json::to_vec(claims)?)
        ))
    }
}

/// A JWS of the right type, whose signature has not been checked.
pub struct Unverified<'a> {
    /// The thumbprint of the key that it claims to be signed with.
    pub key_id: String,
    signed: &'a str,
    payload: &'a str,
    signature: Signature,
}

impl<'a> Unverified<'a> {
    pub fn parse(jws: &'a str, typ: &str) -> Result<Self, &'static str> {
        const SHAPE: &str = "is not a compact JWS";
        let (signed, signature) = jws.rsplit_once('.').ok_or(SHAPE)?;
        let (header, payload) = signed.split_once('.').ok_or(SHAPE)?;
        let header = BASE64.decode(header).map_err(|_| SHAPE)?;
        let header: Header = object(&header).ok_or("has a header other than alg, typ and kid")?;
        if header.alg != "EdDSA" {
            return Err("uses an algorithm other than EdDSA");
        }
        if header.typ != typ {
            return Err("is of another type");
        }
        let signature =
            BASE64.decode(signature).ok().and_then(|bytes| Signature::from_slice(&bytes).ok());
        Ok(Self { key_id: header.kid, signed, payload, signature: signature.ok_or(SHAPE)? })
    }

    /// The payload, if this key signed it.
    pub fn verify(&self, key: &PublicKey) -> Result<Vec<u8>, &'static str> {
        key.check(self.signed, &self.signature)?;
        self.peek()
    }

    /// The payload, for showing. Nothing may be decided by it.
    pub fn peek(&self) -> Result<Vec<u8>, &'static str> {
        BASE64.decode(self.payload).map_err(|_| "is not a compact JWS")
    }
}
