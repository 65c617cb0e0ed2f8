//! Guesses for the tools of an MCP server, which have annotations and often share a first word.
//!
//! An annotation is the server's own word, so it can make a guess stricter and never milder.

use std::collections::BTreeMap;
use std::sync::Arc;

use leastwise_core::policy::Effect;
use serde_json::Value;

use super::{
    Arguments, Guess, RELATIVE_PATH, REMOTE_PATH, UNSURE, effect, first_sentence, is_among, words,
};

/// Before a verb, these say nothing of what a tool does.
const FILLERS: &str = "api batch bulk";
const PUBLIC: &str = "google internet online public web";

/// What a guess rests on.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// The words of the tool's name or description.
    Worded,
    /// Nothing, though the server says that it only reads. The guess is `critical`.
    Claimed,
    /// Nothing. The guess is `critical`.
    Unsure,
}

/// What is known of a server as a whole.
pub struct Served {
    /// The words with which its tools' names start, as `jira` in `jira_get_issue`.
    namespaces: Vec<String>,
    /// The kind of a path whose own description says nothing.
    usual_path: &'static str,
}

impl Served {
    pub fn new(tools: &[(String, Arc<Value>)], is_remote: bool) -> Self {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for first in tools.iter().filter_map(|(name, _)| words(name).into_iter().next()) {
            *counts.entry(first).or_default() += 1;
        }
        let least = counts.values().sum::<usize>().div_ceil(4).max(3);
        counts.retain(|word, count| *count >= least && !effect::is_verb(word));
        let said =
            |(_, it): &(_, Arc<Value>)| Vec::from_iter(Arguments::of(schema(it)).localities());
        let usual_path = match tools.iter().flat_map(said).max() {
            _ if is_remote => REMOTE_PATH,
            Some(false) => RELATIVE_PATH,
            Some(true) | None => "path",
        };
        Self { namespaces: counts.into_keys().collect(), usual_path }
    }

    pub fn guess(&self, tool: &str, definition: &Value) -> (Guess, Standing) {
        let (name, arguments) = (self.name(tool), self.arguments(definition));
        let (description, reads) = (description(definition), hint(definition, "readOnlyHint"));
        let worded = effect::of(&name, description, &arguments);
        let could_read = || {
            let sentence = first_sentence(description);
            effect::stricter(Effect::Read, &name, &sentence, &arguments).is_none()
                && arguments.count_of("url") == 0
                && !arguments.hides_url()
        };
        let stricter = |effect, why: &str| (effect, why.to_owned(), Standing::Worded);
        let (effect, why, standing) = match worded {
            Some((Effect::Critical, why)) => (Effect::Critical, why, Standing::Worded),
            _ if hint(definition, "destructiveHint") == Some(true) => {
                stricter(Effect::Critical, "the server says that it can destroy or overwrite")
            }
            None if reads == Some(true) && could_read() => {
                (Effect::Critical, UNSURE.into(), Standing::Claimed)
            }
            None => (Effect::Critical, UNSURE.into(), Standing::Unsure),
            Some((effect, _))
                if arguments.hides_url()
                    || !arguments.unnamed.is_empty()
                        && (effect == Effect::Write || reads == Some(false)) =>
            {
                stricter(Effect::Critical, "it has an argument that a profile can't name")
            }
            Some((Effect::Read, _)) if reads == Some(false) => {
                stricter(Effect::Write, "the server says that it is not read-only")
            }
            Some((effect, why)) => (effect, why, Standing::Worded),
        };
        (self.sorted(effect, why, tool, definition), standing)
    }

    /// The entry for an effect that a person chose. There is none for a read that takes a URL.
    pub fn chosen(&self, effect: Effect, tool: &str, definition: &Value) -> Option<Guess> {
        let guess = self.sorted(effect, String::new(), tool, definition);
        let hides_url = effect == Effect::Read && guess.arguments.hides_url();
        (guess.effect == effect && !hides_url).then_some(guess)
    }

    fn sorted(&self, effect: Effect, why: String, tool: &str, definition: &Value) -> Guess {
        let (name, sentence) = (words(tool), first_sentence(description(definition)));
        let mut guess = Guess::with_effect(effect, why, &name, self.arguments(definition));
        let is_open = hint(definition, "openWorldHint") == Some(true);
        let is_public = name.iter().chain(&sentence).any(|word| is_among(word, PUBLIC));
        guess.outward = match guess.effect {
            Effect::Read => Some(is_open || is_public),
            // With no path on this machine, nothing shows that what it keeps stays here.
            _ => guess.outward.filter(|_| !is_open && guess.arguments.count_of("path") > 0),
        };
        guess
    }

    /// The words of a name that say what the tool does.
    fn name(&self, tool: &str) -> Vec<String> {
        let says_nothing =
            |word: &String| self.namespaces.contains(word) || is_among(word, FILLERS);
        let mut name = Vec::from_iter(words(tool).into_iter().skip_while(says_nothing));
        // GitLab's word for a pull request merges nothing.
        if let Some(at) = name.windows(2).position(|it| it == ["merge", "request"]) {
            name.remove(at);
        }
        name
    }

    fn arguments(&self, definition: &Value) -> Arguments {
        let mut arguments = Arguments::of(schema(definition));
        arguments.sort_paths(self.usual_path);
        arguments
    }
}

fn schema(definition: &Value) -> &Value {
    definition.get("inputSchema").unwrap_or(&Value::Null)
}

fn description(definition: &Value) -> &str {
    definition.get("description").and_then(Value::as_str).unwrap_or_default()
}

fn hint(definition: &Value, name: &str) -> Option<bool> {
    definition.get("annotations")?.get(name)?.as_bool()
}
