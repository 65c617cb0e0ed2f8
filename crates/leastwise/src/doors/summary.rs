//! A record in one line of text, for the terminal and the console.

use leastwise_core::record::Event;
use leastwise_core::text::shorten;
use serde_json::{Value, json};

pub fn summary(event: &Event) -> String {
    let field = |key: &str| event.details.get(key).unwrap_or(&Value::Null);
    let word = |key: &str| field(key).as_str().unwrap_or("?");
    let brief = |key: &str| shorten(&field(key).to_string(), 300);
    let verdict = match word("decision") {
        "allow" => "allowed",
        "ask" => "asked",
        _ => "denied",
    };
    let by = event.agent.as_ref().map(|agent| format!("  by {agent}")).unwrap_or_default();
    match event.kind.as_str() {
        "run" if field("request").is_null() => "run".into(),
        "run" => format!("request {}", brief("request")),
        "spawn" if verdict == "allowed" => format!("spawned {}", word("role")),
        "spawn" => format!("denied  spawn of {}{by}  [{}]", word("role"), word("code")),
        "call" => {
            let code = match (field("code").as_str(), field("approval").as_str()) {
                (Some(code), _) => format!("  [{code}]"),
                (None, Some(approval)) => format!("  [approved in {approval}]"),
                (None, None) => String::new(),
            };
            format!(
                "{verdict}  {}  by {} ({}){code}  {}",
                word("tool"),
                field("server").as_str().unwrap_or(word("role")),
                event.agent.as_deref().unwrap_or("server"),
                brief("args")
            )
        }
        "result" if field("flags").is_null() => format!("result: {}", word("outcome")),
        "result" => format!("result: {}, flagged {}", word("outcome"), brief("flags")),
        "message" if verdict == "allowed" => {
            let task = field("task").as_str().map(|task| format!(" {task}")).unwrap_or_default();
            format!(
                "{}{task}  from {} ({})  to {}",
                word("message"),
                word("role"),
                event.agent.as_deref().unwrap_or("?"),
                word("to")
            )
        }
        "message" => {
            format!("denied  {} to {}{by}  [{}]", word("message"), word("to"), word("code"))
        }
        "receive" if field("via").is_string() => {
            format!("read a report from {} in a {}{by}", word("from"), word("via"))
        }
        "receive" if verdict == "allowed" => format!("opened{by}"),
        "receive" => format!("refused an envelope{by}  [{}]", word("code")),
        "question" => "waits for a person".into(),
        "answer" => format!("{} by {}", word("status"), word("by")),
        "launch" => format!("launched {}", brief("command")),
        "turn" => format!("later turn {}", brief("request")),
        "end" => format!("{} {}{by}", word("status"), brief("agents")),
        kind => format!("{kind} {}{by}", shorten(&json!(event.details).to_string(), 300)),
    }
}
