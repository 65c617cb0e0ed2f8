//! A request line, a `Connection` header, a secret and a body, a line each. The host that is
//! checked must be the one that is named, and the secret must go however the body is cut.
#![no_main]

#[path = "../../crates/engine/src/egress/scrub.rs"]
mod scrub;

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use futures::{FutureExt, TryStreamExt, stream};
use leastwise_core::constraint::host::canonical;
use leastwise_core::constraint::web::parse_url;
use leastwise_fuzz::head;
use url::Url;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.splitn(4, '\n');
    let mut line = || lines.next().unwrap_or_default();
    check_request(line());
    check_headers(line());
    check_scrubbing(line(), line());
});

fn check_request(line: &str) -> Option<()> {
    let (method, uri) = line.split_once(' ')?;
    let (method, uri): (Method, Uri) = (method.parse().ok()?, uri.parse().ok()?);
    match head::host(&method, &uri, ([127, 0, 0, 1], 7341).into()).ok()? {
        Some(host) => {
            assert_eq!(canonical(&host.name).as_ref(), Some(&host.name));
            let named = Url::parse(&format!("http://{}", host.header.to_str().unwrap())).unwrap();
            assert_eq!(canonical(named.host_str().unwrap()), Some(host.name));
            assert_eq!(named.port_or_known_default(), Some(host.port));
        }
        None => {
            let url = parse_url(&format!("https://api.test{}", head::route(&uri).1)).ok()?;
            assert_eq!(url.origin().ascii_serialization(), "https://api.test");
        }
    }
    Some(())
}

fn check_headers(connection: &str) -> Option<()> {
    let named =
        connection.split(',').filter_map(|name| name.trim_ascii().parse::<HeaderName>().ok());
    let mut headers: HeaderMap = named.map(|name| (name, HeaderValue::from(1))).collect();
    headers.insert("connection", HeaderValue::from_bytes(connection.as_bytes()).ok()?);
    head::drop_hop_headers(&mut headers);
    assert!(headers.is_empty(), "{headers:?}");
    Some(())
}

fn check_scrubbing(secret: &str, body: &str) {
    for size in [1, 3, body.len().max(1)].into_iter().filter(|_| !secret.is_empty()) {
        let chunks = body.as_bytes().chunks(size).map(Bytes::copy_from_slice).map(Ok::<_, ()>);
        let scrubbed = scrub::Scrubber::new(secret.as_bytes()).over(stream::iter(chunks));
        let scrubbed = scrubbed.try_concat().now_or_never().unwrap().unwrap();
        assert_eq!(scrubbed, body.replace(secret, "[redacted]").as_bytes());
    }
}
