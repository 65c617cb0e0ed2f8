//! The text that an agent was given last, kept so that a person can be told where a value came
//! from. It is in memory only. No verdict rests on it, but an `inconsistent` alert does.

use std::collections::VecDeque;

use leastwise_core::json::each_string;
use serde_json::Value;

const MAX_BYTES: usize = 128 << 10;
const MAX_RESULTS: usize = 64;

#[derive(Default)]
pub struct Seen {
    /// The source and the text of each result, oldest first.
    results: VecDeque<(String, String)>,
    bytes: usize,
}

impl Seen {
    pub fn add(&mut self, source: String, value: &Value) {
        let mut text = String::new();
        each_string(value, &mut |part| {
            let room = (MAX_BYTES / 2).saturating_sub(text.len());
            if room > 0 {
                text.extend(part.get(..part.floor_char_boundary(room)).into_iter().chain(["\n"]));
            }
        });
        text.make_ascii_lowercase();
        self.bytes += text.len();
        self.results.push_back((source, text));
        while self.bytes > MAX_BYTES || self.results.len() > MAX_RESULTS {
            self.bytes -= self.results.pop_front().map_or(self.bytes, |(_, text)| text.len());
        }
    }

    pub fn source_of(&self, value: &str) -> Option<String> {
        let value = value.to_ascii_lowercase();
        self.results.iter().find(|(_, text)| names(text, &value)).map(|(source, _)| source.clone())
    }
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
