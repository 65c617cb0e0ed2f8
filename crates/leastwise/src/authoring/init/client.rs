//! Where clients keep their servers.

use std::path::{Path, PathBuf};

use leastwise_core::text::quote;
use leastwise_engine::base::disk;
use serde_json::{Map, Value};

use super::document;
use super::document::Document;
use crate::Error;

/// In a file: Claude and Cursor, VS Code's `mcp.json`, its settings, and its workspace files.
const PLACES: [&[&str]; 5] = [
    &["mcpServers"],
    &["servers"],
    &["mcp", "servers"],
    &["mcp.servers"],
    &["settings", "mcp", "servers"],
];
const IN_PROJECT: [&str; 4] =
    [".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".vscode/settings.json"];
const IN_HOME: [&str; 2] = [".claude.json", ".cursor/mcp.json"];
const IN_SETTINGS: [&str; 3] =
    ["Claude/claude_desktop_config.json", "Code/User/mcp.json", "Code/User/settings.json"];
const USER_GATEWAY: &str = "leastwise-user";

/// One list of servers in a client's file.
pub struct Config {
    pub path: PathBuf,
    /// The name by which the client opens it, which may be a link to `path`.
    pub opened: PathBuf,
    pub text: String,
    /// The keys that lead to the list.
    pub place: Vec<String>,
    pub servers: Map<String, Value>,
    /// The folder in which the client starts its servers.
    pub project: PathBuf,
    /// A client merges its lists by name, so each list's gateway needs a name of its own.
    pub gateway_name: &'static str,
}

impl Config {
    /// The lists that have servers, the nearest to the working folder first. A file that can't be
    /// read stands in its turn, so that it isn't passed over in silence.
    pub fn usual(user_wide: bool) -> Result<Vec<Result<Self, Error>>, Error> {
        let here = working_folder()?;
        let near = IN_PROJECT.iter().filter(|_| !user_wide).map(|name| here.join(name));
        let mut lists = Vec::new();
        for file in near.chain(user_files()).filter(|file| file.is_file()) {
            match Self::all_in(&file, &here) {
                Ok(found) => lists.extend(found.into_iter().map(Ok)),
                Err(error) => lists.push(Err(error)),
            }
        }
        let is_wanted = |config: &Self| match config.is_for_one_project() {
            true => !user_wide && config.project == here,
            false => true,
        };
        lists.retain(|list| list.as_ref().map_or(true, is_wanted));
        Ok(lists)
    }

    /// The list to guard in a file that the user named.
    pub fn named(file: &Path, user_wide: bool) -> Result<Self, Error> {
        let here = working_folder()?;
        let (mut projects, mut rest): (Vec<_>, Vec<_>) =
            Self::all_in(file, &here)?.into_iter().partition(Self::is_for_one_project);
        projects.retain(|_| !user_wide);
        if let Some(index) = projects.iter().position(|config| config.project == here) {
            return Ok(projects.remove(index));
        }
        match (rest.is_empty(), projects.len()) {
            (false, _) => Ok(rest.remove(0)),
            (true, 1) => Ok(projects.remove(0)),
            (true, 0) => Err(Error::file(
                file,
                "this file lists no server under `mcpServers`, `servers` or `mcp`",
            )),
            (true, _) => {
                let folders = projects.iter().map(|config| config.project.display().to_string());
                let folders = Vec::from_iter(folders).join(", ");
                Err(Error::file(
                    file,
                    format!(
                        "this file lists servers for several projects; run this command in one of \
                         them: {folders}"
                    ),
                ))
            }
        }
    }

    pub fn all_in(file: &Path, here: &Path) -> Result<Vec<Self>, Error> {
        let text = document::read(file)?;
        let document = Document::parse(file, &text)?;
        let path = PathBuf::from(disk::resolve(file)?);
        // By the name that the client opens, wherever a link there leads.
        let parent = file.parent().filter(|parent| !parent.as_os_str().is_empty());
        let folder = PathBuf::from(disk::resolve(parent.unwrap_or(here))?);
        let opened = folder.join(file.file_name().unwrap_or_default());
        let is_desktop = file.ends_with("claude_desktop_config.json");
        let user_wide = file.ends_with(".claude.json")
            || user_files().any(|known| disk::resolve(&known).is_ok_and(|known| path == known))
                && !opened.ends_with(".mcp.json");
        let (project, gateway_name) = match folder.parent() {
            _ if is_desktop => (here, "leastwise"),
            _ if user_wide => (here, USER_GATEWAY),
            Some(above) if folder.ends_with(".cursor") || folder.ends_with(".vscode") => {
                (above, "leastwise")
            }
            _ => (folder.as_path(), "leastwise"),
        };
        let list = |place: &[&str], project: &Path, gateway_name| Self {
            path: path.clone(),
            opened: opened.clone(),
            text: text.clone(),
            place: place.iter().map(|key| key.to_string()).collect(),
            servers: document.members(place),
            project: project.into(),
            gateway_name,
        };
        let mut lists = Vec::new();
        for (folder, _) in document.members(&["projects"]) {
            let place = ["projects", &folder, "mcpServers"];
            if !document.members(&place).is_empty() {
                let project = disk::resolve(Path::new(&folder)).unwrap_or(folder.clone());
                lists.push(list(&place, Path::new(&project), "leastwise-local"));
            }
        }
        lists.extend(PLACES.map(|place| list(place, project, gateway_name)));
        lists.retain(|list| !list.servers.is_empty());
        Ok(lists)
    }

    /// The servers that clients have beside this list, each group as a line of a report.
    pub fn neighbours(&self) -> Vec<String> {
        let same_file = Self::all_in(&self.path, &self.project).unwrap_or_default();
        let usual = Self::usual(false).unwrap_or_default().into_iter().flatten();
        let mut lines = Vec::new();
        for other in same_file.into_iter().chain(usual) {
            let direct = other.servers.iter().filter(|(_, entry)| !is_gateway(entry));
            let names = Vec::from_iter(direct.map(|(name, _)| quote(name))).join(", ");
            let line = format!("{names} in {other}");
            let is_this = other.path == self.path && other.place == self.place;
            if !is_this && !names.is_empty() && !lines.contains(&line) {
                lines.push(line);
            }
        }
        lines
    }

    pub fn is_user_wide(&self) -> bool {
        self.gateway_name == USER_GATEWAY
    }

    fn is_for_one_project(&self) -> bool {
        self.place.first().is_some_and(|key| key == "projects")
    }
}

impl std::fmt::Display for Config {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", self.path.display())?;
        match self.is_for_one_project() {
            true => write!(out, " (project {})", self.project.display()),
            false => Ok(()),
        }
    }
}

/// Whether an entry starts `leastwise mcp`.
pub fn is_gateway(entry: &Value) -> bool {
    let program = Path::new(entry.get("command").and_then(Value::as_str).unwrap_or_default());
    let is_ours = program.file_name().is_some_and(|name| name == "leastwise")
        || std::env::current_exe().is_ok_and(|own| own == program);
    is_ours && strings(entry.get("args")).iter().any(|word| word == "mcp")
}

pub fn strings(list: Option<&Value>) -> Vec<String> {
    let items = list.and_then(Value::as_array).into_iter().flatten();
    items.filter_map(Value::as_str).map(String::from).collect()
}

pub fn working_folder() -> Result<PathBuf, Error> {
    disk::resolve(Path::new(".")).map(PathBuf::from)
}

fn user_files() -> impl Iterator<Item = PathBuf> {
    let home = IN_HOME.iter().filter_map(|name| Some(dirs::home_dir()?.join(name)));
    home.chain(IN_SETTINGS.iter().filter_map(|name| Some(dirs::config_dir()?.join(name))))
}
