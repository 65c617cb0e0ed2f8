//! What the commands of a policy load, and the repositories that its rules name.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::rule::Rule;
use super::{Endpoint, Git, Policy, Server, Setting, Tool};
use crate::constraint::path::may_be_within;
use crate::programs::git::UserConfig;
use crate::programs::{Load, Scan};
use crate::{Disk, Variables};

/// What the commands of a policy load, and the git configuration that they see.
#[derive(Debug)]
pub struct Startup {
    /// By the name of the server, of the credential, or `alerts`.
    pub loads: BTreeMap<String, Vec<Load>>,
    pub git: UserConfig,
    /// The folders that rules give to git tools.
    pub repositories: BTreeSet<String>,
}

impl Startup {
    pub(crate) fn read(policy: &Policy, disk: &dyn Disk) -> Self {
        let (own, home) = (disk.environment(), disk.home());
        let mut startup = Self {
            loads: BTreeMap::new(),
            git: UserConfig::default(),
            repositories: repositories(policy),
        };
        startup.git.add(&own, home.as_ref());
        let mut helpers: Vec<(&str, &Vec<String>)> = Vec::new();
        for (name, server) in &policy.servers {
            if let Endpoint::Command { command, cwd, .. } = &server.endpoint {
                let variables = variables(server, &own);
                startup.git.add(&variables, home.as_ref());
                let mut loads = Scan::start(command, cwd, variables, disk);
                loads.retain(|load| is_visible(load, server));
                startup.loads.insert(name.clone(), loads);
            }
            let commands = server.settings().into_iter().filter_map(Setting::command);
            helpers.extend(commands.map(|words| (name.as_str(), words)));
        }
        for (name, credential) in &policy.credentials {
            let commands = credential.secret.command().into_iter().chain(&credential.revoke);
            helpers.extend(commands.map(|words| (name.as_str(), words)));
        }
        let webhook = policy.alerts.webhook.as_ref().and_then(|hook| hook.secret.command());
        helpers.extend(webhook.map(|words| ("alerts", words)));
        for (name, words) in helpers {
            let loads = Scan::start(words, &policy.base, own.clone(), disk);
            startup.loads.entry(name.into()).or_default().extend(loads);
        }
        startup
    }
}

/// A server's environment, but for secrets that come from a file or a command.
fn variables(server: &Server, own: &Variables) -> Variables {
    let Endpoint::Command { env, pass_env, .. } = &server.endpoint else { return Variables::new() };
    let passed = pass_env.iter().map(String::as_str).chain(["PATH"]);
    let passed = passed.filter_map(|name| Some((name.to_owned(), own.get(name)?.clone())));
    let set = env.iter().filter_map(|(name, setting)| match setting {
        Setting::Literal(text) => Some((name.clone(), text.clone())),
        Setting::Env(other) | Setting::Passed(other) => {
            Some((name.clone(), own.get(other)?.clone()))
        }
        _ => None,
    });
    passed.chain(set).collect()
}

/// A confined server loads nothing that isn't mounted.
fn is_visible(load: &Load, server: &Server) -> bool {
    server.sandbox().is_none_or(|sandbox| {
        sandbox.mounts.iter().any(|mount| {
            may_be_within(load.path(), &mount.path) || may_be_within(&mount.path, load.path())
        })
    })
}

fn repositories(policy: &Policy) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for written in policy.roles.values().flat_map(|role| &role.own) {
        for (_, tool) in written.rule.tools.names.iter().filter_map(|it| policy.tool(it).ok()) {
            found.extend(tool.git.iter().flat_map(|git| git.folders(&written.rule, tool)));
        }
    }
    found
}

impl Git {
    /// The folders in which a rule puts the repository.
    pub fn folders(&self, rule: &Rule, tool: &Tool) -> Vec<String> {
        let mut folders = Vec::new();
        for placed in rule.placed(tool).iter().filter(|it| *it.selector == self.repository) {
            let named = placed.constraint.one_of.iter().flatten().filter_map(Value::as_str);
            folders.extend(named.map(String::from));
            folders.extend(placed.constraint.under.iter().flatten().cloned());
        }
        folders
    }
}
