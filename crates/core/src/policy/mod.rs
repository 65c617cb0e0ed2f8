//! The operator's policy file: loading it, and making layers from it.

mod alerts;
mod constraints;
mod credential;
mod narrow;
mod needs;
mod node;
mod outline;
pub(crate) mod params;
mod review;
mod role;
mod rules;
pub mod sandbox;
pub mod schema;
mod server;
mod settings;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;

use crate::Disk;
use crate::grant::{Layer, Source};
use crate::json::digest;
use crate::loads::Startup;
use crate::refusal::{Code, Refusal};
use crate::rule::server_of;
use crate::text::{quote, suggest};
pub use alerts::{Alerts, Revoke, Webhook};
use constraints::Binder;
pub use credential::Credential;
use node::{Document, Node};
pub use node::{Place, Problem};
pub use outline::Outline;
pub use params::{ParamType, Params};
pub use review::check_clashes;
pub use role::{Level, MAX_DEPTH, Role};
pub use rules::{FEATURES, Written};
use sandbox::Sandbox;
use schema::Schema;
pub use server::{Endpoint, Kind, Server, Setting};
pub use settings::Approvals;
pub use tool::{Effect, Git, Tool};

/// The tools that the runtime itself provides.
const BUILT_IN: &str = r#"
[sandbox.tools.exec]
effect = "critical"
content = ["code"]
other = ["language"]
schema = { type = "object", properties = { language = { enum = ["python", "bash"] }, code = { type = "string", maxLength = 262144 } }, required = ["language", "code"] }

# These three are its rights. What comes in by them is marked with the execution or the agent.
[sandbox.tools.mount]
effect = "read"
returns = "trusted"
kinds = { path = "path", access = "access" }

[sandbox.tools.egress]
effect = "write"
returns = "trusted"
targets = { host = "host" }
kinds = { port = "port" }

[sandbox.tools.credential]
effect = "write"
returns = "trusted"
targets = { url = "url" }
kinds = { name = "credential", method = "method" }

[leastwise]
returns = "trusted"

[leastwise.tools.memory_read]
effect = "read"
kinds = { key = "key" }
schema = { type = "object", properties.key = { type = "string", maxLength = 256 }, required = ["key"] }

[leastwise.tools.memory_write]
effect = "write"
targets = { key = "key" }
content = ["value"]
outward = false
schema = { type = "object", properties = { key = { type = "string", maxLength = 256 }, value = {} }, required = ["key", "value"] }
"#;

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
    pub screen: crate::trust::screen::Mode,
    pub warnings: Vec<Problem>,
    /// The ids of the findings of `check` that the operator has accepted.
    pub accepted: BTreeSet<String>,
    /// Files and folders that no path argument may name.
    pub protected: Vec<String>,
    startup: OnceLock<Startup>,
}

#[derive(Debug)]
pub struct Task {
    pub inputs: Schema,
    pub reply: Option<Schema>,
}

impl Policy {
    /// Loads the policy at the resolved path `file`, which messages call `shown`.
    pub fn load(shown: &str, file: &str, disk: &dyn Disk) -> Result<Self, Problem> {
        let text = disk.read(file).map_err(|cause| {
            let place = Place { file: shown.into(), line: None };
            place.problem(
                format!("can't read the policy: {cause}"),
                "name a UTF-8 text file with --policy",
            )
        })?;
        let document = Document::from_toml(shown, &text)?;
        let root = document.root();
        version(&root.require("version", "1")?)?;
        root.table(&[
            "version",
            "servers",
            "tasks",
            "roles",
            "approvals",
            "screen",
            "messages",
            "credentials",
            "alerts",
            "check",
        ])?;

        let base =
            Path::new(file).parent().unwrap_or(Path::new("/")).to_string_lossy().into_owned();
        let binder = Binder { params: &Params::new(), disk, base: &base };
        let servers = servers(&root, binder)?;
        let tasks = root
            .named_at("tasks")?
            .iter()
            .map(|(name, node)| Ok((name.to_string(), task(node)?)))
            .collect::<Result<_, _>>()?;
        let credentials: BTreeMap<_, _> = root
            .named_at("credentials")?
            .iter()
            .map(|(name, node)| Ok((name.to_string(), Credential::parse(name, node, binder)?)))
            .collect::<Result<_, _>>()?;
        let roles = roles(&root, &servers, &tasks, &credentials, binder)?;

        // A process's files show its environment and memory, and so the runtime's secrets.
        let mut protected = vec![file.to_owned(), "/proc".to_owned()];
        protected.extend(servers.values().flat_map(Server::files).cloned());
        protected.extend(
            credentials
                .values()
                .flat_map(|each| each.secret.file().into_iter().chain(&each.ca))
                .cloned(),
        );
        let alerts = Alerts::parse(&root, binder)?;
        protected.extend(alerts.webhook.iter().filter_map(|hook| hook.secret.file()).cloned());
        let profiles =
            servers.values().filter_map(|server| disk.read(server.profile_file.as_ref()?).ok());
        let digest = digest([text].into_iter().chain(profiles).map(digest).collect::<String>());
        let (approvals, screen) = (Approvals::parse(&root)?, settings::screen(&root)?);
        let mut policy = Self {
            digest,
            base,
            servers,
            roles,
            tasks,
            credentials,
            approvals,
            alerts,
            screen,
            message_ttl: settings::message_ttl(&root)?,
            warnings: Vec::new(),
            accepted: settings::accepted(&root)?,
            protected,
            startup: OnceLock::new(),
        };
        policy.warnings = review::review(&policy)?;
        Ok(policy)
    }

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

    /// A stand-in for every parameter, with which to look at a role outside any run.
    pub fn sample_params(&self) -> Params {
        self.roles
            .values()
            .flat_map(|role| &role.params)
            .map(|(name, kind)| (name.clone(), kind.sample()))
            .collect()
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

    /// What each server says of a kind of value. A kind's name means the same on all of them.
    pub fn kinds<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Kind> {
        self.servers.values().filter_map(move |server| server.kinds.get(name))
    }

    /// A role's own rules or its reach, bound to a run's parameters.
    pub fn layer(
        &self,
        source: Source,
        name: &str,
        params: &Params,
        disk: &dyn Disk,
    ) -> Result<Layer, Refusal> {
        let role = self.role(name)?;
        let written: Vec<&Written> = match source {
            Source::Reach => self.reach_of(role).collect(),
            _ => role.own.iter().collect(),
        };
        let binder = Binder { params, disk, base: &self.base };
        let rules = written.iter().map(|written| written.bind(binder)).collect::<Result<_, _>>();
        Layer::new(
            source,
            name,
            rules.map_err(|problem| refusal(Code::BadParams, problem))?,
            role.deny.clone(),
        )
    }

    /// A role's sandbox and its command, if it has one, bound to a run's parameters.
    pub fn sandbox(
        &self,
        name: &str,
        params: &Params,
        disk: &dyn Disk,
    ) -> Result<(Sandbox, Option<Vec<String>>), Refusal> {
        let (role, binder) = (self.role(name)?, Binder { params, disk, base: &self.base });
        let document =
            |key, value: &Value| Document::from_json(&format!("roles.{name}.{key}"), value.clone());
        let bind = || {
            let (sandbox, _) = Sandbox::of_role(
                &document("sandbox", &role.sandbox).root(),
                binder,
                &self.credentials,
            )?;
            let command = role
                .command
                .as_ref()
                .map(|words| sandbox::command(&document("command", words).root(), binder));
            Ok((sandbox, command.transpose()?))
        };
        bind().map_err(|problem| refusal(Code::BadParams, problem))
    }

    /// A role's own rules, its `delegates`, and the own rules of the roles that it spawns.
    pub fn reach_of<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = &'a Written> {
        let others: BTreeSet<&String> =
            role.spawns.keys().chain(role.delegate_roles.keys()).collect();
        let theirs =
            others.into_iter().filter_map(|name| self.roles.get(name)).flat_map(|other| &other.own);
        role.own.iter().chain(&role.delegates).chain(theirs)
    }
}

/// Reads a duration such as `30m`: above zero, and short enough to add to any time.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let within = |duration: &Duration| (1..=3660 * 86_400_000).contains(&duration.as_millis());
    // The parser panics if the terms add up to 2^64 seconds, which so few digits can't reach.
    let is_small = |term: &str| {
        term.chars().take_while(|c| *c != '.').filter(char::is_ascii_digit).count() <= 10
    };
    let is_safe = text.len() <= 64 && text.split(char::is_alphabetic).all(is_small);
    is_safe.then(|| humantime::parse_duration(text).ok())?.filter(within)
}

fn refusal(code: Code, problem: Problem) -> Refusal {
    Refusal::new(code, format!("{}: {}", problem.place, problem.message)).with_fix(problem.help)
}

fn version(node: &Node) -> Result<(), Problem> {
    match node.value.as_u64() {
        Some(1) => Ok(()),
        _ => Err(node.problem(
            "this Leastwise reads only version 1",
            "write version = 1, or upgrade Leastwise",
        )),
    }
}

fn servers(root: &Node, binder: Binder) -> Result<BTreeMap<String, Server>, Problem> {
    let built_in = Document::from_toml("built-in", BUILT_IN)?;
    let mut servers = BTreeMap::new();
    for (name, node) in built_in.root().entries()?.into_iter().chain(root.named_at("servers")?) {
        if name == "role"
            || servers.insert(name.to_owned(), Server::parse(&node, binder)?).is_some()
        {
            return Err(
                node.problem(format!("the server name `{name}` is reserved"), "choose another")
            );
        }
    }
    if let Some(sandbox) = servers.get_mut("sandbox") {
        sandbox.rights = sandbox.tools.extract_if(.., |name, _| name != "exec").collect();
    }
    Ok(servers)
}

fn task(node: &Node) -> Result<Task, Problem> {
    node.table(&["inputs", "reply"])?;
    let inputs = Schema::parse_closed(&node.require("inputs", "{ type = \"object\" }")?)?;
    Ok(Task { inputs, reply: node.read("reply", Schema::parse_closed)? })
}

fn roles(
    root: &Node,
    servers: &BTreeMap<String, Server>,
    tasks: &BTreeMap<String, Task>,
    credentials: &BTreeMap<String, Credential>,
    binder: Binder,
) -> Result<BTreeMap<String, Role>, Problem> {
    let nodes = root.named_at("roles")?;
    let mut all = Params::new();
    for (_, node) in &nodes {
        all.extend(samples(node)?);
    }
    let scope = role::Scope {
        servers,
        credentials,
        roles: nodes.iter().map(|(name, _)| *name).collect(),
        tasks: tasks.keys().map(String::as_str).collect(),
    };
    let parse = |(name, node): &(&str, _)| {
        let params = all.clone().into_iter().chain(samples(node)?).collect();
        Ok((
            name.to_string(),
            Role::parse(name, node, &scope, Binder { params: &params, ..binder })?,
        ))
    };
    nodes.iter().map(parse).collect()
}

fn samples(role: &Node) -> Result<Params, Problem> {
    Ok(role::params(role)?.into_iter().map(|(name, kind)| (name, kind.sample())).collect())
}
