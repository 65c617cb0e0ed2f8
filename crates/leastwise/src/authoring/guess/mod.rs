//! A guess at a tool's profile, from its name, its description and its arguments' JSON Schema.
//!
//! Where it is unsure, it guesses what asks: the effect is `critical`, and an argument is a target.
//! It never guesses that a result can be trusted, but for a handoff's.

mod arguments;
mod effect;
mod served;

use leastwise_core::policy::Effect;
use serde_json::Value;

pub use arguments::{Arguments, RELATIVE_PATH, REMOTE_PATH, all_fields, plain, schema_of};
pub use served::{Served, Standing};

use super::init::{key, list, string};

/// The words before an agent's name in the name of a tool that hands the conversation to it.
const HANDOFFS: [&str; 5] =
    ["transfer to", "transfer back to", "handoff to", "hand off to", "switch to"];
/// The same for a tool that gives it a task, and returns its answer.
const DELEGATIONS: [&str; 5] = ["", "ask", "call", "consult", "delegate to"];
/// Frameworks' own tools of that kind, which take the agent's name as an argument.
const DISPATCHERS: [&str; 4] =
    ["task", "run subtask", "delegate work to coworker", "ask question to coworker"];

const UNSURE: &str = "unsure, since nothing says what it does";

pub struct Guess {
    pub effect: Effect,
    /// For a comment. It holds none of the tool's own text.
    pub why: String,
    pub arguments: Arguments,
    /// Whether someone else sees a call, where that needs saying.
    pub outward: Option<bool>,
    pub fetches: bool,
    pub trusted: bool,
}

impl Guess {
    /// `name` is without its server's. `peers` are the other agents that its user speaks to.
    pub fn of(name: &str, description: &str, schema: &Value, peers: &[&str]) -> Self {
        let (name, arguments) = (words(name), Arguments::of(schema));
        if let Some(is_handoff) = speaks_to_peer(&name, peers).filter(|_| arguments.is_talk()) {
            let why = "it only passes work to another agent, which the edges below govern";
            let guess = Self::with_effect(Effect::Read, why.into(), &name, arguments);
            return Self { outward: Some(false), trusted: is_handoff, ..guess };
        }
        let (effect, why) =
            effect::of(&name, description, &arguments).unwrap_or((Effect::Critical, UNSURE.into()));
        Self::with_effect(effect, why, &name, arguments)
    }

    /// Sorts the arguments to suit the effect. A read that takes a URL becomes a write.
    fn with_effect(effect: Effect, why: String, name: &[String], arguments: Arguments) -> Self {
        let mut guess =
            Self { effect, why, arguments, outward: None, fetches: false, trusted: false };
        match (effect, guess.arguments.count_of("url")) {
            (Effect::Read, 0) => guess.arguments.drop_targets(),
            (Effect::Read, urls) => {
                guess.why = "it requests a URL, and a URL can carry data out".into();
                (guess.effect, guess.fetches) = (Effect::Write, urls == 1);
                guess.arguments.keep_targets("url");
            }
            (Effect::Write, _) => {
                guess.outward = effect::stays_local(name, &guess.arguments).then_some(false);
            }
            (Effect::Critical, _) => {}
        }
        guess
    }

    /// The keys of its entry in a profile, a line each.
    pub fn text(&self) -> String {
        let effect = effect_name(self.effect);
        let flags = [
            (self.outward == Some(false), "outward = false\n"),
            (self.outward == Some(true), "outward = true\n"),
            (self.fetches, "fetches = true\n"),
            (self.trusted, "returns = \"trusted\"\n"),
        ];
        let flags = String::from_iter(flags.iter().filter(|(is, _)| *is).map(|(_, line)| *line));
        format!("effect = \"{effect}\"\n{}{flags}", self.arguments.text())
    }
}

impl Arguments {
    /// The keys of a profile's entry that list them, a line each.
    pub fn text(&self) -> String {
        let typed = |all: &[(String, String)]| {
            let pairs = all.iter().map(|(name, kind)| format!("{} = {}", key(name), string(kind)));
            (!all.is_empty()).then(|| format!("{{ {} }}", Vec::from_iter(pairs).join(", ")))
        };
        let plain = |all: &[String]| (!all.is_empty()).then(|| list(all));
        let lines = [
            ("targets", typed(&self.targets)),
            ("kinds", typed(&self.kinds)),
            ("content", plain(&self.content)),
            ("other", plain(&self.other)),
        ];
        lines.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))).collect()
    }
}

/// Whether it is a handoff, if it speaks to a peer at all. `transfer_to_savings` speaks to none.
fn speaks_to_peer(name: &[String], peers: &[&str]) -> Option<bool> {
    let name = name.join(" ");
    let names_peer = |starts: &[&str]| {
        let is = |start, peer| name == format!("{start} {}", words(peer).join(" ")).trim_start();
        starts.iter().any(|start| peers.iter().any(|peer| is(start, peer)))
    };
    let dispatches = !peers.is_empty() && DISPATCHERS.contains(&name.as_str());
    let is_handoff = names_peer(&HANDOFFS);
    (is_handoff || dispatches || names_peer(&DELEGATIONS)).then_some(is_handoff)
}

pub fn effect_name(effect: Effect) -> &'static str {
    match effect {
        Effect::Read => "read",
        Effect::Write => "write",
        Effect::Critical => "critical",
    }
}

fn first_sentence(text: &str) -> Vec<String> {
    words(text.trim().split(['.', '\n']).next().unwrap_or_default())
}

/// `sendEmail`, `send_email` and `Send email` are all `send` and `email`.
fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut was_lower) = (String::new(), false);
    for c in text.chars() {
        spaced.extend((was_lower && c.is_ascii_uppercase()).then_some(' '));
        spaced.push(if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        was_lower = c.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Whether a word, or its form without a final `s` or `es`, is among these, which spaces part.
fn is_among(word: &str, all: &str) -> bool {
    let forms = [Some(word), word.strip_suffix('s'), word.strip_suffix("es")];
    all.split_whitespace().any(|known| forms.contains(&Some(known)))
}
