//! opencode, whose events come from our plugin, `authoring/init/hooks/opencode.js`.

use leastwise_core::calls::Call;
use serde_json::{Value, json};

use super::super::Reply;
use super::super::event::{Action, Event, Happening, Response, Subagent};
use super::javascript::{absolute, is_space};
use super::{Adapter, SEARCH_IN_SHELL, shell_line};

const GATEWAY: &str = "leastwise_";
/// The lines of a patch that name a file.
const HEADERS: [&str; 4] =
    ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

pub struct Opencode;

impl Adapter for Opencode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn read(&self, event: &Value) -> Option<Event> {
        let text = |from: &Value, key: &str| Some(from.get(key)?.as_str()?.to_owned());
        let result = || event.get("result").cloned().unwrap_or_default();
        let what = match text(event, "event")?.as_str() {
            "start" => Happening::Start,
            "prompt" => Happening::Prompt(text(event, "typed")?),
            "before" => {
                let call = Call { tool: text(event, "tool")?, args: event.get("args")?.clone() };
                let action = action(call, &text(event, "folder")?)?;
                Happening::Before { id: id(event)?, action }
            }
            "after" => Happening::After { id: id(event)?, result: Ok(result()) },
            "failed" => Happening::After { id: id(event)?, result: Err(result()) },
            "stop" => Happening::Stop(result()),
            _ => Happening::Other,
        };
        let session = event.get("session")?;
        let subagent = match text(session, "parentID") {
            None => None,
            parent => {
                let kind = text(session, "agent").unwrap_or_default();
                Some(Subagent { id: text(session, "id")?, kind, parent })
            }
        };
        Some(Event { conversation: text(event, "root")?, subagent, has_dialog: false, what })
    }

    fn write(&self, event: &Value, response: Response) -> Reply {
        let answer = match response {
            Response::Deny(reason) if event["tool"] == "grep" => {
                json!({ "deny": format!("{reason} {SEARCH_IN_SHELL}") })
            }
            Response::Deny(reason) => json!({ "deny": reason }),
            Response::Ask { .. } => {
                json!({ "deny": "Leastwise: this call needs a person's approval. Ask the user to \
                    run `leastwise approve`." })
            }
            Response::Proceed => json!({}),
            Response::Labelled(text) => json!({ "output": text }),
            Response::Checked(_) if event["tool"] == "apply_patch" => json!({}),
            Response::Checked(args) => json!({ "args": args }),
            // The shell never gets past `exec`. The user's own rules still see the command.
            Response::Shell(words) => {
                let command = event.pointer("/args/command").and_then(Value::as_str);
                let line = format!("exec {}\n{}", shell_line(&words), command.unwrap_or_default());
                json!({ "args": { "command": line } })
            }
        };
        Reply { stdout: answer.to_string(), ..Reply::default() }
    }
}

/// Some providers number each session's calls from the start.
fn id(event: &Value) -> Option<String> {
    Some(format!("{} {}", event.pointer("/session/id")?.as_str()?, event.get("call")?.as_str()?))
}

fn action(mut call: Call, folder: &str) -> Option<Action> {
    if let Some(tool) = call.tool.strip_prefix(GATEWAY) {
        return Some(Action::Gateway(Call { tool: tool.into(), args: call.args }));
    }
    let text = |key: &str| Some(call.args.get(key)?.as_str()?.to_owned());
    let whole = |key: &str| absolute(folder, &text(key).unwrap_or_default());
    let (key, value) = match call.tool.as_str() {
        "bash" => {
            let (command, cwd) = (text("command")?, whole("workdir"));
            return Some(Action::Command { command, cwd, unconfined: false, call });
        }
        "task" => {
            return Some(match text("task_id").filter(|id| !id.is_empty()) {
                Some(to) => Action::Message { to, call },
                None => Action::Spawn { kind: Some(text("subagent_type")?), call },
            });
        }
        "webfetch" => {
            // It only picks among three fixed headers, and with it the call would be no fetch.
            call.args.as_object_mut()?.remove("format");
            return Some(Action::Tool(call));
        }
        "read" | "write" | "edit" | "lsp" => ("filePath", json!(whole("filePath"))),
        "glob" | "grep" => ("path", json!(whole("path"))),
        "apply_patch" => ("files", json!(patched(&text("patchText")?, folder))),
        _ => return Some(Action::Tool(call)),
    };
    call.args.as_object_mut()?.insert(key.into(), value);
    Some(Action::Tool(call))
}

/// Every file that a patch adds, changes, deletes or moves one to.
fn patched(patch: &str, folder: &str) -> Vec<String> {
    let named = |line: &str| {
        let name = HEADERS.iter().find_map(|header| line.strip_prefix(header))?;
        Some(absolute(folder, name.trim_matches(is_space)))
    };
    patch.split('\n').filter_map(named).collect()
}
