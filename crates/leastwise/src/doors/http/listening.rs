//! Listening: who may reach the API, and how it stops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use leastwise_engine::Engine;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::connections::Connections;
use super::{App, Callers, routes};
use crate::Error;
use crate::doors::console;

/// For the answers of the last calls to leave, before streams that never end are closed.
const LINGER: Duration = Duration::from_millis(200);

pub struct Exposure {
    pub tls: Option<TlsAcceptor>,
    /// A proxy in front ends TLS, and passes on the `Host` header.
    pub behind_proxy: bool,
    /// How long calls under way get to finish at shutdown.
    pub drain: Duration,
    /// How long a connection may wait for its next request.
    pub idle: Duration,
}

impl Default for Exposure {
    fn default() -> Self {
        let (drain, idle) = (Duration::from_secs(10), Duration::from_secs(75));
        Self { tls: None, behind_proxy: false, drain, idle }
    }
}

impl Exposure {
    fn is_shielded(&self) -> bool {
        self.tls.is_some() || self.behind_proxy
    }

    /// Refuses an address at which anyone on the network could read the traffic.
    pub fn check(&self, address: SocketAddr) -> Result<(), Error> {
        if self.is_shielded() || address.ip().is_loopback() {
            return Ok(());
        }
        Err(Error::setup(
            "beyond loopback, credentials would cross the network in the clear; give --tls-cert \
             and --tls-key, or --behind-proxy if a proxy ends TLS",
        ))
    }
}

/// Makes the credential files at once, and returns the future that serves until `shutdown`.
pub fn serve<F: Future<Output = ()>>(
    engine: &Arc<Engine>,
    listener: TcpListener,
    exposure: Exposure,
    shutdown: F,
) -> Result<impl Future<Output = ()> + use<F>, Error> {
    let unknown = |error| Error::setup(format!("can't read the listener's address: {error}"));
    exposure.check(listener.local_addr().map_err(unknown)?)?;
    let is_shielded = exposure.is_shielded();
    let (engine, Exposure { tls, drain, idle, .. }) = (engine.clone(), exposure);
    let (host, approver) = (
        engine.state.credential_digest("host.key")?,
        engine.state.credential_digest("approver.key")?,
    );
    if host == approver {
        return Err(Error::file(
            &engine.state.folder,
            "host.key and approver.key must differ; delete one to get a new credential",
        ));
    }
    let (closing, refusing) = (CancellationToken::new(), CancellationToken::new());
    let routes =
        routes(App::new(&engine, Callers::Anyone { host, approver }, !is_shielded, &closing));
    // The console has its own check of origins, which allows for a proxy in front.
    let routes = routes.merge(console::routes(&engine));
    let server = Connections { routes, tls, idle, refusing: refusing.clone() }.serve(listener);
    Ok(async move {
        let _close_on_drop = [closing.clone().drop_guard(), refusing.clone().drop_guard()];
        let drained = async {
            shutdown.await;
            refusing.cancel();
            engine.draining.cancel();
            engine.under_way.close();
            drop(tokio::time::timeout(drain, engine.under_way.wait()).await);
            tokio::time::sleep(LINGER).await;
            closing.cancel();
            tokio::time::sleep(LINGER * 5).await;
        };
        tokio::select! {
            () = server => {}
            () = drained => {}
        }
    })
}
