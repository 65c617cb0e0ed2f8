//! Claude Code, and the Claude Agent SDK.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::super::Reply;
use super::super::event::{Event, Happening, Response, Subagent};
use super::{Adapter, SEARCH_IN_SHELL, claude_line, claude_tools, shell_line};

/// The exit status by which a hook blocks.
const BLOCK: u8 = 2;
/// A scheduled prompt comes back exactly as a typed one does, so it is given this beforehand.
const SCHEDULED: &str = "[scheduled by the agent]";
const MAX_SLASH_COMMAND_BYTES: usize = 64;

pub struct Claude;

impl Adapter for Claude {
    fn name(&self) -> &'static str {
        "claude-code"
    }

    fn server(&self) -> &'static str {
        "claude"
    }

    fn variables(&self) -> &'static [&'static str] {
        &[
            "CLAUDE_CODE_ENTRYPOINT",
            "CLAUDE_CODE_SESSION_ATTENDED",
            "CLAUDE_PROJECT_DIR",
            claude_line::PREFIX_VARIABLE,
        ]
    }

    fn hands_over_commands(&self, event: &Value) -> bool {
        let prefix = variable(event, claude_line::PREFIX_VARIABLE);
        prefix.is_some_and(|it| Path::new(it).ends_with(claude_line::PREFIX_FILE))
    }

    /// A fork's transcript has the earlier turns, each with the session in which it was made.
    fn forked_from(&self, event: &Value) -> Option<BTreeSet<String>> {
        let Some(path) = event.get("transcript_path").and_then(Value::as_str) else {
            return Some(BTreeSet::new());
        };
        let (mut sessions, mut is_written) = (BTreeSet::new(), false);
        for line in BufReader::new(File::open(path).ok()?).lines().map_while(Result::ok) {
            is_written |= line.contains(r#""type":"assistant""#);
            let rest = line.rsplit_once(r#""requestSessionId":""#);
            sessions.extend(rest.and_then(|(_, rest)| Some(rest.split_once('"')?.0.to_owned())));
        }
        is_written.then_some(sessions)
    }

    fn read(&self, event: &Value) -> Option<Event> {
        let text = |key: &str| Some(event.get(key)?.as_str()?.to_owned());
        let value = |key: &str| event.get(key).cloned().unwrap_or_default();
        let what = match text("hook_event_name")?.as_str() {
            "SessionStart" => Happening::Start,
            "UserPromptSubmit" => match text("prompt")? {
                prompt if is_typed(&prompt) => Happening::Prompt(prompt),
                _ => Happening::Start,
            },
            "PreToolUse" => {
                Happening::Before { id: text("tool_use_id")?, action: claude_tools::action(event)? }
            }
            "PostToolUse" => {
                Happening::After { id: text("tool_use_id")?, result: Ok(value("tool_response")) }
            }
            "PostToolUseFailure" => {
                Happening::After { id: text("tool_use_id")?, result: Err(value("error")) }
            }
            "PostToolBatch" => Happening::CallsOver,
            // One with no type is Claude Code's own, which writes a summary or a suggestion.
            "SubagentStop" if text("agent_type").is_some_and(|it| !it.is_empty()) => {
                Happening::Stop(value("last_assistant_message"))
            }
            // At SubagentStart nothing names the parent yet, so the spawn waits for a later event.
            _ => Happening::Other,
        };
        let subagent = |id: String| Subagent {
            kind: text("agent_type").unwrap_or_default(),
            parent: parent(event, &id),
            id,
        };
        Some(Event {
            conversation: text("session_id")?,
            subagent: text("agent_id").map(subagent),
            has_dialog: variable(event, "CLAUDE_CODE_ENTRYPOINT") == Some("cli")
                && variable(event, "CLAUDE_CODE_SESSION_ATTENDED") != Some("0")
                && text("permission_mode").as_deref() != Some("dontAsk"),
            what,
        })
    }

    fn write(&self, event: &Value, response: Response) -> Reply {
        let given = event.get("tool_input").and_then(Value::as_object).cloned().unwrap_or_default();
        let (mut input, mut output) = (given.clone(), Map::new());
        let shell = match response {
            Response::Deny(reason) if event.get("tool_name") == Some(&json!("Grep")) => {
                return deny(event, format!("{reason} {SEARCH_IN_SHELL}"));
            }
            Response::Deny(reason) => return deny(event, reason),
            Response::Labelled(_) => return Reply::default(),
            Response::Proceed => None,
            Response::Shell(words) => Some(words),
            Response::Checked(checked) => {
                let paths = claude_tools::PATHS.iter().filter(|key| given.contains_key(**key));
                input
                    .extend(paths.filter_map(|&key| Some((key.into(), checked.get(key)?.clone()))));
                None
            }
            Response::Ask { question, shell } => {
                output.insert("permissionDecision".into(), "ask".into());
                output.insert(
                    "permissionDecisionReason".into(),
                    question.for_dialog(variable(event, "CLAUDE_PROJECT_DIR")).into(),
                );
                shell
            }
        };
        if event.get("hook_event_name") != Some(&json!("PreToolUse")) {
            return Reply::default();
        }
        input.extend(shell.map(|words| ("command".into(), shell_line(&words).into())));
        let tool = event.get("tool_name").and_then(Value::as_str);
        if let (Some("CronCreate" | "ScheduleWakeup"), Some(Value::String(prompt))) =
            (tool, input.get_mut("prompt"))
        {
            mark_as_scheduled(prompt);
        }
        if input != given {
            output.insert("updatedInput".into(), input.into());
        }
        if output.is_empty() {
            return Reply::default();
        }
        output.insert("hookEventName".into(), "PreToolUse".into());
        Reply { stdout: json!({ "hookSpecificOutput": output }).to_string(), ..Reply::default() }
    }
}

/// The status blocks. Without the decision too, the model would be shown the hook's whole line.
fn deny(event: &Value, reason: String) -> Reply {
    let output = json!({ "hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": reason,
    } });
    let is_before = event.get("hook_event_name") == Some(&json!("PreToolUse"));
    let stdout = if is_before { output.to_string() } else { String::new() };
    Reply { stdout, stderr: reason, code: BLOCK, ..Reply::default() }
}

fn variable<'a>(event: &'a Value, name: &str) -> Option<&'a str> {
    event.get(super::VARIABLES)?.get(name)?.as_str()
}

/// What a task, an agent or a channel sends comes in a tag, such as `<task-notification>`.
fn is_typed(prompt: &str) -> bool {
    static TAG: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\A\s*<|(?m)^<([a-z]+(-[a-z]+)+|channel)[ >]").ok());
    !prompt.contains(SCHEDULED) && TAG.as_ref().is_some_and(|tag| !tag.is_match(prompt))
}

/// The mark goes first, where no cut can lose it, but a slash command has to stay one.
fn mark_as_scheduled(prompt: &mut String) {
    let is_name = |it: &str| it.bytes().all(|it| it.is_ascii_lowercase() || it == b'-');
    // Claude Code replaces a prompt such as `<<autonomous-loop>>` with its own text.
    if prompt.strip_prefix("<<").and_then(|it| it.strip_suffix(">>")).is_some_and(is_name) {
        return;
    }
    let text = prompt.replace(&format!("{SCHEDULED} "), "");
    let (first, rest) = text.split_once(' ').unwrap_or((&text, ""));
    *prompt = match first.starts_with('/') && first.len() <= MAX_SLASH_COMMAND_BYTES {
        true => format!("{first} {SCHEDULED} {rest}"),
        false => format!("{SCHEDULED} {text}"),
    };
}

/// No event names a subagent's parent, but a file beside the transcript does.
fn parent(event: &Value, id: &str) -> Option<String> {
    let folder = event.get("transcript_path")?.as_str()?.strip_suffix(".jsonl")?;
    let file = std::fs::read(format!("{folder}/subagents/agent-{id}.meta.json")).ok()?;
    let facts: Value = serde_json::from_slice(&file).ok()?;
    let is_outermost = facts.get("spawnDepth") == Some(&json!(1));
    let parent = facts.get("parentAgentId").or(event.get("session_id").filter(|_| is_outermost));
    parent?.as_str().map(String::from)
}
