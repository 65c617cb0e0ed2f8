//! Codex. Its hooks can't ask, and can change a call only by allowing it.

use std::path::Path;

use leastwise_core::calls::Call;
use serde_json::{Value, json};

use super::super::Reply;
use super::super::event::{Action, Event, Happening, Response, Subagent};
use super::codex_patch::Patch;
use super::{Adapter, codex_rules};

const GATEWAY: &str = "mcp__leastwise__";
/// A hook is given these and a tool's name as one word.
const NAMESPACES: [&str; 3] = ["multi_agent_v1", "collaboration", "clock"];
/// The exit status by which a hook blocks.
const BLOCK: u8 = 2;
const PLANTED: &str = "Leastwise: no command can run, since a folder of the project is on the \
    PATH and holds a file that is named as a shell, such as `bash`. Ask the user to look at that \
    file and remove it.";

pub struct Codex;

impl Adapter for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn tells_of_failures(&self) -> bool {
        false
    }

    fn read(&self, event: &Value) -> Option<Event> {
        let text = |key| text(event, key).map(String::from);
        let value = |key: &str| event.get(key).cloned().unwrap_or_default();
        // A patch that was sent as a command comes again as a call of `apply_patch`.
        let is_patch = text("tool_name").is_some_and(|tool| tool == "apply_patch");
        let outer = text("parent_tool_use_id").filter(|_| is_patch);
        let id = outer.clone().or(text("tool_use_id"));
        let what = match text("hook_event_name")?.as_str() {
            "SessionStart" | "SubagentStart" => Happening::Start,
            "UserPromptSubmit" => Happening::Prompt(text("prompt")?),
            "PreToolUse" => {
                let (tool, args) = match patch(event).transpose().ok()? {
                    Some(patch) => ("apply_patch".into(), patch.arguments()),
                    None => (text("tool_name")?, value("tool_input")),
                };
                let (id, action) = (id?, action(&tool, args, text("cwd")?)?);
                match outer {
                    Some(_) => Happening::Again { id, action },
                    None => Happening::Before { id, action },
                }
            }
            "PostToolUse" => Happening::After { id: id?, result: Ok(value("tool_response")) },
            "SubagentStop" => Happening::Stop(value("last_assistant_message")),
            _ => Happening::Other,
        };
        let subagent =
            |id| Subagent { id, kind: text("agent_type").unwrap_or_default(), parent: None };
        Some(Event {
            conversation: text("session_id")?,
            subagent: text("agent_id").map(subagent),
            has_dialog: false,
            what,
        })
    }

    fn write(&self, event: &Value, response: Response) -> Reply {
        let is_command = text(event, "tool_name") == Some("Bash");
        match (response, patch(event)) {
            (_, Some(Err(fault))) => block(format!("Leastwise can't check this patch: {fault}")),
            // Blocking a subagent's end makes it go on, so that is done only once.
            (Response::Deny(stderr), _) if event.get("stop_hook_active") == Some(&json!(true)) => {
                Reply { stderr, ..Reply::default() }
            }
            (Response::Deny(reason), _) => block(reason),
            (Response::Ask { .. }, _) => block(
                "Leastwise: this call needs a person's approval, and Codex can't ask for it. Ask \
                 the user to run `leastwise approve`."
                    .into(),
            ),
            (Response::Shell(_), _) if codex_rules::has_planted_shell(event) => {
                block(PLANTED.into())
            }
            (_, Some(Ok(patch))) if is_command => running(&patch.command()),
            (Response::Shell(words), _) => running(&codex_rules::line(event, &words)),
            (Response::Labelled(text), _) if can_replace_result(event) => {
                answer(&json!({ "decision": "block", "reason": text }))
            }
            (Response::Proceed | Response::Checked(_) | Response::Labelled(_), _) => {
                Reply::default()
            }
        }
    }
}

pub(super) fn text<'a>(value: &'a Value, key: &str) -> Option<&'a str> {
    value.get(key)?.as_str()
}

/// The patch that is about to be applied, if there is one.
fn patch(event: &Value) -> Option<Result<Patch, String>> {
    let (input, cwd) = (event.get("tool_input")?, Path::new(text(event, "cwd")?));
    let command = text(input, "command").unwrap_or_default();
    match (text(event, "hook_event_name")?, text(event, "tool_name")?) {
        ("PreToolUse", "apply_patch") => Some(Patch::read(command, cwd)),
        ("PreToolUse", "Bash") => Patch::in_command(command, cwd),
        _ => None,
    }
}

fn action(name: &str, mut args: Value, cwd: String) -> Option<Action> {
    if let Some(tool) = name.strip_prefix(GATEWAY) {
        return Some(Action::Gateway(Call { tool: tool.into(), args }));
    }
    let tool = NAMESPACES.iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    if tool == "view_image" {
        let path = args.get_mut("path")?;
        *path = Path::new(&cwd).join(path.as_str()?).to_str()?.into();
    }
    let call = Call { tool: tool.into(), args };
    let text = |key| text(&call.args, key).map(String::from);
    Some(match tool {
        // The event's folder is the call's `workdir`.
        "Bash" => Action::Command { command: text("command")?, cwd, unconfined: false, call },
        "spawn_agent" => {
            Action::Spawn { kind: text("agent_type").or(Some("default".into())), call }
        }
        "send_input" | "send_message" | "followup_task" => {
            Action::Message { to: text("target").unwrap_or_default(), call }
        }
        _ => Action::Tool(call),
    })
}

/// A result can be replaced only by text, and as a failure. That would lose an image, undo the
/// news that an edit worked, and break a script that made the call.
fn can_replace_result(event: &Value) -> bool {
    let tool = text(event, "tool_name").unwrap_or_default();
    let parts = event.pointer("/tool_response/content").and_then(Value::as_array);
    let is_text = parts.into_iter().flatten().all(|part| text(part, "type") == Some("text"));
    let is_scripted = text(event, "tool_use_id").is_some_and(|id| id.starts_with("exec-"));
    let is_foreign = tool.contains("mcp_") || tool.ends_with("wait_agent") || tool == "web_search";
    is_foreign && is_text && !is_scripted
}

fn running(command: &str) -> Reply {
    answer(&json!({ "hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": "allow",
        "updatedInput": { "command": command },
    }}))
}

fn answer(output: &Value) -> Reply {
    Reply { stdout: output.to_string(), ..Reply::default() }
}

fn block(stderr: String) -> Reply {
    Reply { stderr, code: BLOCK, ..Reply::default() }
}
