//! A loaded policy: its roles, their rules, and what the profiles say of each tool.

pub mod budget;
mod credential;
mod location;
mod outline;
pub(crate) mod params;
mod reach;
mod role;
pub mod rule;
pub mod sandbox;
pub mod schema;
mod server;
mod settings;
mod startup;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::Disk;
use crate::refusal::{Code, Refusal};
use crate::text::{quote, suggest};
pub use credential::Credential;
pub use location::{Citation, Location, Problem};
pub use outline::Outline;
pub use params::{ParamType, Params};
pub use role::{Level, MAX_DEPTH, Role, Service, WrittenRule};
use rule::{VouchSource, server_of};
use schema::Schema;
pub use server::{
    Endpoint, FEATURES, OAuth, PathBase, SYSTEM, SYSTEM_VARIABLES, Server, Setting, ValueKind,
};
pub use settings::{Alerts, Approvals, Revoke, ScreenMode, Webhook};
pub use startup::Startup;
pub use tool::{Effect, Git, Tool, VouchingField};

#[derive(Debug)]
pub struct Policy {
    /// Covers the policy file and its profiles.
    pub digest: String,
    /// The folder that relative paths start from.
    pub base: String,
    pub servers: BTreeMap<String, Server>,
    pub roles: BTreeMap<String, Role>,
    pub tasks: BTreeMap<String, Task>,
    pub credentials: BTreeMap<String, Credential>,
    pub approvals: Approvals,
    pub alerts: Alerts,
    /// How long an envelope stays fresh.
    pub message_ttl: Duration,
    pub screen: ScreenMode,
    pub warnings: Vec<Problem>,
    /// The ids of the findings of `check` that the operator has accepted.
    pub accepted: BTreeSet<String>,
    /// Files and folders that no path argument may name.
    pub protected: Vec<String>,
    /// The sources that any rule turns on. Results are searched for no others.
    pub(crate) sources: BTreeSet<VouchSource>,
    pub(crate) startup: OnceLock<Startup>,
    pub(crate) bound: crate::authority::sharing::BoundLayers,
}

#[derive(Debug)]
pub struct Task {
    pub inputs: Schema,
    pub reply: Option<Schema>,
}

impl Policy {
    /// What its commands load. It is looked up once, before the first write that it could judge.
    pub fn startup(&self, disk: &dyn Disk) -> &Startup {
        self.startup.get_or_init(|| Startup::read(self, disk))
    }

    pub fn role(&self, name: &str) -> Result<&Role, Refusal> {
        let unknown = || {
            Refusal::new(Code::UnknownRole, format!("there is no role {}", quote(name)))
                .with_fix(suggest(name, self.roles.keys()))
        };
        self.roles.get(name).ok_or_else(unknown)
    }

    /// Where a role is written, for a message that says what to edit.
    pub(crate) fn cite(&self, role: &str) -> Citation {
        let location = self.roles.get(role).map(|role| role.location.clone());
        Citation { role: role.into(), location }
    }

    /// The same, at the role's most specific rule for a tool, if it has one.
    pub(crate) fn cite_rule(&self, role: &str, tool: &str) -> Citation {
        let place = self.roles.get(role).map(|Role { own_places, location, .. }| {
            let whole_server = || own_places.get(&rule::wildcard(tool)?);
            own_places.get(tool).or_else(whole_server).unwrap_or(location)
        });
        Citation { role: role.into(), location: place.cloned() }
    }

    /// A stand-in for every parameter, with which to look at a role outside any run.
    pub fn sample_params(&self) -> Params {
        self.roles
            .values()
            .flat_map(|role| &role.params)
            .map(|(name, kind)| (name.clone(), kind.sample()))
            .collect()
    }

    /// Whether any rule lets this source vouch.
    pub fn uses(&self, source: &VouchSource) -> bool {
        self.sources.contains(source)
    }

    /// The names of the secrets that the host may give a run.
    pub fn run_secrets(&self) -> impl Iterator<Item = &String> {
        let of_routes = self.credentials.values().filter_map(|each| each.secret.of_run());
        self.servers.values().flat_map(Server::run_secrets).chain(of_routes)
    }

    pub fn uses_sandbox(&self) -> bool {
        let confined =
            |server: &Server| matches!(server.endpoint, Endpoint::Command { sandbox: Some(_), .. });
        let runs_code = |role: &Role| {
            role.has_command()
                || role.own.iter().any(|written| server_of(&written.name) == "sandbox")
        };
        self.servers.values().any(confined) || self.roles.values().any(runs_code)
    }

    /// Whether a message of any kind can come to this role.
    pub fn receives_messages(&self, role: &str) -> bool {
        let addresses = |other: &Role| {
            other.notes.contains_key(role)
                || other.reports.contains_key(role)
                || other.requests.contains_key(role)
        };
        self.roles.values().any(addresses)
            || self.roles.get(role).is_some_and(|role| !role.requests.is_empty())
    }

    /// The tasks that any role may ask of this one.
    pub fn tasks_asked_of(&self, role: &str) -> BTreeSet<&String> {
        self.roles
            .values()
            .filter_map(|other| other.requests.get(role))
            .flat_map(|(tasks, _)| tasks)
            .collect()
    }

    /// The server of `server.tool` or `server:feature`, and what is known of the tool.
    pub fn tool(&self, name: &str) -> Result<(&Server, &Arc<Tool>), Refusal> {
        let found = self.servers.get(server_of(name)).and_then(|server| {
            let tool = match name.strip_prefix(server_of(name))?.split_at_checked(1)? {
                (".", tool) if server.is_host() => server.tools.get(tool)?,
                (".", tool) if !tool.is_empty() && tool != "*" => {
                    server.tools.get(tool).unwrap_or(&server.unprofiled)
                }
                (":", feature) if !server.is_host() && FEATURES.contains(&feature) => {
                    &server.feature
                }
                (":", right) => server.rights.get(right)?,
                _ => return None,
            };
            Some((server, tool))
        });
        found.ok_or_else(|| {
            Refusal::new(Code::UnknownTool, format!("there is no tool {}", quote(name)))
        })
    }

    /// The same for an observed call, where a host's tool may be one that no profile describes.
    pub fn tool_or_assumed(&self, name: &str) -> Result<(&Server, &Arc<Tool>), Refusal> {
        self.tool(name).or_else(|unknown| {
            let parts = name.split_once('.').filter(|(_, tool)| !["", "*"].contains(tool));
            let server = parts.and_then(|(server, _)| self.servers.get(server));
            server.map(|server| (server, &server.unprofiled)).ok_or(unknown)
        })
    }

    /// What each server says of a kind of value. A kind's name means the same on all of them.
    pub fn kinds<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a ValueKind> {
        self.servers.values().filter_map(move |server| server.kinds.get(name))
    }
}
