//! TLS for the listener.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use leastwise_engine::pem::{certificates, read};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;

fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

pub fn server(chain: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let private = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| format!("{} holds no PEM private key", key.display()))?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, private);
    Ok(Arc::new(
        config.map_err(|error| format!("the certificate and its key can't be used: {error}"))?,
    )
    .into())
}

/// Handshakes run apart, so that a slow client holds up no other.
pub struct TlsListener {
    inner: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    pub fn new(inner: TcpListener, acceptor: TlsAcceptor) -> Self {
        Self { inner, acceptor, handshakes: JoinSet::new() }
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let has_room = self.handshakes.len() < MAX_HANDSHAKES;
            tokio::select! {
                (stream, address) = Listener::accept(&mut self.inner), if has_room => {
                    drop(stream.set_nodelay(true));
                    let accepted = self.acceptor.accept(stream);
                    let handshake = tokio::time::timeout(HANDSHAKE_WAIT, accepted);
                    self.handshakes.spawn(async move {
                        Some((handshake.await.ok()?.ok()?, address))
                    });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(accepted)) = done {
                        return accepted;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }
}
