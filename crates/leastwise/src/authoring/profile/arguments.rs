//! A tool's arguments as its schema has them, with what the profile makes of each.

use std::fmt;

use leastwise_core::policy::Tool;
use leastwise_core::text::shorten;
use serde::Serialize;
use serde_json::Value;

use crate::authoring::guess::{all_fields, plain};

/// How far a type is spelt out, as in "list of list of string".
const MAX_DEPTH: usize = 3;
const MAX_CHOICES: usize = 8;

#[derive(Serialize)]
pub struct Argument {
    name: String,
    #[serde(rename = "type")]
    shape: String,
    required: bool,
    /// `None` if no profile describes the tool.
    profile: Option<Vec<Use>>,
}

/// What the profile makes of an argument, or of a part of it.
#[derive(Serialize)]
struct Use {
    selector: String,
    #[serde(rename = "as")]
    sort: &'static str,
    kind: Option<String>,
}

pub fn of(definition: &Value, tool: Option<&Tool>) -> Vec<Argument> {
    let root = definition.get("inputSchema").unwrap_or(&Value::Null);
    let object = plain(root, root);
    let required = object.get("required").and_then(Value::as_array);
    let argument = |(name, schema): (&String, &Value)| Argument {
        name: name.clone(),
        shape: shape(root, schema, 0),
        required: required.is_some_and(|all| all.iter().any(|it| it == name)),
        profile: tool.map(|tool| uses(tool, name)),
    };
    all_fields(root, root).into_iter().map(argument).collect()
}

fn uses(tool: &Tool, name: &str) -> Vec<Use> {
    let typed = [("target", &tool.targets), ("other", &tool.kinds)].into_iter();
    let typed =
        typed.flat_map(|(sort, all)| all.iter().map(move |(it, kind)| (it, sort, Some(kind))));
    let untyped = [("content", &tool.content), ("other", &tool.other)].into_iter();
    let untyped = untyped.flat_map(|(sort, all)| all.iter().map(move |it| (it, sort, None)));
    let own = typed.chain(untyped).filter(|(it, ..)| it.argument() == Some(name));
    own.map(|(it, sort, kind)| Use { selector: it.to_string(), sort, kind: kind.cloned() })
        .collect()
}

fn shape(root: &Value, schema: &Value, depth: usize) -> String {
    let schema = plain(root, schema);
    let list = |key| schema.get(key).and_then(Value::as_array);
    let either = |all: &Vec<Value>, each: &dyn Fn(&Value) -> String| {
        let shown = all.iter().take(MAX_CHOICES).map(each);
        Vec::from_iter(shown.chain(all.get(MAX_CHOICES).map(|_| "…".into()))).join(" | ")
    };
    let word = |it: &Value| shorten(it.as_str().unwrap_or("any"), 16);
    let inner = |it: &Value| shape(root, it, depth + 1);
    if let Some(choices) = list("enum") {
        return either(choices, &|it| shorten(&it.to_string(), 32));
    }
    match (list("anyOf").or(list("oneOf")), schema.get("items"), list("type")) {
        (Some(choices), ..) if depth < MAX_DEPTH => either(choices, &inner),
        (_, Some(items), _) if depth < MAX_DEPTH => format!("list of {}", inner(items)),
        (.., Some(types)) => either(types, &word),
        _ => word(schema.get("type").unwrap_or(&Value::Null)),
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", shorten(&self.name, 80), shorten(&self.shape, 120))?;
        out.write_str(if self.required { ", required" } else { "" })?;
        let Some(uses) = &self.profile else { return Ok(()) };
        let shown = |Use { selector, sort, kind }: &Use| {
            let part = (*selector != self.name).then(|| format!("{selector}: "));
            let kind = kind.as_ref().map(|kind| format!(" of the kind {kind}"));
            format!("{}{sort}{}", part.unwrap_or_default(), kind.unwrap_or_default())
        };
        match uses.is_empty() {
            true => out.write_str("  [not in the profile]"),
            false => write!(out, "  [{}]", Vec::from_iter(uses.iter().map(shown)).join("; ")),
        }
    }
}
