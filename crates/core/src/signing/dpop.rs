//! Proof that a request comes from the holder of a key (RFC 9449).

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ed25519_dalek::Signature;
use serde_json::Value;
use url::Url;

use crate::Time;
use crate::json::{self, digest};
use crate::signing::jws::PublicKey;

/// How far from now a proof may be dated, in seconds.
const WINDOW: i64 = 60;
const MAX_BYTES: usize = 8192;

/// The request that a proof must be for.
pub struct Request<'a> {
    pub method: &'a str,
    /// The `Host` header. The scheme is not compared, since a proxy may have ended TLS.
    pub host: &'a str,
    pub path: &'a str,
    pub credential: Option<&'a str>,
}

/// A proof that holds but for its nonce, which the store must spend.
pub struct Proven {
    pub nonce: String,
    pub expires: Time,
}

pub fn verify(
    proof: &str,
    key: &PublicKey,
    request: &Request,
    now: Time,
) -> Result<Proven, &'static str> {
    const SHAPE: &str = "is not a compact JWS of at most 8 KiB";
    let (input, signature) =
        proof.rsplit_once('.').filter(|_| proof.len() <= MAX_BYTES).ok_or(SHAPE)?;
    let parse = |part: &str| json::parse(&BASE64.decode(part).ok()?).ok();
    let (header, claims) = input
        .split_once('.')
        .and_then(|(header, claims)| parse(header).zip(parse(claims)))
        .ok_or(SHAPE)?;
    let signature = BASE64
        .decode(signature)
        .ok()
        .and_then(|bytes| Signature::from_slice(&bytes).ok())
        .ok_or(SHAPE)?;

    let text = |part: &'_ Value, name: &str| {
        part.get(name).and_then(Value::as_str).map(String::from).unwrap_or_default()
    };
    let time = |name: &str| claims.get(name).map(|given| Some(given.as_f64()? as i64));
    let (id, issued) = (text(&claims, "jti"), time("iat").flatten().unwrap_or(0));
    let is_target = |url: Url| {
        let own = Url::parse(&format!("{}://{}{}", url.scheme(), request.host, request.path));
        matches!(url.scheme(), "http" | "https")
            && own.is_ok_and(|own| (own.origin(), own.path()) == (url.origin(), url.path()))
    };
    let demands = [
        (
            text(&header, "typ") == "dpop+jwt" && header.get("crit").is_none(),
            "is not of the type dpop+jwt",
        ),
        (
            ["EdDSA", "Ed25519"].contains(&text(&header, "alg").as_str()),
            "uses an algorithm other than EdDSA",
        ),
        (
            header.get("jwk").and_then(PublicKey::from_jwk).as_ref() == Some(key),
            "has another key than this agent",
        ),
        (!id.is_empty(), "has no `jti`"),
        (
            text(&claims, "htm") == request.method
                && Url::parse(&text(&claims, "htu")).is_ok_and(is_target),
            "is for another request",
        ),
        (
            issued.abs_diff(now / 1000) <= WINDOW.unsigned_abs(),
            "is dated more than a minute from now",
        ),
        (
            time("exp").is_none_or(|exp| exp.is_some_and(|exp| exp > now / 1000 - WINDOW))
                && time("nbf").is_none_or(|nbf| nbf.is_some_and(|nbf| nbf <= now / 1000 + WINDOW)),
            "has expired, or is not valid yet",
        ),
        (
            text(&claims, "ath") == request.credential.map(digest).unwrap_or_default(),
            "is for another credential",
        ),
    ];
    demands.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, failure)| Err(failure))?;
    key.check(input, &signature)?;
    // Kept for as long again, for a replica whose clock is behind.
    Ok(Proven {
        nonce: digest(format!("dpop {} {id}", key.id())),
        expires: (issued + 2 * WINDOW) * 1000,
    })
}
