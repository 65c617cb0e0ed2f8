//! The line by which Codex runs a command, such that the user's own rules still hold.
//!
//! Our sandbox can't start inside Codex's. So one rule of ours lets `leastwise shell` out of it,
//! unasked. That holds only for a line with nothing else on it. Where the user's settings have a
//! say, the command's own words follow an `exit`: Codex judges them, and no shell reaches them.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use leastwise_review::command::{commands, read_only};
use serde_json::Value;

use super::super::Address;
use super::super::processes::program_of;
use super::codex::text;
use super::shell_line;

/// A line with more commands than this is left to Codex to judge.
const MAX_CHECKS: usize = 32;
const MAX_SHOWN: usize = 400;
/// A call can name any of these as its `shell`, unseen by a hook.
const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "pwsh", "powershell", "cmd"];

/// Whether Codex might start a file of the project's as the shell, which would run unconfined.
pub fn has_planted_shell(event: &Value) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let cwd = Path::new(text(event, "cwd").unwrap_or_default());
    // A hook starts in the folder that Codex started in.
    let start = PathBuf::from(std::env::var_os("PWD").unwrap_or_default());
    let project = start.ancestors().find(|it| it.join(".codex/rules/leastwise.rules").exists());
    let is_agents = |folder: &PathBuf| {
        let real = folder.canonicalize().ok().zip(project.and_then(|it| it.canonicalize().ok()));
        folder.is_relative() || real.is_some_and(|(folder, project)| folder.starts_with(project))
    };
    let mut folders = std::env::split_paths(&path).filter(is_agents);
    folders.any(|folder| SHELLS.iter().any(|name| cwd.join(&folder).join(name).exists()))
}

/// `words` are this program, `shell`, the keeper's socket and the ticket.
pub fn line(event: &Value, words: &[String]) -> String {
    let [program, _, socket, ticket, ..] = words else { return shell_line(words) };
    let keeper = Address::at(socket.into());
    let start = keeper.shell_within(program);
    let ours = shell_line(&[&start[..], &[socket.clone(), ticket.clone()]].concat());
    let command = event.get("tool_input").and_then(|it| text(it, "command")).unwrap_or_default();
    let turn = turn_settings(event).unwrap_or_default();
    let is_held = is_careful(&turn) && read_only(command).is_none();
    match is_held || has_rule(command, &turn, &keeper).unwrap_or(true) {
        true => format!("{ours}\nexit\n{command}"),
        false => format!("{ours} -- '{}'", shown(command)),
    }
}

/// The command for Codex's screen, as one plain word. Our rule would miss a line with an escape.
fn shown(command: &str) -> String {
    let plain = |c: char| match c {
        '\'' => '"',
        c if c.is_control() || c == '\\' => ' ',
        c => c,
    };
    command.chars().take(MAX_SHOWN).map(plain).collect()
}

/// An event doesn't say which sandbox and approval policy are in force. The transcript does.
fn turn_settings(event: &Value) -> Option<Value> {
    let transcript = std::fs::read(text(event, "transcript_path")?).ok()?;
    let transcript = String::from_utf8_lossy(&transcript);
    let lines = transcript.lines().rev().filter(|line| line.contains(r#""turn_context""#));
    let mut entries = lines.filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries.find(|entry| text(entry, "type") == Some("turn_context"))?.get("payload").cloned()
}

/// Whether the user wants to be asked before anything is changed.
fn is_careful(turn: &Value) -> bool {
    let sandbox = turn.get("sandbox_policy").and_then(|it| text(it, "type"));
    sandbox == Some("read-only") || text(turn, "approval_policy") == Some("untrusted")
}

/// Whether a rule of the user's forbids the command, or asks about it. Codex itself says.
fn has_rule(command: &str, turn: &Value, keeper: &Address) -> Option<bool> {
    let files = restricting_files(turn);
    if files.is_empty() {
        return Some(false);
    }
    let simple = match commands(command) {
        Some(plain) => Vec::from_iter(plain.into_iter().map(|it| it.words)),
        None => Vec::from_iter(command.split(['\n', ';', '&', '|']).take(MAX_CHECKS).map(|part| {
            Vec::from_iter(part.split_whitespace().map(|it| it.replace(['\'', '"'], "")))
        })),
    };
    // The PATH may lead into the project, so the program is found by its process.
    let codex = program_of(keeper.owner()?)?;
    for (at, words) in simple.iter().filter(|words| !words.is_empty()).enumerate() {
        let mut check = leastwise_sandbox::open_files::command(&codex);
        check.args(["execpolicy", "check", "--resolve-host-executables"]).stdin(Stdio::null());
        check.args(files.iter().flat_map(|file| [Path::new("--rules"), file]));
        let output = check.arg("--").args(words).output().ok()?;
        let verdict: Value = serde_json::from_slice(&output.stdout).ok()?;
        if at >= MAX_CHECKS || text(&verdict, "decision").is_some_and(|it| it != "allow") {
            return Some(true);
        }
    }
    Some(false)
}

/// Most files of rules only allow, and those cost no check.
fn restricting_files(turn: &Value) -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let home = variable("CODEX_HOME").or_else(|| Some(variable("HOME")?.join(".codex")));
    let project = text(turn, "cwd").map(PathBuf::from).or_else(|| variable("PWD"));
    let above = project.iter().flat_map(|it| it.ancestors()).map(|it| it.join(".codex"));
    let folders = above.chain(home).chain(["/etc/codex".into()]);
    let entries = folders.flat_map(|it| it.join("rules").read_dir()).flatten().flatten();
    let restricts = |file: &PathBuf| {
        let has_word = |rules: String| rules.contains("forbidden") || rules.contains("prompt");
        file.extension().is_some_and(|it| it == "rules")
            && std::fs::read_to_string(file).is_ok_and(has_word)
    };
    entries.map(|entry| entry.path()).filter(restricts).collect()
}
