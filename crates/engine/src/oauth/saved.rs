//! A login as it lies on disk.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leastwise_core::json::as_text;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Target;
use super::challenge;
use super::client::{Client, secret};
use super::discovery::text;
use super::web::{Answer, Zone};

pub const VERSION: u32 = 1;
/// Asks an OpenID provider for a refresh token.
pub const OFFLINE: &str = "offline_access";
/// A token is refreshed this long before it expires, or in the last tenth of a short life.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    pub version: u32,
    /// Stays through refreshes, and changes when a person logs in again.
    pub id: String,
    /// The only server that is ever sent the access token.
    pub url: Url,
    pub zone: Zone,
    pub issuer: String,
    pub resource: String,
    pub token_endpoint: Url,
    pub revocation_endpoint: Option<Url>,
    pub client: Client,
    /// Those that were asked for.
    pub scopes: Vec<String>,
    pub tokens: Tokens,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tokens {
    /// None once the authorization server has ended the login.
    pub access: Option<String>,
    pub refresh: Option<String>,
    /// In milliseconds since 1970.
    stale_at: Option<u64>,
    /// Those that were granted, if they differ from those that were asked for.
    scopes: Option<Vec<String>>,
}

/// What may be shown of a login.
pub struct Summary {
    pub issuer: String,
    pub scopes: Vec<String>,
    pub can_refresh: bool,
}

impl Saved {
    /// The policy may have changed since: to another URL, or to fewer scopes.
    pub fn is_for(&self, target: &Target) -> bool {
        let covers = |fixed: &Vec<String>| {
            self.scopes.iter().all(|scope| scope == OFFLINE || fixed.contains(scope))
        };
        self.url == target.url && target.settings.scopes.as_ref().is_none_or(covers)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        [&self.tokens.access, &self.tokens.refresh, &self.client.secret].into_iter().flatten()
    }

    /// None if it is of no more use.
    pub fn summary(&self) -> Option<Summary> {
        let can_refresh = self.tokens.refresh.is_some();
        (can_refresh || self.tokens.access.is_some() && !self.tokens.is_stale()).then(|| Summary {
            issuer: self.issuer.clone(),
            scopes: self.tokens.scopes.as_ref().unwrap_or(&self.scopes).clone(),
            can_refresh,
        })
    }
}

impl Tokens {
    /// These, after a token endpoint's answer. One that doesn't rotate the refresh token omits it.
    pub fn after(&self, answer: &Answer) -> Option<Self> {
        let kind = text(&answer.body, "token_type");
        // Any other kind is used as a bearer's, since providers have names of their own for that.
        let needs_proof = kind.is_some_and(|kind| kind.eq_ignore_ascii_case("dpop"));
        let access = secret(answer, "access_token");
        let access = access.filter(|_| answer.status.is_success() && !needs_proof)?;
        let seconds = answer.body.get("expires_in").and_then(|it| as_text(it).parse().ok());
        let life = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
        let fresh_for = life.filter(|life| !life.is_zero()).map(|it| it - MARGIN.min(it / 10));
        let scopes = text(&answer.body, "scope").map(|all| challenge::scopes(all.split(' ')));
        Some(Self {
            access: Some(access),
            refresh: secret(answer, "refresh_token").or_else(|| self.refresh.clone()),
            stale_at: fresh_for.map(|it| now().saturating_add(milliseconds(it))),
            scopes: scopes.or_else(|| self.scopes.clone()),
        })
    }

    pub fn is_stale(&self) -> bool {
        self.stale_at.is_some_and(|at| at <= now())
    }
}

fn now() -> u64 {
    milliseconds(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
