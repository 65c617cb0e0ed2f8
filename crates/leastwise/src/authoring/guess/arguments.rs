//! Sorting a tool's arguments into targets, content and the rest.

use leastwise_core::text::is_name;
use serde_json::{Map, Value, json};

use super::{is_among, words};

/// An object that lies deeper is taken whole, as a target that nobody can vouch for.
const MAX_DEPTH: usize = 4;
/// A schema's references can fan out. Past this many fields, objects are taken whole too.
const MAX_FIELDS: usize = 256;

const RECIPIENTS: &str = "bcc cc recipient";
const ADDRESSES: &str = "attendee email invitee participant to";
const URLS: &str = "endpoint href link uri url webhook website";
const PATHS: &str = "dir directory file filename filepath folder path";
const CODE: &str = "cmd code command expression script sql";
const IDS: &str = "account iban id key number";
const TEXTS: &str = "answer body comment content context description detail html input \
    instruction markdown message note prompt query question reason report request string subject \
    summary task text title";
const TIMES: &str = "date datetime day duration time timezone";

#[derive(Default)]
pub struct Arguments {
    /// Selectors, each with its kind.
    pub targets: Vec<(String, String)>,
    pub kinds: Vec<(String, String)>,
    pub content: Vec<String>,
    pub other: Vec<String>,
    pub(super) has_code: bool,
    pub(super) has_query: bool,
    pub(super) has_amount: bool,
    pub(super) has_recipient: bool,
    pub(super) only_numbers: bool,
    fields: usize,
}

impl Arguments {
    pub fn of(schema: &Value) -> Self {
        let mut all = Self { only_numbers: true, ..Self::default() };
        all.add_fields(schema, plain(schema, schema), "", 0);
        all
    }

    pub(super) fn count_of(&self, kind: &str) -> usize {
        self.targets.iter().filter(|(_, other)| other == kind).count()
    }

    /// Whether they could be no more than words for another agent.
    pub(super) fn is_talk(&self) -> bool {
        let names_a_place = ["address", "url", "path"].iter().any(|kind| self.count_of(kind) > 0);
        !(names_a_place || self.has_amount || self.has_code)
    }

    /// For a tool whose effect lands nowhere.
    pub fn drop_targets(&mut self) {
        self.keep_targets("");
    }

    /// A path keeps its kind, so that protected files stay out of reach.
    pub(super) fn keep_targets(&mut self, kept: &str) {
        for (name, kind) in std::mem::take(&mut self.targets) {
            match kind.as_str() {
                _ if kind == kept => self.targets.push((name, kind)),
                "path" => self.kinds.push((name, kind)),
                _ => self.other.push(name),
            }
        }
    }

    fn add_fields(&mut self, root: &Value, object: &Value, above: &str, depth: usize) {
        // No selector can name the others, so a call that has one is denied.
        for (name, schema) in fields(object).filter(|(name, _)| can_select(name)) {
            let (mut schema, mut list) = (plain(root, schema), "");
            if let Some(items) = schema.get("items") {
                (schema, list) = (plain(root, items), "[]");
            }
            self.fields += 1;
            let is_open = fields(schema).next().is_some()
                && fields(schema).all(|(name, _)| can_select(name))
                && depth < MAX_DEPTH
                && self.fields < MAX_FIELDS;
            match is_open {
                true => self.add_fields(root, schema, &format!("{above}{name}{list}."), depth + 1),
                false => self.add(format!("{above}{name}"), &words(name), schema),
            }
        }
    }

    fn add(&mut self, selector: String, name: &[String], schema: &Value) {
        let ends = |all: &str| name.last().is_some_and(|word| is_among(word, all));
        let has = |all: &str| name.iter().any(|word| is_among(word, all));
        let says = |key: &str, all: &[&str]| {
            let said = schema.get(key).into_iter();
            let mut said = said.flat_map(|it| it.as_array().into_iter().flatten().chain([it]));
            said.any(|it| it.as_str().is_some_and(|it| all.contains(&it)))
        };
        let is_number = says("type", &["integer", "number"]);
        let is_choice = says("type", &["boolean"]) || schema.get("enum").is_some();
        self.only_numbers &= is_number;
        self.has_amount |= has("amount price");
        self.has_query |= ends("query statement");
        let is_code = ends(CODE) && (name.len() == 1 || has("python shell source"));
        let own_kind = || Some(name.join("_")).filter(|it| is_name(it)).unwrap_or("thing".into());
        let kind = match () {
            () if is_choice || is_number && !ends(IDS) => return self.other.push(selector),
            () if is_number => own_kind(),
            () if says("type", &["object"]) => own_kind(),
            () if is_code => {
                self.has_code = true;
                return self.content.push(selector);
            }
            () if ends(URLS) || says("format", &["uri", "url"]) => "url".into(),
            () if ends(TEXTS) => return self.content.push(selector),
            () if ends(PATHS) || has("file") && ends("name") => "path".into(),
            () if ends(RECIPIENTS) || ends(ADDRESSES) || says("format", &["email"]) => {
                self.has_recipient |= has(RECIPIENTS);
                "address".into()
            }
            () if ends("address") && has(ADDRESSES) => "address".into(),
            () if ends(TIMES) || says("format", &["date", "date-time", "time"]) => {
                return self.other.push(selector);
            }
            () => own_kind(),
        };
        self.targets.push((selector, kind));
    }
}

/// A schema for these arguments, for a tool of which only calls are known.
pub fn schema_of(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name.clone(), schema_of(value)));
            json!({ "type": "object", "properties": Map::from_iter(fields) })
        }
        Value::Array(items) => json!({ "items": items.first().map(schema_of) }),
        Value::Bool(_) => json!({ "type": "boolean" }),
        Value::Number(_) => json!({ "type": "number" }),
        Value::String(_) | Value::Null => json!({}),
    }
}

fn can_select(name: &str) -> bool {
    !name.is_empty() && name != "*" && !name.contains(['.', '[', ']'])
}

fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

/// Follows local references, and takes `X or null` for `X`.
fn plain<'a>(root: &'a Value, mut schema: &'a Value) -> &'a Value {
    for _ in 0..MAX_DEPTH {
        let reference = schema.get("$ref").and_then(Value::as_str);
        let referred = reference.and_then(|it| root.pointer(it.strip_prefix('#')?));
        let choices = ["anyOf", "oneOf", "allOf"].map(|key| schema.get(key)?.as_array());
        let mut choices = choices.into_iter().flatten().flatten();
        let mut next = || choices.find(|it| it.get("type").is_none_or(|it| it != "null"));
        let sole = next().filter(|_| next().is_none());
        schema = referred.or(sole).unwrap_or(schema);
    }
    schema
}
