//! Finding a server's authorization server: RFC 9728, then RFC 8414 or OpenID Connect.

use leastwise_core::text::quote;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use url::Url;

use super::Target;
use super::challenge::{self, Challenge};
use super::web::{self, MAX_REDIRECTS, Web, shown};
use crate::base::redact::Redactor;

const OAUTH: &str = "/.well-known/oauth-authorization-server";
const OPENID: &str = "/.well-known/openid-configuration";
const RESOURCE: &str = "/.well-known/oauth-protected-resource";

/// An authorization server, by metadata that has been checked.
pub struct Provider {
    pub issuer: String,
    /// The resource indicator, as the server spells it.
    pub resource: String,
    /// The scopes that the server says it takes.
    pub scopes: Vec<String>,
    metadata: Value,
}

/// What the server says to a request with no token, if it refuses one.
pub async fn probe(
    web: &Web,
    target: &Target,
    redactor: &Redactor,
) -> Result<Option<Challenge>, String> {
    let mut headers = HeaderMap::new();
    for (name, setting) in &target.headers {
        // A secret may be set only where the gateway runs, and a refusal seldom depends on it.
        let value = target.occasion.resolve(setting, redactor).await.ok();
        let value = value.and_then(|text| HeaderValue::try_from(text).ok());
        headers.extend(HeaderName::try_from(name).ok().zip(value));
    }
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    let list = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" }).to_string();
    // A server on the old SSE transport takes only a GET.
    for method in [Method::POST, Method::GET] {
        let mut url = target.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = web.request(method.clone(), &url).await?.headers(headers.clone());
            if method == Method::POST {
                request = request.header(CONTENT_TYPE, "application/json").body(list.clone());
            }
            let response = web::send(request, &url).await?;
            let challenge = Challenge::of(response.headers());
            if response.status() == StatusCode::UNAUTHORIZED || challenge.is_some() {
                return Ok(Some(challenge.unwrap_or_default()));
            }
            match web::location(&response, &url).filter(|to| to.origin() == url.origin()) {
                Some(next) => url = next,
                None if response.status().is_success() => return Ok(None),
                None => break,
            }
        }
    }
    Ok(None)
}

impl Provider {
    pub async fn find(web: &Web, url: &Url, challenge: Option<&Challenge>) -> Result<Self, String> {
        let named = challenge.and_then(|it| it.resource_metadata.as_deref());
        let places = match named {
            Some(named) => vec![web::parse(named)?],
            None => vec![at(url, &format!("{RESOURCE}{}", path(url))), at(url, RESOURCE)],
        };
        let provider = match (first(web, places).await?, named, challenge) {
            (Some(described), ..) => Self::named_by(web, url, &described).await?,
            (None, Some(named), _) => {
                return Err(format!("{} has no OAuth metadata", quote(named)));
            }
            (None, None, Some(_)) => Self::at_origin(web, url).await?,
            (None, None, None) => {
                return Err("the server asks for no login, and publishes no OAuth metadata".into());
            }
        };
        if !provider.lists("code_challenge_methods_supported", "S256") {
            return Err(format!("{} doesn't offer PKCE with S256", quote(&provider.issuer)));
        }
        Ok(provider)
    }

    async fn named_by(web: &Web, url: &Url, described: &Value) -> Result<Self, String> {
        let resource = text(described, "resource").unwrap_or_default();
        // Or it could have us fetch it a token that is good for another server.
        if !Url::parse(resource).is_ok_and(|it| covers(&it, url) && is_plainly(resource, &it)) {
            return Err(format!("its metadata is for {}, not {}", quote(resource), shown(url)));
        }
        let named = texts(described, "authorization_servers").next();
        let named = named.ok_or("the server's OAuth metadata names no authorization server")?;
        let base = web::parse(named)?;
        let tenant = path(&base);
        let places =
            [format!("{OAUTH}{tenant}"), format!("{OPENID}{tenant}"), format!("{tenant}{OPENID}")];
        let metadata = first(web, places.map(|place| at(&base, &place)).into()).await?;
        let metadata = metadata.ok_or_else(|| format!("{} has no OAuth metadata", quote(named)))?;
        let issuer = text(&metadata, "issuer").unwrap_or_default().to_owned();
        // With or without a final slash, an issuer has its metadata at the same address.
        if issuer.trim_end_matches('/') != named.trim_end_matches('/') {
            return Err(another_issuer(named, &issuer));
        }
        let scopes = challenge::scopes(texts(described, "scopes_supported"));
        Ok(Self { issuer, resource: resource.into(), scopes, metadata })
    }

    /// A server of 2025-03-26 is its own authorization server, and need not describe itself.
    async fn at_origin(web: &Web, url: &Url) -> Result<Self, String> {
        let origin = url.origin().ascii_serialization();
        let metadata = first(web, vec![at(url, OAUTH), at(url, OPENID)]).await?;
        let metadata = metadata.unwrap_or_else(|| {
            json!({
                "issuer": origin,
                "authorization_endpoint": at(url, "/authorize"),
                "token_endpoint": at(url, "/token"),
                "registration_endpoint": at(url, "/register"),
                "code_challenge_methods_supported": ["S256"],
            })
        });
        let issuer = text(&metadata, "issuer").unwrap_or_default().to_owned();
        if !Url::parse(&issuer).is_ok_and(|issuer| issuer.origin() == url.origin()) {
            return Err(another_issuer(&origin, &issuer));
        }
        let resource = format!("{origin}{}", path(url));
        Ok(Self { issuer, resource, scopes: Vec::new(), metadata })
    }

    pub async fn endpoint(&self, web: &Web, name: &str) -> Result<Option<Url>, String> {
        let Some(given) = text(&self.metadata, name) else { return Ok(None) };
        let url = web::parse(given)?;
        web.check(&url).await.map(|_| Some(url))
    }

    pub fn has(&self, key: &str) -> bool {
        self.metadata.get(key).is_some_and(|value| !value.is_null() && *value != false)
    }

    pub fn lists(&self, key: &str, item: &str) -> bool {
        texts(&self.metadata, key).any(|each| each == item)
    }
}

fn another_issuer(expected: &str, issuer: &str) -> String {
    format!("the metadata of {} is that of another issuer, {}", quote(expected), quote(issuer))
}

/// Whether a resource is this URL, or a folder above it on the same origin.
fn covers(resource: &Url, url: &Url) -> bool {
    resource.origin() == url.origin()
        && resource.query_pairs().all(|pair| url.query_pairs().any(|own| own == pair))
        && format!("{}/", path(url)).starts_with(&format!("{}/", path(resource)))
}

/// The authorization server is sent the text. Its parser may find another server than ours does in
/// one with a backslash, a user or a `..`.
fn is_plainly(text: &str, url: &Url) -> bool {
    let (scheme, host) = (url.scheme(), url.host_str().unwrap_or_default());
    let with_port = format!("{scheme}://{host}:{}", url.port_or_known_default().unwrap_or(0));
    let place = text.split('?').next().unwrap_or_default().trim_end_matches('/');
    let is_spelled =
        |origin: &String| place.eq_ignore_ascii_case(&format!("{origin}{}", path(url)));
    url.fragment().is_none()
        && [url.origin().ascii_serialization(), with_port].iter().any(is_spelled)
}

async fn first(web: &Web, mut places: Vec<Url>) -> Result<Option<Value>, String> {
    places.dedup();
    for place in places {
        if let Some(document) = web.document(&place).await? {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

fn at(origin: &Url, path: &str) -> Url {
    let mut url = origin.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

fn path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

pub fn text<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str().filter(|text| !text.is_empty())
}

fn texts<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    object.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}
