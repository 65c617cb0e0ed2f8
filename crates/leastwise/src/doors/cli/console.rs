//! `console`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use clap::Args;
use leastwise_core::text::quote;
use leastwise_engine::base::disk::private;
use url::Url;

use super::{Locations, Outcome, say};
use crate::Error;
use crate::doors::console;

const URL_FILE: &str = "url";

#[derive(Args)]
pub struct Console {
    /// The URL at which your browser reaches `leastwise serve` [default: where `serve` last
    /// listened]
    #[arg(long)]
    url: Option<String>,
    /// Log in as this approver, from `leastwise operators add`, so that the record names who acted
    #[arg(long = "as", value_name = "NAME")]
    approver: Option<String>,
}

impl Console {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let state = locations.open()?;
        let url = self.url.or_else(|| std::fs::read_to_string(state.folder.join(URL_FILE)).ok());
        let url = url.ok_or_else(|| {
            Error::setup("the console's address is unknown; start `leastwise serve`, or give --url")
        })?;
        say(console::login_link(&state, origin(&url)?, self.approver).await?)?;
        Ok(Outcome::Fine)
    }
}

/// As a browser writes it in an `Origin` header.
fn origin(text: &str) -> Result<String, Error> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let bare = url.and_then(|url| {
        Some(url.origin().ascii_serialization())
            .filter(|origin| url.as_str() == format!("{origin}/"))
    });
    bare.ok_or_else(|| {
        Error::setup(format!(
            "{} is not a URL with only a scheme and a host, such as https://leastwise.example:8443",
            quote(text)
        ))
    })
}

/// Leaves word of where `serve` listens. It can serve without.
pub(super) fn note_address(folder: &Path, scheme: &str, mut address: SocketAddr) {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    if let Err(error) =
        private::replace(&folder.join(URL_FILE), format!("{scheme}://{address}\n").as_bytes())
    {
        tracing::warn!("`leastwise console` will need --url: {error}");
    }
}
