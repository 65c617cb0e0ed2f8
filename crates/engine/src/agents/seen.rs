//! The text that an agent was given last, kept so that a person can be told where a value came
//! from. It is in memory only. No verdict rests on it, but an `inconsistent` alert does.

use std::collections::VecDeque;

use leastwise_core::json::each_string;
use serde_json::Value;

const MAX_BYTES: usize = 128 << 10;
/// How much is kept of one text.
pub const MAX_TEXT_BYTES: usize = MAX_BYTES / 2;
const MAX_RESULTS: usize = 64;

/// Ends the source of a value that stood only among the names that a tool listed. Any other source
/// ends with a bracket.
const LISTED: &str = ", as a listed name";

#[derive(Default)]
pub struct Seen {
    given: Window,
    /// The arguments of the agent's own calls.
    written: Window,
    texts: u64,
}

/// The latest texts, oldest first.
#[derive(Default)]
struct Window {
    texts: VecDeque<Text>,
    bytes: usize,
}

struct Text {
    /// Its place among all texts, given or written.
    number: u64,
    source: String,
    lower_case: String,
}

impl Seen {
    pub fn add(&mut self, source: String, value: &Value) {
        self.texts += 1;
        self.given.add(self.texts, source, value);
    }

    /// For a result that only names things that exist.
    pub fn add_listing(&mut self, source: String, value: &Value) {
        self.add(source + LISTED, value);
    }

    pub fn add_written(&mut self, args: &Value) {
        self.texts += 1;
        self.written.add(self.texts, String::new(), args);
    }

    /// Where the agent first met a value. Prose comes before any listing, since prose can ask for
    /// something. An echo of what the agent had written itself is no source.
    pub fn source_of(&self, value: &str) -> Option<String> {
        let value = value.to_ascii_lowercase();
        let mut found = Vec::from_iter(self.given.naming(&value));
        if let Some(own) = found.first().and_then(|_| self.written.naming(&value).next()) {
            found.retain(|text| text.number < own.number);
        }
        let prose = found.iter().find(|text| listing_tool(&text.source).is_none());
        prose.or(found.first()).map(|text| text.source.clone())
    }
}

impl Window {
    fn add(&mut self, number: u64, source: String, value: &Value) {
        let mut parts = Vec::new();
        each_string(value, &mut |part| parts.push(part));
        let mut text = start_of(parts.into_iter());
        text.make_ascii_lowercase();
        self.bytes += text.len();
        self.texts.push_back(Text { number, source, lower_case: text });
        while self.bytes > MAX_BYTES || self.texts.len() > MAX_RESULTS {
            self.bytes -= self.texts.pop_front().map_or(self.bytes, |text| text.lower_case.len());
        }
    }

    fn naming(&self, value: &str) -> impl Iterator<Item = &Text> {
        self.texts.iter().filter(move |text| names(&text.lower_case, value))
    }
}

/// As much of these texts as is kept of one result.
pub fn start_of(mut parts: impl Iterator<Item = impl AsRef<str>>) -> String {
    let mut text = String::new();
    while let room @ 1.. = MAX_TEXT_BYTES.saturating_sub(text.len())
        && let Some(part) = parts.next()
    {
        let part = part.as_ref();
        text.reserve(part.len().min(room) + 1);
        text.extend(part.get(..part.floor_char_boundary(room)).into_iter().chain(["\n"]));
    }
    text
}

/// The tool that listed a value, if that is all that its source is.
pub fn listing_tool(source: &str) -> Option<&str> {
    source.strip_suffix(LISTED)?.split(' ').next()
}

/// The id that a text came with, which stands in its source's last brackets.
pub fn id_in(source: &str) -> &str {
    source.rsplit('(').next().and_then(|rest| rest.split(')').next()).unwrap_or_default()
}

/// Whether a value stands in a text, and not merely inside a longer word. Both are in lower case.
pub fn names(text: &str, value: &str) -> bool {
    text.match_indices(value).filter_map(|(start, _)| text.split_at_checked(start)).any(
        |(before, rest)| {
            !before.ends_with(char::is_alphanumeric)
                && !rest
                    .strip_prefix(value)
                    .is_some_and(|after| after.starts_with(char::is_alphanumeric))
        },
    )
}
