//! The first line by which a model asks for more than its sandbox gives.

use super::plain;

const START: &str = "# leastwise:";
/// A person has to read them all.
const MAX_WORDS: usize = 16;

#[derive(Debug, Default, PartialEq)]
pub struct Asked {
    pub hosts: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// The user's login, for the remotes that the command's git only reads from.
    pub credentials: bool,
    pub unconfined: bool,
}

/// What a command asks for. `None` if its first line starts as such a line and can't be read.
pub fn asked(command: &str) -> Option<Asked> {
    let mut asked = Asked::default();
    let Some(line) = command.trim_start().strip_prefix(START) else { return Some(asked) };
    let line =
        line.lines().next()?.replace("=~", "='~'").replace("=[", "='['").replace("]:", "']':");
    let [plain::Command { words, .. }] = &plain::commands(&line)?[..] else { return None };
    for word in Some(words).filter(|words| words.len() <= MAX_WORDS)? {
        match word.split_once('=').unwrap_or((word, "")) {
            ("unconfined", "") => asked.unconfined = true,
            ("credentials", "") => asked.credentials = true,
            (_, "") => return None,
            ("host", host) => asked.hosts.push(host.into()),
            ("read", path) => asked.read.push(path.into()),
            ("write", path) => asked.write.push(path.into()),
            _ => return None,
        }
    }
    Some(asked)
}
