//! A client's settings in JSON or TOML, edited so that all else in the file stays as it is.

use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table};

use crate::Error;
use crate::authoring::init::document::Document;

/// What the client can read. It may skip a file with anything more in it, and our hooks with it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Json,
    JsonWithComments,
    /// With comments, commas at the ends of lists, and a byte order mark.
    LooseJson,
    Toml,
}

pub enum Settings {
    Json(Document),
    Toml { document: DocumentMut, bom: bool, crlf: bool },
}

const BOM: &str = "\u{feff}";

impl Format {
    /// Refuses JSON that we could read and the client can't.
    pub fn check(self, file: &Path, text: &str) -> Result<(), Error> {
        if matches!(self, Self::LooseJson | Self::Toml) || text.trim().is_empty() {
            return Ok(());
        }
        let document = Document::parse(file, text)?;
        let cause = match () {
            () if text.starts_with(BOM) => "a byte order mark (BOM)",
            () if document.has_trailing_comma() => "a comma after a last item",
            () if self == Self::Json && serde_json::from_str::<IgnoredAny>(text).is_err() => {
                "a comment"
            }
            () => return Ok(()),
        };
        let help = format!(
            "this file has {cause}, which may make the client ignore the file; take that out"
        );
        Err(Error::file(file, help))
    }
}

impl Settings {
    pub fn parse(file: &Path, text: &str, format: Format) -> Result<Self, Error> {
        if format != Format::Toml {
            let text = if text.trim().is_empty() { "{}\n" } else { text };
            let settings = Self::Json(Document::parse(file, text)?);
            return match settings.get::<&str>(&[]) {
                Some(Value::Object(_)) => Ok(settings),
                _ => Err(Error::file(file, "this file is not a JSON object")),
            };
        }
        let invalid = |error: toml_edit::TomlError| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            Error::file(file, format!("invalid TOML on line {line}: {}", error.message()))
        };
        let document = text.trim_start_matches(BOM).parse().map_err(invalid)?;
        Ok(Self::Toml { document, bom: text.starts_with(BOM), crlf: text.contains("\r\n") })
    }

    pub fn get<S: AsRef<str>>(&self, place: &[S]) -> Option<Value> {
        match self {
            Self::Json(document) => document.value(place),
            Self::Toml { document, .. } => {
                place.iter().try_fold(document.as_item(), |it, key| it.get(key.as_ref())).map(json)
            }
        }
    }

    /// With no value, removes the member. Each key but the last must hold an object, or nothing.
    pub fn set(&mut self, place: &[String], value: Option<&Value>) {
        let Some((name, above)) = place.split_last() else { return };
        match (self, value) {
            (Self::Json(document), Some(value)) => document.set(above, name, value),
            (Self::Json(document), None) => document.remove(above, name),
            (Self::Toml { document, .. }, value) => {
                let Some(table) = made(document, above).and_then(Item::as_table_like_mut) else {
                    return;
                };
                match value.map(toml) {
                    Some(toml_edit::Value::InlineTable(members)) if above.len() < 2 => {
                        table.insert(name, Item::Table(members.into_table()))
                    }
                    Some(value) => table.insert(name, value.into()),
                    None => table.remove(name),
                };
            }
        }
    }

    /// Adds an item to the list at a place, which is made if it isn't there.
    pub fn push(&mut self, place: &[String], item: &Value) {
        if self.get(place).is_none() {
            return self.set(place, Some(&Value::Array(vec![item.clone()])));
        }
        match self {
            Self::Json(document) => document.push(place, item),
            Self::Toml { document, .. } => match (made(document, place), toml(item)) {
                (Some(Item::ArrayOfTables(list)), toml_edit::Value::InlineTable(members)) => {
                    list.push(members.into_table());
                }
                (Some(Item::Value(toml_edit::Value::Array(list))), item) => list.push(item),
                _ => {}
            },
        }
    }

    /// Removes an item from the list at a place.
    pub fn pull(&mut self, place: &[String], item: &Value) {
        let at = |list: Value| list.as_array()?.iter().rposition(|each| each == item);
        let Some(at) = self.get(place).and_then(at) else { return };
        match self {
            Self::Json(document) => document.pull(place, at),
            Self::Toml { document, .. } => match made(document, place) {
                Some(Item::ArrayOfTables(list)) => drop(list.remove(at)),
                Some(Item::Value(toml_edit::Value::Array(list))) => drop(list.remove(at)),
                _ => {}
            },
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Json(document) => document.to_string(),
            Self::Toml { document, bom, crlf } => {
                let text = format!("{}{document}", if *bom { BOM } else { "" });
                if *crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text }
            }
        }
    }
}

/// The item at a place, with tables made for the keys that are missing.
fn made<'a>(document: &'a mut DocumentMut, place: &[String]) -> Option<&'a mut Item> {
    place.iter().try_fold(document.as_item_mut(), |item, key| {
        let mut table = Table::new();
        table.set_implicit(true);
        let new = match item.is_inline_table() {
            true => table.into_inline_table().into(),
            false => Item::Table(table),
        };
        Some(item.as_table_like_mut()?.entry(key).or_insert(new))
    })
}

fn json(item: &Item) -> Value {
    item.clone().into_value().map_or(Value::Null, |value| json_of(&value))
}

fn json_of(value: &toml_edit::Value) -> Value {
    use toml_edit::Value::{Array, Boolean, Datetime, Float, InlineTable, Integer, String};
    match value {
        String(text) => text.value().as_str().into(),
        Integer(number) => (*number.value()).into(),
        Float(number) => (*number.value()).into(),
        Boolean(flag) => (*flag.value()).into(),
        Datetime(time) => time.value().to_string().into(),
        Array(items) => items.iter().map(json_of).collect(),
        InlineTable(members) => members.iter().map(|(key, it)| (key, json_of(it))).collect(),
    }
}

fn toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Null => "".into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into)
        }
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(toml).collect(),
        Value::Object(members) => members.iter().map(|(key, it)| (key, toml(it))).collect(),
    }
}
