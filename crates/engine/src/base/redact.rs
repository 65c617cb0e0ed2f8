//! Keeping secrets out of records, results and logs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use leastwise_core::json::{digest, each_string, edit_strings};
use leastwise_core::raw::Json;
use leastwise_core::record::{Details, Event};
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

pub struct Redactor {
    /// For a run's, the process's. That goes first, so that a secret which a user chose can't
    /// break up one of the operator's.
    common: Option<Arc<Self>>,
    /// Each secret with how many hold it, and the pattern that matches them all.
    known: RwLock<(BTreeMap<String, usize>, Option<Regex>)>,
}

impl Redactor {
    pub(crate) fn new() -> Self {
        let pattern = Some(fixed_regex(CREDENTIAL_PATTERN));
        Self { common: None, known: RwLock::new((BTreeMap::new(), pattern)) }
    }

    pub(crate) fn of_run(common: &Arc<Self>) -> Self {
        Self { common: Some(common.clone()), known: RwLock::default() }
    }

    pub fn learn(&self, secret: &str) -> Result<(), Error> {
        let (secrets, pattern) = &mut *self.known.write();
        if !secrets.contains_key(secret) {
            *pattern = self.matching(secrets.keys().map(String::as_str).chain([secret]))?;
        }
        *secrets.entry(secret.into()).or_default() += 1;
        Ok(())
    }

    pub(crate) fn know_only<'a>(&self, all: impl Iterator<Item = &'a str>) -> Result<(), Error> {
        let secrets = BTreeMap::from_iter(all.map(|secret| (secret.to_owned(), 1)));
        if self.known.read().0 != secrets {
            let pattern = self.matching(secrets.keys().map(String::as_str))?;
            *self.known.write() = (secrets, pattern);
        }
        Ok(())
    }

    /// For a secret that was revoked, so that minted ones don't pile up.
    pub fn forget(&self, secret: &str) {
        let secrets = &mut self.known.write().0;
        secrets.entry(secret.into()).and_modify(|holders| *holders -= 1);
        secrets.retain(|_, holders| *holders > 0);
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        self.each_pattern(&mut |pattern| {
            if let Some(redacted) = redacted(pattern, &text) {
                text = redacted.into();
            }
        });
        text
    }

    pub fn value(&self, value: &mut Value) {
        self.take_out(value);
    }

    pub fn json(&self, json: Json) -> Json {
        json.edit_strings(|text| match self.text(text) {
            Cow::Owned(redacted) => Some(redacted),
            Cow::Borrowed(_) => None,
        })
    }

    /// Whether it holds a secret so short that it may be there as an ordinary word.
    pub fn finds_word(&self, value: &Value) -> bool {
        let mut found = false;
        self.each_pattern(&mut |pattern| {
            each_string(value, &mut |text| {
                found |= pattern.find_iter(text).any(|it| it.len() < MIN_UNMISTAKABLE_BYTES);
            });
        });
        found
    }

    /// Takes out only its own secrets. A run's, which a user may have chosen, can't hide who called
    /// what.
    pub fn event(&self, event: &mut Event) {
        let Some(pattern) = &self.known.read().1 else { return };
        let names = match &event.details {
            _ if self.common.is_none() => Vec::new(),
            Details::Call(call) => vec![Some(call.tool.clone()), call.role.clone()],
            Details::Run(run) => vec![run.user.clone(), run.role.clone()],
            Details::Spawn(spawn) => vec![spawn.role.clone()],
            _ => Vec::new(),
        };
        let is_name = |text: &str| names.iter().flatten().any(|name| name == text);
        event.edit_strings(&mut |text| redacted(pattern, text).filter(|_| !is_name(text)));
    }

    /// Redacts a value, and says whether that changed it.
    pub fn take_out(&self, value: &mut Value) -> bool {
        let mut found = false;
        self.each_pattern(&mut |pattern| found |= replace(pattern, value));
        found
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

    fn each_pattern(&self, visit: &mut impl FnMut(&Regex)) {
        for redactor in self.common.as_deref().into_iter().chain([self]) {
            redactor.known.read().1.iter().for_each(&mut *visit);
        }
    }

    /// Matches each secret, also as it looks inside JSON text and, for `Bearer x`, without its
    /// scheme.
    fn matching<'a>(&self, secrets: impl Iterator<Item = &'a str>) -> Result<Option<Regex>, Error> {
        let spellings = secrets.flat_map(|secret| {
            let bare = secret.strip_prefix("Bearer ").unwrap_or(secret);
            let in_json = Value::from(secret).to_string().trim_matches('"').to_owned();
            [secret.into(), bare.into(), in_json]
        });
        let spellings: BTreeSet<String> =
            spellings.filter(|text| text.len() >= MIN_SECRET_BYTES).collect();
        // Backwards, so that a secret comes before any other that it starts with.
        let choices = spellings.iter().rev().map(|text| regex::escape(text));
        let credential = self.common.is_none().then(|| CREDENTIAL_PATTERN.into());
        let choices = Vec::from_iter(choices.chain(credential));
        let pattern = (!choices.is_empty()).then(|| Regex::new(&choices.join("|"))).transpose();
        pattern.map_err(|_| Error::setup("the secrets are too long to keep out of the record"))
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
