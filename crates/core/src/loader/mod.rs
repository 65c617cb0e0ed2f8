//! Reading the policy file, checking it, and binding a run's parameters into what it says.

mod binder;
mod checks;
mod credential;
mod narrow;
mod needs;
mod node;
mod oauth;
mod params;
mod role;
mod rule;
mod run;
mod sandbox;
mod schema;
mod server;
mod settings;
mod tool;
mod vouching;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use crate::Disk;
use crate::json::digest;
use crate::policy::schema::Schema;
use crate::policy::{
    Alerts, Approvals, Credential, Location, Params, Policy, Problem, Role, Server, Task,
};
use crate::refusal::{Code, Refusal};
use binder::Binder;
pub use checks::check_clashes;
pub(crate) use narrow::narrowing;
use node::{Document, Node};
pub(crate) use run::bind;

const BUILT_IN: &str = include_str!("built_in.toml");

impl Policy {
    /// Loads the policy at the resolved path `file`, which messages call `shown`.
    pub fn load(shown: &str, file: &str, disk: &dyn Disk) -> Result<Self, Problem> {
        let text = disk.read(file).map_err(|cause| {
            let location = Location { file: shown.into(), line: None };
            location.problem(
                format!("can't read the policy: {cause}"),
                "name a UTF-8 text file with --policy, or write a first policy with \
                 `leastwise init`",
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
        protected.extend(servers.values().flat_map(|server| &server.protected).cloned());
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
            sources: vouching::in_use(&roles)?,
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
            bound: Default::default(),
        };
        policy.warnings = checks::check(&policy)?;
        Ok(policy)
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
    Refusal::new(code, format!("{}: {}", problem.location, problem.message)).with_fix(problem.help)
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
            return Err(node.problem(
                format!("the server name `{name}` is reserved"),
                "give the server another name",
            ));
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
