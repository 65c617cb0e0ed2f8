//! Who we are to an authorization server, and the requests that prove it.

use leastwise_core::json::{as_text, without_nulls};
use leastwise_core::text::{printable, quote, shorten};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::Target;
use super::discovery::{Provider, text};
use super::web::{self, Answer, Web, shown};
use crate::base::redact::Redactor;

const MAX_SECRET_BYTES: usize = 16 << 10;
const METHODS: &str = "token_endpoint_auth_methods_supported";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";
const NONE: &str = "none";

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    /// Only one that registration gave. The policy's is fetched each time, and never saved.
    pub secret: Option<String>,
    /// The policy names it, and it means something to one issuer only.
    pub is_preregistered: bool,
    /// Its secret goes in the form, and not in a header.
    posts_secret: bool,
}

/// A client that is ready to make requests.
pub struct Caller<'a> {
    pub client: &'a Client,
    pub secret: Option<String>,
    pub web: &'a Web,
}

impl Client {
    /// The policy's client, or else a new one. Each login registers afresh, so none is ever shown
    /// to another issuer, or after it has lapsed.
    pub async fn obtain(
        web: &Web,
        provider: &Provider,
        target: &Target,
        (redirect_uri, scopes): (&Url, &[String]),
        redactor: &Redactor,
    ) -> Result<Self, String> {
        let posts_secret = provider.lists(METHODS, POST) && !provider.lists(METHODS, BASIC);
        if let Some(id) = &target.settings.client_id {
            let is_document = id.starts_with("https://") && target.settings.client_secret.is_none();
            if !is_document
                || provider.has("client_id_metadata_document_supported")
                || !provider.has("registration_endpoint")
            {
                let is_preregistered = !is_document;
                return Ok(Self { id: id.clone(), secret: None, is_preregistered, posts_secret });
            }
        }
        let by_hand = "register an OAuth client there, and give its id as the server's \
                       `oauth.client_id` in the policy";
        let endpoint = provider.endpoint(web, "registration_endpoint").await?.ok_or_else(|| {
            format!("{} doesn't let clients register; {by_hand}", quote(&provider.issuer))
        })?;
        let method = [NONE, BASIC, POST].into_iter().find(|it| provider.lists(METHODS, it));
        let method = method.unwrap_or(NONE);
        let register = async |scopes: &[String]| {
            let description = without_nulls(json!({
                "client_name": "Leastwise",
                "application_type": "native",
                "redirect_uris": [redirect_uri],
                "grant_types": provider.grant_types(),
                "response_types": ["code"],
                "token_endpoint_auth_method": method,
                "scope": (!scopes.is_empty()).then(|| scopes.join(" ")),
            }));
            let request = web.request(Method::POST, &endpoint).await?;
            let request = request.header(CONTENT_TYPE, "application/json");
            web::exchange(request.body(json!(description).to_string()), &endpoint).await
        };
        // Some grant a client only the scopes that it registers. Others refuse a resource's here.
        let mut answer = register(scopes).await?;
        if answer.status == StatusCode::BAD_REQUEST && !scopes.is_empty() {
            answer = register(&[]).await?;
        }
        let id = secret(&answer, "client_id").filter(|_| answer.status.is_success());
        let id =
            id.ok_or_else(|| format!("{}; {by_hand}", refusal(&answer, &endpoint, redactor)))?;
        let agreed = text(&answer.body, "token_endpoint_auth_method");
        Ok(Self {
            id,
            secret: secret(&answer, "client_secret").filter(|_| agreed != Some(NONE)),
            is_preregistered: false,
            posts_secret: agreed.map_or(posts_secret, |agreed| agreed == POST),
        })
    }

    pub async fn caller<'a>(
        &'a self,
        web: &'a Web,
        target: Option<&Target>,
        redactor: &Redactor,
    ) -> Result<Caller<'a>, String> {
        Ok(Caller { client: self, secret: self.fetch_secret(target, redactor).await?, web })
    }

    pub async fn fetch_secret(
        &self,
        target: Option<&Target>,
        redactor: &Redactor,
    ) -> Result<Option<String>, String> {
        let is_the_policys = |target: &&Target| {
            self.is_preregistered && target.settings.client_id.as_ref() == Some(&self.id)
        };
        match target.filter(is_the_policys) {
            Some(target) => target.client_secret(redactor).await,
            None => Ok(self.secret.clone()),
        }
    }
}

impl Caller<'_> {
    pub async fn post(&self, endpoint: &Url, fields: &[(&str, &str)]) -> Result<Answer, String> {
        let mut request = self.web.request(Method::POST, endpoint).await?;
        let (id, mut fields) = (self.client.id.as_str(), fields.to_vec());
        let encoded = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
        if let Some(secret) = self.secret.as_deref() {
            match self.client.posts_secret {
                true => fields.push(("client_secret", secret)),
                false => request = request.basic_auth(encoded(id), Some(encoded(secret))),
            }
        }
        fields.push(("client_id", id));
        let form = Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        web::exchange(request.body(form), endpoint).await
    }
}

impl Provider {
    /// Some refuse to register a client for a grant that they lack.
    fn grant_types(&self) -> Vec<&'static str> {
        let key = "grant_types_supported";
        let refreshes = !self.has(key) || self.lists(key, "refresh_token");
        ["authorization_code"].into_iter().chain(refreshes.then_some("refresh_token")).collect()
    }
}

/// A token or the like, if it can go in a header and be redacted.
pub fn secret(answer: &Answer, key: &str) -> Option<String> {
    let is_fit = |text: &&str| {
        text.len() <= MAX_SECRET_BYTES && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
    };
    text(&answer.body, key).filter(is_fit).map(String::from)
}

/// Why an endpoint didn't give what was asked. It may repeat the secrets that it was sent.
pub fn refusal(answer: &Answer, endpoint: &Url, redactor: &Redactor) -> String {
    let said = ["error", "error_description"].into_iter().filter_map(|key| {
        let value = answer.body.get(key).filter(|value| value.is_string())?;
        Some(format!(": {}", printable(&shorten(&redactor.text(&as_text(value)), 120))))
    });
    match (answer.status, String::from_iter(said)) {
        (status, said) if status.is_success() && said.is_empty() => {
            format!("{} gave an answer that can't be used", shown(endpoint))
        }
        (status, said) => format!("{} answered HTTP {status}{said}", shown(endpoint)),
    }
}
