//! JSON Schemas: a tool's arguments, and a task's inputs and reply.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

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
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let failed = |error: jsonschema::ValidationError| {
            format!("fails its schema at {}", quote(&error.schema_path().to_string()))
        };
        self.validator.validate(value).map_err(failed)
    }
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
    search(root, vec![root], args, true)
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
        return items.iter().find_map(|item| search(root, all("items"), item, false));
    }
    let lists = all("properties");
    let open = top
        || lists.iter().all(|list| list.as_object().is_none_or(|keys| keys.is_empty()))
        || all("additionalProperties")
            .iter()
            .chain(&all("patternProperties"))
            .any(|more| **more != false);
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
    for index in 0..256 {
        let Some(&schema) = found.get(index) else { break };
        let reference =
            schema.get("$ref").and_then(Value::as_str).and_then(|to| to.strip_prefix('#'));
        found.extend(reference.and_then(|pointer| root.pointer(pointer)));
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
    let listed = |shape: &&Value| {
        shape.get("const") == Some(&value)
            || shape.get("enum").and_then(Value::as_array).is_some_and(|all| all.contains(&value))
    };
    let under = |key: &str| -> Vec<&Value> {
        shapes.iter().filter_map(|shape| shape.get("properties")?.get(key)).collect()
    };
    if value.is_boolean() || value.is_null() || shapes.iter().any(listed) {
        return value;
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
