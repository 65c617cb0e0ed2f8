//! What git would run in a repository. It is found by reading files, never by running git.

use std::collections::BTreeSet;
use std::path::Path;

use super::git_config::{self, ConfigLine};
use super::{Load, Scan, join, parent};
use crate::{Disk, FileKind, Variables};

const MAX_CONFIG_FILES: usize = 256;
const MAX_CONFIG_BYTES: usize = 4 << 20;

/// The hook that marks a tool as one that replaces the working tree's files.
pub const CHECKOUT_HOOK: &str = "post-checkout";

/// The last part of each setting's name whose value git runs as a command.
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "alternaterefscommand", "askpass", "clean", "cmd", "command", "defaultkeycommand", "difffilter",
    "driver", "editor", "external", "fsmonitor", "gitproxy", "helper", "pager", "process",
    "program", "receivepack", "smudge", "sshcommand", "textconv", "uploadpack",
];

/// The configuration that applies in every repository, for the user and for any server.
#[derive(Debug, Default)]
pub struct UserConfig {
    homes: BTreeSet<String>,
    files: BTreeSet<String>,
    settings: Vec<ConfigLine>,
}

impl UserConfig {
    /// Adds what git would read with these environment variables.
    pub(crate) fn add(&mut self, variables: &Variables, home: Option<&String>) {
        self.files.insert("/etc/gitconfig".into());
        if let Some(home) = variables.get("HOME").or(home) {
            self.files.extend([".gitconfig", ".config/git/config"].map(|name| join(home, name)));
            self.homes.insert(home.clone());
        }
        self.files.extend(variables.get("XDG_CONFIG_HOME").map(|it| join(it, "git/config")));
        let named = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"];
        self.files.extend(named.iter().filter_map(|name| variables.get(*name)).cloned());
        self.settings.extend(variables.iter().filter_map(|(name, key)| {
            let number = name.strip_prefix("GIT_CONFIG_KEY_")?;
            Some(ConfigLine::named(key, variables.get(&format!("GIT_CONFIG_VALUE_{number}"))?))
        }));
    }

    /// Where a path in a setting may lead. A relative one starts at `folder`.
    fn locate(&self, path: &str, folder: Option<&str>) -> Vec<String> {
        match path.strip_prefix('~').map(|rest| rest.split_once('/').unwrap_or_default().1) {
            Some(rest) => self.homes.iter().map(|home| join(home, rest)).collect(),
            None if path.starts_with('/') => vec![path.into()],
            None if path.is_empty() => Vec::new(),
            None => Vec::from_iter(folder.map(|folder| join(folder, path))),
        }
    }
}

/// Git and its libraries differ on which setting wins, so here every one of them counts.
#[derive(Debug)]
pub struct Repository {
    /// The git folder, and the one that it shares with other working trees.
    pub git_folders: Vec<String>,
    pub hook_folders: Vec<String>,
    /// All that it points at: those folders, its configuration, and what its settings run.
    pub loads: Vec<Load>,
    /// The configuration is past the limits, so it may point at anything.
    pub is_unreadable: bool,
    worktree: Option<String>,
    settings: Vec<ConfigLine>,
}

impl Repository {
    /// Reads the repository whose working tree this is. With none, reads what applies in all.
    pub fn read(worktree: Option<&str>, user: &UserConfig, disk: &dyn Disk) -> Self {
        let git_folders = worktree.map(|worktree| git_folders(worktree, disk)).unwrap_or_default();
        let mut repository = Self {
            hook_folders: git_folders.iter().map(|folder| join(folder, "hooks")).collect(),
            git_folders,
            loads: Vec::new(),
            is_unreadable: false,
            worktree: worktree.map(String::from),
            settings: user.settings.clone(),
        };
        let mut scan = Scan::new(disk);
        repository.git_folders.iter().for_each(|folder| scan.add(Load::Tree, folder));
        repository.read_settings(user, &mut scan, disk);
        for ConfigLine { section, key, value } in &repository.settings {
            match (section.as_str(), key.as_str()) {
                ("core", "hookspath") => {
                    repository.hook_folders.extend(user.locate(value, worktree));
                }
                ("core", "attributesfile") | ("init", "templatedir") => {
                    user.locate(value, worktree).iter().for_each(|it| scan.add(Load::Tree, it));
                }
                // The user runs an alias by choice, as they do a Makefile.
                ("alias", _) => {}
                (section, key) if section == "pager" || COMMANDS.contains(&key) => {
                    let line = value.trim_start_matches('!');
                    scan.shell_line(line, worktree.unwrap_or("/"), user.homes.first());
                }
                _ => {}
            }
        }
        for folder in &repository.hook_folders {
            let resolved = disk.resolve(folder).unwrap_or_else(|_| folder.clone());
            let holds_all = worktree.is_some_and(|it| Path::new(it).starts_with(&resolved));
            scan.add(if holds_all { Load::Programs } else { Load::Tree }, folder);
            for link in disk.entries(folder).iter().filter(|entry| entry.is_link) {
                scan.add(Load::File, &join(folder, &link.name));
            }
        }
        repository.loads = scan.finish();
        repository
    }

    fn read_settings(&mut self, user: &UserConfig, scan: &mut Scan, disk: &dyn Disk) {
        let included = |settings: &[ConfigLine], folder: Option<&str>| -> Vec<String> {
            let includes = |it: &&ConfigLine| it.section.starts_with("include") && it.key == "path";
            settings.iter().filter(includes).flat_map(|it| user.locate(&it.value, folder)).collect()
        };
        let mut waiting = included(&self.settings, None);
        waiting.extend(user.files.iter().cloned());
        for folder in &self.git_folders {
            waiting.extend(["config", "config.worktree"].map(|name| join(folder, name)));
        }
        let mut seen = BTreeSet::new();
        while let Some(file) = waiting.pop() {
            if !seen.insert(file.clone()) {
                continue;
            }
            scan.add(Load::File, &file);
            let text = disk.head(&file, MAX_CONFIG_BYTES).unwrap_or_default();
            if text.len() >= MAX_CONFIG_BYTES || seen.len() > MAX_CONFIG_FILES {
                self.is_unreadable = true;
                return;
            }
            let settings = git_config::parse(&text);
            waiting.extend(included(&settings, Some(parent(&file))));
            self.settings.extend(settings);
        }
    }

    /// Why a tool that calls these hooks would run the repository's code, if it would.
    pub fn runs(&self, hooks: &[String], disk: &dyn Disk) -> Option<String> {
        if self.is_unreadable && !hooks.is_empty() {
            return Some("the repository's settings are too large to search for hooks".into());
        }
        let is_live = |hook: &&String| {
            let is_there = |it: &String| disk.kind(&join(it, hook)) == Some(FileKind::Executable);
            let is_set = |it: &ConfigLine| it.section == "hook" && it.value == **hook;
            self.hook_folders.iter().any(is_there) || self.settings.iter().any(is_set)
        };
        if let Some(hook) = hooks.iter().find(is_live) {
            return Some(format!("it runs the repository's {hook} hook"));
        }
        (hooks.iter().any(|hook| hook == CHECKOUT_HOOK) && self.runs_from_worktree())
            .then(|| "the branch can bring its own hook, or another file that git runs".into())
    }

    fn runs_from_worktree(&self) -> bool {
        self.loads.iter().map(|load| Path::new(load.path())).any(|path| {
            self.worktree.as_ref().is_some_and(|worktree| path.starts_with(worktree))
                && !path.iter().any(|part| part == ".git")
                && !self.git_folders.iter().any(|folder| path.starts_with(folder))
        })
    }
}

/// The working trees that a path lies in, from the innermost.
pub fn worktrees<'a>(path: &'a str, disk: &'a dyn Disk) -> impl Iterator<Item = &'a str> {
    let folders = Path::new(path).ancestors().filter_map(Path::to_str);
    folders.filter(|folder| disk.kind(&join(folder, ".git")).is_some())
}

pub fn git_folders(worktree: &str, disk: &dyn Disk) -> Vec<String> {
    let line = |file: &str| Some(disk.head(file, 4096)?.trim_end_matches(['\r', '\n']).to_owned());
    let entry = join(worktree, ".git");
    let named = line(&entry).and_then(|line| Some(join(worktree, line.strip_prefix("gitdir: ")?)));
    let own = named.unwrap_or(entry);
    let shared = line(&join(&own, "commondir")).map(|path| join(&own, &path));
    [own].into_iter().chain(shared).map(|it| disk.resolve(&it).unwrap_or(it)).collect()
}
