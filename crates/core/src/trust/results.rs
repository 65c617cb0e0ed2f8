//! Reading an MCP result as JSON, so that its fields can vouch.

use serde_json::Value;

use crate::json;

/// The ways to read an MCP result as JSON. Text counts only where there is no structured content:
/// beside it, a text block may be an outsider's words.
pub fn documents(result: &Value) -> Vec<Value> {
    let parsed = |text: &Value| json::parse_result(text.as_str()?.as_bytes()).ok();
    if let Some(structured) =
        result.get("structuredContent").filter(|structured| !structured.is_null())
    {
        // SDKs put a list, or a tool's whole text, under one key.
        let sole = structured.as_object().filter(|fields| fields.len() == 1);
        let wrapped = sole.and_then(|fields| fields.get("result").or(fields.get("content")));
        return [structured.clone()]
            .into_iter()
            .chain(wrapped.map(|inner| parsed(inner).unwrap_or(inner.clone())))
            .collect();
    }
    let blocks = result.get("content").and_then(Value::as_array).into_iter().flatten();
    let texts: Vec<Value> = blocks.filter_map(|block| parsed(block.get("text")?)).collect();
    // The Python SDK gives each item of a list a text block of its own.
    let records: Value = texts.iter().filter(|text| text.is_object()).cloned().collect();
    texts.into_iter().chain([records]).collect()
}
