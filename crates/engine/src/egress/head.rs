//! Reading the head of a request that a sandbox sends to the proxy.

use std::net::SocketAddr;

use axum::http::header::CONNECTION;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use leastwise_core::constraint::host;
use leastwise_core::refusal::Refusal;

/// Where a request wants to go.
pub struct Host {
    pub name: String,
    pub port: u16,
    pub tunnel: bool,
    /// What to send on as `Host`.
    pub header: HeaderValue,
}

/// `None` for a request to the proxy itself, which is for a credential's route.
pub fn host(method: &Method, uri: &Uri, proxy: SocketAddr) -> Result<Option<Host>, Refusal> {
    let Some(authority) = uri.authority().filter(|given| given.as_str() != proxy.to_string())
    else {
        return Ok(None);
    };
    let tunnel = method == Method::CONNECT;
    let usual = (uri.scheme_str() == Some("http")).then_some(80);
    // `port_u16` can't tell a bad port from none, takes a `+`, and passes over text after `]`.
    let port = match authority.as_str().strip_prefix(authority.host()) {
        Some("" | ":") => usual,
        rest => rest
            .and_then(|rest| rest.strip_prefix(':').filter(|_| !rest.contains('+'))?.parse().ok()),
    };
    let (name, port) = host::canonical(authority.host())
        .zip(port)
        .filter(|_| (tunnel || usual.is_some()) && !authority.as_str().contains('@'))
        .ok_or_else(|| {
            Refusal::malformed("the proxy takes CONNECT HOST:PORT, or an http:// URL")
        })?;
    let header = HeaderValue::try_from(authority.as_str()).map_err(Refusal::malformed)?;
    Ok(Some(Host { name, port, tunnel, header }))
}

/// The name of a credential, and what follows it: nothing, or a path or query.
pub fn route(uri: &Uri) -> (&str, &str) {
    let target = uri.path_and_query().map_or("", |target| target.as_str()).trim_start_matches('/');
    target.split_at(target.find(['/', '?']).unwrap_or(target.len()))
}

/// Those that speak of one connection, and so must not be passed to the next.
pub fn drop_hop_headers(headers: &mut HeaderMap) {
    let named: Vec<HeaderName> = headers
        .get_all(CONNECTION)
        .iter()
        .flat_map(|names| names.as_bytes().split(|byte| *byte == b','))
        .filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok())
        .collect();
    let usual =
        ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"];
    for name in named.iter().map(HeaderName::as_str).chain(usual) {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(url: &str) -> Option<u16> {
        let proxy = ([127, 0, 0, 1], 1).into();
        Some(host(&Method::GET, &url.parse().ok()?, proxy).ok()??.port)
    }

    #[test]
    fn a_port_that_is_no_port_is_not_taken_for_the_usual_one() {
        assert_eq!(["http://a.test/", "http://a.test:81/"].map(port), [Some(80), Some(81)]);
        for url in ["http://a.test:99999/", "http://a.test:x/", "http://a.test:+81/"] {
            assert_eq!(port(url), None, "{url}");
        }
    }

    #[test]
    fn nothing_stands_between_an_address_and_its_port() {
        assert_eq!(["http://[::1]:81/", "http://[::1]0:81/"].map(port), [Some(81), None]);
    }

    #[test]
    fn a_header_that_connection_names_is_dropped_beside_a_name_that_is_not_ascii() {
        let mut headers = HeaderMap::new();
        headers.insert(CONNECTION, HeaderValue::from_bytes("x-hop, é".as_bytes()).unwrap());
        headers.insert("x-hop", 1.into());
        headers.insert("x-kept", 1.into());
        drop_hop_headers(&mut headers);
        assert_eq!(Vec::from_iter(headers.keys()), ["x-kept"]);
    }
}
