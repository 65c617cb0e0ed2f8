//! An MCP server on stdio whose tools return their `text`, for `prose` that many bytes, and for
//! `count` its length. It speaks only the older era, so that every proxy has the same conversation
//! with it.

use std::io::{BufRead, BufReader, BufWriter, Write};

use crate::Result;
use crate::json::find;

const GREETING: &str = concat!(
    r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"#,
    r#""serverInfo":{"name":"echo","version":"1"}}"#
);
const SCHEMA: &str = concat!(
    r#"{"type":"object","properties":{"path":{"type":"string"},"text":{"type":"string"}},"#,
    r#""required":["path","text"]}"#
);
const LINE: &str = r"The ferry leaves at nine, and the tide turns an hour later.\n";

pub fn serve() -> Result<()> {
    let mut input = BufReader::new(std::io::stdin());
    let mut output = BufWriter::new(std::io::stdout());
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        if let Some(id) = find(&line, &["id"]) {
            let (key, value) = match result(&line) {
                Some(result) => ("result", result),
                None => ("error", r#"{"code":-32601,"message":"unknown method"}"#.into()),
            };
            writeln!(output, r#"{{"jsonrpc":"2.0","id":{id},"{key}":{value}}}"#)?;
        }
        // Requests that arrived together are answered in one write.
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

/// At least so many bytes, as they stand in a JSON string.
pub fn prose(bytes: usize) -> String {
    // The escape makes each line a byte shorter than it is written.
    LINE.repeat(bytes.div_ceil(LINE.len() - 1))
}

fn result(request: &str) -> Option<String> {
    Some(match find(request, &["method"])?.trim_matches('"') {
        "tools/call" => {
            let text = find(request, &["params", "arguments", "text"])?;
            let text = match find(request, &["params", "name"])?.trim_matches('"') {
                "prose" => format!(r#""{}""#, prose(text.trim_matches('"').parse().ok()?)),
                "count" => format!(r#""{} bytes came""#, text.len()),
                _ => text.to_owned(),
            };
            format!(r#"{{"content":[{{"type":"text","text":{text}}}]}}"#)
        }
        "tools/list" => {
            let tools = ["read", "write", "prose", "count"]
                .map(|name| format!(r#"{{"name":"{name}","inputSchema":{SCHEMA}}}"#));
            format!(r#"{{"tools":[{}]}}"#, tools.join(","))
        }
        "initialize" => GREETING.into(),
        "ping" => "{}".into(),
        _ => return None,
    })
}
