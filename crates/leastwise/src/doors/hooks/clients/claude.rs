//! Claude Code, and the Claude Agent SDK.

use leastwise_core::calls::Call;
use serde_json::{Value, json};

use super::super::Reply;
use super::super::event::{Action, Event, Happening, Response, Subagent};
use super::{Adapter, shell_line};

const GATEWAY: &str = "mcp__leastwise__";
/// The exit status by which a hook blocks.
const BLOCK: u8 = 2;

pub struct Claude;

impl Adapter for Claude {
    fn name(&self) -> &'static str {
        "claude-code"
    }

    fn server(&self) -> &'static str {
        "claude"
    }

    fn read(&self, event: &Value) -> Option<Event> {
        let text = |key: &str| Some(event.get(key)?.as_str()?.to_owned());
        let value = |key: &str| event.get(key).cloned().unwrap_or_default();
        let what = match text("hook_event_name")?.as_str() {
            "SessionStart" | "SubagentStart" => Happening::Start,
            "UserPromptSubmit" => Happening::Prompt(text("prompt")?),
            "PreToolUse" => {
                let call = Call { tool: text("tool_name")?, args: value("tool_input") };
                Happening::Before { id: text("tool_use_id")?, action: action(call, text("cwd")?)? }
            }
            "PostToolUse" => {
                Happening::After { id: text("tool_use_id")?, result: Ok(value("tool_response")) }
            }
            "PostToolUseFailure" => {
                Happening::After { id: text("tool_use_id")?, result: Err(value("error")) }
            }
            "SubagentStop" => Happening::Stop(value("last_assistant_message")),
            _ => Happening::Other,
        };
        let subagent =
            |id| Subagent { id, kind: text("agent_type").unwrap_or_default(), parent: None };
        Some(Event {
            conversation: text("session_id")?,
            subagent: text("agent_id").map(subagent),
            has_dialog: std::env::var("CLAUDE_CODE_ENTRYPOINT").is_ok_and(|it| it == "cli"),
            what,
        })
    }

    fn write(&self, event: &Value, response: Response) -> Reply {
        let running = |words: Vec<String>| {
            let mut input =
                event.get("tool_input").and_then(Value::as_object).cloned().unwrap_or_default();
            input.insert("command".into(), shell_line(&words).into());
            ("updatedInput", Value::from(input))
        };
        let members = match response {
            Response::Deny(stderr) => return Reply { stderr, code: BLOCK, ..Reply::default() },
            Response::Proceed | Response::Checked(_) | Response::Labelled(_) => {
                return Reply::default();
            }
            Response::Shell(words) => vec![running(words)],
            Response::Ask { question, shell } => {
                let ask = [
                    ("permissionDecision", "ask".into()),
                    ("permissionDecisionReason", question.for_dialog().into()),
                ];
                ask.into_iter().chain(shell.map(running)).collect()
            }
        };
        let output =
            Value::from_iter([("hookEventName", "PreToolUse".into())].into_iter().chain(members));
        Reply { stdout: json!({ "hookSpecificOutput": output }).to_string(), ..Reply::default() }
    }
}

fn action(mut call: Call, cwd: String) -> Option<Action> {
    let text = |key: &str| Some(call.args.get(key)?.as_str()?.to_owned());
    Some(match call.tool.as_str() {
        "Bash" => {
            let unconfined = call.args.get("dangerouslyDisableSandbox") == Some(&json!(true));
            Action::Command { command: text("command")?, cwd, unconfined, call }
        }
        "Agent" => {
            Action::Spawn { kind: text("subagent_type").or(Some("general-purpose".into())), call }
        }
        name => match name.strip_prefix(GATEWAY).map(String::from) {
            Some(tool) => {
                call.tool = tool;
                Action::Gateway(call)
            }
            None => Action::Tool(call),
        },
    })
}
