//! The parts of a request that the newer era of MCP repeats in HTTP headers.

use std::cmp::Ordering;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use leastwise_core::json::as_text;
use leastwise_core::number;
use serde_json::{Map, Value};

pub const VERSION: &str = "mcp-protocol-version";
pub const METHOD: &str = "mcp-method";
pub const NAME: &str = "mcp-name";
pub const SESSION: &str = "mcp-session-id";
pub const LAST_EVENT: &str = "last-event-id";

const WRAPPING: (&str, &str) = ("=?base64?", "?=");

/// What the header `Mcp-Name` holds for this request.
pub fn name<'a>(method: &str, params: &'a Map<String, Value>) -> Option<&'a str> {
    let key = match method {
        "tools/call" | "prompts/get" => "name",
        "resources/read" | "resources/subscribe" | "resources/unsubscribe" => "uri",
        _ => return None,
    };
    params.get(key)?.as_str()
}

/// Each header that a tool's schema asks for, with its argument if that is given.
pub fn mirrored<'a>(schema: &Value, args: Option<&'a Value>) -> Vec<(String, Option<&'a Value>)> {
    let mut headers = Vec::new();
    for (name, property) in
        schema.get("properties").and_then(Value::as_object).into_iter().flatten()
    {
        let given = args.and_then(|args| args.get(name));
        if let Some(suffix) = property.get("x-mcp-header").and_then(Value::as_str) {
            let plain = given.filter(|it| it.is_string() || it.is_number() || it.is_boolean());
            headers.push((format!("mcp-param-{}", suffix.to_ascii_lowercase()), plain));
        }
        headers.extend(mirrored(property, given));
    }
    headers
}

pub fn encode(value: &Value) -> String {
    let text = as_text(value);
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && unwrapped(&text).is_none();
    match is_plain {
        true => text.into_owned(),
        false => [WRAPPING.0, &STANDARD.encode(&*text), WRAPPING.1].concat(),
    }
}

/// Whether a header says this value. A number may be spelt differently in the two.
pub fn says(header: &[u8], value: &Value) -> bool {
    decode(header).is_some_and(|given| match value {
        Value::Number(own) => given.parse().is_ok_and(|it: serde_json::Number| {
            it == *own || number::holds(&it, Ordering::is_eq, own)
        }),
        _ => given == as_text(value),
    })
}

fn decode(header: &[u8]) -> Option<String> {
    let text = str::from_utf8(header).ok().filter(|text| text.is_ascii())?.trim();
    match unwrapped(text) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.into()),
    }
}

fn unwrapped(text: &str) -> Option<&str> {
    text.strip_prefix(WRAPPING.0)?.strip_suffix(WRAPPING.1)
}
