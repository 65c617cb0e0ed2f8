//! Sorting a tool's arguments into targets, content and the rest.

use std::collections::BTreeSet;

use leastwise_core::text::is_name;
use serde_json::{Map, Value, json};

use super::{first_sentence, is_among, words};

/// An object that lies deeper is taken whole, as a target that nobody can vouch for.
const MAX_DEPTH: usize = 4;
/// A schema's references can fan out. Past this many fields, objects are taken whole too.
const MAX_FIELDS: usize = 256;

const RECIPIENTS: &str = "bcc cc recipient";
const ADDRESSES: &str = "attendee email invitee participant to";
const URLS: &str = "endpoint href link uri url webhook website";
const HOSTS: &str = "domain host hostname";
const PATHS: &str = "dir directory dirpath file filename filepath folder path";
const OUTPUTS: &str = "dest destination download export out output save saved write written";
const CODE: &str = "cmd code command expression function javascript js script sql";
const IDS: &str = "account iban id iid key number";
/// These say in which remote place a path lies.
const PLACES: &str = "branch bucket id key owner project repo repository";
const OPERATIONS: &str = "action cmd command method mode op operation subcommand verb";
const SWITCHES: &str = "clear delete mark overwrite purge";
/// The kinds of paths that aren't resolved on this machine: one in a remote place, and one that
/// starts at a folder which only the server knows.
pub const REMOTE_PATH: &str = "remote_path";
pub const RELATIVE_PATH: &str = "relative_path";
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
    /// It takes a path to write its result to.
    pub(super) has_output: bool,
    /// A switch, such as `mark_as_read`, makes it change something.
    pub(super) has_switch: bool,
    /// The words of the choices that select what it does.
    pub(super) operations: Vec<String>,
    /// The words of the names that no selector can spell.
    pub(super) unnamed: Vec<String>,
    /// The paths whose descriptions say whether they are this machine's.
    locality: Vec<(String, bool)>,
    fields: usize,
}

impl Arguments {
    pub fn of(schema: &Value) -> Self {
        let mut all = Self { only_numbers: true, ..Self::default() };
        all.add_fields(schema, schema, "", 0);
        all
    }

    pub(super) fn count_of(&self, kind: &str) -> usize {
        self.targets.iter().filter(|(_, other)| other == kind).count()
    }

    /// For each path whose description says so, whether it is this machine's.
    pub(super) fn localities(&self) -> impl Iterator<Item = bool> {
        self.locality.iter().map(|(_, is_local)| *is_local)
    }

    /// The gateway resolves a `path` here, which would spoil one in a repository or a vault.
    /// `usual` is the kind of a path of which nothing is said.
    pub(super) fn sort_paths(&mut self, usual: &'static str) {
        let is_place = |kind: &str| words(kind).last().is_some_and(|it| is_among(it, PLACES));
        let has_place = self.targets.iter().any(|(_, kind)| is_place(kind));
        for (name, kind) in self.targets.iter_mut().filter(|(_, kind)| kind == "path") {
            let said = self.locality.iter().find(|(it, _)| it == name).map(|(_, local)| *local);
            *kind = String::from(match said {
                _ if usual == REMOTE_PATH => REMOTE_PATH,
                Some(true) => "path",
                _ if has_place => REMOTE_PATH,
                Some(false) => RELATIVE_PATH,
                None => usual,
            });
        }
    }

    /// Whether a URL may stand where no profile can make it a target.
    pub(super) fn hides_url(&self) -> bool {
        self.unnamed.iter().any(|word| is_among(word, URLS))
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
                "path" | REMOTE_PATH | RELATIVE_PATH => self.kinds.push((name, kind)),
                _ => self.other.push(name),
            }
        }
    }

    fn add_fields(&mut self, root: &Value, object: &Value, above: &str, depth: usize) {
        for (name, outer) in all_fields(root, object) {
            if !can_select(name) {
                self.unnamed.extend(words(name).into_iter().chain([String::new()]));
                continue;
            }
            let (mut schema, mut list) = (plain(root, outer), "");
            let about = [outer, schema].into_iter().find_map(|it| it.get("description")?.as_str());
            let about = first_sentence(about.unwrap_or_default());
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
                false if holds_url(root, schema) => {
                    self.only_numbers = false;
                    self.targets.push((format!("{above}{name}"), "url".into()));
                }
                false => self.add(format!("{above}{name}"), &words(name), &about, schema),
            }
        }
    }

    fn add(&mut self, selector: String, name: &[String], about: &[String], schema: &Value) {
        let ends = |all: &str| name.last().is_some_and(|word| is_among(word, all));
        let has = |all: &str| name.iter().any(|word| is_among(word, all));
        let mentions = |all: &str| about.iter().any(|word| is_among(word, all));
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
        self.has_switch |= is_choice && name.first().is_some_and(|it| is_among(it, SWITCHES));
        let choices = schema.get("enum").and_then(Value::as_array).filter(|_| ends(OPERATIONS));
        self.operations
            .extend(choices.into_iter().flatten().filter_map(Value::as_str).flat_map(words));
        let is_code = ends(CODE) && (name.len() == 1 || has("python shell source"))
            || ends("query statement") && mentions("cypher graphql sql");
        let is_url = ends(URLS)
            || has("uri url")
            || name.len() == 1 && has(HOSTS)
            || mentions("uri url") && !mentions("encoded") && !ends(IDS) && !ends(TEXTS);
        let own_kind = || Some(name.join("_")).filter(|it| is_name(it)).unwrap_or("thing".into());
        let kind = match () {
            () if is_choice || is_number && !ends(IDS) => return self.other.push(selector),
            () if is_number => own_kind(),
            () if says("type", &["object"]) => own_kind(),
            () if is_code => {
                self.has_code = true;
                return self.content.push(selector);
            }
            () if is_url => "url".into(),
            () if ends(TEXTS) || mentions("base64") && !mentions("path") => {
                return self.content.push(selector);
            }
            () if ends(PATHS) || has("file") && ends("name") => {
                self.has_output |= has(OUTPUTS) || mentions(OUTPUTS);
                let is_local = mentions("absolute local");
                let is_said = is_local || about.windows(2).any(|it| it == ["relative", "to"]);
                self.locality.extend(is_said.then(|| (selector.clone(), is_local)));
                "path".into()
            }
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

/// The fields of an object, with those of what it refers to and of its alternatives.
pub fn all_fields<'a>(root: &'a Value, object: &'a Value) -> Vec<(&'a String, &'a Value)> {
    let mut names = BTreeSet::new();
    let all = parts(root, object, |_| Vec::new()).into_iter().flat_map(fields);
    all.filter(|(name, _)| names.insert(*name)).collect()
}

/// Whether a value that is taken whole is a URL, or has one somewhere inside.
fn holds_url(root: &Value, schema: &Value) -> bool {
    let is_url = |part: &&Value| {
        part.get("format").is_some_and(|it| it == "uri" || it == "url")
            || fields(part).any(|(name, _)| words(name).iter().any(|word| is_among(word, URLS)))
    };
    let inside = |part| {
        let elements = ["items", "additionalProperties"].map(|key| Value::get(part, key));
        fields(part).map(|(_, it)| it).chain(elements.into_iter().flatten()).collect()
    };
    parts(root, schema, inside).iter().any(is_url)
}

/// A schema, what it refers to, its alternatives and what lies `inside`, and so on for each.
fn parts<'a>(
    root: &'a Value,
    schema: &'a Value,
    inside: impl Fn(&'a Value) -> Vec<&'a Value>,
) -> Vec<&'a Value> {
    let (mut found, mut next) = (vec![schema], 0);
    while let Some(part) = found.get(next).copied() {
        let all = referred(root, part).into_iter().chain(choices(part)).chain(inside(part));
        for each in all.take(MAX_FIELDS) {
            if found.len() < MAX_FIELDS && !found.iter().any(|it| std::ptr::eq(*it, each)) {
                found.push(each);
            }
        }
        next += 1;
    }
    found
}

fn referred<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema.get("$ref")?.as_str()?.strip_prefix('#')?)
}

fn choices(schema: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["anyOf", "oneOf", "allOf"].map(|key| schema.get(key)?.as_array());
    lists.into_iter().flatten().flatten()
}

/// Follows local references, and takes `X or null` for `X`.
pub fn plain<'a>(root: &'a Value, mut schema: &'a Value) -> &'a Value {
    for _ in 0..MAX_DEPTH {
        let mut choices = choices(schema);
        let mut next = || choices.find(|it| it.get("type").is_none_or(|it| it != "null"));
        let sole = next().filter(|_| next().is_none());
        schema = referred(root, schema).or(sole).unwrap_or(schema);
    }
    schema
}
