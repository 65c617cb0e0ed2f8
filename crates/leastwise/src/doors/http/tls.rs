//! TLS for the listener.

use std::path::Path;
use std::sync::Arc;

use leastwise_engine::pem::{certificates, read};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio_rustls::TlsAcceptor;

fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

pub fn server(chain: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let private = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| format!("{} holds no PEM private key", key.display()))?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| format!("can't set up TLS: {error}"))?
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, private);
    Ok(Arc::new(config.map_err(|error| {
        let (chain, key) = (chain.display(), key.display());
        format!("the certificate and its key can't be used ({chain} and {key}): {error}")
    })?)
    .into())
}
