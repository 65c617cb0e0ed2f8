//! TLS to PostgreSQL. The server's certificate and name are always checked.

use std::path::Path;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::pem::{certificates, read};

/// By the URL's parameters, which `get` gives. One that is not `in_use` trusts nobody.
pub fn client_config(
    get: impl Fn(&str) -> Option<String>,
    in_use: bool,
) -> Result<ClientConfig, String> {
    let is = |name, value: &str| get(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
    let mut versions = Vec::new();
    versions.extend((!is("ssl_max_protocol_version", "TLSv1.2")).then_some(&TLS13));
    versions.extend((!is("ssl_min_protocol_version", "TLSv1.3")).then_some(&TLS12));
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&versions)
        .map_err(|_| "`ssl_min_protocol_version` is above `ssl_max_protocol_version`")?;
    let builder = match get("sslrootcert").filter(|file| file != "system") {
        None if in_use => builder.with_platform_verifier().map_err(|error| error.to_string())?,
        file => {
            let roots = file.map(|file| certificates(Path::new(&file))).transpose();
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(named("sslrootcert", roots)?.unwrap_or_default());
            builder.with_root_certificates(store)
        }
    };
    let mut config = match (get("sslcert"), get("sslkey")) {
        _ if !in_use || is("sslcertmode", "disable") => builder.with_no_client_auth(),
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => return Err("`sslkey` needs `sslcert` beside it".into()),
        (Some(chain), key) => {
            let key = named("sslkey", private_key(Path::new(key.as_ref().unwrap_or(&chain))))?;
            let chain = named("sslcert", certificates(Path::new(&chain)))?;
            let unfit = |error| format!("`sslcert` and `sslkey` can't be used together: {error}");
            builder.with_client_auth_cert(chain, key).map_err(unfit)?
        }
    };
    config.enable_sni = !is("sslsni", "0");
    if is("sslnegotiation", "direct") {
        config.alpn_protocols = vec![b"postgresql".to_vec()];
    }
    Ok(config)
}

fn named<T>(parameter: &str, outcome: Result<T, String>) -> Result<T, String> {
    outcome.map_err(|cause| format!("`{parameter}`: {cause}"))
}

fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(read(file)?.as_bytes())
        .map_err(|_| format!("{} holds no unencrypted PEM key", file.display()))
}
