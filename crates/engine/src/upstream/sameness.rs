//! The parts of a tool's definition, and which differences between two are no change.

use leastwise_core::json::edit_strings;
use serde_json::Value;

use crate::base::redact::Redactor;

/// Keywords whose members are named by the server, and are each a schema or a list of names.
const MAPS: [&str; 7] = [
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependentSchemas",
    "dependentRequired",
    "dependencies",
];
/// Lists whose order means nothing.
const SETS: [&str; 6] = ["required", "enum", "type", "anyOf", "oneOf", "allOf"];
/// Values of the server's own, in which no word is a keyword.
const DATA: [&str; 3] = ["const", "enum", "name"];
/// What only informs, so that a call means the same once it is redacted.
const PROSE: [&str; 9] = [
    "description",
    "title",
    "$comment",
    "default",
    "examples",
    "example",
    "annotations",
    "icons",
    "_meta",
];

const STANDARD: [&str; 8] = [
    "name",
    "title",
    "description",
    "inputSchema",
    "outputSchema",
    "annotations",
    "icons",
    "_meta",
];
const STANDARD_ANNOTATIONS: [&str; 5] =
    ["title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];

/// Whether a stored definition says what this one does.
pub fn is_same(stored: &str, definition: &Value, redactor: &Redactor) -> bool {
    let plain = |mut definition: Value| {
        definition.as_object_mut().map(|members| members.shift_remove("_meta"));
        // A pin may date from when a word in it was redacted.
        redactor.blank_all(&mut definition);
        respell_numbers(&mut definition);
        definition.sort_all_objects();
        sort_sets(&mut definition);
        definition
    };
    serde_json::from_str(stored).is_ok_and(|stored| plain(stored) == plain(definition.clone()))
}

/// A definition with only the members that MCP defines. The first release pinned no others of a
/// remote server's, so beside such a pin the others are left out.
pub fn standard_part(definition: &Value) -> Value {
    let keep = |object: Option<&mut Value>, known: &[&str]| {
        if let Some(Value::Object(members)) = object {
            members.retain(|key, value| known.contains(&key.as_str()) && !value.is_null());
        }
    };
    let mut part = definition.clone();
    keep(Some(&mut part), &STANDARD);
    keep(part.get_mut("annotations"), &STANDARD_ANNOTATIONS);
    part
}

pub fn each_prose(definition: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match definition {
        Value::Array(items) => items.iter_mut().for_each(|item| each_prose(item, visit)),
        Value::Object(members) => {
            for (key, value) in members {
                match (key.as_str(), value) {
                    (key, value) if PROSE.contains(&key) => visit(value),
                    (key, _) if DATA.contains(&key) => {}
                    (key, Value::Object(named)) if MAPS.contains(&key) => {
                        named.values_mut().for_each(|each| each_prose(each, visit));
                    }
                    (_, value) => each_prose(value, visit),
                }
            }
        }
        _ => {}
    }
}

/// Each text that isn't prose: a call may have to repeat it.
pub fn each_name(definition: &Value, visit: &mut impl FnMut(&str)) {
    let mut bare = definition.clone();
    each_prose(&mut bare, &mut |prose| *prose = Value::Null);
    edit_strings(&mut bare, &mut |text| {
        visit(text);
        None
    });
}

fn sort_sets(schema: &mut Value) {
    let sort = |set: &mut Value| {
        set.as_array_mut().into_iter().for_each(|items| items.sort_by_cached_key(Value::to_string));
    };
    match schema {
        Value::Array(items) => items.iter_mut().for_each(sort_sets),
        Value::Object(members) => {
            for (key, value) in members {
                let key = key.as_str();
                if let Some(named) = value.as_object_mut().filter(|_| MAPS.contains(&key)) {
                    for each in named.values_mut() {
                        sort_sets(each);
                        sort(each);
                    }
                } else if !DATA.contains(&key) && !PROSE.contains(&key) {
                    sort_sets(value);
                }
                if SETS.contains(&key) {
                    sort(value);
                }
            }
        }
        _ => {}
    }
}

/// The first release stored each number that is no 64-bit integer as the nearest float.
fn respell_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(respell_numbers),
        Value::Object(members) => members.values_mut().for_each(respell_numbers),
        Value::Number(number) => {
            let rounded = number.as_f64().and_then(|float| format!("{float:.14e}").parse().ok());
            let is_long = |whole: i128| whole.unsigned_abs() >= 10_u128.pow(15);
            let whole = number.as_i64().map(i128::from).or(number.as_u64().map(i128::from));
            if let Some(rounded) = rounded.filter(|_| !whole.is_some_and(is_long)) {
                *number = rounded;
            }
        }
        _ => {}
    }
}
