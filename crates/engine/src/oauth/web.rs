//! Fetching addresses that a server named, which may lead no nearer to us than it is itself.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use leastwise_core::constraint::address::{address, is_public};
use leastwise_core::text::quote;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, LOCATION};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::base::secrets::server_client;

const WAIT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 256 << 10;
const MAX_URL_BYTES: usize = 4096;
pub const MAX_REDIRECTS: usize = 5;

/// How near to this machine an address is.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Zone {
    Public,
    Private,
    Loopback,
    /// Where clouds serve a machine its credentials. No login leads there.
    LinkLocal,
}

pub struct Web {
    /// The server's own.
    pub zone: Zone,
    /// Each name is looked up once, so that it can't be checked at one address and used at another.
    addresses: Mutex<HashMap<String, Vec<IpAddr>>>,
}

/// A response, with null for a body that isn't JSON.
pub struct Answer {
    pub status: StatusCode,
    pub body: Value,
}

impl Zone {
    fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            it if it.is_loopback() || it.is_unspecified() => Self::Loopback,
            IpAddr::V4(it) if it.is_link_local() => Self::LinkLocal,
            IpAddr::V6(it) if it.is_unicast_link_local() => Self::LinkLocal,
            it if is_public(it) => Self::Public,
            _ => Self::Private,
        }
    }

    /// Whether a server in this zone may send us to a URL at these addresses. There are none for a
    /// name that only a proxy can look up.
    fn admits(self, url: &Url, addresses: &[IpAddr]) -> Result<(), &'static str> {
        let zones = || addresses.iter().copied().map(Self::of);
        if zones().any(|zone| zone > self.min(Self::Loopback)) {
            return Err(
                "it is a private address, and a server may not send a login to a network more \
                 private than its own",
            );
        }
        match url.scheme() == "https" || zones().min().is_some_and(|zone| zone > Self::Public) {
            true => Ok(()),
            false => Err("a login over the internet needs HTTPS"),
        }
    }
}

impl Web {
    pub fn within(zone: Zone) -> Self {
        Self { zone, addresses: Mutex::default() }
    }

    pub async fn around(server: &Url) -> Self {
        let web = Self::within(Zone::Public);
        let farthest = web.look_up(server).await.into_iter().map(Zone::of).min();
        Self { zone: farthest.unwrap_or(Zone::Public), ..web }
    }

    pub async fn check(&self, url: &Url) -> Result<Vec<IpAddr>, String> {
        let addresses = self.look_up(url).await;
        let admitted = self.zone.admits(url, &addresses);
        admitted.map_err(|why| format!("{} is refused: {why}", shown(url)))?;
        Ok(addresses)
    }

    /// It follows no redirect.
    pub async fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder, String> {
        let addresses = self.check(url).await?.into_iter().map(|it| SocketAddr::new(it, 0));
        let client = server_client()
            .resolve_to_addrs(url.host_str().unwrap_or_default(), &Vec::from_iter(addresses))
            .user_agent(concat!("leastwise/", env!("CARGO_PKG_VERSION")))
            .timeout(WAIT);
        let client = client.build().map_err(|error| format!("can't set up HTTP: {error}"))?;
        Ok(client.request(method, url.clone()))
    }

    /// A public document, or None if there is none at this address.
    pub async fn document(&self, first: &Url) -> Result<Option<Value>, String> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let request = self.request(Method::GET, &url).await?.header(ACCEPT, "application/json");
            let response = send(request, &url).await?;
            if let Some(next) = location(&response, &url) {
                url = parse(next.as_str())?;
                continue;
            }
            let Answer { status, body } = read(response, &url).await?;
            if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                return Err(format!("{} answered HTTP {status}", shown(&url)));
            }
            return Ok((status.is_success() && body.is_object()).then_some(body));
        }
        Err(format!("{} redirects too often", shown(first)))
    }

    async fn look_up(&self, url: &Url) -> Vec<IpAddr> {
        let host = url.host_str().unwrap_or_default();
        let known = self.addresses.lock().get(host).cloned();
        if let Some(known) = address(host).map(|it| vec![it]).or(known) {
            return known;
        }
        let found = tokio::time::timeout(WAIT, tokio::net::lookup_host((host, 0))).await;
        let found = Vec::from_iter(found.into_iter().flatten().flatten().map(|it| it.ip()));
        self.addresses.lock().entry(host.into()).or_insert(found).clone()
    }
}

/// Only an HTTP address is ever fetched, or given to a browser.
pub fn parse(text: &str) -> Result<Url, String> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.as_str().len() <= MAX_URL_BYTES
    };
    let url = Url::parse(text).ok().filter(is_plain);
    url.ok_or_else(|| {
        format!(
            "{} is refused: it is no plain HTTP address (http:// or https://, at most \
             {MAX_URL_BYTES} bytes, with no user name or password)",
            quote(text)
        )
    })
}

pub async fn exchange(request: RequestBuilder, url: &Url) -> Result<Answer, String> {
    read(send(request.header(ACCEPT, "application/json"), url).await?, url).await
}

pub async fn send(request: RequestBuilder, url: &Url) -> Result<Response, String> {
    request.send().await.map_err(|error| {
        let error = error.without_url();
        let first: &dyn std::error::Error = &error;
        let cause = std::iter::successors(Some(first), |it| it.source()).last().unwrap_or(first);
        format!("{} can't be reached: {cause}", shown(url))
    })
}

pub fn location(response: &Response, from: &Url) -> Option<Url> {
    let to = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    from.join(to.to_str().ok()?).ok()
}

/// Without its query, which may hold a secret.
pub fn shown(url: &Url) -> String {
    quote(&format!("{}{}", url.origin().ascii_serialization(), url.path()))
}

async fn read(mut response: Response, url: &Url) -> Result<Answer, String> {
    let (status, mut bytes) = (response.status(), Vec::new());
    let cut = |_| format!("{} broke off its answer", shown(url));
    while let Some(chunk) = response.chunk().await.map_err(cut)? {
        bytes.extend(chunk);
        if bytes.len() > MAX_BODY_BYTES {
            return Ok(Answer { status, body: Value::Null });
        }
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Ok(Answer { status, body: serde_json::from_slice(json).unwrap_or_default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_leads_no_nearer_than_itself_and_never_over_plain_http_on_the_internet() {
        use Zone::{LinkLocal, Loopback, Private, Public};
        for (zone, scheme, addresses, expected) in [
            (Public, "https", "1.1.1.1", true),
            (Public, "https", "", true),
            (Public, "http", "1.1.1.1", false),
            (Public, "https", "10.0.0.1", false),
            (Public, "https", "1.1.1.1 127.0.0.1", false),
            (Public, "https", "::ffff:192.168.0.1", false),
            (Private, "https", "1.1.1.1", true),
            (Private, "http", "10.0.0.1", true),
            (Private, "http", "10.0.0.1 1.1.1.1", false),
            (Private, "https", "0.0.0.0", false),
            (Private, "https", "::1", false),
            (Loopback, "http", "127.0.0.1 ::1", true),
            (Loopback, "http", "1.1.1.1", false),
            (Loopback, "http", "", false),
            (Loopback, "http", "169.254.0.1", false),
            (LinkLocal, "https", "fe80::1", false),
        ] {
            let url = Url::parse(&format!("{scheme}://login.example")).unwrap();
            let found = Vec::from_iter(addresses.split_whitespace().map(|it| it.parse().unwrap()));
            assert_eq!(zone.admits(&url, &found).is_ok(), expected, "{zone:?} {url} {addresses}");
        }
    }
}
