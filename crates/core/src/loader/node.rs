//! Reading a document while keeping track of where each value stands.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use toml::de::{DeTable, DeValue};

use crate::constraint::selector::Selector;
use crate::policy::{Location, Problem};
use crate::text::{is_name, quote, suggest};

const MAX_BYTES: usize = 8 << 20;

pub(super) struct Document {
    file: String,
    value: Value,
    lines: HashMap<String, usize>,
}

impl Document {
    pub fn from_toml(file: &str, text: &str) -> Result<Self, Problem> {
        let breaks: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let line_at = |offset: usize| breaks.partition_point(|end| *end < offset) + 1;
        let at = |offset| Location { file: file.into(), line: Some(line_at(offset)) };
        if text.len() > MAX_BYTES {
            return Err(at(0).problem(
                "the file is larger than 8 MiB",
                "shorten it: name tools by group, as in \"git:read\", and move tool descriptions \
                 to a `profile` file",
            ));
        }
        let invalid = |error: toml::de::Error| {
            let location = at(error.span().map_or(0, |span| span.start));
            let odd = error
                .span()
                .and_then(|span| text.get(span)?.chars().find(|c| !c.is_ascii() || *c == '\r'));
            let help = odd.map_or("mend the syntax on this line".into(), |c| {
                format!(
                    "replace the character U+{:04X}, which TOML doesn't take here",
                    u32::from(c)
                )
            });
            location.problem(format!("invalid TOML: {}", error.message()), help)
        };
        let table = DeValue::Table(DeTable::parse(text).map_err(invalid)?.into_inner());
        let mut lines = HashMap::from([(String::new(), 1)]);
        index_lines(&table, "", &line_at, &mut lines);
        Ok(Self { file: file.into(), value: toml::from_str(text).map_err(invalid)?, lines })
    }

    pub fn from_json(name: &str, value: Value) -> Self {
        Self { file: name.into(), value, lines: HashMap::new() }
    }

    pub fn root(&self) -> Node<'_> {
        Node { value: &self.value, path: String::new(), document: self }
    }
}

fn index_lines(
    value: &DeValue,
    path: &str,
    line_at: &impl Fn(usize) -> usize,
    lines: &mut HashMap<String, usize>,
) {
    let mut enter = |path: String, start: usize, value: &DeValue| {
        index_lines(value, &path, line_at, lines);
        lines.insert(path, line_at(start));
    };
    match value {
        DeValue::Table(table) => table.iter().for_each(|(key, value)| {
            enter(format!("{path}.{}", key.get_ref()), key.span().start, value.get_ref());
        }),
        DeValue::Array(items) => items.iter().enumerate().for_each(|(index, item)| {
            enter(format!("{path}[{index}]"), item.span().start, item.get_ref());
        }),
        _ => {}
    }
}

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub value: &'a Value,
    path: String,
    document: &'a Document,
}

impl<'a> Node<'a> {
    pub fn location(&self) -> Location {
        match self.document.lines.get(&self.path) {
            Some(line) => Location { file: self.document.file.clone(), line: Some(*line) },
            None => Location { file: format!("{}{}", self.document.file, self.path), line: None },
        }
    }

    pub fn problem(&self, message: impl AsRef<str>, help: impl AsRef<str>) -> Problem {
        self.location().problem(message, help)
    }

    pub fn expected(&self, what: &str, example: &str) -> Problem {
        let name = quote(self.path.trim_start_matches('.'));
        let name = if self.path.is_empty() { "this" } else { &name };
        self.problem(format!("{name} must be {what}"), format!("for example: {example}"))
    }

    /// Checks that this is a table with no keys but these.
    pub fn table(&self, keys: &[&str]) -> Result<(), Problem> {
        match self.entries()?.into_iter().find(|(key, _)| !keys.contains(key)) {
            Some((key, node)) => {
                Err(node.problem(format!("unknown key {}", quote(key)), suggest(key, keys)))
            }
            None => Ok(()),
        }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        let value = self.value.get(key)?;
        Some(Self { value, path: format!("{}.{key}", self.path), document: self.document })
    }

    /// Reads a key that may be absent.
    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Self) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn require(&self, key: &str, example: &str) -> Result<Self, Problem> {
        self.get(key).ok_or_else(|| {
            self.problem(format!("`{key}` is missing"), format!("add {key} = {example}"))
        })
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, Problem> {
        let table = self
            .value
            .as_object()
            .ok_or_else(|| self.expected("a table", "{ key = \"value\" }"))?;
        Ok(table.keys().filter_map(|key| Some((key.as_str(), self.get(key)?))).collect())
    }

    /// The entries of the table at `key`, which may be absent.
    pub fn entries_at(&self, key: &str) -> Result<Vec<(&'a str, Self)>, Problem> {
        Ok(self.read(key, Self::entries)?.unwrap_or_default())
    }

    /// As [`Self::entries_at`], where each key names something.
    pub fn named_at(&self, key: &str) -> Result<Vec<(&'a str, Self)>, Problem> {
        let entries = self.entries_at(key)?;
        match entries.iter().find(|(name, _)| !is_name(name)) {
            Some((name, node)) => Err(node.problem(
                format!("{} is not a valid name", quote(name)),
                "use up to 64 letters, digits, `_` and `-`",
            )),
            None => Ok(entries),
        }
    }

    pub fn list(&self) -> Result<Vec<Self>, Problem> {
        let items =
            self.value.as_array().ok_or_else(|| self.expected("a list", "[\"one\", \"two\"]"))?;
        let node = |(index, value)| Self {
            value,
            path: format!("{}[{index}]", self.path),
            document: self.document,
        };
        Ok(items.iter().enumerate().map(node).collect())
    }

    /// Reads each item of the list at `key`, which may be absent.
    pub fn each<T>(
        &self,
        key: &str,
        read: impl FnMut(&Self) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        self.read(key, Self::list)?.unwrap_or_default().iter().map(read).collect()
    }

    /// Reads a value that may also be given as a list of them.
    pub fn one_or_more<T>(
        &self,
        read: impl FnMut(&Self) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        self.list().unwrap_or_else(|_| vec![self.clone()]).iter().map(read).collect()
    }

    pub fn str(&self) -> Result<&'a str, Problem> {
        self.value.as_str().ok_or_else(|| self.expected("a string", "\"text\""))
    }

    pub fn string(&self) -> Result<String, Problem> {
        self.str().map(String::from)
    }

    pub fn flag(&self) -> Result<bool, Problem> {
        self.value.as_bool().ok_or_else(|| self.expected("a boolean", "true"))
    }

    pub fn count(&self) -> Result<u64, Problem> {
        self.value.as_u64().ok_or_else(|| self.expected("a whole number, not negative", "3"))
    }

    pub fn duration(&self) -> Result<Duration, Problem> {
        let duration = self.value.as_str().and_then(super::parse_duration);
        duration
            .ok_or_else(|| self.expected("a duration above zero and within ten years", "\"30m\""))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Problem> {
        let given = crate::json::as_text(self.value);
        let chosen = choices.iter().find(|(name, _)| *name == given).map(|(_, value)| *value);
        let names = choices.iter().map(|(name, _)| name);
        chosen.ok_or_else(|| {
            self.problem(format!("unknown value {}", quote(&given)), suggest(&given, names))
        })
    }

    /// Reads `text`, which is this node's key or value, as a selector.
    pub fn selector(&self, text: &str) -> Result<Selector, Problem> {
        Selector::try_from(text.to_owned()).map_err(|help| {
            self.problem(
                format!("{} is not a selector (the path to an argument or field)", quote(text)),
                help,
            )
        })
    }
}
