//! JSON that stays as it was spelt. Its parts can be looked at and replaced, and the rest is copied.

mod strings;

use std::borrow::Cow;
use std::fmt::{self, Display, Write};
use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr, memchr2, memmem};
use regex::{Captures, Regex};
use serde::de::{Error, IgnoredAny};
use serde_json::Value;

use crate::text::fixed_regex;
pub use strings::write_string;

const MAX_DEPTH: usize = 1000;
pub(crate) const NUMBER: &str = "$serde_json::private::Number";
/// `serde_json` reads an object with one of these keys as what its string spells. So no [`Value`]
/// may hold one: it would be checked as one thing, and sent or read back as another.
pub(crate) const RESERVED: [&str; 2] = [NUMBER, "$serde_json::private::RawValue"];

/// One valid JSON value, on one line.
#[derive(Clone, Debug)]
pub struct Json(String);

/// A value inside a [`Json`].
#[derive(Clone, Copy, Debug)]
pub struct Raw<'a>(&'a str);

pub struct Place(Range<usize>);

/// Writes the members of an object.
pub struct Members<'a> {
    out: &'a mut String,
    is_empty: bool,
}

impl Json {
    /// A byte that isn't UTF-8 becomes U+FFFD, and so does half a surrogate pair, for which many
    /// clients would drop the whole message. A line break between two tokens becomes a space.
    pub fn read(bytes: Vec<u8>) -> Result<Self, serde_json::Error> {
        let mut text = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        serde_json::from_str::<IgnoredAny>(&text)?;
        if text.len() > MAX_DEPTH && measure(text.trim_start().as_bytes()).1 > MAX_DEPTH {
            return Err(Error::custom(format!("nested deeper than {MAX_DEPTH} levels")));
        }
        if let Cow::Owned(mended) = mend(&text) {
            text = mended;
        }
        Ok(Self::of_valid(text))
    }

    /// For text that has been parsed, and has no half of a surrogate pair.
    pub(crate) fn of_valid(mut text: String) -> Self {
        text.truncate(text.trim_end().len());
        text.drain(..text.len() - text.trim_start().len());
        let has_break = memchr2(b'\n', b'\r', text.as_bytes()).is_some();
        Self(if has_break { text.replace(['\n', '\r'], " ") } else { text })
    }

    /// `size` is about how long it will be.
    pub fn object(size: usize, fill: impl FnOnce(&mut Members)) -> Self {
        let mut out = String::with_capacity(size);
        Members::write(&mut out, fill);
        Self(out)
    }

    pub fn raw(&self) -> Raw<'_> {
        Raw(&self.0)
    }

    pub fn into_text(self) -> String {
        self.0
    }

    /// Where one of its own parts lies.
    pub fn place_of(&self, part: Raw) -> Option<Place> {
        let start = part.0.as_ptr().addr().checked_sub(self.0.as_ptr().addr())?;
        let place = start..start + part.0.len();
        self.0.get(place.clone()).map(|_| Place(place))
    }

    /// Keeps one part, in the memory that the whole had.
    pub fn into_part(mut self, Place(place): Place) -> Self {
        self.0.truncate(place.end);
        self.0.drain(..place.start);
        self
    }

    /// Replaces each string, keys included, for which `edit` returns a new one.
    pub fn edit_strings(self, mut edit: impl FnMut(&str) -> Option<String>) -> Self {
        let (mut out, mut copied) = (String::new(), 0);
        for (start, string) in self.raw().strings() {
            if let Some(edited) = string.text().and_then(|text| edit(&text)) {
                out.reserve(if copied == 0 { self.0.len() + 256 } else { 0 });
                out.push_str(self.0.get(copied..start).unwrap_or_default());
                write(&mut out, Value::from(edited));
                copied = start + string.0.len();
            }
        }
        if copied == 0 {
            return self;
        }
        Self(out + self.0.get(copied..).unwrap_or_default())
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self(value.to_string())
    }
}

impl<'a> Raw<'a> {
    pub fn as_str(self) -> &'a str {
        self.0
    }

    pub fn to_json(self) -> Json {
        Json(self.0.into())
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    /// The keys and values of an object, with any that is repeated.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut parts = self.parts('{');
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.parts('[')
    }

    /// Of a repeated key the last counts, as in most parsers.
    pub fn get(self, key: &str) -> Option<Self> {
        self.members().filter(|(name, _)| name.is(key)).last().map(|(_, value)| value)
    }

    /// Whether it is this string.
    pub fn is(self, text: &str) -> bool {
        // An escape is longer than what it stands for.
        self.0.len() >= text.len() + 2 && self.text().is_some_and(|own| own == text)
    }

    /// What stands between a string's quotes.
    pub fn escaped(self) -> Option<&'a str> {
        self.0.strip_prefix('"')?.strip_suffix('"')
    }

    pub fn text(self) -> Option<Cow<'a, str>> {
        self.start_of_text(usize::MAX)
    }

    /// At least the first `most` bytes of it.
    fn start_of_text(self, most: usize) -> Option<Cow<'a, str>> {
        let inner = self.escaped()?;
        match memchr(b'\\', inner.as_bytes()) {
            None => Some(inner.into()),
            Some(_) => strings::unescape(inner, most).map(Cow::Owned),
        }
    }

    /// None if it nests too deeply to be held as a value, or has a reserved key.
    pub fn value(self) -> Option<Value> {
        reserved_key(self.0).is_none().then(|| serde_json::from_str(self.0).ok())?
    }

    /// The text of each string that is no key, at any depth. Beyond `most` bytes, one may be cut.
    pub fn texts(self, most: usize) -> impl Iterator<Item = Cow<'a, str>> {
        let is_key =
            move |end| self.0.get(end..).is_some_and(|it: &str| it.trim_start().starts_with(':'));
        let values = self.strings().filter(move |(start, string)| !is_key(start + string.0.len()));
        values.filter_map(move |(_, string)| string.start_of_text(most))
    }

    fn parts(self, opening: char) -> impl Iterator<Item = Self> {
        let mut rest = self.0.strip_prefix(opening).unwrap_or_default();
        std::iter::from_fn(move || {
            let gap = rest.bytes().position(|it| !matches!(it, b' ' | b'\t' | b',' | b':'))?;
            rest = rest.get(gap..)?;
            let (part, after) = rest.split_at_checked(measure(rest.as_bytes()).0)?;
            rest = after;
            (!part.is_empty()).then_some(Self(part))
        })
    }

    /// Each with where it starts.
    fn strings(self) -> impl Iterator<Item = (usize, Self)> {
        let (bytes, mut end) = (self.0.as_bytes(), 0);
        std::iter::from_fn(move || {
            let start = end + memchr(b'"', bytes.get(end..)?)?;
            end = strings::end(bytes, start);
            Some((start, Self(self.0.get(start..end)?)))
        })
    }
}

impl Display for Raw<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.0)
    }
}

impl Members<'_> {
    pub fn write(out: &mut String, fill: impl FnOnce(&mut Members)) {
        out.push('{');
        fill(&mut Members { out, is_empty: true });
        out.push('}');
    }

    /// Starts a member under a key of ours, which needs no escape. Its value must be written next.
    pub fn named(&mut self, key: &'static str) -> &mut String {
        self.start(|out| out.extend(["\"", key, "\""]))
    }

    /// The same, under a key that came with a value.
    pub fn keyed(&mut self, key: Raw) -> &mut String {
        self.start(|out| out.push_str(key.0))
    }

    /// `value` prints as JSON, as a [`Value`] and a [`Raw`] do.
    pub fn add(&mut self, key: &'static str, value: impl Display) {
        write(self.named(key), value);
    }

    pub fn insert(&mut self, key: &str, value: impl Display) {
        write(self.start(|out| write_string(out, key)), value);
    }

    pub fn add_text(&mut self, key: &'static str, text: &str) {
        write_string(self.named(key), text);
    }

    pub fn copy(&mut self, key: Raw, value: Raw) {
        self.keyed(key).push_str(value.0);
    }

    fn start(&mut self, write_key: impl FnOnce(&mut String)) -> &mut String {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(',');
        }
        write_key(self.out);
        self.out.push(':');
        self.out
    }
}

pub fn write(out: &mut String, text: impl Display) {
    // A string takes whatever is written to it.
    let _ = write!(out, "{text}");
}

/// The first reserved key in some JSON text, however it is spelt.
pub(crate) fn reserved_key(json: &str) -> Option<&'static str> {
    memchr2(b'$', b'\\', json.as_bytes())?;
    Raw(json).strings().find_map(|(start, string)| {
        let may_be = string.0.starts_with("\"$") || string.0.starts_with(r#""\u0024"#);
        let after = json.get(start + string.0.len()..).filter(|_| may_be)?;
        let key = after.trim_start().starts_with(':').then(|| string.text())??;
        RESERVED.into_iter().find(|reserved| key == *reserved)
    })
}

/// JSON text in which each escape of half a surrogate pair has become one of U+FFFD.
pub fn mend(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(
            r"(?x) \\u[dD][89abAB][[:xdigit:]]{2} \\u[dD][c-fC-F][[:xdigit:]]{2}
            | (?<half> \\u[dD][89a-fA-F][[:xdigit:]]{2} ) | \\\\",
        )
    });
    let is_half = |found: &Captures| found.name("half").is_some();
    let may_have = memchr(b'\\', json.as_bytes()).is_some()
        && [br"\ud", br"\uD"].iter().any(|it| memmem::find(json.as_bytes(), *it).is_some());
    if !(may_have && ESCAPE.captures_iter(json).any(|found| is_half(&found))) {
        return json.into();
    }
    ESCAPE.replace_all(json, |found: &Captures| match is_half(found) {
        true => r"\ufffd".to_owned(),
        false => found.get_match().as_str().to_owned(),
    })
}

/// The length of the value that valid JSON text starts with, and how deeply it nests.
fn measure(bytes: &[u8]) -> (usize, usize) {
    let (mut at, mut depth, mut deepest) = (0, 0_usize, 0);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b',' | b':' | b' ' | b'\t' | b']' | b'}' if depth == 0 => break,
            b'"' => at = strings::end(bytes, at) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        (at, deepest) = (at + 1, deepest.max(depth));
    }
    (at, deepest)
}
