//! A credential's route: the sandbox sends a placeholder, and the secret goes on in its place.

use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use leastwise_core::calls::Call;
use leastwise_core::policy::Credential;
use leastwise_core::policy::sandbox::CREDENTIAL;
use leastwise_core::record::CallResult;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::ids;
use memchr::memmem;
use serde_json::{Value, json};

use super::scrub::Scrubber;
use super::{CONNECT_WAIT, Gate, drop_hop_headers, failed, head, inside};
use crate::base::run_secrets::RunSecrets;

/// Headers by which a request could mean another method, path or host than was checked, or get
/// the secret back in pieces.
const UNSAFE_HEADERS: [&str; 11] = [
    "authorization",
    "host",
    "range",
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-prefix",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// One credential, as one agent has it.
pub struct Route {
    pub name: String,
    url: String,
    placeholder: String,
    /// Without one, the secret goes as `Authorization: Bearer`.
    header: Option<HeaderName>,
    secret: RouteSecret,
    client: reqwest::Client,
    /// How the sandbox finds it.
    pub env: [(String, String); 2],
}

pub enum RouteSecret {
    Fixed(String),
    /// It is looked up for each request, since the host may replace it.
    OfRun(Arc<RunSecrets>, String),
}

impl Route {
    pub fn new(name: &str, credential: &Credential, secret: RouteSecret) -> Result<Self, String> {
        let header = credential.header.as_deref().map(str::parse::<HeaderName>).transpose();
        let header = header.map_err(|_| "its `header` is not a valid HTTP header name")?;
        if let RouteSecret::Fixed(secret) = &secret {
            header_with(header.as_ref(), secret)?;
        }
        let mut client = crate::base::secrets::http_client().connect_timeout(CONNECT_WAIT);
        if let Some(file) = &credential.ca {
            let roots = leastwise_store::pem::certificates(file.as_ref())?;
            let roots = roots.iter().map(|root| reqwest::Certificate::from_der(root));
            let roots: Result<Vec<_>, _> = roots.collect();
            client = client.tls_certs_only(roots.map_err(|error| format!("{file}: {error}"))?);
        }
        let placeholder = ids::fresh("lw_placeholder");
        Ok(Self {
            env: [
                (credential.url_env.clone(), format!("http://{}/{name}", inside::PROXY)),
                (credential.key_env.clone(), placeholder.clone()),
            ],
            name: name.into(),
            url: credential.url.clone(),
            placeholder,
            header,
            secret,
            client: client.build().map_err(|error| format!("can't set up HTTP: {error}"))?,
        })
    }

    /// Returns the secret that it attached.
    async fn authorise(&self, headers: &mut HeaderMap) -> Result<String, Refusal> {
        let holds = |value: &HeaderValue| {
            memmem::find(value.as_bytes(), self.placeholder.as_bytes()).is_some()
        };
        if !headers.values().any(holds) {
            return Err(Refusal::new(
                Code::Unauthenticated,
                "no header holds this task's placeholder, the dummy value that Leastwise swaps \
                 for the real secret",
            ));
        }
        drop_hop_headers(headers);
        // To many servers `_` in a name is the same as `-`.
        let is_unsafe =
            |name: &HeaderName| UNSAFE_HEADERS.contains(&name.as_str().replace('_', "-").as_str());
        let unwanted = headers.iter().filter(|(name, value)| holds(value) || is_unsafe(name));
        for name in Vec::from_iter(unwanted.map(|(name, _)| name.clone())) {
            headers.remove(name);
        }
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let secret = match &self.secret {
            RouteSecret::Fixed(secret) => secret.clone(),
            RouteSecret::OfRun(secrets, name) => secrets.current().await?.get(name)?.clone(),
        };
        let (name, value) = header_with(self.header.as_ref(), &secret).map_err(failed)?;
        headers.insert(name, value);
        Ok(secret)
    }

    /// A server may echo the secret, in an error for instance.
    fn without_secret(secret: &str, response: reqwest::Response) -> Result<Response, Refusal> {
        let (status, mut headers) = (response.status(), response.headers().clone());
        if headers.get_all(CONTENT_ENCODING).iter().any(|encoding| encoding != "identity") {
            return Err(failed(
                "the answer is compressed, so Leastwise can't redact the secret from it",
            ));
        }
        drop_hop_headers(&mut headers);
        headers.remove(CONTENT_LENGTH);
        // A server that echoes `Bearer x` may leave out the scheme.
        let secret = secret.rsplit(' ').next().unwrap_or(secret).as_bytes();
        let mut kept = HeaderMap::new();
        for (name, value) in
            headers.iter().filter(|(_, value)| memmem::find(value.as_bytes(), secret).is_none())
        {
            kept.append(name, value.clone());
        }
        let body = Body::from_stream(Scrubber::new(secret).over(response.bytes_stream()));
        Ok((status, kept, body).into_response())
    }
}

fn header_with(
    name: Option<&HeaderName>,
    secret: &str,
) -> Result<(HeaderName, HeaderValue), &'static str> {
    let (name, value) = match name {
        Some(name) => (name.clone(), secret.into()),
        None => (AUTHORIZATION, format!("Bearer {secret}")),
    };
    let mut value = HeaderValue::try_from(value)
        .map_err(|_| "its secret has a character that an HTTP header can't hold")?;
    value.set_sensitive(true);
    Ok((name, value))
}

pub(super) async fn forward(gate: &dyn Gate, request: Request) -> Result<Response, Refusal> {
    let (mut parts, body) = request.into_parts();
    let (name, rest) = head::route(&parts.uri);
    let unknown = || Refusal::new(Code::NotFound, "this sandbox has no such credential");
    let route = gate.route(name).ok_or_else(unknown)?;
    let secret = route.authorise(&mut parts.headers).await?;
    let mut keys = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
    if keys.any(|(key, _)| key == "_method") {
        return Err(Refusal::malformed(
            "the request has a `_method` parameter, which could make the server use another HTTP \
             method than the one that was checked",
        ));
    }

    let asked = format!("{}{rest}", route.url);
    let args = json!({ "name": name, "method": parts.method.as_str(), "url": asked });
    let opening = gate.admit(Call { tool: CREDENTIAL.into(), args }).await?;
    let lost = || opening.lost.clone();
    let permit = opening.permit.as_ref().ok_or_else(unknown)?;
    let url = permit.call().args.get("url").and_then(Value::as_str).unwrap_or_default();
    let mut request = route.client.request(parts.method, url).headers(parts.headers);
    if !body.is_end_stream() {
        request = request.body(reqwest::Body::wrap_stream(until(lost(), body)));
    }
    let sent = request.send().await.map_err(|error| {
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        failed(format!("the request with the credential `{name}` got no answer: {cause}"))
    });
    let response = sent.and_then(|response| Route::without_secret(&secret, response));
    let response =
        response.map(|response| response.map(|body| Body::from_stream(until(lost(), body))));
    let status = response.as_ref().ok().map(|response| response.status().as_u16());
    let details = CallResult { status, ..Default::default() };
    super::gate::conclude(gate, &opening.id, response.as_ref().err(), details);
    response
}

/// Breaks a body off once its right is lost, so that nobody takes the part for the whole.
fn until(
    lost: impl Future<Output = Refusal> + Send + 'static,
    body: Body,
) -> impl Stream<Item = Result<Bytes, axum::Error>> + Send {
    stream::unfold(Some((Box::pin(lost), body.into_data_stream())), async |state| {
        let (mut lost, mut chunks) = state?;
        tokio::select! {
            biased;
            refusal = &mut lost => Some((Err(axum::Error::new(refusal)), None)),
            chunk = chunks.next() => Some((chunk?, Some((lost, chunks)))),
        }
    })
}
