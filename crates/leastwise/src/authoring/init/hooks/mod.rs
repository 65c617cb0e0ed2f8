//! Installing hooks and the gateway in a coding client. Each client's file says what goes where.

mod claude;
mod codex;
mod edit;
mod gemini;
mod git;
pub mod installed;
mod opencode;
pub mod policy;
mod settings;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use self::edit::Edit;
use self::installed::Installed;
use self::settings::{Format, Settings};
use super::restrictions::Restrictions;
use super::shell_word;
use crate::Error;

/// The gateway's name among a client's servers. The hooks know its tools by it.
const GATEWAY: &str = "leastwise";
/// A call may wait for as long as a person watches, and some clients run it if its hook times out.
const TIMEOUT_SECONDS: u64 = 86_400;

pub const INSTALLERS: [&dyn Installer; 4] =
    [&claude::Claude, &codex::Codex, &gemini::Gemini, &opencode::Opencode];

pub trait Installer: Sync {
    /// As on the command line, and as its profile is called.
    fn name(&self) -> &'static str;

    /// As people call it.
    fn title(&self) -> &'static str;

    fn program(&self) -> &'static str {
        self.name()
    }

    /// The types of its subagents that are meant only to read.
    fn explorers(&self) -> &'static [&'static str];

    /// Tools that a first policy allows, beyond the files, the shell, fetching and housekeeping.
    fn also_allowed(&self) -> &'static [&'static str] {
        &[]
    }

    /// The MCP servers that it starts in this project.
    fn servers(&self, site: &Site) -> Result<Servers, Error>;

    /// What installs the hooks and the gateway, and turns off the servers that the gateway took.
    fn edits(&self, site: &Site, guard: &Guard) -> Result<Vec<Edit>, Error>;

    /// The event that its hook gets before a call that writes this file.
    fn write_event(&self, site: &Site, file: &Path) -> Value;

    /// What the user must know or do, after `init`.
    fn notes(&self, _site: &Site) -> Vec<String> {
        Vec::new()
    }

    /// What keeps installed hooks from firing, each with how to mend it.
    fn obstacles(&self, _site: &Site) -> Result<Vec<(String, String)>, Error> {
        Ok(Vec::new())
    }
}

/// Where a client is being set up.
pub struct Site<'a> {
    pub project: PathBuf,
    pub home: PathBuf,
    installed: &'a Installed,
}

#[derive(Default)]
pub struct Servers {
    /// By name, each in the form of an entry of `.mcp.json`.
    pub entries: Map<String, Value>,
    pub restrictions: Restrictions,
}

/// What a client is to start. It does so from anywhere, and with few variables.
pub struct Guard {
    /// This program, by its whole path.
    pub program: String,
    /// The first words of a command that a hook has admitted, for a rule of the client's.
    pub shell_start: [String; 4],
    pub hook_args: Vec<String>,
    pub gateway_args: Vec<String>,
    /// What the servers need of the gateway's environment.
    pub env: BTreeMap<String, String>,
    /// The client's names for the servers that are now behind the gateway.
    pub taken: Vec<String>,
}

impl Guard {
    pub fn hook_words(&self) -> Vec<String> {
        [self.program.clone()].into_iter().chain(self.hook_args.clone()).collect()
    }

    /// For a POSIX shell.
    fn hook_line(&self) -> String {
        Vec::from_iter(self.hook_words().iter().map(|word| shell_word(word))).join(" ")
    }
}

impl<'a> Site<'a> {
    pub fn new(project: PathBuf, installed: &'a Installed) -> Result<Self, Error> {
        let home = dirs::home_dir()
            .ok_or_else(|| Error::setup("can't find your home folder; set HOME"))?;
        Ok(Self { project, home, installed })
    }

    /// A file's text as it would be without our edits. None if it would not exist.
    fn text(&self, file: &Path) -> Result<Option<String>, Error> {
        self.installed.without_edits(file)
    }

    /// The value at a place in a JSON or TOML file, without our edits. Null if there is none.
    fn value(&self, file: &Path, place: &[&str]) -> Result<Value, Error> {
        let format = match file.extension().is_some_and(|end| end == "toml") {
            true => Format::Toml,
            false => Format::LooseJson,
        };
        let text = self.text(file)?.unwrap_or_default();
        Ok(Settings::parse(file, &text, format)?.get(place).unwrap_or_default())
    }

    /// The members at one place in each of these files. A later file's replace an earlier one's.
    fn members(&self, files: &[PathBuf], place: &[&str]) -> Result<Map<String, Value>, Error> {
        let mut members = Map::new();
        for file in files {
            members.extend(self.value(file, place)?.as_object().cloned().unwrap_or_default());
        }
        Ok(members)
    }

    /// No edit may go to such a file.
    fn is_committed(&self, file: &Path) -> bool {
        git::is_committed(&self.project, file)
    }

    /// The folder that a variable names, or else this one in the home folder.
    fn folder(&self, variable: &str, in_home: &str) -> PathBuf {
        let named = std::env::var_os(variable).filter(|folder| !folder.is_empty());
        named.map_or_else(|| self.home.join(in_home), PathBuf::from)
    }

    /// An error unless the client is on the PATH, or where its own installer puts it.
    pub fn find(&self, client: &dyn Installer) -> Result<(), Error> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let own = [".local/bin", ".claude/local", ".opencode/bin"].map(|it| self.home.join(it));
        let has_it = |folder: PathBuf| {
            let about = folder.join(client.program()).metadata();
            about.is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        match std::env::split_paths(&path).chain(own).any(has_it) {
            true => Ok(()),
            false => Err(Error::setup(format!(
                "found no {}: `{}` is not on the PATH; install it, and run this again",
                client.title(),
                client.program()
            ))),
        }
    }
}

pub fn installer(name: &str) -> Result<&'static dyn Installer, Error> {
    let found = INSTALLERS.into_iter().find(|it| it.name() == name);
    found.ok_or_else(|| Error::setup(format!("can't set up the client {name}")))
}
