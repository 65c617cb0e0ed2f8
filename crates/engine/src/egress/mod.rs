//! The only way out of a sandbox: an HTTP proxy, which also serves the credentials' routes.

mod gate;
mod head;
pub mod inside;
mod route;
mod scrub;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::header::{CONNECTION, HOST};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use leastwise_core::constraint::address;
use leastwise_core::record::CallResult;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::DropGuard;

pub(crate) use gate::{Gate, Opening, connection};
use head::{Host, drop_hop_headers};
use inside::Lease;
pub(crate) use route::{Route, RouteSecret};
pub(crate) use scrub::Scrubber;

const CONNECT_WAIT: Duration = Duration::from_secs(30);

pub(crate) fn serve(listener: TcpListener, gate: impl Gate + 'static) -> DropGuard {
    let gate = Arc::new(gate);
    inside::serve(listener, move |request, lease| {
        let gate = gate.clone();
        async move { answer(gate, request, lease).await.unwrap_or_else(refused) }
    })
}

/// Carries each connection to a listener inside the sandbox on to one host, as a tunnel would.
pub(crate) fn forward(
    listener: TcpListener,
    gate: impl Gate + 'static,
    host: String,
    port: u16,
) -> DropGuard {
    let gate = Arc::new(gate);
    inside::accept(listener, move |mut client, lease| {
        let (gate, host) = (gate.clone(), host.clone());
        lease.spawn(async move {
            let Opening { id, lost, .. } = gate.admit(connection(&host, port)).await?;
            let mut server = connect(&*gate, &id, &host, port).await?;
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => Ok(()),
                refusal = lost => Err::<(), Refusal>(refusal),
            }
        });
    })
}

async fn answer(
    gate: Arc<dyn Gate>,
    mut request: Request,
    lease: Lease,
) -> Result<Response, Refusal> {
    let Some(Host { name, port, tunnel, header }) =
        head::host(request.method(), request.uri(), inside::PROXY)?
    else {
        return route::forward(&*gate, request).await;
    };
    let Opening { id, lost: withdrawn, .. } = gate.admit(connection(&name, port)).await?;
    let mut server = connect(&*gate, &id, &name, port).await?;

    if tunnel {
        let client = hyper::upgrade::on(&mut request);
        lease.spawn(async move {
            let Ok(mut client) = client.await.map(TokioIo::new) else { return };
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                _ = withdrawn => {}
            }
        });
        return Ok(StatusCode::OK.into_response());
    }

    let unanswered = |error| failed(format!("the server gave no HTTP answer: {error}"));
    let (mut sender, driver) =
        hyper::client::conn::http1::handshake(TokioIo::new(server)).await.map_err(unanswered)?;
    lease.spawn(async move {
        tokio::select! {
            _ = driver => {}
            _ = withdrawn => {}
        }
    });
    drop_hop_headers(request.headers_mut());
    // Or a server that hosts several sites would answer for one that isn't listed.
    request.headers_mut().insert(HOST, header);
    *request.uri_mut() =
        request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    let mut response = sender.send_request(request).await.map_err(unanswered)?.into_response();
    drop_hop_headers(response.headers_mut());
    Ok(response)
}

/// Only a name that was allowed is looked up, and only once, so that it can't change its answer
/// between the check and the dial.
async fn connect(gate: &dyn Gate, call: &str, name: &str, port: u16) -> Result<TcpStream, Refusal> {
    let unreached = |cause: &dyn std::fmt::Display| {
        failed(format!("can't connect to {} on port {port}: {cause}", quote(name)))
    };
    let dial = async {
        let found = tokio::net::lookup_host(format!("{name}:{port}")).await;
        let found = found.map_err(|error| unreached(&error))?;
        let permitted = permitted(name, found, |address| gate.lists(address, port))?;
        TcpStream::connect(&permitted[..]).await.map_err(|error| unreached(&error))
    };
    let late = |_| unreached(&format!("no answer within {} s", CONNECT_WAIT.as_secs()));
    let stream = tokio::time::timeout(CONNECT_WAIT, dial).await.map_err(late).flatten();
    let address = stream.as_ref().ok().and_then(|stream| stream.peer_addr().ok());
    let details = CallResult { address: address.map(|it| it.to_string()), ..Default::default() };
    gate::conclude(gate, call, stream.as_ref().err(), details);
    stream.inspect(|stream| drop(stream.set_nodelay(true)))
}

/// An address that isn't public must be listed as such. `localhost` lists the loopback.
fn permitted(
    name: &str,
    found: impl Iterator<Item = SocketAddr>,
    lists: impl Fn(&str) -> bool,
) -> Result<Vec<SocketAddr>, Refusal> {
    let passes = |found: &SocketAddr| {
        let address = found.ip();
        let spelling = if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
        address::is_public(address)
            || address::address(name) == Some(address)
            || name == "localhost" && address.is_loopback()
            || lists(&spelling)
    };
    let private = || {
        Refusal::new(
            Code::PrivateAddress,
            format!("{} resolves only to private addresses", quote(name)),
        )
        .with_fix("to permit it: list the address in `egress` too")
    };
    Some(Vec::from_iter(found.filter(passes))).filter(|all| !all.is_empty()).ok_or_else(private)
}

fn failed(cause: impl std::fmt::Display) -> Refusal {
    Refusal { code: Code::UpstreamFailed, ..Refusal::malformed(cause) }
}

fn refused(refusal: Refusal) -> Response {
    let status = match refusal.code {
        Code::Malformed => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::UpstreamFailed => StatusCode::BAD_GATEWAY,
        _ => StatusCode::FORBIDDEN,
    };
    (status, [(CONNECTION, "close")], refusal.told() + "\n").into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(name: &str, found: &[&str], listed: &str) -> Option<Vec<String>> {
        let found = found.iter().map(|address| SocketAddr::new(address.parse().unwrap(), 443));
        let kept = permitted(name, found, |address| address == listed).ok()?;
        Some(kept.iter().map(|address| address.ip().to_string()).collect())
    }

    #[test]
    fn a_listed_name_does_not_list_the_private_address_behind_it() {
        assert_eq!(kept("good.test", &["127.0.0.1", "169.254.169.254", "fd00::1"], ""), None);
        assert_eq!(kept("good.test", &["10.0.0.1", "1.1.1.1"], "").unwrap(), ["1.1.1.1"]);
        assert_eq!(kept("localhost", &["10.0.0.1"], ""), None);
    }

    #[test]
    fn a_private_address_passes_where_it_is_listed() {
        assert_eq!(kept("good.test", &["10.0.0.1", "10.0.0.2"], "10.0.0.2").unwrap(), ["10.0.0.2"]);
        assert_eq!(kept("good.test", &["fd00::1"], "[fd00::1]").unwrap(), ["fd00::1"]);
        assert_eq!(kept("localhost", &["::1"], "").unwrap(), ["::1"]);
    }
}
