//! Finding the client's process. Linux tells of processes in /proc, and macOS through `ps`.

use std::path::PathBuf;
use std::process::Command;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "fish"];

/// The nearest process above this one that is no shell.
pub fn client_process() -> i32 {
    let above_shell = |process: &i32| {
        let (name, parent) = name_and_parent(*process)?;
        (SHELLS.contains(&name.as_str()) && parent > 0).then_some(parent)
    };
    let parent = rustix::process::getppid().map_or(1, |it| it.as_raw_nonzero().get());
    std::iter::successors(Some(parent), above_shell).last().unwrap_or(parent)
}

pub(super) fn program_of(process: i32) -> Option<PathBuf> {
    if cfg!(target_os = "linux") {
        return Some(format!("/proc/{process}/exe").into());
    }
    listed(process, "comm=").map(PathBuf::from)
}

fn name_and_parent(process: i32) -> Option<(String, i32)> {
    if cfg!(target_os = "linux") {
        let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        return Some((name.into(), rest.split_whitespace().nth(1)?.parse().ok()?));
    }
    listed(process, "ucomm=").zip(listed(process, "ppid=")?.parse().ok())
}

fn listed(process: i32, column: &str) -> Option<String> {
    let output = Command::new("/bin/ps").args(["-o", column, "-p", &process.to_string()]).output();
    Some(String::from_utf8(output.ok()?.stdout).ok()?.trim().into())
}
