//! JSON Schemas: a tool's arguments, and a task's inputs and reply.

use std::collections::BTreeSet;
use std::iter::successors;
use std::sync::Arc;

use regex::Regex;
use serde_json::{Number, Value};

use crate::constraint::compile;
use crate::json::check_case;
use crate::number;
use crate::text::quote;

#[derive(Clone, Debug)]
pub struct Schema {
    pub(crate) json: Value,
    pub(crate) validator: Arc<jsonschema::Validator>,
}

impl Schema {
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// On failure, names the part of the schema. The value is not repeated.
    /// If that part, or one around it, has an `errorMessage`, the nearest is added.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let failed = |error: jsonschema::ValidationError| {
            let path = error.schema_path().to_string();
            let mut around = successors(Some(&*path), |path| Some(path.rsplit_once('/')?.0));
            let help = around.find_map(|at| self.json.pointer(at)?.get("errorMessage")?.as_str());
            let help = help.map(|help| format!(": {help}")).unwrap_or_default();
            format!("fails its schema at {}{help}", quote(&path))
        };
        self.validator.validate(value).map_err(failed)?;
        if has_twins(&self.json, vec![&self.json], value) {
            return Err("has keys that differ only in letter case, where its schema looks".into());
        }
        let is_inexact = number::any(value, &|it| !number::is_ordinary(it))
            && ![f64::next_down, f64::next_up].into_iter().all(|step| self.holds_near(value, step));
        match is_inexact {
            true => Err("has a number with too many digits for its schema to check".into()),
            false => Ok(()),
        }
    }

    /// The validator rounds what 64 bits can't hold, so such a number must fit on either side too.
    fn holds_near(&self, value: &Value, step: fn(f64) -> f64) -> bool {
        let mut near = value.clone();
        number::replace(&mut near, &|it: &Number| match number::is_ordinary(it) {
            true => Some(it.clone()),
            false => number::neighbour(it, step),
        });
        self.validator.is_valid(&near)
    }
}

/// The further keys that a schema expressly permits in its top-level object.
pub struct Openings {
    any: bool,
    patterns: Vec<Regex>,
}

impl Openings {
    pub fn of(schema: &Value) -> Self {
        let is_closed = schema.get("additionalProperties").is_some_and(|more| *more == false);
        let shapes = if is_closed { vec![schema] } else { shapes(schema, vec![schema]) };
        let permits = |more: &Value| *more == true || more.is_object();
        let mut more = shapes.iter().flat_map(|shape| OPENERS.map(|key| shape.get(key))).flatten();
        let patterns = shapes.iter().filter_map(|it| it.get("patternProperties")?.as_object());
        // A server wrote these, so their cost is bounded.
        let patterns = patterns.flatten().filter(|(_, more)| permits(more)).take(16);
        Self {
            any: !is_closed && more.any(permits),
            patterns: patterns.filter_map(|(source, _)| compile(source, 4 << 20).ok()).collect(),
        }
    }

    pub fn admit(&self, key: &str) -> bool {
        self.any || self.patterns.iter().any(|pattern| pattern.is_match(key))
    }
}

const OPENERS: [&str; 2] = ["additionalProperties", "unevaluatedProperties"];

/// Whether an object whose keys the schema names has two that differ only in letter case.
fn has_twins<'s>(root: &'s Value, schemas: Vec<&'s Value>, value: &Value) -> bool {
    if schemas.is_empty() || !(value.is_object() || value.is_array()) {
        return false;
    }
    let shapes = shapes(root, schemas);
    let Value::Object(map) = value else {
        let mut items = value.as_array().into_iter().flatten();
        return items.any(|item| has_twins(root, of_items(&shapes), item));
    };
    let under = |key| shapes.iter().filter_map(move |shape| shape.get(key)?.as_object());
    let names_keys = under("properties").chain(under("patternProperties")).any(|it| !it.is_empty());
    names_keys && check_case(map).is_err()
        || map.iter().any(|(key, item)| {
            let named = under("properties").filter_map(|list| list.get(key));
            let matched = under("patternProperties").flat_map(|list| list.values());
            let others =
                shapes.iter().flat_map(|shape| OPENERS.map(|key| shape.get(key))).flatten();
            has_twins(root, named.chain(matched).chain(others).collect(), item)
        })
}

/// The schemas of a list's items, whatever their place.
fn of_items<'a>(shapes: &[&'a Value]) -> Vec<&'a Value> {
    let given = shapes.iter().flat_map(|it| [it.get("items"), it.get("prefixItems")]).flatten();
    given.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice)).collect()
}

/// The keys that a schema declares for its top-level object.
pub fn declared(schema: &Value) -> BTreeSet<&str> {
    let shapes = shapes(schema, vec![schema]);
    shapes
        .iter()
        .filter_map(|shape| shape.get("properties")?.as_object())
        .flat_map(|keys| keys.keys())
        .map(String::as_str)
        .collect()
}

/// A key, below the top level, in an object whose schema lists its keys and not this one.
pub fn undeclared_inside<'a>(root: &Value, args: &'a Value) -> Option<&'a str> {
    let is_plain = |item: &Value| !(item.is_object() || item.is_array());
    let is_flat = args.as_object().is_some_and(|args| args.values().all(is_plain));
    if is_flat { None } else { search(root, vec![root], args, true) }
}

fn search<'a, 's>(
    root: &'s Value,
    schemas: Vec<&'s Value>,
    value: &'a Value,
    top: bool,
) -> Option<&'a str> {
    if schemas.is_empty() || !(value.is_object() || value.is_array()) {
        return None;
    }
    let shapes = shapes(root, schemas);
    let all =
        |key: &str| -> Vec<&Value> { shapes.iter().filter_map(|shape| shape.get(key)).collect() };
    if let Value::Array(items) = value {
        // Without `items`, nothing is said of those after the first few.
        let has_rest = all("items").iter().any(|it| it.is_object());
        let schemas = if has_rest { of_items(&shapes) } else { Vec::new() };
        return items.iter().find_map(|item| search(root, schemas.clone(), item, false));
    }
    let lists = all("properties");
    let open = top
        || lists.iter().all(|list| list.as_object().is_none_or(|keys| keys.is_empty()))
        || OPENERS
            .into_iter()
            .chain(["patternProperties"])
            .flat_map(all)
            .any(|more| *more != false);
    value.as_object()?.iter().find_map(|(key, item)| {
        let inner: Vec<&Value> = lists.iter().filter_map(|list| list.get(key)).collect();
        if inner.is_empty() && !open {
            Some(key.as_str())
        } else {
            search(root, inner, item, false)
        }
    })
}

/// These schemas, with those that they refer to or combine. Bounded, since references can loop.
fn shapes<'a>(root: &'a Value, mut found: Vec<&'a Value>) -> Vec<&'a Value> {
    for index in 0..1024 {
        let Some(&schema) = found.get(index) else { break };
        let reference =
            schema.get("$ref").and_then(Value::as_str).and_then(|to| to.strip_prefix('#'));
        let pointer =
            reference.map(|it| percent_encoding::percent_decode_str(it).decode_utf8_lossy());
        let referred = pointer.and_then(|pointer| root.pointer(&pointer));
        let referred = referred.filter(|new| !found.iter().any(|old| std::ptr::eq(*old, *new)));
        found.extend(referred);
        let lists =
            ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
        found.extend(lists.flatten().take(256));
        found.extend(["then", "else"].into_iter().filter_map(|key| schema.get(key)));
    }
    found
}

/// Replaces with `hide`'s answer each part of a valid value that its writer was free to word. What
/// stays is booleans, members of an `enum`, and objects of those under the schema's own keys.
pub fn hide_free_text(
    schema: Option<&Value>,
    value: Value,
    hide: &mut impl FnMut(Value) -> Value,
) -> Value {
    hide_within(schema.unwrap_or(&Value::Null), Vec::from_iter(schema), value, hide)
}

/// Whether no value that fits this schema could hold words of its writer's own. In doubt, it could.
pub fn is_wordless(schema: &Value) -> bool {
    let has = |key: &str| schema.get(key).is_some();
    let is_open = [
        "additionalProperties",
        "unevaluatedProperties",
        "patternProperties",
        "$ref",
        "allOf",
        "anyOf",
        "oneOf",
        "if",
    ]
    .into_iter()
    .any(|key| schema.get(key).is_some_and(|more| *more != false));
    let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    match schema.get("type").and_then(Value::as_str) {
        _ if has("enum") || has("const") => true,
        Some("boolean" | "null") => true,
        Some("object") => !is_open && fields.map(|(_, field)| field).all(is_wordless),
        _ => false,
    }
}

fn hide_within<'s>(
    root: &'s Value,
    schemas: Vec<&'s Value>,
    value: Value,
    hide: &mut impl FnMut(Value) -> Value,
) -> Value {
    let shapes = shapes(root, schemas);
    // How a number is spelt is the writer's choice too.
    let number = value.as_number().map(number::canonical).map(Value::Number);
    let plain = number.as_ref().unwrap_or(&value);
    let listed = |shape: &&Value| {
        shape.get("const") == Some(plain)
            || shape.get("enum").and_then(Value::as_array).is_some_and(|all| all.contains(plain))
    };
    let under = |key: &str| -> Vec<&Value> {
        shapes.iter().filter_map(|shape| shape.get("properties")?.get(key)).collect()
    };
    if value.is_boolean() || value.is_null() || shapes.iter().any(listed) {
        return number.unwrap_or(value);
    }
    match value {
        Value::Object(fields) if fields.keys().all(|key| !under(key).is_empty()) => {
            let mut fields: serde_json::Map<_, _> = fields
                .into_iter()
                .map(|(key, item)| (key.clone(), hide_within(root, under(&key), item, hide)))
                .collect();
            // The order of the keys is the writer's choice too.
            fields.sort_keys();
            fields.into()
        }
        value => hide(value),
    }
}
