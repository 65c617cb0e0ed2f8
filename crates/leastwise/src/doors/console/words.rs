//! Text and small marks. Whatever came from an agent is made printable here, and Maud escapes it.

use std::sync::LazyLock;

use leastwise_core::record::Event;
use leastwise_core::text::{fixed_regex, printable};
use leastwise_engine::Status;
use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;

use crate::doors::summary::would_have;

/// The path of something in one of the console's folders.
pub fn path(folder: &str, id: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.');
    format!("/console/{folder}/{}", utf8_percent_encode(id, RESERVED))
}

/// The random end of an id, which tells it from its neighbours.
pub fn tail(id: &str) -> String {
    printable(id.get(id.len().saturating_sub(5)..).unwrap_or(id))
}

pub fn run_link(run: &str) -> Markup {
    html! { a href=(path("runs", run)) { "Run " span.id { (tail(run)) } } }
}

/// One of the runtime's sentences, with its quoted names and commands set off and its ids as links.
pub fn prose(text: &str) -> Markup {
    advice(text, "leastwise")
}

/// The same, with each command starting as `program` does.
pub fn advice(text: &str, program: &str) -> Markup {
    static SPECIAL: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(
            r"(?x)
            \bleastwise\ (?<command> (?:approve|trace)\ [a-z]+_[0-9a-v]{21} )\b
            | `leastwise\ (?<chore> tools(?:\ accept)? | audit\ verify | login\ [A-Za-z0-9_-]+ )`
            | `(?<agent> ag_[0-9a-v]{21} )`
            | `(?<name> [^`]* )`
            | \b(?<id> (?:ag|call|msg|apr|run)_[0-9a-v]{21} )\b",
        )
    });
    let text = printable(text);
    let specials = SPECIAL.captures_iter(&text).map(Some).chain([None]);
    html! {
        @for (before, special) in SPECIAL.split(&text).zip(specials) {
            (before)
            @let part = |name| Some(special.as_ref()?.name(name)?.as_str());
            @if let Some(words) = part("command").or(part("chore")) {
                (command(&format!("{program} {words}")))
            } @else if let Some(id) = part("agent").or(part("id")) {
                @let folder = match id.split('_').next() {
                    Some("ag") => "agents",
                    Some("run") => "runs",
                    _ => "records",
                };
                a.id href=(path(folder, id)) title=(id) { (tail(id)) }
            } @else if let Some(name) = part("name") {
                code { (name) }
            }
        }
    }
}

/// It is shown whole, and one click selects it.
pub fn command(text: &str) -> Markup {
    html! { code.command { (printable(text)) } }
}

/// A sentence of a question. What an agent wrote is set off, and nothing in it becomes a link.
pub fn sentence(text: &str) -> Markup {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| fixed_regex(r#""(?:[^"\\]|\\.)*"|`[^`]*`"#));
    let quoted = QUOTED.find_iter(text).map(Some).chain([None]);
    html! {
        @for (before, quoted) in QUOTED.split(text).zip(quoted) {
            (prose(before))
            @if let Some(it) = quoted { code { (printable(it.as_str().trim_matches('`'))) } }
        }
    }
}

/// Empty text is shown as none is.
pub fn given(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty())
}

/// What the user asked for.
pub fn request(event: &Event, limit: usize) -> String {
    match given(event.details.request()) {
        None => "No request was given".into(),
        Some(text) => super::text::one_line(text, limit),
    }
}

pub fn pill(tone: &str, text: &str) -> Markup {
    html! { span.pill.(tone) { (printable(text)) } }
}

/// The mark on a record of an observed run.
pub fn observed(event: &Event) -> Markup {
    let word = would_have(&event.details).unwrap_or("observed");
    let tone = if event.details.would().is_some() { "warn" } else { "plain" };
    html! { @if event.is_observed() { " " (pill(tone, word)) } }
}

/// The tone and the word.
pub fn standing(status: Status) -> (&'static str, &'static str) {
    match status {
        Status::Active => ("good", "live"),
        Status::Revoked => ("bad", "revoked"),
        over => ("plain", over.name()),
    }
}

pub fn status(status: Status) -> Markup {
    let (tone, word) = standing(status);
    pill(tone, word)
}

/// A count that stopped at `limit`.
pub fn count(number: usize, limit: usize) -> String {
    if number < limit { number.to_string() } else { format!("{}+", limit - 1) }
}

pub fn plural(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn moment(time: &str) -> Markup {
    html! { time datetime=(time) { (time.get(..19).unwrap_or(time).replace('T', " ")) " UTC" } }
}

pub fn clock(time: &str) -> Markup {
    html! { time datetime=(time) title=(time) { (time.get(11..19).unwrap_or(time)) } }
}
