//! One change to a client's file, and how to take it back from a file that has changed since.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::settings::{Format, Settings};
use crate::Error;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub file: PathBuf,
    change: Change,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Change {
    Set(Format, Vec<String>, Value),
    Append(Format, Vec<String>, Value),
    Line(String),
    Whole(String),
}

/// What an edit found in its place.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Before {
    value: Option<Value>,
    /// How many keys of the place were there.
    depth: usize,
}

/// A file of settings, from which edits are made.
pub struct File(pub PathBuf, pub Format);

impl File {
    /// Gives the member at a place this value.
    pub fn set(&self, place: &[&str], value: Value) -> Edit {
        Edit { file: self.0.clone(), change: Change::Set(self.1, owned(place), value) }
    }

    /// Adds an item to the list at a place, after the user's own.
    pub fn append(&self, place: &[&str], item: Value) -> Edit {
        Edit { file: self.0.clone(), change: Change::Append(self.1, owned(place), item) }
    }
}

impl Edit {
    /// A file that is all ours.
    pub fn whole(file: PathBuf, text: String) -> Self {
        Self { file, change: Change::Whole(text) }
    }

    pub(super) fn line(file: PathBuf, line: String) -> Self {
        Self { file, change: Change::Line(line) }
    }

    pub(super) fn apply(&self, text: &str) -> Result<(String, Before), Error> {
        let (format, place, value) = match &self.change {
            Change::Set(format, place, value) | Change::Append(format, place, value) => {
                (*format, place, value)
            }
            Change::Line(line) => {
                let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
                return Ok((format!("{text}{gap}{line}\n"), Before::default()));
            }
            Change::Whole(ours) if text.is_empty() => return Ok((ours.clone(), Before::default())),
            Change::Whole(_) => {
                return Err(Error::file(
                    &self.file,
                    "`init` needs to create this file, but it exists; move it away",
                ));
            }
        };
        format.check(&self.file, text)?;
        let mut settings = Settings::parse(&self.file, text, format)?;
        let found = (1..=place.len()).map_while(|depth| settings.get(place.get(..depth)?));
        let mut found = Vec::from_iter(found);
        let depth = found.len();
        let mut before = Before { value: found.pop_if(|_| depth == place.len()), depth };
        if let Some(at) = found.iter().position(|value| !value.is_object()) {
            return Err(misshapen(&self.file, place.get(..=at).unwrap_or(place), "an object"));
        }
        match (&self.change, before.value.take()) {
            (Change::Set(..), old) => {
                before.value = old;
                settings.set(place, Some(value));
            }
            (_, None | Some(Value::Array(_))) => settings.push(place, value),
            _ => return Err(misshapen(&self.file, place, "a list")),
        }
        Ok((settings.text(), before))
    }

    pub(super) fn revert(&self, text: &str, before: &Before) -> Result<String, Error> {
        let (format, place) = match &self.change {
            Change::Set(format, place, _) | Change::Append(format, place, _) => (*format, place),
            Change::Line(line) => {
                let mut lines = Vec::from_iter(text.split_inclusive('\n'));
                if let Some(at) = lines.iter().rposition(|each| each.trim_end() == line) {
                    lines.remove(at);
                }
                return Ok(lines.concat());
            }
            Change::Whole(_) => return Ok(String::new()),
        };
        let mut settings = Settings::parse(&self.file, text, format)?;
        match &self.change {
            Change::Append(.., item) => settings.pull(place, item),
            _ if settings.get(place).is_some() => settings.set(place, before.value.as_ref()),
            _ => {}
        }
        for made in (before.depth + 1..=place.len()).rev().filter_map(|depth| place.get(..depth)) {
            if settings.get(made).is_some_and(|value| is_empty(&value)) {
                settings.set(made, None);
            }
        }
        Ok(settings.text())
    }

    /// Whether the client finds this edit in a text. An error if it can't read that.
    pub(super) fn is_in(&self, text: &str) -> Result<bool, Error> {
        let at = |format: &Format, place: &[String]| {
            format.check(&self.file, text)?;
            Ok::<_, Error>(Settings::parse(&self.file, text, *format)?.get(place))
        };
        Ok(match &self.change {
            Change::Set(format, place, ours) => at(format, place)?.is_some_and(|it| has(&it, ours)),
            Change::Append(format, place, item) => at(format, place)?
                .is_some_and(|it| it.as_array().is_some_and(|it| it.contains(item))),
            Change::Line(line) => text.lines().any(|each| each == line),
            Change::Whole(ours) => text == ours,
        })
    }
}

/// A client may add members to an entry, and a user may renew a token in its environment.
fn has(value: &Value, ours: &Value) -> bool {
    let Some(members) = ours.as_object() else { return value == ours };
    let mut fixed = members.iter().filter(|(key, _)| !key.starts_with("env"));
    fixed.all(|(key, ours)| value.get(key) == Some(ours))
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(|it| it.is_empty()) || value.as_array().is_some_and(Vec::is_empty)
}

fn misshapen(file: &Path, place: &[String], shape: &str) -> Error {
    Error::file(file, format!("its `{}` is not {shape}", place.join(".")))
}

fn owned(place: &[&str]) -> Vec<String> {
    place.iter().map(|key| key.to_string()).collect()
}
