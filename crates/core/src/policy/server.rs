//! Servers: how to reach each, and what its tools do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::sandbox::Sandbox;
use super::{Location, Tool};
use crate::constraint::Constraint;

/// What an MCP server offers beside tools. A rule grants each as `server:feature`.
pub const FEATURES: [&str; 4] = ["resources", "prompts", "sampling", "elicitation"];

/// In `pass_env`, this stands for [`SYSTEM_VARIABLES`].
pub const SYSTEM: &str = "@system";
/// What programs take from the machine: the user, the locale, folders, the screen, proxies and
/// certificates. None names code to load.
#[rustfmt::skip]
pub const SYSTEM_VARIABLES: &[&str] = &[
    "HOME", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
    "LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY",
    "LC_NUMERIC", "LC_TIME",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME",
    "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY",
    "ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY",
    "all_proxy", "https_proxy", "http_proxy", "no_proxy",
    "AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "DENO_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
    "NODE_USE_SYSTEM_CA", "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE",
    "UV_NATIVE_TLS",
];

#[derive(Debug)]
pub struct Server {
    pub location: Location,
    pub endpoint: Endpoint,
    pub tools: BTreeMap<String, Arc<Tool>>,
    /// What is assumed of a tool that the profile doesn't describe.
    pub unprofiled: Arc<Tool>,
    /// What is assumed of its resources, prompts and requests to the client.
    pub feature: Arc<Tool>,
    /// The tools and their arguments are all known, so a rule that names another is a mistake.
    pub described: bool,
    /// The profile's file, if it has one.
    pub profile_file: Option<String>,
    /// The files and folders that its profile keeps from agents, such as a client's own settings.
    pub protected: Vec<String>,
    pub kinds: BTreeMap<String, ValueKind>,
    pub prefix: String,
    pub timeout: Duration,
    pub per_agent: bool,
    pub roots: Option<Vec<String>>,
    /// Where it starts a relative path. If nobody says, such a path is refused.
    pub relative_paths: Option<PathBase>,
    /// What a rule can grant as `server:name` in place of the features. Only the sandbox has any.
    pub rights: BTreeMap<String, Arc<Tool>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathBase {
    WorkingFolder,
    /// Its roots, or else the folders on its command line, or else its working folder.
    Folders,
}

/// What holds for every value of one kind.
#[derive(Debug, Default)]
pub struct ValueKind {
    /// It is an id or a common word, which a request can hold without meaning it.
    pub opaque: bool,
    pub ignore_case: bool,
    /// It names a thing that keeps text, as a path does.
    pub stored: bool,
    /// The kinds that say where a value of this one lies, as a repository does for a branch.
    pub within: Vec<String>,
    pub(crate) requires: Option<Constraint>,
}

#[derive(Debug)]
pub enum Endpoint {
    /// The host runs these tools itself, once they are allowed.
    Host,
    Command {
        command: Vec<String>,
        env: Vec<(String, Setting)>,
        pass_env: Vec<String>,
        cwd: String,
        sandbox: Option<Arc<Sandbox>>,
    },
    Http {
        url: Url,
        bearer: Option<Setting>,
        headers: Vec<(String, Setting)>,
        /// None if it takes no login, as when the policy gives its credential.
        oauth: Option<Box<OAuth>>,
    },
}

/// How a person logs in to a server. Most need none of this.
#[derive(Clone, Debug, Default)]
pub struct OAuth {
    pub client_id: Option<String>,
    pub client_secret: Option<Setting>,
    /// All that a login asks for, whatever the server wants.
    pub scopes: Option<Vec<String>>,
    pub redirect_uri: Option<Url>,
}

/// Text for an upstream. All but the first two are secrets.
#[derive(Clone, Debug)]
pub enum Setting {
    Literal(String),
    /// From this variable, or empty.
    Passed(String),
    Env(String),
    File(String),
    Command(Vec<String>),
    /// The host gives it to each run, under this name.
    Run(String),
}

impl Setting {
    pub fn of_run(&self) -> Option<&String> {
        if let Self::Run(name) = self { Some(name) } else { None }
    }

    pub(crate) fn file(&self) -> Option<&String> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    pub(crate) fn command(&self) -> Option<&Vec<String>> {
        if let Self::Command(words) = self { Some(words) } else { None }
    }
}

impl Server {
    pub fn is_host(&self) -> bool {
        matches!(self.endpoint, Endpoint::Host)
    }

    pub fn sandbox(&self) -> Option<&Sandbox> {
        let Endpoint::Command { sandbox, .. } = &self.endpoint else { return None };
        sandbox.as_deref()
    }

    pub fn oauth(&self) -> Option<&OAuth> {
        let Endpoint::Http { oauth, .. } = &self.endpoint else { return None };
        oauth.as_deref()
    }

    pub fn settings(&self) -> Vec<&Setting> {
        match &self.endpoint {
            Endpoint::Host => Vec::new(),
            Endpoint::Command { env, .. } => env.iter().map(|(_, setting)| setting).collect(),
            Endpoint::Http { bearer, headers, .. } => {
                let of_client = self.oauth().and_then(|oauth| oauth.client_secret.as_ref());
                headers.iter().map(|(_, setting)| setting).chain(bearer).chain(of_client).collect()
            }
        }
    }

    /// The names of the secrets that it takes from a run.
    pub fn run_secrets(&self) -> impl Iterator<Item = &String> {
        self.settings().into_iter().filter_map(Setting::of_run)
    }

    /// The files that hold its secrets or its profile.
    pub fn files(&self) -> Vec<&String> {
        self.settings().into_iter().filter_map(Setting::file).chain(&self.profile_file).collect()
    }
}
