//! A handle as it is written.

use serde_json::{Value, json};

pub const PREFIX: &str = "hd";

pub fn reference(id: &str) -> Value {
    json!({ "$handle": id })
}

/// The id, if this is `{"$handle": id}` or a bare id.
pub fn id_of(value: &Value) -> Option<&str> {
    let is_id = |text: &&str| {
        text.strip_prefix("hd_").is_some_and(|rest| {
            rest.len() == 21 && rest.bytes().all(|byte| byte.is_ascii_alphanumeric())
        })
    };
    match value {
        Value::Object(fields) => fields
            .get("$handle")
            .map(|id| id.as_str().filter(|_| fields.len() == 1).unwrap_or_default()),
        // Over MCP a model sees the reference as text, and may hand it back as text.
        value => {
            let text = value.as_str()?;
            let quoted = || {
                text.strip_prefix(r#"{"$handle":"#)?
                    .trim_start()
                    .strip_prefix('"')?
                    .strip_suffix("\"}")
            };
            quoted().or(Some(text)).filter(is_id)
        }
    }
}
