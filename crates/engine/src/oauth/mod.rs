//! Logging in to remote servers with OAuth, as MCP's authorization spec has it.
//!
//! A person logs in once, with [`Attempt`]. The tokens lie in the state folder, where each process
//! reads them, and any one refreshes them for all.

mod attempt;
mod challenge;
mod client;
mod discovery;
mod login;
pub mod refresh;
mod saved;
mod web;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leastwise_core::policy::{Endpoint, OAuth, Server, Setting};
use leastwise_core::text::is_name;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use url::Url;

use crate::base::redact::Redactor;
use crate::base::secrets::Occasion;
pub use attempt::Attempt;
pub(crate) use challenge::Challenge;
pub use login::{Login, Logout};
pub use saved::Summary;

/// The logins in one state folder.
pub struct Logins {
    folder: PathBuf,
    redactor: Arc<Redactor>,
    tasks: TaskTracker,
    by_server: Mutex<BTreeMap<String, Arc<Login>>>,
}

/// What the policy says of a server that can be logged in to.
#[derive(Clone)]
pub struct Target {
    url: Url,
    settings: OAuth,
    headers: Vec<(String, Setting)>,
    occasion: Occasion,
}

impl Logins {
    /// For a command that runs no engine.
    pub fn alone(state: &Path) -> Self {
        Self::new(state, &Arc::new(Redactor::new()), &TaskTracker::new())
    }

    /// Refreshes run among `tasks`, so that a process that stops can wait for them.
    pub(crate) fn new(state: &Path, redactor: &Arc<Redactor>, tasks: &TaskTracker) -> Self {
        let logins = Self {
            folder: state.join("logins"),
            redactor: redactor.clone(),
            tasks: tasks.clone(),
            by_server: Mutex::default(),
        };
        logins.read_all();
        logins
    }

    pub fn of(&self, server: &str) -> Arc<Login> {
        let new = || Login::new(server, &self.folder, &self.redactor, &self.tasks);
        self.by_server.lock().entry(server.into()).or_insert_with(new).clone()
    }

    /// Teaches the redactor every token, also those of servers that this process never uses.
    /// Returns the servers that have or had a login.
    pub fn read_all(&self) -> Vec<String> {
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let server = name.to_str().and_then(|name| name.strip_suffix(".json"));
            server.filter(|name| is_name(name)).map(|name| self.of(name).saved());
        }
        self.by_server.lock().keys().cloned().collect()
    }
}

impl Target {
    /// None for a server that is no remote one, or whose credential the policy gives.
    pub fn of(server: &Server, base: &str) -> Option<Self> {
        let Endpoint::Http { url, headers, .. } = &server.endpoint else { return None };
        Some(Self {
            url: url.clone(),
            settings: server.oauth()?.clone(),
            headers: headers.clone(),
            occasion: Occasion::at(base),
        })
    }

    /// Where a client that was registered beforehand has the browser sent back to.
    pub fn redirect_uri(&self) -> Option<&Url> {
        self.settings.redirect_uri.as_ref()
    }

    pub(crate) fn has_fixed_scopes(&self) -> bool {
        self.settings.scopes.is_some()
    }

    async fn client_secret(&self, redactor: &Redactor) -> Result<Option<String>, String> {
        let Some(setting) = &self.settings.client_secret else { return Ok(None) };
        self.occasion.resolve(setting, redactor).await.map(Some)
    }
}
