//! Reading a `postgres://` URL. Where there is TLS, the server's certificate and name are checked.

use std::path::Path;

use leastwise_core::constraint::address::is_loopback;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::pem::certificates;

pub struct Target {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Target {
    /// No message repeats the URL, which can hold a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let pairs = || query.split('&').filter(|pair| !pair.is_empty());
        let option = |key: &str| {
            pairs().rev().find_map(|pair| {
                Some(percent_decode_str(pair.strip_prefix(key)?).decode_utf8_lossy())
            })
        };
        let rest = Vec::from_iter(
            pairs()
                .filter(|pair| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert=")),
        );
        let config = format!("{place}?{}", rest.join("&")).trim_end_matches('?').parse::<Config>();
        let mut config =
            config.map_err(|_| "its URL must be like postgres://user@host:5432/database")?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => is_loopback(name),
            Host::Unix(_) => true,
        };
        let all_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(|address| address.is_loopback());
        let roots = option("sslrootcert=").filter(|file| file != "system");
        let mode = match option("sslmode=").as_deref() {
            Some("disable") => SslMode::Disable,
            None if all_local && roots.is_none() => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(
                "`sslmode` must be `verify-full` or `disable`: nothing falls back to plain text"
                    .into(),
            ),
        };
        // A standby lags, and would take a credential that was just revoked.
        config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_application_name().is_none() {
            config.application_name("leastwise");
        }
        let tls = client_config(roots.as_deref().map(Path::new), mode == SslMode::Require)?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

/// Trusts the certificates in `roots`, or else the system's. One that is not `in_use` trusts none.
fn client_config(roots: Option<&Path>, in_use: bool) -> Result<ClientConfig, String> {
    if in_use && roots.is_none() {
        return ClientConfig::with_platform_verifier().map_err(|error| error.to_string());
    }
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.map(certificates).transpose()?.unwrap_or_default());
    Ok(ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(store)
        .with_no_client_auth())
}
