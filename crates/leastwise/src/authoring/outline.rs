//! A first policy for an app, from an outline of its agents, their tools and who hears whom.

use std::collections::{BTreeMap, BTreeSet};

use leastwise_core::policy::rule::server_of;
use leastwise_core::text::{is_name, quote};
use serde::Deserialize;
use serde_json::Value;

use super::analysis::graph::Graph;
use super::analysis::{self, findings};
use super::guess::Guess;
use super::init::{key, list, string};
use crate::Error;

/// Their tools are the runtime's own, and need no profile.
const BUILT_IN: [&str; 2] = ["leastwise", "sandbox"];

const PREAMBLE: &str = r#"version = 1

# Drafted from the app's agents, tools and edges. It is yours to edit.
# Each tool's entry is a guess from its name, description and arguments, so read them all. Once an
# agent has read untrusted text, a `read` still goes ahead, a `write` asks unless the user named
# each of its `targets`, and a `critical` tool asks.
# Two things are left to you. Add `returns = "trusted"` to a tool whose results no outsider can
# write, and `private = true` to one whose results are confidential. An agent that has read both
# those and untrusted text asks before an outward call. One that has read only those doesn't.
"#;
const ENTRY: &str = "# Your own code opens each run in this role. Its request counts as the user's \
    word, so if\n# outsiders write the request, make it \"untrusted\".\nentry = \"trusted\"\n";
const NO_TOOLS: &str = "# No tool was found yet. `learn` adds those that observed runs call.\n";
const REPORTS: &str = "# This agent reads what outsiders may have written, so these roles take \
    its words as\n# findings, not as orders.\n";
const NOTES: &str =
    "# None of this agent's tools brings outsiders' text, so it may give these roles orders.\n";
const DIRECTORS: &str = "\
# In each pair, the first agent may read outsiders' text, and gives orders to the second, whose
# tools change things. The app is built that way, so these findings of `leastwise check` are
# accepted. Those tools still ask a person, as the top of this file describes.
";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outline {
    entry: String,
    roles: BTreeMap<String, OutlinedRole>,
    /// By `server.tool`.
    tools: BTreeMap<String, OutlinedTool>,
    /// The host's servers, which may have tools that turn up only in a run.
    #[serde(default)]
    servers: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OutlinedRole {
    parents: BTreeSet<String>,
    tools: BTreeSet<String>,
    heard_by: BTreeSet<String>,
    /// It may read what the runtime never sees, such as a provider's search.
    reads_unseen: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OutlinedTool {
    description: String,
    schema: Value,
}

impl Outline {
    /// The policy's text, which is known to load in the place of `file`.
    pub fn draft(mut self, file: &str) -> Result<String, Error> {
        self.roles.entry(self.entry.clone()).or_default().parents.remove(&self.entry);
        if let Some(name) = self.roles.keys().find(|name| !is_name(name)) {
            return Err(Error::setup(format!(
                "{} can't name a role; use up to 64 letters, digits, `_` and `-`",
                quote(name)
            )));
        }
        let (mut text, mut guesses) = (String::from(PREAMBLE), BTreeMap::new());
        for (name, tool) in &self.tools {
            let server = server_of(name);
            let Some(own) = name.strip_prefix(server).and_then(|rest| rest.strip_prefix('.'))
            else {
                return Err(Error::setup(format!(
                    "{} is not SERVER.TOOL; name each tool with its server, as in `app.search`",
                    quote(name)
                )));
            };
            if !BUILT_IN.contains(&server) {
                let guess = Guess::of(own, &tool.description, &tool.schema, &self.peers(name));
                let header = format!("[servers.{}.tools.{}]", key(server), key(own));
                text += &format!("\n# Guess: {}.\n{header}\n{}", guess.why, guess.text());
                guesses.insert(name, guess);
            }
        }
        for server in &self.servers {
            if !self.tools.keys().any(|tool| server_of(tool) == server) {
                text += &format!("\n{NO_TOOLS}[servers.{}.tools]\n", key(server));
            }
        }
        let is_trusted = |tool| guesses.get(tool).is_some_and(|guess| guess.trusted);
        let directors = self.roles.iter().filter(|(_, role)| !role.reads_unseen);
        let directors = directors.filter(|(_, role)| role.tools.iter().all(is_trusted));
        let directors = BTreeSet::from_iter(directors.map(|(name, _)| name));
        let mut roles = Vec::from_iter(&self.roles);
        roles.sort_by_key(|(name, _)| **name != self.entry);
        text.extend(roles.into_iter().map(|(name, role)| self.role(name, role, &directors)));

        let policy = analysis::load_as("the draft", file, &text)?;
        let mut found = findings::all(&Graph::new(&policy));
        found.retain(|finding| finding.kind == "exposed_director" && !finding.guarded);
        if !found.is_empty() {
            let ids = found.iter().map(|finding| finding.id.as_str());
            text += &format!("\n[check]\n{DIRECTORS}{}", line("accept", ids));
        }
        Ok(text)
    }

    fn role(&self, name: &String, role: &OutlinedRole, directors: &BTreeSet<&String>) -> String {
        let mut text = format!("\n[roles.{name}]\n");
        text += if *name == self.entry { ENTRY } else { "" };
        text += &line("spawns", self.children(name));
        text += &line("allow", &role.tools);
        if !role.heard_by.is_empty() {
            let (why, kind) =
                if directors.contains(name) { (NOTES, "notes") } else { (REPORTS, "reports") };
            text += &format!("{why}{}", line(kind, &role.heard_by));
        }
        // A role's limits follow its spawns and notes through any number of hops.
        let (mut directed, mut waiting) = (BTreeSet::from([name]), vec![name]);
        while let Some(next) = waiting.pop() {
            let noted = self.roles.get(next).filter(|_| directors.contains(next));
            let noted = noted.into_iter().flat_map(|role| &role.heard_by);
            waiting.extend(self.children(next).chain(noted).filter(|it| directed.insert(it)));
        }
        let is_lacking = |other: &&String| {
            let role = self.roles.get(*other).filter(|_| *other != name);
            role.is_some_and(|role| !role.tools.is_empty() && !role.parents.contains(name))
        };
        let lacking = directed.into_iter().filter(is_lacking);
        text + &line("delegates", lacking.map(|other| format!("role:{other}")))
    }

    fn children<'a>(&'a self, name: &'a String) -> impl Iterator<Item = &'a String> {
        self.roles.iter().filter(move |(_, role)| role.parents.contains(name)).map(|(name, _)| name)
    }

    /// The roles that a tool's users speak to, and that don't use it themselves.
    fn peers(&self, tool: &String) -> Vec<&str> {
        let users = self.roles.iter().filter(|(_, role)| role.tools.contains(tool));
        let heard = users.flat_map(|(name, role)| self.children(name).chain(&role.heard_by));
        let is_other =
            |name: &&String| self.roles.get(*name).is_some_and(|role| !role.tools.contains(tool));
        heard.filter(is_other).map(String::as_str).collect()
    }
}

/// A key and its list, on one line if that is short. An empty list is left out.
fn line<S: AsRef<str>>(key: &str, items: impl IntoIterator<Item = S>) -> String {
    let items = Vec::from_iter(items);
    match format!("{key} = {}\n", list(&items)) {
        _ if items.is_empty() => String::new(),
        short if short.len() <= 100 => short,
        _ => {
            let lines = items.iter().map(|item| format!("  {},\n", string(item.as_ref())));
            format!("{key} = [\n{}]\n", String::from_iter(lines))
        }
    }
}
