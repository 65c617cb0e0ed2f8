//! What a client restricts outside its servers' own entries. Most of it goes by a server's name,
//! and so would lapse once the client sees only the gateway.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use leastwise_core::text::{fixed_regex, quote};
use regex::Regex;
use serde_json::Value;

use super::client::{Config, strings};
use super::document::{self, Document};
use super::limits::{Limits, matches, normalized};
use super::secrecy::is_secret_name;
use super::variables;
use leastwise_engine::base::disk;

use crate::Error;

const MANAGED: &str = match cfg!(target_os = "macos") {
    true => "/Library/Application Support/ClaudeCode",
    false => "/etc/claude-code",
};
/// Where device management puts settings on macOS, for the machine and in a folder for each user.
const PREFERENCES: &str = "/Library/Managed Preferences";
const GEMINI_SYSTEM: &str = match cfg!(target_os = "macos") {
    true => "/Library/Application Support/GeminiCli/settings.json",
    false => "/etc/gemini-cli/settings.json",
};

#[derive(Default)]
pub struct Restrictions {
    sources: Vec<Source>,
    /// The list is a project's `.mcp.json`, whose servers Claude Code starts only once approved.
    needs_approval: bool,
    /// The servers behind the gateway already, which the client no longer has to approve.
    wrapped: Vec<String>,
    client: Client,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Client {
    ClaudeCode,
    Gemini,
    #[default]
    Other,
}

impl Client {
    fn files(self, project: &Path) -> Vec<PathBuf> {
        match self {
            Self::ClaudeCode => claude_files(project),
            Self::Gemini => gemini_files(project),
            Self::Other => Vec::new(),
        }
    }
}

/// Gives a file's text, if there is such a file.
type Reader<'a> = &'a dyn Fn(&Path) -> Result<Option<String>, Error>;

/// One object of settings.
struct Source {
    file: PathBuf,
    settings: Value,
}

impl Restrictions {
    /// A file of settings that can't be read is an error, since it may hold any restriction.
    pub fn of(config: &Config, wrapped: &[String]) -> Result<Self, Error> {
        let is_in = |folder| config.opened.parent().is_some_and(|parent| parent.ends_with(folder));
        let is_claudes = config.place.last().is_some_and(|key| key == "mcpServers")
            && !is_in(".cursor")
            && !config.opened.ends_with("claude_desktop_config.json");
        let client = match is_claudes {
            _ if is_in(".gemini") => Client::Gemini,
            true => Client::ClaudeCode,
            false => Client::Other,
        };
        let files = [config.path.clone()].into_iter().chain(client.files(&config.project));
        let project = Some(config.project.as_path()).filter(|_| !config.is_user_wide());
        let read = |file: &Path| file.is_file().then(|| document::read(file)).transpose();
        let sources = sources(files.collect(), project, &read)?;
        let needs_approval = config.opened.ends_with(".mcp.json");
        Ok(Self { sources, needs_approval, wrapped: wrapped.into(), client })
    }

    /// On all of Claude Code's servers in a project. `private` are those not from `.mcp.json`.
    pub fn of_claude(project: &Path, private: &[String], read: Reader) -> Result<Self, Error> {
        let client = Client::ClaudeCode;
        let sources = sources(client.files(project), Some(project), read)?;
        Ok(Self { sources, needs_approval: true, wrapped: private.into(), client })
    }

    pub fn of_gemini(project: &Path, read: Reader) -> Result<Self, Error> {
        let sources = sources(Client::Gemini.files(project), Some(project), read)?;
        Ok(Self { sources, client: Client::Gemini, ..Self::default() })
    }

    /// The limits on a server's tools, or else why the client doesn't start it.
    pub fn on(&self, title: &str, entry: &Value) -> Result<Limits, String> {
        if let Some((key, source)) = self.turned_off(title, entry) {
            let (key, file) =
                (key.trim_start_matches('/').replace('/', "."), source.file.display());
            return Err(format!(
                "`{key}` in {file} keeps this server off, and it won't be guarded if you turn it on"
            ));
        }
        let rules = |key| Vec::from_iter(self.lists(key).flat_map(|(list, _)| strings(Some(list))));
        let mut limits = Limits::of_entry(entry)?;
        limits.add_permissions(title, &rules("/permissions/deny"), &rules("/permissions/ask"));
        match limits.bar_all() {
            true => Err("the client denies all of its tools".into()),
            false => Ok(limits),
        }
    }

    /// Whether the client may send nothing in place of this variable to a remote server. It would
    /// fill the same variable in for the gateway, which is a local one.
    pub fn withholds(&self, variable: &str) -> bool {
        // Claude Code documents only examples, so this takes their whole families: its own
        // credentials, and those of clouds, CI, proxies, package registries and chat webhooks.
        static WITHHELD: LazyLock<Regex> = LazyLock::new(|| {
            fixed_regex(
                r"(?ix) ^ (INPUT_)? ( (ANTHROPIC | CLAUDE | CCR | OTEL | MCP_XAA | AWS | AZURE | MSI
                | CLOUDSDK | GOOGLE_(APPLICATION|OAUTH|GHA) | VAULT | CONSUL | NOMAD | SSH
                | GIT_CONFIG | ACTIONS | CI | SELF_HOSTED | OVERRIDE | DEFAULT_WORKFLOW
                | SONAR(QUBE)? | FASTLANE
                | MATCH | NPM | NODE_AUTH | YARN | PIP | PYPI | UV | TWINE | FLIT | HATCH | POETRY
                | MATURIN | ANACONDA | BINSTAR | CARGO | GEM | BUNDLE | COMPOSER | CONAN | NUGET
                | VSS | ARTIFACTS | CODEARTIFACT | JF | ORG_GRADLE | AGENT_PROXY ) _ .*
                | .* PROXY | .* _WEBHOOK (_UR[IL])? | GOAUTH | ALL_INPUTS | IDENTITY_HEADER
                | MCP_CLIENT_SECRET | ENVIRONMENT_SERVICE_KEY ) $",
            )
        });
        match self.client {
            Client::ClaudeCode => WITHHELD.is_match(variable),
            Client::Gemini => is_secret_name(variable),
            Client::Other => false,
        }
    }

    /// The client's hooks that go by this server's name, each as a line of a report.
    pub fn lapsing_hooks(&self, title: &str) -> Vec<String> {
        let lines = self.lists("/hooks").flat_map(|(events, source)| {
            let groups = events.as_object().into_iter().flat_map(|events| events.values());
            let groups = groups.filter_map(Value::as_array).flatten();
            let matchers = groups.filter_map(|group| group.get("matcher")?.as_str());
            matchers.filter(|matcher| matcher.contains(&normalized(title))).map(|matcher| {
                let (matcher, file) = (quote(matcher), source.file.display());
                format!(
                    "The hook for {matcher} in {file}: it won't match the gateway's tools, which \
                     have other names."
                )
            })
        });
        lines.collect()
    }

    fn turned_off(&self, title: &str, entry: &Value) -> Option<(&'static str, &Source)> {
        let names = |list: &Value| {
            strings(Some(list)).iter().any(|name| normalized(name) == normalized(title))
        };
        let first = |key, is_off: &dyn Fn(&Value) -> bool| {
            self.lists(key).find(|(list, _)| is_off(list)).map(|(_, source)| (key, source))
        };
        let all = |key| self.lists(key).filter_map(|(list, _)| list.as_array()).flatten();
        let is_denied = all("/deniedMcpServers").any(|rule| identifies(rule, title, entry));
        // Where an allow-list has commands or addresses, a name isn't enough.
        let exact = if entry.get("command").is_some() { "serverCommand" } else { "serverUrl" };
        let by = match all("/allowedMcpServers").any(|rule| rule.get(exact).is_some()) {
            true => exact,
            false => "serverName",
        };
        let is_allowed = all("/allowedMcpServers")
            .any(|rule| rule.get(by).is_some() && identifies(rule, title, entry));
        let is_approved = !self.needs_approval
            || self.wrapped.iter().any(|name| name == title)
            || self.lists("/enableAllProjectMcpServers").any(|(all, _)| *all == true)
            || self.lists("/enabledMcpjsonServers").any(|(list, _)| names(list));
        // Claude Code writes an empty list into its own file before it has asked about any server.
        let approvals = self.lists("/enabledMcpjsonServers").find(|(list, source)| {
            !source.file.ends_with(".claude.json") || !strings(Some(list)).is_empty()
        });
        first("/disabledMcpServers", &names)
            .or(first("/disabledMcpjsonServers", &|list| self.needs_approval && names(list)))
            .or(first("/mcp/excluded", &names))
            .or(first("/mcp/allowed", &|list| list.is_array() && !names(list)))
            .or(first("/deniedMcpServers", &|_| is_denied))
            .or(first("/allowedMcpServers", &|_| !is_allowed))
            .or(approvals
                .filter(|_| !is_approved)
                .map(|(_, from)| ("/enabledMcpjsonServers", from)))
    }

    /// Each value at this JSON pointer, with where it stands.
    fn lists(&self, pointer: &'static str) -> impl Iterator<Item = (&Value, &Source)> {
        let all = self.sources.iter();
        all.filter_map(move |source| Some((source.settings.pointer(pointer)?, source)))
            .filter(|(value, _)| !value.is_null())
    }
}

/// With no `project`, one gateway serves all projects, so what any of them restricts counts.
fn sources(
    files: Vec<PathBuf>,
    project: Option<&Path>,
    read: Reader,
) -> Result<Vec<Source>, Error> {
    let (mut sources, folders) = (Vec::new(), project.map(project_folders));
    for file in files {
        let is_plist = file.extension().is_some_and(|end| end == "plist");
        let text = if is_plist { plist_as_json(&file)? } else { read(&file)? };
        let Some(text) = text else { continue };
        let document = Document::parse(&file, &text)?;
        let projects = document.members(&["projects"]).into_iter().filter(|(folder, _)| {
            let folder = disk::resolve(Path::new(folder)).unwrap_or(folder.clone());
            folders.as_ref().is_none_or(|folders| folders.contains(&Path::new(&folder)))
        });
        let top = Value::Object(document.members::<&str>(&[]));
        let all = projects.map(|(_, settings)| settings).chain([top]);
        sources.extend(all.map(|settings| Source { file: file.clone(), settings }));
    }
    Ok(sources)
}

fn plist_as_json(file: &Path) -> Result<Option<String>, Error> {
    if !file.is_file() {
        return Ok(None);
    }
    let mut plutil = std::process::Command::new("/usr/bin/plutil");
    let done = plutil.args(["-convert", "json", "-o", "-", "--"]).arg(file).output();
    let json = done.ok().filter(|done| done.status.success());
    let json = json.and_then(|done| String::from_utf8(done.stdout).ok());
    json.map(Some).ok_or_else(|| Error::file(file, "`plutil` can't convert these settings to JSON"))
}

/// Whether an item of `allowedMcpServers` or `deniedMcpServers` stands for this server.
fn identifies(rule: &Value, title: &str, entry: &Value) -> bool {
    let text = |object: &Value, key| object.get(key)?.as_str().map(String::from);
    let filled = |text: String| variables::expand(&text).unwrap_or(text);
    let words = text(entry, "command").into_iter().chain(strings(entry.get("args")));
    let command = rule.get("serverCommand").map(|command| strings(Some(command)));
    let url = |object, key| Some(filled(text(object, key)?).to_lowercase());
    let urls = url(rule, "serverUrl").zip(url(entry, "url"));
    text(rule, "serverName").is_some_and(|name| name == title)
        || command.is_some_and(|command| command.into_iter().map(filled).eq(words.map(filled)))
        || urls.is_some_and(|(glob, url)| matches(&glob, &url) || matches(&(glob + "/*"), &url))
}

/// Claude Code keeps a project's settings under its folder, or under its repository's.
fn project_folders(project: &Path) -> Vec<&Path> {
    let repository = project.ancestors().find(|folder| folder.join(".git").exists());
    [project].into_iter().chain(repository.filter(|folder| *folder != project)).collect()
}

/// The path that a variable names, if it is set.
pub(super) fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Gemini's settings. A later file's replace an earlier one's.
pub(super) fn gemini_files(project: &Path) -> Vec<PathBuf> {
    let system = path_in("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or(GEMINI_SYSTEM.into());
    let defaults = path_in("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        .unwrap_or(system.with_file_name("system-defaults.json"));
    let home = path_in("GEMINI_CLI_HOME").or_else(dirs::home_dir);
    let own = home.into_iter().chain([project.into()]).map(|it| it.join(".gemini/settings.json"));
    [defaults].into_iter().chain(own).chain([system]).collect()
}

fn claude_files(project: &Path) -> Vec<PathBuf> {
    let mut files = vec![Path::new(MANAGED).join("managed-settings.json")];
    let parts = std::fs::read_dir(Path::new(MANAGED).join("managed-settings.d"));
    let parts = parts.into_iter().flatten().flatten().map(|part| part.path());
    files.extend(parts.filter(|part| part.extension().is_some_and(|end| end == "json")));
    if cfg!(target_os = "macos") {
        let user = std::env::var_os("USER").map(|user| Path::new(PREFERENCES).join(user));
        let folders = user.into_iter().chain([PREFERENCES.into()]);
        files.extend(folders.map(|folder| folder.join("com.anthropic.claudecode.plist")));
    }
    for folder in project_folders(project) {
        files.extend(
            ["settings.json", "settings.local.json"].map(|f| folder.join(".claude").join(f)),
        );
    }
    if let Some(home) = dirs::home_dir() {
        files.extend([".claude/settings.json", ".claude.json"].map(|file| home.join(file)));
    }
    if let Some(folder) = std::env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from) {
        files.extend(["settings.json", ".claude.json"].map(|file| folder.join(file)));
    }
    files
}
