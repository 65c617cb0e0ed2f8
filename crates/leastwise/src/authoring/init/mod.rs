//! From an MCP client's configuration to a policy, and from there to a guarded client.

pub mod client;
pub mod document;
pub mod draft;
pub mod framework;
pub mod hooks;
mod launcher;
mod limits;
pub mod preset;
pub mod report;
pub mod restrictions;
mod secrecy;
pub mod server;
mod services;
pub mod survey;
mod tracked;
pub(super) mod variables;
pub mod workdir;
pub mod wrap;

use std::path::PathBuf;

use leastwise_core::policy::Policy;
use leastwise_core::text::printable;
use serde_json::Value;

use super::analysis::findings;
use super::analysis::graph::Graph;
use crate::Error;

/// The kinds of finding that a draft accepts, each with why it is harmless there.
const HARMLESS: [(&str, &str); 2] = [
    (
        "recursive_except",
        "These tools take whole folders. They show only the name of an untracked file in `except`.",
    ),
    (
        "tracked_except",
        "The files in `except` that git tracks held no secret, or the tools that show them ask.",
    ),
];

/// The `check` table of a draft. Any other finding stands.
pub fn accepted(draft: &Policy) -> String {
    let found = findings::all(&Graph::new(draft));
    let groups = HARMLESS.map(|(kind, why)| {
        let ids = found.iter().filter(|finding| finding.kind == kind);
        (why, Vec::from_iter(ids.map(|finding| string(&finding.id))))
    });
    match preset::rules("accept", groups) {
        list if list.is_empty() => list,
        list => format!("\n[check]\n{list}"),
    }
}

/// The first of `name`, `name_2`, `name_3`… that is free.
fn unique(name: &str, mut is_free: impl FnMut(&str) -> bool) -> String {
    let numbered = (2u32..).map(|number| format!("{name}_{number}"));
    [name.to_owned()].into_iter().chain(numbered).find(|name| is_free(name)).unwrap_or_default()
}

/// A string in TOML.
pub(super) fn string(text: &str) -> String {
    // JSON's escapes are TOML's too, except for surrogate pairs.
    let visible = |c: char| match String::from(c) {
        plain if printable(&plain) == plain => plain,
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    match text.contains('"') && !text.contains('\'') && printable(text) == text {
        true => format!("'{text}'"),
        false => Value::from(text).to_string().chars().map(visible).collect(),
    }
}

/// A list of strings in TOML.
pub(super) fn list<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| string(item.as_ref()))).join(", "))
}

/// A key in TOML.
pub(super) fn key(name: &str) -> String {
    if leastwise_core::text::is_name(name) { name.into() } else { string(name) }
}

pub fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "@%+=:,./_-".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

pub fn own_program() -> Result<PathBuf, Error> {
    std::env::current_exe()
        .map_err(|error| Error::setup(format!("can't find this program's path: {error}")))
}
