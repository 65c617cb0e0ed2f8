//! The settings, secrets and login that a server is given, and renewing them once it refuses one.

use std::sync::Arc;

use leastwise_core::policy::Setting;
use leastwise_core::refusal::Refusal;
use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use crate::base::redact::Redactor;
use crate::base::run_secrets::Secrets;
use crate::base::secrets::Occasion;
use crate::oauth::{Challenge, Login, Target};

#[derive(Clone)]
pub struct Resolver {
    pub occasion: Occasion,
    pub redactor: Arc<Redactor>,
    /// The run's, for a server that takes any.
    pub secrets: Option<Secrets>,
    /// For a server that takes one.
    pub login: Option<(Arc<Login>, Target)>,
}

impl Resolver {
    pub async fn resolve(&self, setting: &Setting) -> Result<String, String> {
        match setting.of_run().zip(self.secrets.as_ref()) {
            Some((name, secrets)) => secrets.get(name).cloned().map_err(|refusal| refusal.reason),
            None => self.occasion.resolve(setting, &self.redactor).await,
        }
    }
}

/// The headers that go with each request to a remote server.
pub struct Access {
    resolver: Resolver,
    bearer: Option<Setting>,
    settings: Vec<(String, Setting)>,
    current: Mutex<HeaderMap>,
    renewing: tokio::sync::Mutex<()>,
}

impl Access {
    pub async fn new(
        resolver: Resolver,
        bearer: Option<Setting>,
        settings: Vec<(String, Setting)>,
    ) -> Result<Self, String> {
        let access = Self {
            resolver,
            bearer,
            settings,
            current: Mutex::default(),
            renewing: Default::default(),
        };
        *access.current.lock() = access.fetch().await?;
        Ok(access)
    }

    /// A token that is about to expire is refreshed first.
    pub async fn headers(&self) -> HeaderMap {
        if self.token().is_some_and(|(_, is_stale)| is_stale) {
            let _turn = self.renewing.lock().await;
            self.refresh(self.token().filter(|(_, is_stale)| *is_stale)).await;
        }
        self.at_hand()
    }

    /// Whether there are now other headers to try than those that the server refused.
    pub async fn renew(&self, refused: &HeaderMap) -> bool {
        let _turn = self.renewing.lock().await;
        let token = self.token();
        if self.at_hand() == *refused {
            if let Ok(fresh) = self.fetch().await {
                *self.current.lock() = fresh;
            }
            self.refresh(token).await;
        }
        self.at_hand() != *refused
    }

    pub fn was_accepted(&self) {
        self.resolver.login.iter().for_each(|(login, _)| login.set_needed(false));
    }

    /// Says how to mend a refusal that is for want of a login, and leaves any other as it is.
    pub fn explain(&self, status: StatusCode, headers: &HeaderMap, refusal: Refusal) -> Refusal {
        let Some((login, target)) = &self.resolver.login else { return refusal };
        let (server, challenge) = (&login.server, Challenge::of(headers));
        let has_key = self.settings.iter().any(|(_, it)| !matches!(it, Setting::Literal(_)));
        let lacks_scope = challenge.as_ref().is_some_and(|it| it.lacks_scope);
        let lacks_token = status == StatusCode::UNAUTHORIZED
            && (challenge.is_some() || !has_key || self.token().is_some());
        if !lacks_scope && !lacks_token {
            return refusal;
        }
        let scopes = challenge.as_ref().map(Challenge::shown_scopes).unwrap_or_default();
        challenge.into_iter().for_each(|challenge| login.note(target, challenge));
        let command = format!("run `leastwise login {server}`");
        if let Some(cause) = login.passing_failure().filter(|_| !lacks_scope) {
            let fix = format!("try again, or {command}: the login was not refreshed, as {cause}");
            return refusal
                .with_fix(fix)
                .with_hint("the server's login was not refreshed: try again later");
        }
        let (fix, hint) = match lacks_scope {
            true if target.has_fixed_scopes() => (
                format!("to grant the scopes {scopes}, add them to `oauth.scopes` and {command}"),
                "the policy's `oauth.scopes` lack a scope that the server needs".into(),
            ),
            true => (format!("to grant the scopes {scopes}, {command}"), login_hint(server)),
            false => (command, login_hint(server)),
        };
        if !login.is_needed() {
            tracing::warn!("the server {server} needs a login: {fix}");
        }
        login.set_needed(true);
        refusal.with_fix(fix).with_hint(hint)
    }

    /// The token is read each time, since another process may have replaced it.
    fn at_hand(&self) -> HeaderMap {
        let mut headers = self.current.lock().clone();
        let bearer =
            self.token().map(|(token, _)| HeaderValue::try_from(format!("Bearer {token}")));
        if let Some(Ok(mut value)) = bearer {
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        headers
    }

    fn token(&self) -> Option<(String, bool)> {
        self.resolver.login.as_ref().and_then(|(login, target)| login.token(target))
    }

    async fn refresh(&self, token: Option<(String, bool)>) {
        if let Some(((login, target), (old, _))) = self.resolver.login.as_ref().zip(token) {
            login.refresh(target, old).await;
        }
    }

    async fn fetch(&self) -> Result<HeaderMap, String> {
        let bearer = self.bearer.iter().map(|token| ("authorization", "Bearer ", token));
        let others = self.settings.iter().map(|(name, setting)| (name.as_str(), "", setting));
        let mut headers = HeaderMap::new();
        for (name, scheme, setting) in Vec::from_iter(others.chain(bearer)) {
            let value =
                HeaderValue::try_from(format!("{scheme}{}", self.resolver.resolve(setting).await?));
            let header = HeaderName::try_from(name).ok().zip(value.ok());
            let (name, mut value) =
                header.ok_or_else(|| format!("the header {name} is not valid"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }
}

/// For the model, which can pass it on. The name is the operator's own.
pub fn login_hint(server: &str) -> String {
    format!("the server needs a login: ask the user to run `leastwise login {server}`")
}
