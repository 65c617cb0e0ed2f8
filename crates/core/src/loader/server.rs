//! Reading a server and its profile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use url::Url;

use super::binder::Binder;
use super::node::{Document, Node};
use super::tool::trust;
use crate::constraint::Constraint;
use crate::policy::sandbox::Sandbox;
use crate::policy::{
    Effect, Endpoint, PathBase, Problem, SYSTEM, SYSTEM_VARIABLES, Server, Setting, Tool,
};
use crate::text::{is_name, quote, suggest};

const PROFILES: &[(&str, &str)] = &[
    ("claude-code", include_str!("../../../../profiles/claude-code.toml")),
    ("codex", include_str!("../../../../profiles/codex.toml")),
    ("context7", include_str!("../../../../profiles/context7.toml")),
    ("fetch", include_str!("../../../../profiles/fetch.toml")),
    ("filesystem", include_str!("../../../../profiles/filesystem.toml")),
    ("gemini", include_str!("../../../../profiles/gemini.toml")),
    ("git", include_str!("../../../../profiles/git.toml")),
    ("github", include_str!("../../../../profiles/github.toml")),
    ("memory", include_str!("../../../../profiles/memory.toml")),
    ("notion", include_str!("../../../../profiles/notion.toml")),
    ("opencode", include_str!("../../../../profiles/opencode.toml")),
    ("playwright", include_str!("../../../../profiles/playwright.toml")),
    ("postgres", include_str!("../../../../profiles/postgres.toml")),
    ("sequential-thinking", include_str!("../../../../profiles/sequential-thinking.toml")),
    ("slack", include_str!("../../../../profiles/slack.toml")),
    ("time", include_str!("../../../../profiles/time.toml")),
];

const KEYS: &[&str] = &[
    "command",
    "env",
    "pass_env",
    "cwd",
    "url",
    "bearer",
    "headers",
    "oauth",
    "profile",
    "tools",
    "kinds",
    "returns",
    "private",
    "prefix",
    "timeout",
    "per_agent",
    "roots",
    "relative_paths",
    "sandbox",
];

impl Server {
    pub(super) fn parse(node: &Node, binder: Binder) -> Result<Self, Problem> {
        node.table(KEYS)?;
        let trusted = node.read("returns", trust)?.unwrap_or(false);
        let mut server = Self {
            location: node.location(),
            relative_paths: node.read("relative_paths", path_base)?,
            endpoint: endpoint(node, binder)?,
            tools: BTreeMap::new(),
            unprofiled: Arc::new(Tool { trusted, ..Tool::default() }),
            feature: Arc::new(Tool { trusted, effect: Some(Effect::Read), ..Tool::default() }),
            described: node.get("profile").is_some(),
            profile_file: None,
            protected: Vec::new(),
            kinds: BTreeMap::new(),
            prefix: node.read("prefix", prefix)?.unwrap_or_default(),
            timeout: node.read("timeout", Node::duration)?.unwrap_or(Duration::from_secs(60)),
            per_agent: node.read("per_agent", Node::flag)?.unwrap_or(false),
            roots: node.read("roots", |list| list.one_or_more(|item| binder.folder(item)))?,
            rights: BTreeMap::new(),
        };
        if let Some(profile) = node.get("profile") {
            let document = server.open_profile(&profile, binder)?;
            document.root().table(&["version", "tools", "kinds", "protected", "relative_paths"])?;
            server.protected = document.root().each("protected", |item| binder.folder(item))?;
            document.root().read("version", super::version)?;
            server.describe(&document.root(), binder)?;
        }
        server.describe(node, binder)?;
        server.bind_tools(node, binder)?;
        if server.is_host() && server.tools.is_empty() && node.get("tools").is_none() {
            return Err(node.problem(
                "this server has no `command`, `url` or `tools`",
                "add command = [\"the-server\"]",
            ));
        }
        Ok(server)
    }

    fn open_profile(&mut self, node: &Node, binder: Binder) -> Result<Document, Problem> {
        let name = node.str()?;
        if let Some((_, text)) = PROFILES.iter().find(|(known, _)| *known == name) {
            return Document::from_toml(&format!("profiles/{name}.toml"), text);
        }
        if !name.contains(['/', '.']) {
            let help = format!(
                "{} (or give a file's path)",
                suggest(name, PROFILES.iter().map(|(known, _)| known))
            );
            return Err(node.problem(format!("there is no built-in profile {}", quote(name)), help));
        }
        let path = binder.folder(node)?;
        let text = binder.disk.read(&path).map_err(|cause| {
            node.problem(
                format!("can't read the profile {}: {cause}", quote(name)),
                "a relative path starts at the policy's folder",
            )
        })?;
        self.profile_file = Some(path);
        Document::from_toml(name, &text)
    }

    fn describe(&mut self, node: &Node, binder: Binder) -> Result<(), Problem> {
        let base = node.read("relative_paths", path_base)?;
        self.relative_paths = base.or(self.relative_paths).filter(|_| !self.is_host());
        let mut described = BTreeSet::new();
        for (first, tool) in node.entries_at("tools")? {
            for name in [first].into_iter().chain(tool.each("also", Node::str)?) {
                if name.is_empty() || name.contains('*') {
                    return Err(tool.problem(
                        format!("{} is not a tool's name", quote(name)),
                        "describe each tool by its own name, with no `*`",
                    ));
                }
                if !described.insert(name) {
                    let message = format!("{} is described twice", quote(name));
                    return Err(tool.problem(message, "take it out of `also`"));
                }
                let base = Tool::clone(self.tools.get(name).unwrap_or(&self.unprofiled));
                self.tools.insert(name.into(), Arc::new(Tool::parse(&tool, binder, base)?));
            }
        }
        for (name, kind) in node.named_at("kinds")? {
            kind.table(&["prose", "ignore_case", "stored", "requires", "within"])?;
            let known = self.kinds.entry(name.into()).or_default();
            known.opaque = kind.read("prose", Node::flag)?.map_or(known.opaque, |prose| !prose);
            known.ignore_case = kind.read("ignore_case", Node::flag)?.unwrap_or(known.ignore_case);
            known.stored = kind.read("stored", Node::flag)?.unwrap_or(known.stored);
            if let Some(list) = kind.get("within") {
                known.within = list.one_or_more(|item| known_kind(item, &self.tools))?;
            }
            let requires = kind.read("requires", |item| binder.constraint(item))?;
            known.requires = requires.or(known.requires.take());
        }
        Ok(())
    }

    /// Gives each tool what is said of the whole server, or of a whole kind.
    fn bind_tools(&mut self, node: &Node, binder: Binder) -> Result<(), Problem> {
        let things = node.read("private", |list| self.private_things(list, binder))?;
        for tool in self.tools.values_mut().chain([&mut self.unprofiled, &mut self.feature]) {
            let tool = Arc::make_mut(tool);
            tool.private_things = things.clone().unwrap_or_default();
            for (selector, kind) in tool.targets.iter().chain(&tool.kinds) {
                let required = self.kinds.get(kind).and_then(|kind| kind.requires.clone());
                let if_given = |constraint| Constraint { optional: true, ..constraint };
                tool.requires.extend(required.map(|each| (selector.clone(), if_given(each))));
            }
        }
        Ok(())
    }

    fn private_things(
        &self,
        node: &Node,
        binder: Binder,
    ) -> Result<Vec<Vec<(String, String)>>, Problem> {
        if let Some(all) = node.value.as_bool() {
            return Ok(Vec::from_iter(all.then(Vec::new)));
        }
        let known = kinds_of(&self.tools);
        let part = |(kind, item): &(&str, Node)| {
            let value = match (*kind, item.value) {
                _ if !known.contains(kind) => return Err(no_such_kind(item, kind, &known)),
                ("path", _) => binder.folder(item)?,
                (_, Value::Number(number)) => number.to_string(),
                _ => item.string()?,
            };
            Ok((kind.to_string(), value))
        };
        node.one_or_more(|thing| thing.entries()?.iter().map(part).collect())
    }
}

fn path_base(node: &Node) -> Result<PathBase, Problem> {
    node.choice(&[("cwd", PathBase::WorkingFolder), ("folders", PathBase::Folders)])
}

fn known_kind(item: &Node, tools: &BTreeMap<String, Arc<Tool>>) -> Result<String, Problem> {
    let (kind, known) = (item.str()?, kinds_of(tools));
    known.contains(kind).then(|| kind.into()).ok_or_else(|| no_such_kind(item, kind, &known))
}

fn kinds_of(tools: &BTreeMap<String, Arc<Tool>>) -> BTreeSet<&str> {
    let typed = tools.values().flat_map(|tool| tool.targets.iter().chain(&tool.kinds));
    typed.map(|(_, kind)| kind.as_str()).collect()
}

fn no_such_kind(item: &Node, kind: &str, known: &BTreeSet<&str>) -> Problem {
    let message = format!("no tool here has an argument of the kind {}", quote(kind));
    item.problem(message, suggest(kind, known))
}

fn endpoint(node: &Node, binder: Binder) -> Result<Endpoint, Problem> {
    let settings = |key| -> Result<Vec<_>, Problem> {
        node.entries_at(key)?
            .iter()
            .map(|(name, item)| Ok((name.to_string(), setting(item, binder)?)))
            .collect()
    };
    let (endpoint, foreign): (_, &[&str]) = match (node.get("command"), node.get("url")) {
        (Some(_), Some(url)) => {
            return Err(url.problem("a server has a `command` or a `url`, not both", "remove one"));
        }
        (Some(given), None) => {
            let endpoint = Endpoint::Command {
                command: command(&given, binder)?,
                env: settings("env")?,
                pass_env: node.each("pass_env", passed)?.concat(),
                cwd: node.read("cwd", |item| binder.folder(item))?.unwrap_or(binder.base.into()),
                sandbox: node
                    .read("sandbox", |item| Sandbox::of_server(item, binder).map(Arc::new))?,
            };
            (endpoint, &["bearer", "headers", "oauth"])
        }
        (None, Some(given)) => {
            let url = http_url(&given)?;
            let bearer = node.read("bearer", |item| secret(item, binder))?;
            let headers = settings("headers")?;
            let oauth = super::oauth::of_server(node, binder, &headers)?.map(Box::new);
            (Endpoint::Http { url, bearer, headers, oauth }, &["env", "pass_env", "cwd", "sandbox"])
        }
        (None, None) => (
            Endpoint::Host,
            &[
                "env",
                "pass_env",
                "cwd",
                "bearer",
                "headers",
                "oauth",
                "prefix",
                "timeout",
                "per_agent",
                "roots",
                "relative_paths",
                "sandbox",
            ],
        ),
    };
    match foreign.iter().find_map(|key| Some((key, node.get(key)?))) {
        Some((key, item)) => Err(item.problem(
            format!("`{key}` does nothing on this kind of server"),
            "`env`, `pass_env`, `cwd` and `sandbox` go with `command`; \
             `bearer`, `headers` and `oauth` go with `url`",
        )),
        None => Ok(endpoint),
    }
}

/// A program and its arguments. A program with a relative path is found from the policy's folder.
pub(super) fn command(node: &Node, binder: Binder) -> Result<Vec<String>, Problem> {
    let expected =
        || node.expected("a list of a program and its arguments", "[\"mcp-server-git\", \"-v\"]");
    let mut words = node
        .list()
        .map_err(|_| expected())?
        .iter()
        .map(Node::string)
        .collect::<Result<Vec<_>, _>>()?;
    let program = words.first_mut().ok_or_else(expected)?;
    if program.contains('/') {
        *program = Path::new(binder.base).join(&*program).to_string_lossy().into_owned();
    }
    Ok(words)
}

fn passed(node: &Node) -> Result<Vec<String>, Problem> {
    Ok(match node.str()? {
        SYSTEM => SYSTEM_VARIABLES.iter().map(|name| name.to_string()).collect(),
        name => vec![name.into()],
    })
}

fn setting(node: &Node, binder: Binder) -> Result<Setting, Problem> {
    if let Some(name) = node.get("pass") {
        node.table(&["pass"])?;
        return name.string().map(Setting::Passed);
    }
    node.string().map(Setting::Literal).or_else(|_| secret(node, binder))
}

pub(super) fn secret(node: &Node, binder: Binder) -> Result<Setting, Problem> {
    let expected = || {
        node.expected(
            "a table with one of `env`, `file`, `command` and `run`",
            "{ env = \"API_TOKEN\" }",
        )
    };
    let entries = node.entries().map_err(|_| expected())?;
    node.table(&["env", "file", "command", "run"])?;
    match entries.as_slice() {
        [("env", name)] => Ok(Setting::Env(name.string()?)),
        [("file", path)] => Ok(Setting::File(binder.folder(path)?)),
        [("command", words)] => Ok(Setting::Command(command(words, binder)?)),
        [("run", name)] if is_name(name.str()?) => Ok(Setting::Run(name.string()?)),
        [("run", name)] => Err(name.expected("letters, digits, `_` or `-`", "\"MAIL_TOKEN\"")),
        _ => Err(expected()),
    }
}

/// A secret that is used outside any run.
pub(super) fn operators_secret(node: &Node, binder: Binder) -> Result<Setting, Problem> {
    match secret(node, binder)? {
        Setting::Run(_) => Err(node.problem(
            "this secret can't come from a run, since it is used outside any run",
            "use `env`, `file` or `command`",
        )),
        setting => Ok(setting),
    }
}

fn prefix(node: &Node) -> Result<String, Problem> {
    let prefix = node.str()?;
    let valid = prefix.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    valid
        .then(|| prefix.into())
        .ok_or_else(|| node.expected("letters, digits, `_`, `-` or `.`", "\"work_\""))
}

pub(super) fn http_url(node: &Node) -> Result<Url, Problem> {
    let url = Url::parse(node.str()?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none());
    url.ok_or_else(|| node.expected("an HTTP URL with no password", "\"https://example.com/mcp\""))
}
