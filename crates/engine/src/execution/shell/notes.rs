//! What the model is told about its command, beside the command's own output.

use std::path::Path;

use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::{printable, quote, shorten};
use leastwise_sandbox::Limit;

const MAX_NOTES: usize = 12;

pub const READ_ONLY: &str = "Git's settings and hooks, CI files and agents' instructions are \
    read-only in this shell. Change such a file with your \
    editing tool, which asks the user. For a git setting use `git -c` or `git config --global`. \
    If git couldn't update such a file, it kept its old text, so leave it out of your commits.";

pub const OUT_OF_SIGHT: &str = "The current folder isn't in the sandbox, so this ran in /tmp.";

pub fn add(notes: &mut Vec<String>, note: String) {
    if notes.len() < MAX_NOTES && !notes.contains(&note) {
        notes.push(note);
    }
}

fn shown(path: &Path) -> String {
    format!("`{}`", shorten(&printable(&path.to_string_lossy()), 120))
}

pub fn set_aside(path: &Path, top: &Path, is_moved: bool) -> String {
    let path = shown(path.strip_prefix(top).unwrap_or(path));
    match is_moved {
        true => format!(
            "{path} can make things run outside the sandbox, so it was set aside, out of the \
             project. If it is needed, try your editing tool, or ask the user."
        ),
        false => format!(
            "{path} can make things run outside the sandbox, and couldn't be set aside, out of \
             the project. Tell the user."
        ),
    }
}

pub fn not_mounted(path: &Path, why: &str) -> String {
    format!("{} isn't in the sandbox as asked: {why}.", shown(path))
}

pub fn refused(address: &str, refusal: &Refusal) -> String {
    let address = quote(address);
    match refusal.code {
        Code::NeedsApproval => format!(
            "The connection to {address} needs the user's approval, and was refused for now. Run \
             the same command again to ask."
        ),
        _ => format!("The connection to {address} was refused. {}", refusal.told()),
    }
}

pub fn ended(limit: Option<Limit>) -> String {
    match limit {
        Some(limit) => format!("The command exceeded the policy's limit on {}.", limit.name()),
        None => "The sandbox was ended, with all that ran in it.".into(),
    }
}
