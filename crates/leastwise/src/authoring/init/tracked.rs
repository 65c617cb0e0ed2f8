//! The excepted files that git tracks. No `except` keeps those out of a diff or an old commit.

use std::collections::BTreeSet;
use std::path::Path;

use leastwise_core::constraint::Constraint;
use leastwise_core::trust::runnable::is_harmless;
use serde_json::{Value, json};

use super::document::{self, Document};
use super::draft::Draft;
use super::secrecy::{holds_secret, is_secret_name};
use super::survey::Profile;
use super::variables::{Reference, without_references};
use crate::authoring::analysis::dangers::repositories::{tracked_files, worktrees};

/// The git tools that show what files hold.
pub const SHOWING: [&str; 4] = ["git_diff", "git_diff_staged", "git_diff_unstaged", "git_show"];

/// Those that may hold a secret. Teams commit the client's file, with only references in it.
pub fn secrets(draft: &Draft) -> Vec<String> {
    let mut folders =
        BTreeSet::from_iter(draft.with(Profile::Git).flat_map(|it| draft.folders(it)));
    folders.insert(draft.project.to_string_lossy().into_owned());
    let rule = json!({ "under": folders, "except": draft.private_files() });
    let rule = serde_json::from_value::<Constraint>(rule).ok();
    let worktrees = BTreeSet::from_iter(folders.iter().flat_map(|folder| worktrees(folder)));
    let files = worktrees.iter().flat_map(|worktree| tracked_files(worktree));
    let is_secret = |file: &String| {
        rule.as_ref().is_none_or(|rule| rule.excepts(file))
            && !file.rsplit('/').next().is_some_and(is_harmless)
            && (draft.config != Some(Path::new(file)) || has_secret(Path::new(file)))
    };
    files.filter(is_secret).collect()
}

fn has_secret(file: &Path) -> bool {
    let document = document::read(file).and_then(|text| Document::parse(file, &text));
    document.ok().is_none_or(|document| spells_secret("", &document.members::<&str>(&[]).into()))
}

/// Whether a value, under this key or after this option, is more than a reference to a secret.
fn spells_secret(label: &str, value: &Value) -> bool {
    match value {
        Value::Object(members) => members.iter().any(|(key, value)| spells_secret(key, value)),
        Value::Array(items) => {
            let options = items.iter().map(|item| item.as_str().filter(|it| it.starts_with('-')));
            let mut pairs = [None].into_iter().chain(options).zip(items);
            pairs.any(|(option, item)| spells_secret(option.unwrap_or_default(), item))
        }
        Value::String(text) => {
            let defaults = Reference::all(text).filter_map(|reference| match reference {
                Reference::Env { default, .. } => default,
                Reference::Input(_) => None,
            });
            let literal = without_references(text) + &String::from_iter(defaults);
            let literal = literal.trim_start_matches("Bearer").trim();
            is_secret_name(label) && !literal.is_empty() || holds_secret(literal)
        }
        _ => false,
    }
}
