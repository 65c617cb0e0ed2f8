//! Sending a batch of spans over OTLP/HTTP, and again if the collector can't take it yet.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use leastwise_store::pem;
use reqwest::header::{
    CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER,
};
use reqwest::{Certificate, Client, ClientBuilder, Identity};
use tokio_util::sync::CancellationToken;

use super::settings::{self, PAIRS, choice, option};
use crate::base::keys::Keys;
use crate::base::secrets;

const USUAL_TIMEOUT_MS: u64 = 10_000;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const MAX_WAIT: Duration = Duration::from_secs(30);
/// For all the tries of one batch.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Collector {
    url: url::Url,
    client: Client,
    compresses: bool,
    /// The kind of trouble that was logged last, until a batch is taken.
    trouble: Option<&'static str>,
}

enum Failure {
    Refused,
    /// With how long the collector asked us to wait.
    Busy(Option<Duration>),
    Unreachable,
}

impl Collector {
    pub fn new(url: &str, keys: &Keys) -> Result<Self, String> {
        let url =
            url.parse().map_err(|error| format!("the OTLP endpoint is not a URL: {error}"))?;
        choice(option("PROTOCOL"), &["http/protobuf"]);
        let compresses = choice(option("COMPRESSION"), &["gzip", "none"]) == Some("gzip");
        let mut headers = headers()?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        headers.extend(compresses.then_some((CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
        let mut client = with_tls(secrets::http_client(), keys)?
            .user_agent(concat!("leastwise/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers);
        let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
        let timeout = settings::read(option("TIMEOUT"), "a number of milliseconds", number);
        if timeout != Some(0) {
            client = client.timeout(Duration::from_millis(timeout.unwrap_or(USUAL_TIMEOUT_MS)));
        }
        let client = client.build().map_err(|error| format!("can't set up HTTP: {error}"))?;
        Ok(Self { url, client, compresses, trouble: None })
    }

    /// A process that is `closing` doesn't wait for a collector that isn't there.
    pub async fn send(&mut self, mut body: Vec<u8>, closing: &CancellationToken) {
        if self.compresses {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            match encoder.write_all(&body).and_then(|()| encoder.finish()) {
                Ok(compressed) => body = compressed,
                Err(error) => return self.warn("being dropped", &error.to_string()),
            }
        }
        let (started, mut backoff) = (Instant::now(), FIRST_WAIT);
        while let Err((failure, cause)) = self.try_once(body.clone()).await {
            let usual = backoff.mul_f64(0.5 + rand::random::<f64>() / 2.0);
            backoff = (backoff * 2).min(MAX_WAIT);
            let wait = match failure {
                Failure::Busy(asked) => Some(asked.unwrap_or_default().max(usual)),
                Failure::Unreachable if !closing.is_cancelled() => Some(usual),
                Failure::Unreachable | Failure::Refused => None,
            };
            let Some(wait) = wait.filter(|it| started.elapsed().saturating_add(*it) < PATIENCE)
            else {
                return self.warn("being dropped", &cause);
            };
            self.warn("waiting to be sent again", &cause);
            tokio::select! {
                () = tokio::time::sleep(wait) => {}
                () = closing.cancelled(), if matches!(failure, Failure::Unreachable) => {}
            }
        }
        self.trouble = None;
    }

    async fn try_once(&self, body: Vec<u8>) -> Result<(), (Failure, String)> {
        let sent = self.client.post(self.url.clone()).body(body).send().await;
        let answer = sent.map_err(|it| (Failure::Unreachable, it.without_url().to_string()))?;
        let failure = match answer.status().as_u16() {
            200..300 => return Ok(()),
            429 | 502 | 503 | 504 => Failure::Busy(retry_after(answer.headers())),
            _ => Failure::Refused,
        };
        Err((failure, format!("the collector answered {}", answer.status())))
    }

    fn warn(&mut self, trouble: &'static str, cause: &str) {
        if self.trouble.replace(trouble) != Some(trouble) {
            tracing::warn!("spans are {trouble}: {cause}");
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

fn headers() -> Result<HeaderMap, String> {
    let Some((name, list)) = option("HEADERS") else { return Ok(HeaderMap::new()) };
    let header = |(name, value): (String, Vec<u8>)| {
        name.parse::<HeaderName>().ok().zip(HeaderValue::from_bytes(&value).ok())
    };
    let all = settings::pairs(&list).and_then(|pairs| pairs.into_iter().map(header).collect());
    all.ok_or(format!("{name} must be {PAIRS}"))
}

fn with_tls(mut client: ClientBuilder, keys: &Keys) -> Result<ClientBuilder, String> {
    if let Some((name, file)) = option("CERTIFICATE") {
        let all = pem::certificates(file.as_ref()).map_err(|cause| format!("{name}: {cause}"))?;
        let all: Result<Vec<_>, _> = all.iter().map(|it| Certificate::from_der(it)).collect();
        client = client.tls_certs_only(all.map_err(|cause| format!("{name}: {cause}"))?);
    }
    let (chain, key) = match (option("CLIENT_CERTIFICATE"), option("CLIENT_KEY")) {
        (None, None) => return Ok(client),
        (Some(chain), Some(key)) => (chain, key),
        (Some((name, _)), None) | (None, Some((name, _))) => {
            return Err(format!("{name} is set, but a client needs a certificate and a key"));
        }
    };
    keys.guard(Some(Path::new(&key.1))).map_err(|error| error.to_string())?;
    let read = |(name, file): &settings::Variable| {
        pem::read(file.as_ref()).map_err(|cause| format!("{name}: {cause}"))
    };
    let identity = Identity::from_pem(format!("{}\n{}", read(&chain)?, read(&key)?).as_bytes());
    let unfit = |_| format!("{} and {} must hold PEM, with no password", chain.0, key.0);
    Ok(client.identity(identity.map_err(unfit)?))
}
