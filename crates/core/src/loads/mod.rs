//! The files that a command loads code from.

mod command;
mod script;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::constraint::path::may_be_within;
use crate::git::UserConfig;
use crate::policy::{Endpoint, Policy, Server, Setting};
use crate::{Disk, Variables};
pub(crate) use command::Scan;

const PYTHON: &[&str] = &["py", "pyc", "pyd", "pyw", "pyz", "so"];
const JAVASCRIPT: &[&str] = &["cjs", "cts", "js", "jsx", "mjs", "mts", "node", "ts", "tsx", "wasm"];
#[rustfmt::skip]
const OTHER_CODE: &[&str] = &[
    "bash", "c", "class", "cs", "csproj", "dll", "dylib", "ex", "exs", "go", "gradle", "groovy", "h",
    "jar", "java", "kt", "kts", "lua", "mk", "php", "pl", "pm", "ps1", "rb", "rs", "sh", "swift", "zsh",
];
#[rustfmt::skip]
const BUILD_FILES: &[&str] = &[
    "cargo.lock", "cargo.toml", "entry_points.txt", "gemfile", "gnumakefile", "go.mod", "go.sum",
    "go.work", "justfile", "makefile", "package.json", "pom.xml", "pyproject.toml", "setup.cfg",
    "tsconfig.json",
];

/// What the commands of a policy load, and the git configuration that they see.
#[derive(Debug)]
pub struct Startup {
    /// By the name of the server, of the credential, or `alerts`.
    pub loads: BTreeMap<String, Vec<Load>>,
    pub git: UserConfig,
    /// The folders that rules give to git tools.
    pub repositories: BTreeSet<String>,
}

/// A place that code is loaded from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Load {
    File(String),
    /// Everything beneath a folder.
    Tree(String),
    /// The files directly in a folder, as on `PATH`.
    Programs(String),
    /// The source files directly in a folder.
    Beside(String),
    /// The source and build files beneath a folder.
    Sources(String),
    /// Python's modules and packages in a folder. A folder there that has no `__init__.py` counts
    /// only if it is among these imported names.
    Modules(String, BTreeSet<String>),
}

impl Load {
    pub fn path(&self) -> &str {
        let (Self::File(path)
        | Self::Tree(path)
        | Self::Programs(path)
        | Self::Beside(path)
        | Self::Sources(path)
        | Self::Modules(path, _)) = self;
        path
    }

    /// Whether writing at a path could change what is loaded. If the tool `moves`, the path may be
    /// a folder with anything in it.
    pub fn covers(&self, path: &str, moves: bool, disk: &dyn Disk) -> bool {
        if moves && may_be_within(self.path(), path) {
            return true;
        }
        if !may_be_within(path, self.path()) {
            return false;
        }
        let depth = Path::new(self.path()).iter().count();
        let inside: Vec<_> =
            Path::new(path).iter().skip(depth).filter_map(|it| it.to_str()).collect();
        let name = inside.last().copied().unwrap_or_default();
        let is_code = || [PYTHON, JAVASCRIPT, OTHER_CODE].iter().any(|it| has_extension(name, it));
        match (self, inside.as_slice()) {
            (Self::Tree(_), _) | (Self::File(_), []) | (Self::Programs(_), [_]) => true,
            (Self::Beside(_), [_]) => is_code(),
            (Self::Sources(_), [_, ..]) => {
                moves || is_code() || BUILD_FILES.contains(&name.to_lowercase().as_str())
            }
            // Libraries load the plug-ins that a package's metadata names.
            (Self::Modules(..), [first, ..])
                if has_extension(first, &["dist-info", "egg-info"]) =>
            {
                true
            }
            (Self::Modules(..), [_]) => has_extension(name, PYTHON) || moves && !name.contains('.'),
            (Self::Modules(folder, imported), [first, second, ..]) => {
                (moves || has_extension(name, PYTHON))
                    && (second.to_lowercase().starts_with("__init__.")
                        || *first == "__pycache__"
                        || imported.contains(*first)
                        || disk.kind(&format!("{folder}/{first}/__init__.py")).is_some())
            }
            _ => false,
        }
    }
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
        Setting::Env(other) => Some((name.clone(), own.get(other)?.clone())),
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

fn has_extension(name: &str, extensions: &[&str]) -> bool {
    name.rsplit_once('.').is_some_and(|(_, it)| extensions.contains(&it.to_lowercase().as_str()))
}

/// `path` as seen from `folder`, without `.` parts.
pub fn join(folder: &str, path: &str) -> String {
    let joined: std::path::PathBuf = Path::new(folder).join(path).components().collect();
    joined.to_string_lossy().into_owned()
}

pub(crate) fn parent(path: &str) -> &str {
    Path::new(path).parent().and_then(Path::to_str).unwrap_or("/")
}
