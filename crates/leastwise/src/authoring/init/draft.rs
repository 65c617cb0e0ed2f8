//! The text of a first policy: its servers, and the rules from which a preset makes its roles.

use std::collections::BTreeSet;
use std::path::Path;

use leastwise_core::policy::Effect;
use leastwise_core::text::quote;

use super::preset::Preset;
use super::server::relative;
use super::survey::{Profile, Surveyed};
use super::{key, list, services, string, tracked, unique};

const HEAD: &str = "\
# Whatever this policy doesn't allow is denied. Relative paths start at its folder.
# A call that \"asks\" waits until a person approves it.
version = 1
";

/// Marks an entry that `leastwise profile` may replace.
pub const NOT_IN_PROFILE: &str = "# not in the profile";

const ENV_FILES: &str = ".env.*";
/// These are made to be shared, and hold no secret.
const SAMPLES: [&str; 4] = [".env.example", ".env.sample", ".env.template", ".env.dist"];

pub struct Draft<'a> {
    pub servers: &'a [Surveyed],
    pub project: &'a Path,
    /// The policy's folder.
    pub base: &'a Path,
    /// The client's file, which may hold secrets.
    pub config: Option<&'a Path>,
    /// The excepted files that git tracks, and that may hold a secret.
    pub(super) tracked: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(
        servers: &'a [Surveyed],
        project: &'a Path,
        base: &'a Path,
        config: Option<&'a Path>,
    ) -> Self {
        let draft = Self { servers, project, base, config, tracked: Vec::new() };
        Self { tracked: tracked::secrets(&draft), ..draft }
    }

    pub fn text(&self, preset: Preset) -> String {
        self.around("", preset.roles(self))
    }

    /// The servers' tables, between what follows the head and the roles.
    pub(super) fn around(&self, opening: &str, roles: String) -> String {
        let tables = self.servers.iter().zip(self.prefixes());
        let tables = tables.map(|(each, prefix)| self.table(each, &prefix));
        Vec::from_iter([format!("{HEAD}{opening}")].into_iter().chain(tables).chain([roles]))
            .join("\n")
    }

    /// For each server. The first to have a tool's name keeps it.
    pub fn prefixes(&self) -> Vec<String> {
        let mut taken = BTreeSet::new();
        let prefix = |each: &Surveyed| {
            let tools = || each.offered.iter().flatten().chain(each.described.keys());
            let is_free = |prefix: &str| tools().all(|t| !taken.contains(&format!("{prefix}{t}")));
            // Tools that nobody has seen could clash, and that would stop the gateway.
            let prefix = match is_free("") && (tools().next().is_some() || self.servers.len() == 1)
            {
                true => String::new(),
                false => unique(&each.server.name, |name| is_free(&format!("{name}_"))) + "_",
            };
            taken.extend(tools().map(|tool| format!("{prefix}{tool}")));
            prefix
        };
        self.servers.iter().map(prefix).collect()
    }

    fn table(&self, each: &Surveyed, prefix: &str) -> String {
        let server = &each.server;
        let mut text = String::new();
        if server.title != server.name {
            text += &format!("# The client calls it {}.\n", quote(&server.title));
        }
        text += &server.table(self.base, |name| format!("{{ env = {} }}", string(name)), |_| None);
        if let Some(profile) = each.profile {
            text += &format!("profile = \"{}\"\n", profile.name());
        }
        if each.profile == Some(Profile::Filesystem) && server.launcher.folders.is_empty() {
            text += &format!("roots = {}\n", list(self.spelt(each)));
        }
        text += &services::settings(self, each);
        if !prefix.is_empty() {
            text += &format!("prefix = {} # keeps its tools' names apart\n", string(prefix));
        }
        for tool in strange(each).filter(|tool| !each.described.contains_key(*tool)) {
            text += &format!("tools.{}.effect = \"critical\" {NOT_IN_PROFILE}\n", key(tool));
        }
        // Only a tainted agent is asked before it sends private data out.
        for (name, _) in each.described.iter().filter(|(_, tool)| tool.private && tool.trusted) {
            text += &format!(
                "tools.{name}.returns = \"untrusted\" # so that sending its result out asks\n"
            );
        }
        text
    }

    /// The folders that a server works in. A git server that names none follows the files.
    pub fn folders(&self, each: &Surveyed) -> Vec<String> {
        if !each.server.launcher.folders.is_empty() {
            return each.server.launcher.folders.clone();
        }
        let files = self.with(Profile::Filesystem).map(|files| &files.server.launcher);
        let served = files.filter(|files| !files.in_container).flat_map(|files| &files.folders);
        let beside = served.filter(|folder| {
            each.profile == Some(Profile::Git) && !Path::new(folder).starts_with(self.project)
        });
        [self.project.to_string_lossy().into_owned()].into_iter().chain(beside.cloned()).collect()
    }

    pub(super) fn spelt(&self, each: &Surveyed) -> Vec<String> {
        self.folders(each).iter().map(|folder| relative(folder, self.base)).collect()
    }

    pub(super) fn with(&self, profile: Profile) -> impl Iterator<Item = &Surveyed> {
        self.servers.iter().filter(move |each| each.profile == Some(profile))
    }

    /// A rule that holds these tools to some folders, by default the server's own.
    pub(super) fn within(&self, each: &Surveyed, tools: &str, under: Option<&str>) -> String {
        self.excepting(each, tools, under, None)
    }

    /// The same, with one more glob to except.
    pub(super) fn excepting(
        &self,
        each: &Surveyed,
        tools: &str,
        under: Option<&str>,
        more: Option<&str>,
    ) -> String {
        let under = match (under, self.spelt(each).as_slice()) {
            (Some(folder), _) => string(folder),
            (None, [folder]) => string(folder),
            (None, folders) => list(folders),
        };
        let (tool, except) = (named(each, tools), self.except(more));
        format!("{{ tool = {tool}, where.path = {{ under = {under}, except = {except} }} }}")
    }

    /// The servers whose tools take paths.
    fn with_paths(&self) -> impl Iterator<Item = &Surveyed> {
        self.servers.iter().filter(|each| has_paths(each))
    }

    /// What every rule and mount excepts: a file that one of them left in would be in reach.
    pub(super) fn except(&self, more: Option<&str>) -> String {
        let entries = self.private_files().into_iter().chain(more.map(String::from));
        let entries = entries.map(|glob| match glob.as_str() {
            ENV_FILES => format!("{{ glob = {}, but = {} }}", string(&glob), list(SAMPLES)),
            _ => string(&glob),
        });
        format!("[{}]", Vec::from_iter(entries).join(", "))
    }

    /// The globs of [`Self::except`], which here cover the samples too.
    pub(super) fn private_files(&self) -> Vec<String> {
        let folders = Vec::from_iter(self.with_paths().flat_map(|each| self.folders(each)));
        let is_served = |path: &&Path| {
            path.starts_with(self.project) || folders.iter().any(|folder| path.starts_with(folder))
        };
        let in_container = self.with_paths().any(|each| each.server.launcher.in_container);
        let literal = |path: &str| -> String {
            let escape =
                |c: char| if "*?[]{}".contains(c) { format!("[{c}]") } else { c.to_string() };
            path.chars().map(escape).collect()
        };
        let mut globs = vec![".env".to_owned(), ENV_FILES.to_owned()];
        let config = self.config.filter(|path| is_served(path) || in_container);
        globs.extend(config.and_then(Path::file_name).map(|name| literal(&name.to_string_lossy())));
        let home = dirs::home_dir().and_then(|home| home.canonicalize().ok());
        let home = home.as_deref().filter(is_served);
        globs.extend(home.map(|home| literal(&home.to_string_lossy()) + "/.*"));
        globs
    }

    /// Rules for the tools that no profile vouches for, to go in `ask`.
    pub(super) fn unknown(&self) -> Vec<String> {
        let rules = self.servers.iter().flat_map(|each| match each.profile {
            None if each.server.limits.bar_unnamed() => {
                let tools = known(each).into_iter().filter(|tool| each.server.limits.permits(tool));
                tools.map(|tool| named(each, &format!(".{tool}"))).collect()
            }
            None => vec![named(each, ".*")],
            Some(_) => strange(each)
                .filter(|tool| each.server.limits.permits(tool))
                .map(|tool| named(each, &format!(".{tool}")))
                .collect(),
        });
        rules.collect()
    }

    /// The tools that the client had turned off, to go in `deny`.
    pub(super) fn disabled(&self) -> Vec<String> {
        let rules = self.servers.iter().flat_map(|each| {
            let tools = known(each).into_iter().filter(|tool| !each.server.limits.permits(tool));
            tools.map(|tool| named(each, &format!(".{tool}")))
        });
        rules.collect()
    }

    /// The tools that the client had to ask about, to go in `ask`.
    pub(super) fn asked(&self) -> Vec<String> {
        let mut rules = Vec::new();
        for each in self.servers {
            let limits = &each.server.limits;
            // These ask anyway, and must go on asking once they have a profile.
            let unprofiled = known(each).into_iter().filter(|tool| {
                each.profile.is_none() || each.strange.iter().any(|other| other == tool)
            });
            let unprofiled = unprofiled.filter(|tool| limits.asks(tool) && limits.permits(tool));
            rules.extend(unprofiled.map(|tool| named(each, &format!(".{tool}"))));
            for (name, tool) in &each.described {
                if limits.asks(name) && limits.permits(name) && !each.strange.contains(name) {
                    rules.push(match has_paths(each) && tool.has_kind("path") {
                        true => self.within(each, &format!(".{name}"), None),
                        false => named(each, &format!(".{name}")),
                    });
                }
            }
        }
        rules
    }
}

pub(super) fn has_paths(each: &Surveyed) -> bool {
    matches!(each.profile, Some(Profile::Filesystem | Profile::Git))
}

/// Whether the client's limits leave any tool for a rule on this group. One with none doesn't load.
pub(super) fn has_any(each: &Surveyed, effect: Effect, unasked: bool) -> bool {
    let limits = &each.server.limits;
    each.described.iter().any(|(name, tool)| {
        tool.effect == Some(effect)
            && (tool.has_kind("path") || !has_paths(each))
            && limits.permits(name)
            && !(unasked && limits.asks(name))
            && !each.strange.contains(name)
    })
}

/// The tools of a server that a rule can name.
fn known(each: &Surveyed) -> BTreeSet<&str> {
    let unprofiled = each.server.limits.named().filter(|_| each.profile.is_none());
    let listed = each.offered.iter().flatten().chain(each.described.keys()).map(String::as_str);
    listed.chain(unprofiled).filter(|tool| !tool.contains('*')).collect()
}

/// A rule that is only a name, such as `git:read`.
pub(super) fn named(each: &Surveyed, tools: &str) -> String {
    string(&format!("{}{tools}", each.server.name))
}

/// Whether a rule can allow this tool by name: it is there, with no `ask` or `deny` to contradict
/// it.
pub(super) fn is_usable(each: &Surveyed, tool: &str) -> bool {
    each.offered.as_ref().is_none_or(|offered| offered.iter().any(|other| other == tool))
        && !each.strange.iter().any(|other| other == tool)
        && each.server.limits.permits(tool)
}

/// No rule can name a tool with a `*` in it, so such a one stays denied.
fn strange(each: &Surveyed) -> impl Iterator<Item = &String> {
    each.strange.iter().filter(|tool| !tool.contains('*'))
}
