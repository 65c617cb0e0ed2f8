//! What a record can be found by.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use leastwise_core::json::digest;
use leastwise_core::record::{Details, Event, Received, Verdict};
use serde::Serialize;

/// Of one request or later turn, only so many different words are found.
const MAX_WORDS: usize = 1000;
/// The console shows an id by so many of its last characters.
const TAIL: usize = 5;

/// One list in the index. It is stored as a digest of its JSON, so these names are part of the
/// store's format.
#[derive(Clone, Copy, Serialize)]
pub enum Term<'a> {
    Records {
        within: Within<'a>,
        tool: Option<&'a str>,
        class: Class,
    },
    /// The openings of runs.
    Runs {
        role: Option<&'a str>,
        user: Option<&'a str>,
    },
    /// The openings of the runs whose user said this word. A later turn adds to the middle of this
    /// list, so its length is known only roughly.
    Word(&'a str),
    /// The opening of a run, or the spawn of an agent, whose id ends so.
    RunEnding(&'a str),
    AgentEnding(&'a str),
    /// What brought an agent the mark of this name.
    Marked {
        agent: &'a str,
        mark: &'a str,
    },
    /// The texts that gave an agent their writers' layers.
    Narrowed(&'a str),
}

#[derive(Clone, Copy, Serialize)]
pub enum Within<'a> {
    All,
    Run(&'a str),
    Agent(&'a str),
}

/// Each record is of one class, so the lists of several classes add up.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Class {
    pub is_call: bool,
    pub verdict: Option<Verdict>,
    /// It went ahead only because its run is observed.
    pub is_waived: bool,
}

impl Class {
    pub fn all() -> impl Iterator<Item = Self> {
        let allow = Some(Verdict::Allow);
        let enforced = [allow, Some(Verdict::Ask), Some(Verdict::Deny), None].map(|it| (it, false));
        enforced.into_iter().chain([(allow, true)]).flat_map(|(verdict, is_waived)| {
            [true, false].map(|is_call| Self { is_call, verdict, is_waived })
        })
    }

    fn of(details: &Details) -> Self {
        let verdict = details.verdict();
        let is_waived = verdict == Some(Verdict::Allow) && details.would().is_some();
        Self { is_call: details.kind() == "call", verdict, is_waived }
    }
}

impl Term<'_> {
    pub(super) fn key(self) -> i64 {
        let json = serde_json::to_vec(&self).unwrap_or_default();
        let bytes = URL_SAFE_NO_PAD.decode(digest(json)).unwrap_or_default();
        bytes.first_chunk().copied().map_or(0, i64::from_be_bytes)
    }
}

/// The keys of the lists that hold a record itself.
pub(super) fn keys_of(event: &Event) -> Vec<i64> {
    let (details, agent) = (&event.details, event.agent.as_deref());
    let (class, mut terms) = (Class::of(details), Vec::new());
    let places =
        [Some(Within::All), event.run.as_deref().map(Within::Run), agent.map(Within::Agent)];
    for within in places.into_iter().flatten() {
        terms.extend(and_any(details.tool()).map(|tool| Term::Records { within, tool, class }));
    }
    let ending = event.id.get(event.id.len().saturating_sub(TAIL)..).unwrap_or_default();
    match details {
        Details::Run(run) => {
            terms.push(Term::RunEnding(ending));
            for role in and_any(run.role.as_deref()) {
                terms.extend(and_any(run.user.as_deref()).map(|user| Term::Runs { role, user }));
            }
        }
        Details::Spawn(_) if class.verdict == Some(Verdict::Allow) => {
            terms.push(Term::AgentEnding(ending));
        }
        // The record of a read of memory doesn't count the layers that it brought.
        Details::Receive(taken)
            if taken.layers_added.is_some_and(|added| added > 0)
                || (taken.message == Some(Received::Memory) && taken.from != event.agent) =>
        {
            terms.extend(agent.map(Term::Narrowed));
        }
        _ => {}
    }
    let is_unread = matches!(details, Details::Call(call) if call.deliver.is_some());
    if let Some(agent) = agent.filter(|_| !is_unread) {
        let marks = details.result_marks().names().into_iter().flatten();
        terms.extend(marks.map(|mark| Term::Marked { agent, mark }));
    }
    terms.into_iter().map(Term::key).collect()
}

/// The keys of the lists that hold a record's run, for what the user said in that record.
pub(super) fn word_keys_of(event: &Event) -> Vec<i64> {
    let said = words(event.details.request().unwrap_or_default());
    said.iter().map(|word| Term::Word(word).key()).collect()
}

/// A value, if there is one, and the `None` that stands for any.
fn and_any(value: Option<&str>) -> impl Iterator<Item = Option<&str>> {
    value.map(Some).into_iter().chain([None])
}

/// The first different words of a text, in lower case. Where a script has no spaces, each
/// character is a word.
pub fn words(text: &str) -> BTreeSet<String> {
    let stands_alone = |character: char| matches!(character, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}' | '\u{20000}'..);
    let (mut found, mut word) = (BTreeSet::new(), String::new());
    for character in text.chars().chain([' ']) {
        let is_letter = character.is_alphanumeric();
        if is_letter && !stands_alone(character) {
            word.push(character);
            continue;
        }
        found.extend((!word.is_empty()).then(|| std::mem::take(&mut word).to_lowercase()));
        found.extend(is_letter.then(|| character.to_string()));
        if found.len() >= MAX_WORDS {
            break;
        }
    }
    found
}
