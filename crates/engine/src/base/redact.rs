//! Keeping secrets out of records, results and logs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use leastwise_core::json::{digest, each_string, edit_strings};
use leastwise_core::record::Event;
use leastwise_core::text::{fixed_regex, shorten};
use leastwise_store::ids::CREDENTIAL_PATTERN;
use parking_lot::RwLock;
use regex::Regex;
use serde_json::{Value, json};

use crate::Error;

/// Anything shorter would match ordinary text.
pub const MIN_SECRET_BYTES: usize = 6;
/// Nobody writes a longer one by chance.
const MIN_UNMISTAKABLE_BYTES: usize = 16;
const REDACTED: &str = "[redacted]";
const MAX_RECORDED_CHARS: usize = 4096;
const MAX_RECORDED_BYTES: usize = 64 << 10;

/// Each secret with how many hold it, and the pattern that matches them all.
pub struct Redactor(RwLock<(BTreeMap<String, usize>, Regex)>);

impl Redactor {
    pub(crate) fn new() -> Self {
        Self(RwLock::new((BTreeMap::new(), fixed_regex(CREDENTIAL_PATTERN))))
    }

    pub fn learn(&self, secret: &str) -> Result<(), Error> {
        let (secrets, pattern) = &mut *self.0.write();
        if !secrets.contains_key(secret) {
            *pattern = matching(secrets.keys().map(String::as_str).chain([secret]))?;
        }
        *secrets.entry(secret.into()).or_default() += 1;
        Ok(())
    }

    /// For a secret that was revoked, so that minted ones don't pile up.
    pub fn forget(&self, secret: &str) {
        let secrets = &mut self.0.write().0;
        secrets.entry(secret.into()).and_modify(|holders| *holders -= 1);
        secrets.retain(|_, holders| *holders > 0);
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.read().1.replace_all(text, REDACTED)
    }

    pub fn value(&self, value: &mut Value) {
        self.take_out(value);
    }

    /// Whether it holds a secret so short that it may be there as an ordinary word.
    pub fn finds_word(&self, value: &Value) -> bool {
        let (pattern, mut found) = (&self.0.read().1, false);
        each_string(value, &mut |text| {
            found |= pattern.find_iter(text).any(|secret| secret.len() < MIN_UNMISTAKABLE_BYTES);
        });
        found
    }

    pub fn event(&self, event: &mut Event) {
        let pattern = &self.0.read().1;
        event.edit_strings(&mut |text| redacted(pattern, text));
    }

    /// Redacts a value, and says whether that changed it.
    pub fn take_out(&self, value: &mut Value) -> bool {
        replace(&self.0.read().1, value)
    }

    /// A value as it is recorded: no secrets, and only the start and the digest of what is long.
    pub fn summary(&self, value: &Value) -> Value {
        let clip = |text: &str| {
            format!(
                "{} ({} bytes, sha256 {})",
                shorten(text, MAX_RECORDED_CHARS),
                text.len(),
                digest(text)
            )
        };
        let mut summary = value.clone();
        self.value(&mut summary);
        edit_strings(&mut summary, &mut |text| {
            text.chars().nth(MAX_RECORDED_CHARS).map(|_| clip(text))
        });
        match summary.to_string() {
            text if text.len() > MAX_RECORDED_BYTES => json!({ "$clipped": clip(&text) }),
            _ => summary,
        }
    }
}

/// Takes out only what is shaped like one of the runtime's own credentials.
pub fn credentials(value: &mut Value) -> bool {
    static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| fixed_regex(CREDENTIAL_PATTERN));
    replace(&CREDENTIAL, value)
}

fn replace(pattern: &Regex, value: &mut Value) -> bool {
    let mut found = false;
    edit_strings(value, &mut |text| redacted(pattern, text).inspect(|_| found = true));
    found
}

/// None if there is nothing to take out.
fn redacted(pattern: &Regex, text: &str) -> Option<String> {
    match pattern.replace_all(text, REDACTED) {
        Cow::Owned(redacted) => Some(redacted),
        Cow::Borrowed(_) => None,
    }
}

/// Matches each secret, also as it looks inside JSON text and, for `Bearer x`, without its scheme.
fn matching<'a>(secrets: impl Iterator<Item = &'a str>) -> Result<Regex, Error> {
    let spellings = secrets.flat_map(|secret| {
        let bare = secret.strip_prefix("Bearer ").unwrap_or(secret);
        [secret.into(), bare.into(), Value::from(secret).to_string().trim_matches('"').to_owned()]
    });
    let spellings: BTreeSet<String> =
        spellings.filter(|text| text.len() >= MIN_SECRET_BYTES).collect();
    // Backwards, so that a secret comes before any other that it starts with.
    let choices =
        spellings.iter().rev().map(|text| regex::escape(text)).chain([CREDENTIAL_PATTERN.into()]);
    Regex::new(&Vec::from_iter(choices).join("|"))
        .map_err(|_| Error::setup("the secrets are too long to keep out of the record"))
}
