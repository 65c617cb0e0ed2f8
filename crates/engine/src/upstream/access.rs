//! The settings and secrets that a server is given, and fetching them again once it refuses one.

use std::sync::Arc;

use leastwise_core::policy::Setting;
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::base::redact::Redactor;
use crate::base::run_secrets::Secrets;
use crate::base::secrets::Occasion;

#[derive(Clone)]
pub struct Resolver {
    pub occasion: Occasion,
    pub redactor: Arc<Redactor>,
    /// The run's, for a server that takes any.
    pub secrets: Option<Secrets>,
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

    pub fn headers(&self) -> HeaderMap {
        self.current.lock().clone()
    }

    /// Whether there are now other headers to try than those that the server refused.
    pub async fn renew(&self, refused: &HeaderMap) -> bool {
        let _turn = self.renewing.lock().await;
        if self.headers() == *refused
            && let Ok(fresh) = self.fetch().await
        {
            *self.current.lock() = fresh;
        }
        self.headers() != *refused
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
