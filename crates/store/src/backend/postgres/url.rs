//! Reading a `postgres://` URL as libpq does. No message repeats a value, which can be a password.

use std::path::PathBuf;

use leastwise_core::constraint::address::is_loopback;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{passfile, tls};

/// What the driver reads by itself.
#[rustfmt::skip]
const PASSED: &[&str] = &[
    "application_name", "channel_binding", "connect_timeout", "dbname", "host", "hostaddr",
    "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_retries",
    "load_balance_hosts", "options", "password", "port", "sslnegotiation", "tcp_user_timeout",
    "user",
];

const TLS_VERSIONS: &[&str] = &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

/// What is read here, or asks for what we do anyway. Each has its values, or none if any will do.
#[rustfmt::skip]
const OWN: &[(&str, &[&str])] = &[
    ("client_encoding", &["UTF8", "UTF-8", "unicode", "auto"]),
    ("fallback_application_name", &[]),
    ("gssdelegation", &["0"]),
    ("gssencmode", &["disable", "prefer"]),
    ("gsslib", &[]),
    ("keepalives_count", &[]),
    ("krbsrvname", &[]),
    ("min_protocol_version", &["3.0"]),
    ("max_protocol_version", &["3.0", "3.2", "latest"]),
    ("passfile", &[]),
    ("ssl", &["true"]),
    ("ssl_max_protocol_version", &["TLSv1.2", "TLSv1.3"]),
    ("ssl_min_protocol_version", TLS_VERSIONS),
    ("sslcert", &[]),
    ("sslcertmode", &["allow", "disable"]),
    ("sslcompression", &["0", "1"]),
    ("sslkey", &[]),
    ("sslmode", &[]),
    ("sslrootcert", &[]),
    ("sslsni", &["0", "1"]),
    ("target_session_attrs", &["any", "primary", "read-write", "read-only"]),
];

/// The rest of libpq's.
#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "replication", "require_auth", "requirepeer", "requiressl", "service", "sslcrl", "sslcrldir",
    "sslkeylogfile", "sslpassword",
];

pub struct Target {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Target {
    pub fn parse(url: &str) -> Result<Self, String> {
        let url = Url::split(url);
        let mut config = url.config()?;
        if config.get_password().is_none() {
            if let Ok(password) = std::env::var("PGPASSWORD") {
                config.password(password);
            } else if let Some(file) = url.passfile()
                && let Some(password) = passfile::find(&file, &config)?
            {
                config.password(password);
            }
        }
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => is_loopback(name),
            Host::Unix(_) => true,
        };
        let all_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(|address| address.is_loopback());
        let wants_tls = url.get("sslrootcert").is_some_and(|file| file != "system")
            || url.get("sslcert").or(url.get("ssl")).is_some();
        let mode = match url.get("sslmode").as_deref() {
            Some("disable") => SslMode::Disable,
            None if all_local && !wants_tls => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(
                "`sslmode` must be `verify-full` or `disable`: nothing falls back to plain text"
                    .into(),
            ),
        };
        // A standby lags, and would take a credential that was just revoked.
        config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_application_name().is_none() {
            let name = url.get("fallback_application_name");
            config.application_name(name.as_deref().unwrap_or("leastwise"));
        }
        let tls = tls::client_config(|name| url.get(name), mode == SslMode::Require)?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

/// The files with which anyone could log in to that database.
pub fn secret_files(url: &str) -> Vec<PathBuf> {
    let url = Url::split(url);
    let key = url.get("sslkey").or(url.get("sslcert")).map(PathBuf::from);
    key.into_iter().chain(url.passfile()).collect()
}

struct Url<'a> {
    place: &'a str,
    /// Each value is still encoded.
    parameters: Vec<(&'a str, &'a str)>,
}

impl<'a> Url<'a> {
    fn split(url: &'a str) -> Self {
        // A password may hold a `?`, and a parameter an `@`.
        let login_end = url.find('@').unwrap_or(0);
        let halves = url.match_indices('?').filter_map(|(at, _)| url.split_at_checked(at));
        let mut halves = halves.map(|(place, query)| (place, query.trim_start_matches('?')));
        let is_query = |(place, query): &(&str, &str)| {
            place.len() > login_end || query.split_once('=').is_some_and(|(it, _)| is_known(it))
        };
        let (place, query) = halves.find(is_query).unwrap_or((url, ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let parameters = pairs.map(|pair| pair.split_once('=').unwrap_or(("", pair))).collect();
        Self { place, parameters }
    }

    fn get(&self, name: &str) -> Option<String> {
        let (_, value) = self.parameters.iter().rfind(|(it, _)| *it == name)?;
        Some(decode(value)).filter(|value| !value.is_empty() || name == "sslmode")
    }

    fn passfile(&self) -> Option<PathBuf> {
        let variable = || std::env::var("PGPASSFILE").ok().filter(|file| !file.is_empty());
        self.get("passfile").or_else(variable).map(PathBuf::from)
    }

    fn config(&self) -> Result<Config, String> {
        let mut url = format!("{}?", self.place);
        let parse = |url: &str| url.trim_end_matches('?').parse::<Config>().ok();
        let mut config =
            parse(self.place).ok_or("its URL must be like postgres://user@host:5432/database")?;
        // After a password, or before an `@`, a name could be the rest of that password.
        let mut may_name = !self
            .parameters
            .iter()
            .any(|(name, value)| !is_known(name) && (name.contains('@') || value.contains('@')));
        for &(name, value) in &self.parameters {
            let own = OWN.iter().find(|(it, _)| *it == name).map(|(_, values)| *values);
            if PASSED.contains(&name) || name == "keepalives_count" {
                let spelled = name.replace("_count", "_retries");
                // To libpq, a count of 0 is the system's own.
                if (name, value) != ("keepalives_count", "0") {
                    url += &format!("{spelled}={}&", value.replace('@', "%40"));
                }
                config = parse(&url).ok_or(format!("the value of `{name}` in its URL is wrong"))?;
            } else if let Some(values) = own {
                let value = decode(value);
                if !values.is_empty() && !values.iter().any(|it| it.eq_ignore_ascii_case(&value)) {
                    return Err(format!("`{name}` in its URL can be only {}", values.join(", ")));
                }
            } else {
                return Err(unsupported(name, may_name));
            }
            may_name &= name != "password";
        }
        Ok(config)
    }
}

fn decode(value: &str) -> String {
    percent_decode_str(value).decode_utf8_lossy().into()
}

fn is_known(name: &str) -> bool {
    PASSED.contains(&name) || UNSUPPORTED.contains(&name) || OWN.iter().any(|(it, _)| *it == name)
}

fn unsupported(name: &str, may_name: bool) -> String {
    let is_word = (1..=40).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    match name {
        "sslpassword" => "`sslpassword` in its URL isn't supported; decrypt the key".into(),
        _ if is_known(name) || is_word && may_name => {
            format!("`{name}` in its URL isn't supported; take it out")
        }
        _ => "its URL has an unknown parameter, or a password that isn't percent-encoded".into(),
    }
}
