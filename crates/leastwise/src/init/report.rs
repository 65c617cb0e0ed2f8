//! What `init` tells the user: what is guarded, what isn't, and what to do next.

use std::path::Path;

use leastwise_core::text::quote;

use super::client::Config;
use super::draft::Draft;
use super::server::{Left, Server};
use super::survey::{Profile, Surveyed};
use super::variables::{self, Reference};
use crate::redact::MIN_SECRET_BYTES;

/// One line for each server of a new policy.
pub fn servers(draft: &Draft) -> Vec<String> {
    let width = draft.servers.iter().map(|each| each.server.name.len()).max().unwrap_or(0);
    let line = |(each, prefix): (&Surveyed, String)| {
        let mut parts = vec![match &each.offered {
            Some(tools) if tools.len() == 1 => "1 tool".into(),
            Some(tools) => format!("{} tools", tools.len()),
            None => "not asked for its tools".into(),
        }];
        parts.push(match each.profile {
            Some(profile) => format!("profile {}", profile.name()),
            None => "no profile, so every call asks".into(),
        });
        if matches!(each.profile, Some(Profile::Filesystem | Profile::Git)) {
            parts.push(format!("in {}", draft.folders(each).join(" and ")));
        }
        if !each.strange.is_empty() {
            parts.push(format!("{} unknown to it and so asking", each.strange.len()));
        }
        if !prefix.is_empty() {
            parts.push(format!("shown as {prefix}*"));
        }
        format!("  {:width$}  {}", each.server.name, parts.join(", "))
    };
    draft.servers.iter().zip(draft.prefixes()).map(line).collect()
}

/// The gaps that come with these servers' profiles.
pub fn gaps(draft: &Draft) -> Vec<String> {
    let mut gaps = Vec::new();
    for each in draft.servers {
        let name = quote(&each.server.name);
        if each.profile == Some(Profile::Git) {
            gaps.push(format!("Secrets that git tracks or can stage: {name} shows them in diffs."));
        }
        if each.profile == Some(Profile::Filesystem) {
            gaps.push(format!("The names of excepted files such as .env: {name} lists them."));
        }
        let has_paths = matches!(each.profile, Some(Profile::Filesystem | Profile::Git));
        if has_paths && each.server.launcher.in_container {
            gaps.push(format!("Links in the container of {name}: Leastwise sees only this disk."));
        }
    }
    gaps
}

/// The gaps in how a server's values reach it.
pub fn unredacted(server: &Server) -> Vec<String> {
    let line = |(name, value): (&String, &String)| {
        let is_short = variables::expand(value).is_ok_and(|text| text.len() < MIN_SECRET_BYTES);
        match (server.secrets().any(|secret| secret == name), is_short) {
            (true, false) => None,
            (true, true) => {
                Some(format!("{name} is under 6 bytes long, too short to be redacted."))
            }
            (false, _) => {
                Some(format!("{name} is in `pass_env`, so it isn't redacted as a secret."))
            }
        }
    };
    server.variables.iter().filter_map(line).collect()
}

pub fn unprotected(config: Option<&Config>, left: &[Left], gaps: Vec<String>) -> Vec<String> {
    let always = [
        "The client's own tools, such as its shell, its file edits and its web access. They don't \
         pass through Leastwise, and a shell can undo all of this. Limit them in the client.",
        "The servers' own code, which runs with your rights until you give it a `sandbox` table.",
    ];
    let left =
        left.iter().map(|Left { title, why }| format!("The server {}: {why}.", quote(title)));
    let others = config.map(Config::neighbours).unwrap_or_default();
    let others = others.into_iter().map(|servers| format!("Other servers: {servers}."));
    let all = left.chain(others).chain(always.map(String::from)).chain(gaps);
    ["".into(), "Not protected:".into()]
        .into_iter()
        .chain(all.map(|gap| format!("  - {gap}")))
        .collect()
}

/// The variables that a policy needs and that the user's environment doesn't have already.
pub fn variables_to_set<'a>(servers: impl Iterator<Item = &'a Server>) -> Vec<&'a str> {
    let is_the_users = |name: &str, value| matches!(Reference::alone(value), Some(Reference::Env { name: own, default: None }) if own == name);
    let all = servers.flat_map(|server| &server.variables);
    let mut names: Vec<_> = all
        .filter(|(name, value)| !is_the_users(name, value))
        .map(|(name, _)| name.as_str())
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// A path as a word of a command that the user can paste.
pub fn pasted(path: &Path) -> String {
    super::shell_word(&path.to_string_lossy())
}
