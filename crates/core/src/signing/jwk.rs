//! A public key as it is written. Nothing here decides.

use serde::{Deserialize, Serialize};

use crate::json::digest;

/// A public key, written as a JWK.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicKey {
    kty: Kty,
    crv: Crv,
    pub(super) x: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Kty {
    #[serde(rename = "OKP")]
    Okp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Crv {
    Ed25519,
}

impl PublicKey {
    pub(super) fn unchecked(x: String) -> Self {
        Self { kty: Kty::Okp, crv: Crv::Ed25519, x }
    }

    /// The RFC 7638 thumbprint.
    pub fn id(&self) -> String {
        digest(format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{}"}}"#, self.x))
    }
}
