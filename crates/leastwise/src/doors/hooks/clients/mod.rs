//! The adapters: each reads one client's events, and writes its answers.

mod claude;
pub mod claude_line;
mod claude_tools;
mod codex;
mod codex_patch;
mod codex_rules;
mod gemini;
mod javascript;
mod opencode;

use std::collections::BTreeSet;

use clap::ValueEnum;
use leastwise_core::json;
use serde_json::Value;

use super::Reply;
use super::event::{Event, Response};
use super::session::Session;
use crate::Error;

/// A client's own search opens every file beneath a folder, excepted or not.
const SEARCH_IN_SHELL: &str = "To search files, run `rg` or `grep -r` in the shell.";

/// The member that is added to an event, for the variables that its adapter asks for.
const VARIABLES: &str = "leastwise_variables";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ClientName {
    ClaudeCode,
    Codex,
    Gemini,
    Opencode,
}

trait Adapter: Sync {
    /// As on the command line, and as its profile is called.
    fn name(&self) -> &'static str;

    /// Whether an event follows a file tool's call that fails.
    fn tells_of_failures(&self) -> bool {
        true
    }

    /// The policy's name for the server that has its built-in tools.
    fn server(&self) -> &'static str {
        self.name()
    }

    /// What it needs to know of each hook's environment.
    fn variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether the client itself hands each command to us, so that none has to be rewritten.
    fn hands_over_commands(&self, _event: &Value) -> bool {
        false
    }

    /// The conversations whose text this one holds. None while the client has yet to write that
    /// down.
    fn forked_from(&self, _event: &Value) -> Option<BTreeSet<String>> {
        Some(BTreeSet::new())
    }

    /// None if the event lacks something that it must have.
    fn read(&self, event: &Value) -> Option<Event>;

    /// `event` may be anything, if it could not be read. A denial must then still block.
    fn write(&self, event: &Value, response: Response) -> Reply;
}

impl ClientName {
    fn adapter(self) -> &'static dyn Adapter {
        match self {
            Self::ClaudeCode => &claude::Claude,
            Self::Codex => &codex::Codex,
            Self::Gemini => &gemini::Gemini,
            Self::Opencode => &opencode::Opencode,
        }
    }

    pub fn name(self) -> &'static str {
        self.adapter().name()
    }

    pub fn server(self) -> &'static str {
        self.adapter().server()
    }

    pub fn tells_of_failures(self) -> bool {
        self.adapter().tells_of_failures()
    }

    /// Those of this process's variables that the adapter needs.
    pub fn variables(self) -> Vec<(String, String)> {
        let found = |&name: &&str| Some((name.into(), std::env::var(name).ok()?));
        self.adapter().variables().iter().filter_map(found).collect()
    }

    pub(super) async fn answer(
        self,
        event: &str,
        variables: Vec<(String, String)>,
        session: &Session,
    ) -> Result<Reply, Error> {
        let unreadable = |cause: String| Error::setup(format!("can't read the event: {cause}"));
        let mut event =
            json::parse_result(event.as_bytes()).map_err(|error| unreadable(error.to_string()))?;
        if let Some(members) = event.as_object_mut() {
            members.insert(VARIABLES.into(), Value::from_iter(variables));
        }
        let by_text = self.adapter().hands_over_commands(&event);
        let read = self
            .adapter()
            .read(&event)
            .ok_or_else(|| unreadable("the client left out a field that Leastwise needs".into()))?;
        let inherited = session.members.inherit(&read, || self.adapter().forked_from(&event)).await;
        inherited.map_err(|refusal| Error::setup(refusal.told()))?;
        Ok(self.adapter().write(&event, session.respond(read, by_text).await))
    }

    /// A hook that fails blocks.
    pub fn failure(self, event: &str, error: &Error) -> Reply {
        let text = format!("Leastwise can't check this, so it is blocked: {error}");
        self.adapter().write(&serde_json::from_str(event).unwrap_or_default(), Response::Deny(text))
    }
}

/// Words as one line for a POSIX shell.
fn shell_line(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| crate::authoring::init::shell_word(word))).join(" ")
}
