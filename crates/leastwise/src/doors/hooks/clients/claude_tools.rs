//! Which tool of the profile a call of Claude Code's is, and with which arguments.

use std::path::{Path, PathBuf};

use leastwise_core::calls::Call;
use leastwise_engine::base::disk;
use serde_json::{Map, Value, json};

use self::Own::{Drafts, Given, Memory};
use super::super::event::Action;
use super::javascript;

/// The arguments that name a file or a folder.
pub const PATHS: [&str; 3] = ["file_path", "notebook_path", "path"];
const GATEWAY: &str = "mcp__leastwise__";
/// They touch only the conversation, whatever their arguments.
#[rustfmt::skip]
const BOOKKEEPING: &[&str] = &[
    "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "ListAgents", "ReportFindings",
    "StructuredOutput", "SubagentHandback", "TaskCreate", "TaskGet", "TaskList", "TaskOutput",
    "TaskStop", "TaskUpdate", "TodoWrite", "ToolSearch",
];

/// The sorts of files that Claude Code keeps for its model.
#[derive(PartialEq)]
enum Own {
    /// Plans and scratch files.
    Drafts,
    /// Notes, which later conversations take as instructions.
    Memory,
    /// Long results, the output of background commands, and the files of skills.
    Given,
}

const ALL: &[Own] = &[Drafts, Memory, Given];

pub fn action(event: &Value) -> Option<Action> {
    let (tool, cwd) = (event.get("tool_name")?.as_str()?, event.get("cwd")?.as_str()?);
    let given = event.get("tool_input")?.as_object()?;
    let text = |key: &str| given.get(key).and_then(Value::as_str);
    let call = |tool: &str, args: Map<String, Value>| Call { tool: tool.into(), args: args.into() };
    if let Some(tool) = tool.strip_prefix(GATEWAY) {
        return Some(Action::Gateway(call(tool, given.clone())));
    }
    // No profile has a tool of this name, so it is decided as `other`.
    let beyond = |how: &str| call(&format!("{tool} ({how})"), given.clone());
    let mut args = given.clone();
    for key in PATHS.into_iter().filter(|_| !tool.starts_with("mcp__")) {
        args.extend(text(key).map(|path| (key.into(), absolute(path, cwd).into())));
    }
    let is_own = |key: &str, sorts: &[Own]| {
        let path = text(key).map(|path| absolute(path, cwd));
        path.is_some_and(|path| is_in_own_folder(event, &path, sorts))
    };
    let in_repository = |tool: &str, mut args: Map<String, Value>| {
        let folder = args.remove("path").unwrap_or(repository(cwd).into());
        args.insert("repository".into(), folder);
        call(tool, args)
    };
    Some(match tool {
        "Monitor" if given.contains_key("ws") => Action::Tool(beyond("a WebSocket")),
        "Bash" | "Monitor" => Action::Command {
            command: text("command")?.into(),
            cwd: cwd.into(),
            unconfined: given.get("dangerouslyDisableSandbox") == Some(&json!(true)),
            call: call("Bash", args),
        },
        "Read" if is_own("file_path", ALL) => Action::Tool(call("ReadOwn", args)),
        "Write" | "Edit" if is_own("file_path", &[Drafts]) => Action::Tool(call("Draft", args)),
        "Write" | "Edit" if is_own("file_path", &[Memory]) => Action::Tool(call("Remember", args)),
        "Glob" if leaves_its_folder(text("pattern")?) => Action::Tool(beyond("outside its folder")),
        "Grep" if text("path").is_some_and(|it| Path::new(&absolute(it, cwd)).is_file()) => {
            Action::Tool(call("GrepFile", args))
        }
        "Glob" | "Grep" => {
            args.entry("path").or_insert(cwd.into());
            Action::Tool(call(tool, args))
        }
        "WebFetch" => {
            args.remove("prompt");
            Action::Tool(call(tool, args))
        }
        "Agent" => Action::Spawn {
            kind: Some(text("subagent_type").unwrap_or("general-purpose").into()),
            call: match text("isolation") {
                None => call(tool, args),
                Some("worktree") => in_repository("AgentInWorktree", args),
                Some(_) => beyond("on another machine"),
            },
        },
        "Skill" | "Workflow" => Action::Spawn {
            kind: None,
            call: match tool {
                "Skill" if text("args").is_some_and(attaches) => beyond("with a file attached"),
                // Nothing says whose a workflow's agents are, and they would be the first agent's.
                "Workflow" if event.get("agent_id").is_some() => beyond("by a subagent"),
                "Workflow" if given.contains_key("scriptPath") && !is_own("scriptPath", ALL) => {
                    beyond("from a file")
                }
                _ => call(tool, args),
            },
        },
        "SendMessage" => {
            let to = text("to")?;
            // Claude Code adds copies of these under other names.
            args.retain(|key, _| ["to", "summary", "message"].contains(&key.as_str()));
            let call = if is_here(to) { call(tool, args) } else { beyond("to another session") };
            Action::Message { call, to: to.into() }
        }
        "CronCreate" | "ScheduleWakeup" if text("prompt").is_some_and(attaches) => {
            Action::Tool(beyond("with a file attached"))
        }
        "CronCreate" if given.get("durable") == Some(&json!(true)) => {
            Action::Tool(beyond("for later conversations"))
        }
        "ExitWorktree" if args.remove("discard_changes") == Some(json!(true)) => {
            Action::Tool(beyond("discarding changes"))
        }
        "EnterWorktree" | "ExitWorktree" => Action::Tool(in_repository(tool, args)),
        _ if BOOKKEEPING.contains(&tool) => {
            Action::Tool(Call { tool: tool.into(), args: json!({ "input": given }) })
        }
        _ => Action::Tool(call(tool, args)),
    })
}

/// As Claude Code reads a path: trimmed, and with `..` taken before any link is followed.
fn absolute(path: &str, cwd: &str) -> String {
    let path = Path::new(path.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}'));
    let at_home = path.strip_prefix("~").ok().zip(dirs::home_dir());
    let joined = at_home.map_or_else(|| Path::new(cwd).join(path), |(rest, home)| home.join(rest));
    javascript::absolute("", &joined.to_string_lossy())
}

/// The main working tree, if `cwd` is in one that Claude Code made inside it.
fn repository(cwd: &str) -> &str {
    let top = Path::new(cwd).ancestors().find(|folder| folder.join(".git").is_dir());
    top.and_then(Path::to_str).unwrap_or(cwd)
}

fn leaves_its_folder(pattern: &str) -> bool {
    pattern.trim_start().starts_with(['/', '~']) || pattern.contains("..")
}

/// Claude Code reads the file behind an `@` in such text, with no hook.
fn attaches(text: &str) -> bool {
    let is_in_word = |at: usize| {
        text.get(..at).is_some_and(|it| it.ends_with(|it: char| it.is_ascii_alphanumeric()))
    };
    text.match_indices('@').any(|(at, _)| !is_in_word(at))
}

/// Whether it is the first agent, or a subagent's id. A name may be another session's.
fn is_here(to: &str) -> bool {
    let is_id =
        |digits: &str| digits.len() == 16 && digits.bytes().all(|it| it.is_ascii_hexdigit());
    to == "main" || to.strip_prefix('a').is_some_and(is_id)
}

/// A link is judged by where it leads.
fn is_in_own_folder(event: &Value, path: &str, sorts: &[Own]) -> bool {
    let is_in = || {
        let session = Path::new(event.get("transcript_path")?.as_str()?.strip_suffix(".jsonl")?);
        let (project, home) = (session.parent()?, session.ancestors().nth(3)?);
        let temporary = std::env::var_os("CLAUDE_CODE_TMPDIR").map(PathBuf::from);
        // On macOS, Claude Code ignores TMPDIR.
        let usual = if cfg!(target_os = "macos") { "/tmp".into() } else { std::env::temp_dir() };
        let temporary = (temporary.unwrap_or(usual))
            .join(format!("claude-{}", rustix::process::getuid().as_raw()))
            .join(project.file_name()?)
            .join(session.file_name()?);
        let folders = [
            (Drafts, home.join("plans")),
            (Drafts, temporary.join("scratchpad")),
            (Memory, project.join("memory")),
            (Given, session.join("tool-results")),
            (Given, session.join("workflows")),
            (Given, temporary.join("tasks")),
            (Given, home.join("skills")),
            (Given, home.join("plugins/cache")),
        ];
        let folders = folders.iter().filter(|(sort, _)| sorts.contains(sort));
        let path = disk::resolve(Path::new(path)).ok()?;
        let mut folders = folders.filter_map(|(_, folder)| disk::resolve(folder).ok());
        Some(folders.any(|folder| Path::new(&path).starts_with(folder)))
    };
    is_in() == Some(true)
}
