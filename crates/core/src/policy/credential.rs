//! Credentials: routes out of a sandbox, to which the runtime attaches a secret.

use url::Url;

use super::{Location, Setting};

#[derive(Debug)]
pub struct Credential {
    pub location: Location,
    /// With no slash at the end.
    pub url: String,
    /// It is fetched for each agent, so a command can mint one.
    pub secret: Setting,
    /// Run when that agent is over, with the secret on its input.
    pub revoke: Option<Vec<String>>,
    /// Without one, the secret goes as `Authorization: Bearer`.
    pub header: Option<String>,
    /// A file of certificates to trust for this route, in place of the system's.
    pub ca: Option<String>,
    pub trusted: bool,
    pub url_env: String,
    pub key_env: String,
    /// Each a method and a URL prefix.
    pub(crate) allow: Vec<(&'static str, Url)>,
}
