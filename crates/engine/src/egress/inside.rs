//! Serving HTTP on a listener that lies inside a sandbox. Whoever connects is that sandbox.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Not 127.0.0.1, so that clients can go straight here and still take that to the proxy.
const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 73, 40, 1));
pub const API: SocketAddr = SocketAddr::new(ADDRESS, 7340);
pub const PROXY: SocketAddr = SocketAddr::new(ADDRESS, 7341);

/// Further ones wait, so that a sandbox can't use up the runtime's descriptors.
const MAX_CONNECTIONS: usize = 64;

/// A connection's room at the listener. Work that is spawned through it holds that room, and ends
/// with the listener.
#[derive(Clone)]
pub struct Lease(Arc<OwnedSemaphorePermit>, CancellationToken);

impl Lease {
    pub fn spawn(&self, work: impl Future + Send + 'static) {
        let Self(permit, closing) = self.clone();
        tokio::spawn(closing.run_until_cancelled_owned(work.map(|_| drop(permit))));
    }
}

/// Serves until the guard is dropped, which also cuts every connection.
pub fn serve<F>(
    listener: TcpListener,
    answer: impl Fn(Request, Lease) -> F + Clone + Send + 'static,
) -> DropGuard
where
    F: Future<Output = Response> + Send + 'static,
{
    accept(listener, move |stream, lease| {
        let (held, answer) = (lease.clone(), answer.clone());
        let service = hyper::service::service_fn(move |request: Request<_>| {
            answer(request.map(Body::new), held.clone()).map(Ok::<_, Infallible>)
        });
        let served = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        lease.spawn(served.with_upgrades());
    })
}

pub fn accept(
    listener: TcpListener,
    take: impl Fn(TcpStream, Lease) + Send + 'static,
) -> DropGuard {
    let (closing, room) = (CancellationToken::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let guard = closing.clone().drop_guard();
    tokio::spawn(closing.clone().run_until_cancelled_owned(async move {
        while let Ok(permit) = room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    drop(stream.set_nodelay(true));
                    take(stream, Lease(Arc::new(permit), closing.clone()));
                }
                Err(error) => crate::base::open_files::after_failed_accept(error).await,
            }
        }
    }));
    guard
}
