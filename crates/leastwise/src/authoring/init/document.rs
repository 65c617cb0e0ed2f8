//! JSON with comments, edited so that all else in the file stays as it is.

use std::fmt;
use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::{Map, Value};

use crate::Error;

const BOM: &str = "\u{feff}";

/// What the clients themselves take. A file that they refuse is not guessed at.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub struct Document {
    bom: bool,
    root: CstRootNode,
}

pub fn read(path: &Path) -> Result<String, Error> {
    let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
    String::from_utf8(bytes)
        .map_err(|_| Error::file(path, "this file is not UTF-8; save it as UTF-8"))
}

impl Document {
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let root = CstRootNode::parse(text.strip_prefix(BOM).unwrap_or(text), &SYNTAX)
            .map_err(|error| Error::file(path, format!("invalid JSON: {error}")))?;
        Ok(Self { bom: text.starts_with(BOM), root })
    }

    /// The members of the object at this place, or none if there is no such object.
    pub fn members<S: AsRef<str>>(&self, place: &[S]) -> Map<String, Value> {
        match self.object(place).and_then(|object| object.to_serde_value()) {
            Some(Value::Object(members)) => members,
            _ => Map::new(),
        }
    }

    pub fn has_trailing_comma(&self) -> bool {
        let syntax = ParseOptions { allow_trailing_commas: false, ..SYNTAX };
        CstRootNode::parse(&self.root.to_string(), &syntax).is_err()
    }

    pub fn value<S: AsRef<str>>(&self, place: &[S]) -> Option<Value> {
        match place.is_empty() {
            true => self.root.to_serde_value(),
            false => self.node(place)?.to_serde_value(),
        }
    }

    pub fn set(&self, place: &[String], name: &str, value: &Value) {
        match member(&self.made(place), name) {
            Some(member) => member.set_value(input(value)),
            None => self.add(place, name, value),
        }
    }

    /// Adds an item to the list at this place.
    pub fn push(&self, place: &[String], item: &Value) {
        if let Some(list) = self.node(place).and_then(|node| node.as_array()) {
            list.append(input(item));
        }
    }

    /// Removes an item from the list at this place.
    pub fn pull(&self, place: &[String], index: usize) {
        let list = self.node(place).and_then(|node| node.as_array());
        if let Some(item) = list.and_then(|list| list.elements().into_iter().nth(index)) {
            item.remove();
        }
    }

    pub fn remove(&self, place: &[String], name: &str) {
        while let Some(member) = self.object(place).and_then(|object| member(&object, name)) {
            member.remove();
        }
    }

    pub fn add(&self, place: &[String], name: &str, value: &Value) {
        self.made(place).append(name, input(value));
    }

    /// Adds a member as `other` spells it, with the comments inside it and at the end of its line.
    pub fn copy_from(&self, other: &Self, place: &[String], name: &str) {
        let Some(source) = other.object(place).and_then(|object| member(&object, name)) else {
            return;
        };
        let (object, index) = (self.made(place), source.property_index());
        let mut text = source.value().map(|value| value.to_string()).unwrap_or_default();
        let rest = source.next_siblings().take_while(|node| node.is_trivia() || node.is_comma());
        for node in rest.take_while(|node| !node.is_newline()).filter(CstNode::is_comment) {
            // A comma may follow, which a line comment would swallow.
            let comment = node.to_string();
            text += &match comment.strip_prefix("//") {
                Some(line) => format!(" /* {} */", line.trim().replace("*/", "* /")),
                None => format!(" {comment}"),
            };
        }
        let added = object.insert(index.min(object.properties().len()), name, "".into());
        if let Some(blank) = added.value().and_then(|node| node.as_string_lit()) {
            blank.set_raw_value(text);
        }
    }

    fn node<S: AsRef<str>>(&self, place: &[S]) -> Option<CstNode> {
        let (name, above) = place.split_last()?;
        member(&self.object(above)?, name.as_ref())?.value()
    }

    fn object<S: AsRef<str>>(&self, place: &[S]) -> Option<CstObject> {
        let inner = |object, name: &S| member(&object, name.as_ref())?.object_value();
        place.iter().try_fold(self.root.object_value()?, inner)
    }

    fn made(&self, place: &[String]) -> CstObject {
        let inner = |object: CstObject, name: &String| object.object_value_or_set(name);
        self.object(place)
            .unwrap_or_else(|| place.iter().fold(self.root.object_value_or_set(), inner))
    }
}

impl fmt::Display for Document {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", if self.bom { BOM } else { "" }, self.root)
    }
}

/// Of two members with one name, clients take the last.
fn member(object: &CstObject, name: &str) -> Option<CstObjectProp> {
    object.properties().into_iter().rfind(|each| each.decoded_name().as_deref() == Some(name))
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(name, value)| (name.clone(), input(value))).collect(),
        ),
    }
}
