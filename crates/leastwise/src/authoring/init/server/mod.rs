//! A client's entry for a server, as a policy can have it: with no secret in it.

mod command;
mod oauth;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use leastwise_core::json::as_text;
use leastwise_core::text::quote;
use leastwise_engine::base::words;
use serde_json::{Map, Value};

use super::client::is_gateway;
use super::launcher::Launcher;
use super::limits::{self, Limits};
use super::restrictions::Restrictions;
use super::secrecy::{holds_secret, is_secret_name, is_setting};
use super::variables::{Reference, Variables, identifier};
use super::{key, list, string, unique, variables};

/// The keys of an entry that a policy carries over, or that restrict nothing. Any other may be a
/// restriction that the gateway would lift.
const UNDERSTOOD: &[&str] = &[
    "type",
    "transport",
    "transportType",
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "serverUrl",
    "httpUrl",
    "headers",
    "name",
    "description",
    "gallery",
    "version",
    "dev",
    "timeout",
    "tool_timeout_sec",
    "startup_timeout_sec",
    "alwaysLoad",
    "autoApprove",
    "alwaysAllow",
    "trust",
    "$comment",
    "_comment",
    "comment",
    "//",
];
const TRANSPORTS: [&str; 6] =
    ["stdio", "local", "sse", "http", "streamable-http", "streamableHttp"];

pub struct Server {
    /// In the client's file.
    pub title: String,
    /// In the policy.
    pub name: String,
    pub endpoint: Endpoint,
    /// What it needs of the gateway's environment, in the client's syntax.
    pub variables: BTreeMap<String, String>,
    pub launcher: Launcher,
    pub limits: Limits,
    pub start: Start,
    pub timeout: Option<Timeout>,
}

/// How long the client lets a call take.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timeout {
    pub seconds: u64,
    /// In the client's own unit.
    pub written: u64,
}

/// What is known of where a server on stdio starts, and of where its code lies.
#[derive(Default)]
pub struct Start {
    /// The same server started at the root, if that makes a difference to what it loads.
    pub at_root: Option<Endpoint>,
    /// Its entry has a `cwd`.
    pub is_chosen: bool,
    /// Its code lies in its working folder.
    pub lives_here: bool,
    /// The policy that is being replaced starts it at the root. An agent may since have planted
    /// files that make it seem to live in the project, so it never goes back there.
    pub was_at_root: bool,
    /// It may load code from its working folder.
    pub searches: bool,
    pub code: Vec<PathBuf>,
    /// It now starts at the root.
    pub is_moved: bool,
}

pub enum Endpoint {
    Command {
        words: Vec<String>,
        /// By name.
        env: Vec<(String, Setting)>,
        inherited: Vec<String>,
        cwd: String,
    },
    Url {
        url: String,
        bearer: Option<String>,
        headers: Vec<(String, Setting)>,
        oauth: oauth::OAuth,
    },
}

#[derive(Clone)]
pub enum Setting {
    Plain(String),
    /// In this variable of the gateway, and redacted wherever it shows.
    Secret(String),
    /// In the gateway's variable of the same name. It may be a secret, so it stays out of the
    /// policy, or a common word, which redaction would cut out of every file that is read.
    Passed,
    /// The same, in this variable, since its own name is taken.
    Renamed(String),
}

/// A server that stays as it is in the client's file.
pub struct UnguardedServer {
    pub title: String,
    pub why: String,
}

/// The servers of a client's list that a policy can have, and those that it can't.
pub fn translate(
    entries: &Map<String, Value>,
    project: &Path,
    restrictions: &Restrictions,
) -> (Vec<Server>, Vec<UnguardedServer>) {
    let (mut servers, mut left) = (Vec::new(), Vec::new());
    let (mut shared, mut names) = (Variables::default(), Vec::new());
    for (title, entry) in entries.iter().filter(|(_, entry)| !is_gateway(entry)) {
        let is_free = |name: &str| {
            !names.iter().any(|taken| taken == name)
                && (name == title || !entries.contains_key(name))
        };
        let name = unique(&policy_name(title), is_free);
        names.push(name.clone());
        let reader =
            Reader { name, project, restrictions, shared: &mut shared, own: BTreeMap::new() };
        match reader.server(title, entry) {
            Ok(server) => servers.push(server),
            Err(why) => left.push(UnguardedServer { title: title.clone(), why }),
        }
    }
    (servers, left)
}

fn policy_name(title: &str) -> String {
    let words = title.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    match name.as_str() {
        "" => "server".into(),
        "leastwise" | "role" | "sandbox" => format!("{name}-server"),
        _ => name.chars().take(56).collect(),
    }
}

impl Server {
    /// Makes it start at the root, if it can. Returns the endpoint that it may go back to.
    pub fn move_to_root(&mut self) -> Option<Endpoint> {
        let may_move = self.start.was_at_root || !self.start.lives_here;
        let at_root = self.start.at_root.take_if(|_| may_move)?;
        self.start.is_moved = true;
        Some(std::mem::replace(&mut self.endpoint, at_root)).filter(|_| !self.start.was_at_root)
    }

    pub fn move_back(&mut self, endpoint: Endpoint) {
        (self.endpoint, self.start.is_moved) = (endpoint, false);
    }

    /// Its table, with each reference to the gateway's environment as `secret` and `passed` have
    /// it. A variable for which `passed` has no value is inherited.
    pub fn table(
        &self,
        base: &Path,
        secret: impl Fn(&str) -> String,
        passed: impl Fn(&str) -> Option<String>,
    ) -> String {
        let mut lines = vec![format!("[servers.{}]", self.name)];
        let line = |table: &str, (name, setting): &(String, Setting)| {
            let value = match setting {
                Setting::Plain(text) => string(text),
                Setting::Secret(variable) => secret(variable),
                Setting::Passed => string(&passed(name)?),
                Setting::Renamed(variable) => match passed(variable) {
                    Some(text) => string(&text),
                    None => format!("{{ pass = {} }}", string(variable)),
                },
            };
            Some(format!("{table}.{} = {value}", key(name)))
        };
        match &self.endpoint {
            Endpoint::Command { words, env, inherited, cwd } => {
                lines.push(format!("command = {}", list(words)));
                if self.start.is_moved {
                    lines.push(format!(
                        "cwd = {} # so that it loads no code from the project",
                        string(cwd)
                    ));
                } else if Path::new(cwd) != base {
                    lines.push(format!("cwd = {}", string(&relative(cwd, base))));
                }
                lines.extend(env.iter().filter_map(|setting| line("env", setting)));
                let rest = env.iter().filter(|setting| line("env", setting).is_none());
                let names = inherited.iter().chain(rest.map(|(name, _)| name));
                lines.push(format!("pass_env = {}", list(names)));
            }
            Endpoint::Url { url, bearer, headers, oauth } => {
                lines.push(format!("url = {}", string(url)));
                lines.extend(bearer.iter().map(|name| format!("bearer = {}", secret(name))));
                lines.extend(headers.iter().filter_map(|setting| line("headers", setting)));
                lines.extend(oauth.lines(&secret));
            }
        }
        lines.extend(self.timeout.map(|timeout| format!("timeout = \"{}s\"", timeout.seconds)));
        lines.join("\n") + "\n"
    }

    /// The variables that hold its secrets.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        let (settings, others) = match &self.endpoint {
            Endpoint::Command { env, .. } => (env, [&None, &None]),
            Endpoint::Url { bearer, headers, oauth, .. } => (headers, [bearer, &oauth.secret]),
        };
        let names = settings.iter().filter_map(|(_, setting)| match setting {
            Setting::Secret(name) => Some(name),
            _ => None,
        });
        names.chain(others.into_iter().flatten())
    }
}

impl Timeout {
    /// Most clients count milliseconds. Those that count seconds stop at an hour.
    fn of(entry: &Value) -> Option<Self> {
        const YEAR: u64 = 365 * 86_400;
        let number = |key| Some(entry.get(key)?.as_f64()?.ceil() as u64).filter(|it| *it > 0);
        let (seconds, written) = match (number("tool_timeout_sec"), number("timeout")) {
            (Some(seconds), _) | (None, Some(seconds @ ..=3600)) => (seconds, seconds),
            (None, milliseconds) => (milliseconds?.div_ceil(1000), milliseconds?),
        };
        Some(Self { seconds: seconds.min(YEAR), written })
    }
}

/// A path as a policy in `base` spells it.
pub fn relative(path: &str, base: &Path) -> String {
    match Path::new(path).strip_prefix(base).ok().and_then(Path::to_str) {
        Some("") => ".".into(),
        Some(inside) if !inside.starts_with('~') => inside.into(),
        _ => path.into(),
    }
}

/// Refuses an entry that says anything which a policy would leave out.
fn check_keys(entry: &Value) -> Result<(), String> {
    let members = entry.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    for (key, value) in members {
        match (key.as_str(), value.as_bool()) {
            ("disabled" | "sandboxEnabled", Some(false)) | ("enabled", Some(true)) => {}
            ("disabled" | "enabled", _) => {
                return Err("it is disabled, and won't be guarded if you enable it".into());
            }
            (key, _) if oauth::KEYS.contains(&key) && entry.get("command").is_none() => {}
            ("sandboxEnabled", _) => {
                return Err("`sandboxEnabled` confines it, and the gateway would not; add it by \
                            hand, with a `sandbox` table"
                    .into());
            }
            ("type" | "transport" | "transportType", _)
                if !TRANSPORTS.iter().any(|t| value == t) =>
            {
                let kind = value.as_str().map_or("not a name".into(), quote);
                return Err(format!("its {key} is {kind}, and Leastwise needs stdio, HTTP or SSE"));
            }
            (key, _) if [UNDERSTOOD, &limits::ONLY, &limits::NEVER].concat().contains(&key) => {}
            (key, _) => {
                let key = quote(key);
                return Err(format!(
                    "{key} has no counterpart in a policy; add the server by hand"
                ));
            }
        }
    }
    Ok(())
}

struct Reader<'a> {
    name: String,
    project: &'a Path,
    restrictions: &'a Restrictions,
    shared: &'a mut Variables,
    own: BTreeMap<String, String>,
}

impl Reader<'_> {
    fn server(mut self, title: &str, entry: &Value) -> Result<Server, String> {
        check_keys(entry)?;
        let limits = self.restrictions.on(title, entry)?;
        let text = |name: &str| entry.get(name).and_then(Value::as_str);
        let url = ["url", "serverUrl", "httpUrl"].into_iter().find_map(text);
        let (endpoint, launcher, start) = match (text("command"), url) {
            (Some(program), _) => self.command(program, entry)?,
            (None, Some(url)) => (self.remote(url, entry)?, Launcher::default(), Start::default()),
            (None, None) => return Err("it has neither a `command` nor a `url`".into()),
        };
        let (title, name, variables) = (title.into(), self.name, self.own);
        let timeout = Timeout::of(entry);
        Ok(Server { title, name, endpoint, variables, launcher, limits, start, timeout })
    }

    fn remote(&mut self, written: &str, entry: &Value) -> Result<Endpoint, String> {
        let given = self.pairs(entry, "headers")?;
        let sent = given.iter().map(|(_, value)| value.as_str()).chain([written]);
        let withheld =
            sent.flat_map(Reference::all).find(|it| self.restrictions.withholds(it.name()));
        if let Some(withheld) = withheld {
            return Err(format!(
                "the client may withhold the variable {} from remote servers, but Leastwise would \
                 send it; if its value is meant for this server, put it in a variable of another \
                 name",
                quote(withheld.name())
            ));
        }
        let refused = "its URL may hold a secret, which a policy takes only in a header";
        let names_secret = Reference::all(written).any(|each| is_secret_name(each.name()));
        if names_secret || variables::needs_input(written) {
            return Err(refused.into());
        }
        let url = variables::expand(written)?;
        if holds_secret(&url) {
            return Err(refused.into());
        }
        if !url::Url::parse(&url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err("its `url` is not an HTTP address".into());
        }
        let (mut bearer, mut headers) = (None, Vec::new());
        for (name, value) in given {
            let lower = name.to_ascii_lowercase();
            let is_plain = ["accept", "content-type", "user-agent", "x-mcp-toolsets"]
                .contains(&lower.as_str())
                || is_setting(&value) && !is_secret_name(&name)
                || words::is_setting(&name, &value) && !holds_secret(&value);
            match value.strip_prefix("Bearer ").filter(|_| lower == "authorization") {
                Some(token) => bearer = Some(self.variable(&self.named("token"), token)),
                None if value.is_empty() || is_plain && !value.contains("${") => {
                    headers.push((name, Setting::Plain(value)));
                }
                None => {
                    let variable = self.variable(&self.named(&name), &value);
                    headers.push((name, Setting::Secret(variable)));
                }
            }
        }
        let has_credential =
            bearer.is_some() || headers.iter().any(|it| it.0.eq_ignore_ascii_case("authorization"));
        let oauth = if has_credential { Default::default() } else { self.oauth(entry)? };
        Ok(Endpoint::Url { url, bearer, headers, oauth })
    }

    /// The gateway's variable for a value. One that the user has named keeps that name.
    fn variable(&mut self, name: &str, value: &str) -> String {
        let name = match Reference::alone(value) {
            Some(Reference::Env { name, .. }) => name,
            _ => name,
        };
        let name = self.shared.take(&self.name, name, value);
        self.own.insert(name.clone(), value.into());
        name
    }

    fn named(&self, purpose: &str) -> String {
        identifier(&format!("{}_{}", self.name, purpose.trim_start_matches('-')))
    }

    fn pairs(&self, entry: &Value, name: &str) -> Result<Vec<(String, String)>, String> {
        let members = match entry.get(name) {
            None | Some(Value::Null) => return Ok(Vec::new()),
            Some(value) => value.as_object().ok_or(format!("its `{name}` is not an object"))?,
        };
        let given = members.iter().filter(|(_, value)| !value.is_null());
        Ok(given.map(|(name, value)| (name.clone(), self.text(value))).collect())
    }

    fn text(&self, value: &Value) -> String {
        variables::with_folders(&as_text(value), self.project)
    }
}
