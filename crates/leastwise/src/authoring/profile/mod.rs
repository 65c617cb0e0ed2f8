//! A profile for any MCP server: guesses that a person confirms, and the policy that uses them.
//!
//! Only what is confirmed is written. Any other tool stays without a profile, and asks.

pub mod arguments;
mod entries;
pub mod rules;
pub mod values;

use std::sync::Arc;

use clap::ValueEnum;
use leastwise_core::policy::{Effect, Endpoint, Server};
use leastwise_core::text::quote;
use serde_json::Value;

pub use self::entries::placeholders;
pub use super::guess::effect_name;
use super::guess::{Guess, RELATIVE_PATH, REMOTE_PATH, Served, Standing};
use crate::Error;

/// Tools that are confirmed together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Group {
    /// Those whose names or descriptions say that they only read
    Read,
    /// Those that only the server calls read-only. They are confirmed as reads
    Claimed,
    /// Those that change something, or request a URL
    Write,
    /// Those that delete, run or may destroy something
    Critical,
    /// Those of which nothing is known. They are confirmed as critical
    Unsure,
}

pub struct Draft {
    pub server: String,
    /// The tools that no profile describes, in the order in which they are shown.
    pub tools: Vec<Drafted>,
    served: Served,
}

pub struct Drafted {
    pub name: String,
    pub definition: Arc<Value>,
    pub group: Group,
    pub guess: Guess,
    /// What the person decided.
    pub confirmed: Option<Guess>,
}

impl Draft {
    /// A tool that is `held` has only a placeholder for an entry.
    pub fn new(
        (name, server): (&str, &Server),
        offered: Vec<(String, Arc<Value>)>,
        held: &[String],
    ) -> Self {
        let is_remote = matches!(server.endpoint, Endpoint::Http { .. });
        let served = Served::new(&offered, is_remote);
        let is_new = |tool: &String| !server.tools.contains_key(tool) || held.contains(tool);
        let drafted = |(name, definition): (String, Arc<Value>)| {
            let (guess, standing) = served.guess(&name, &definition);
            let group = match (standing, guess.effect) {
                (Standing::Claimed, _) => Group::Claimed,
                (Standing::Unsure, _) => Group::Unsure,
                (_, Effect::Read) => Group::Read,
                (_, Effect::Write) => Group::Write,
                (_, Effect::Critical) => Group::Critical,
            };
            Drafted { name, definition, group, guess, confirmed: None }
        };
        let new = offered.into_iter().filter(|(tool, _)| is_new(tool));
        let mut tools = Vec::from_iter(new.map(drafted));
        tools.sort_by_cached_key(|tool| (tool.group, tool.reasons()));
        Self { server: name.into(), tools, served }
    }

    /// Gives a tool the effect of its group.
    pub fn confirm(&mut self, at: usize) -> Result<(), Error> {
        self.correct(at, self.tools.get(at).map(|tool| tool.group.effect()))
    }

    /// With no effect, the tool stays without a profile.
    pub fn correct(&mut self, at: usize, effect: Option<Effect>) -> Result<(), Error> {
        let Some(tool) = self.tools.get_mut(at) else { return Ok(()) };
        let Some(effect) = effect else {
            tool.confirmed = None;
            return Ok(());
        };
        let entry = match effect == tool.guess.effect {
            true => Some(self.served.guess(&tool.name, &tool.definition).0),
            false => self.served.chosen(effect, &tool.name, &tool.definition),
        };
        tool.confirmed = Some(entry.ok_or_else(|| {
            let name = quote(&tool.name);
            Error::setup(format!(
                "{name} is never a read: it takes a URL, which can carry data out"
            ))
        })?);
        Ok(())
    }

    /// The positions of a group's tools.
    pub fn members(&self, group: Group) -> Vec<usize> {
        let members = self.tools.iter().enumerate().filter(|(_, tool)| tool.group == group);
        members.map(|(at, _)| at).collect()
    }

    pub fn confirmed(&self) -> impl Iterator<Item = (&Drafted, &Guess)> {
        self.tools.iter().filter_map(|tool| Some((tool, tool.confirmed.as_ref()?)))
    }
}

impl Group {
    pub fn effect(self) -> Effect {
        match self {
            Self::Read | Self::Claimed => Effect::Read,
            Self::Write => Effect::Write,
            Self::Critical | Self::Unsure => Effect::Critical,
        }
    }
}

impl Drafted {
    /// Why it is in its group. This holds none of the server's own text.
    pub fn reasons(&self) -> String {
        let Guess { why, effect, outward, arguments, .. } = &self.guess;
        let has = |kind| arguments.kinds.iter().any(|(_, other)| other == kind);
        let claims = self.definition.pointer("/annotations/readOnlyHint") == Some(&true.into());
        let is_read = *effect == Effect::Read;
        let notes = [
            (true, why.as_str()),
            (claims, "the server says read-only"),
            (is_read && *outward == Some(true), "outsiders may see its arguments"),
            (!is_read && *outward == Some(false), "nobody else sees it"),
            (is_read && has("path"), "it reads this machine's files"),
            (is_read && has(RELATIVE_PATH), "it reads files in a folder of the server's"),
            (is_read && has(REMOTE_PATH), "its path is taken to be remote"),
        ];
        Vec::from_iter(notes.into_iter().filter(|(holds, _)| *holds).map(|(_, it)| it)).join("; ")
    }

    pub fn description(&self) -> &str {
        self.definition.get("description").and_then(Value::as_str).unwrap_or_default()
    }
}
