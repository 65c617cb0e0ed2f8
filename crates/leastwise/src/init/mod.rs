//! From an MCP client's configuration to a policy, and from there to a guarded client.

pub mod client;
pub mod document;
pub mod draft;
mod launcher;
pub mod preset;
pub mod report;
mod secrecy;
pub mod server;
pub mod survey;
mod variables;
pub mod wrap;

use leastwise_core::policy::Policy;
use leastwise_core::text::printable;
use serde_json::Value;

use crate::analysis::findings;
use crate::analysis::graph::Graph;

/// The `check` table of a draft. Daily work needs the tools that take whole folders, so it accepts
/// those findings and says what that leaves open. Any other finding stands.
pub fn accepted(draft: &Policy) -> String {
    let found = findings::all(&Graph::new(draft));
    let recursive = found.iter().filter(|finding| finding.kind == "recursive_except");
    match String::from_iter(recursive.map(|finding| format!("  {},\n", string(&finding.id)))) {
        ids if ids.is_empty() => ids,
        ids => format!(
            "
# `except` stops a call that names a file. These tools take whole folders, so they can still list
# or move such files, and git shows those that it tracks or can stage. To stop one, `deny` it.
[check]
accept = [\n{ids}]
"
        ),
    }
}

/// The first of `name`, `name_2`, `name_3`… that is free.
fn unique(name: &str, mut is_free: impl FnMut(&str) -> bool) -> String {
    let numbered = (2u32..).map(|number| format!("{name}_{number}"));
    [name.to_owned()].into_iter().chain(numbered).find(|name| is_free(name)).unwrap_or_default()
}

/// A string in TOML.
fn string(text: &str) -> String {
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
fn list<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| string(item.as_ref()))).join(", "))
}

/// A key in TOML.
fn key(name: &str) -> String {
    if leastwise_core::text::is_name(name) { name.into() } else { string(name) }
}

fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "@%+=:,./_-".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
