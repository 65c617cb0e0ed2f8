//! Keeping secrets out of records, results and logs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use leastwise_core::json::{digest, each_string, edit_strings, may_exceed};
use leastwise_core::raw::Json;
use leastwise_core::record::{Details, Event};
use leastwise_core::text::{fixed_regex, shorten};
use leastwise_store::ids::CREDENTIAL_PATTERN;
use parking_lot::RwLock;
use regex::Regex;
use serde_json::{Value, json};

use super::words;
use crate::Error;

/// Anything shorter would match ordinary text.
pub const MIN_SECRET_BYTES: usize = 6;
/// Nobody writes a longer one by chance.
const MIN_UNMISTAKABLE_BYTES: usize = 16;
/// The groups are what [`Known::as_password`] matches around a word.
const REDACTED: &str = "${label}${login}[redacted]${host}";
const MAX_RECORDED_CHARS: usize = 4096;
const MAX_RECORDED_BYTES: usize = 64 << 10;

pub struct Redactor {
    /// For a run's, the process's. That goes first, so that a secret which a user chose can't
    /// break up one of the operator's.
    common: Option<Arc<Self>>,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    /// Each secret, with how many hold it.
    secrets: BTreeMap<String, usize>,
    /// Short secrets that are also in the name of a tool or an argument, so that agents know them.
    named: BTreeSet<String>,
    /// Values that were given as secrets, and are only settings.
    settings: BTreeSet<String>,
    anywhere: Option<Regex>,
    /// For the secrets that are ordinary words: only after `password=` and the like, or in a URL.
    as_password: Option<Regex>,
}

impl Redactor {
    pub(crate) fn new() -> Self {
        let known = Known { anywhere: Some(fixed_regex(CREDENTIAL_PATTERN)), ..Known::default() };
        Self { common: None, known: known.into() }
    }

    pub(crate) fn of_run(common: &Arc<Self>) -> Self {
        Self { common: Some(common.clone()), known: RwLock::default() }
    }

    pub fn learn(&self, secret: &str) -> Result<(), Error> {
        let known = &mut *self.known.write();
        if !known.secrets.contains_key(secret) {
            let all = known.secrets.keys().map(String::as_str).chain([secret]);
            (known.anywhere, known.as_password) = self.matching(all, &known.named)?;
        }
        *known.secrets.entry(secret.into()).or_default() += 1;
        Ok(())
    }

    pub(crate) fn know_only<'a>(&self, all: impl Iterator<Item = &'a str>) -> Result<(), Error> {
        let secrets = BTreeMap::from_iter(all.map(|secret| (secret.to_owned(), 1)));
        if self.known.read().secrets != secrets {
            let (anywhere, as_password) =
                self.matching(secrets.keys().map(String::as_str), &BTreeSet::new())?;
            *self.known.write() = Known { secrets, anywhere, as_password, ..Known::default() };
        }
        Ok(())
    }

    /// For a secret that was revoked, so that minted ones don't pile up.
    pub fn forget(&self, secret: &str) {
        let secrets = &mut self.known.write().secrets;
        secrets.entry(secret.into()).and_modify(|holders| *holders -= 1);
        secrets.retain(|_, holders| *holders > 0);
    }

    pub(crate) fn note_setting(&self, value: &str) {
        self.known.write().settings.insert(value.into());
    }

    /// Agents see a name as it is and repeat it in calls, so a short, wordlike secret of the
    /// operator's in it is an ordinary word from now on. Any other isn't there by chance.
    pub(crate) fn note_name(&self, name: &str) {
        let owner = self.common.as_deref().unwrap_or(self);
        let found = owner.known.read().anywhere.as_ref().map(|pattern| {
            let short = pattern.find_iter(name).filter(|it| it.len() < MIN_UNMISTAKABLE_BYTES);
            let words = short.map(|it| it.as_str()).filter(|it| words::is_wordlike(it));
            Vec::from_iter(words.map(String::from))
        });
        let Some(found) = found.filter(|found| !found.is_empty()) else { return };
        let known = &mut *owner.known.write();
        let before = known.named.len();
        known.named.extend(found.into_iter().filter(|word| known.secrets.contains_key(word)));
        if known.named.len() > before
            && let Ok(both) = owner.matching(known.secrets.keys().map(String::as_str), &known.named)
        {
            (known.anywhere, known.as_password) = both;
            tracing::warn!(
                "a short secret is part of a name that a server lists, so it is redacted only \
                 where it stands as a password; choose a longer one"
            );
        }
    }

    /// Redacts a part of a definition, where an ordinary word always stays. Says whether that
    /// changed it.
    pub(crate) fn definition(&self, value: &mut Value) -> bool {
        let mut found = false;
        for redactor in self.both() {
            found |= redactor.known.read().anywhere.as_ref().is_some_and(|it| replace(it, value));
        }
        found
    }

    /// Takes out everything that was given as a secret, words and settings too.
    pub(crate) fn blank_all(&self, value: &mut Value) {
        let known = self.known.read();
        let all = spellings(known.secrets.keys().chain(&known.settings).map(String::as_str));
        if let Some(Ok(pattern)) = any_of(all.iter()).map(|choices| Regex::new(&choices)) {
            replace(&pattern, value);
        }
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
        for redactor in self.both() {
            let Known { anywhere, as_password, .. } = &*redactor.known.read();
            each_string(value, &mut |text| {
                let mut matches = anywhere.iter().flat_map(|pattern| pattern.find_iter(text));
                found |= matches.any(|it| it.len() < MIN_UNMISTAKABLE_BYTES)
                    || as_password.as_ref().is_some_and(|pattern| pattern.is_match(text));
            });
        }
        found
    }

    /// Takes out only its own secrets. A run's, which a user may have chosen, can't hide who called
    /// what.
    pub fn event(&self, event: &mut Event) {
        let names = match &event.details {
            _ if self.common.is_none() => Vec::new(),
            Details::Call(call) => vec![Some(call.tool.clone()), call.role.clone()],
            Details::Run(run) => vec![run.user.clone(), run.role.clone()],
            Details::Spawn(spawn) => vec![spawn.role.clone()],
            _ => Vec::new(),
        };
        let is_name = |text: &str| names.iter().flatten().any(|name| name == text);
        for pattern in self.known.read().patterns() {
            event.edit_strings(&mut |text| redacted(pattern, text).filter(|_| !is_name(text)));
        }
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
            (text.len() > MAX_RECORDED_CHARS && text.chars().nth(MAX_RECORDED_CHARS).is_some())
                .then(|| clip(text))
        });
        if !may_exceed(&summary, MAX_RECORDED_BYTES, r"\u0000".len()) {
            return summary;
        }
        match summary.to_string() {
            text if text.len() > MAX_RECORDED_BYTES => json!({ "$clipped": clip(&text) }),
            _ => summary,
        }
    }

    fn both(&self) -> impl Iterator<Item = &Self> {
        self.common.as_deref().into_iter().chain([self])
    }

    fn each_pattern(&self, visit: &mut impl FnMut(&Regex)) {
        for redactor in self.both() {
            redactor.known.read().patterns().for_each(&mut *visit);
        }
    }

    /// The patterns `anywhere` and `as_password`.
    fn matching<'a>(
        &self,
        secrets: impl Iterator<Item = &'a str>,
        named: &BTreeSet<String>,
    ) -> Result<(Option<Regex>, Option<Regex>), Error> {
        let all = spellings(secrets);
        let is_word = |text: &&String| words::is_common(text) || named.contains(*text);
        let credential = self.common.is_none().then(|| CREDENTIAL_PATTERN.into());
        let anywhere =
            any_of(all.iter().filter(|text| !is_word(text))).into_iter().chain(credential);
        let anywhere = anywhere.reduce(|secrets, credential| format!("{secrets}|{credential}"));
        let as_password = any_of(all.iter().filter(is_word)).map(|words| {
            let name = "(?i-u:pass(?:word|wd|phrase)?|pwd|secret|token|api[-_]?key)";
            let label = format!(r#"{name}\\?["']? *[:=] *\\?["']?|Bearer "#);
            let login = r"://[^\s:/@]*:";
            format!(r"(?<label>{label})(?:{words})(?-u:\b)|(?<login>{login})(?:{words})(?<host>@)")
        });
        let compile = |pattern: Option<String>| {
            let compiled = pattern.map(|pattern| Regex::new(&pattern)).transpose();
            compiled.map_err(|_| {
                Error::setup(
                    "the secrets are too long, taken together, for Leastwise to redact them from \
                     the record; use fewer or shorter ones",
                )
            })
        };
        Ok((compile(anywhere)?, compile(as_password)?))
    }
}

impl Known {
    /// In this order, so that a word can't break up a longer secret that starts with it.
    fn patterns(&self) -> impl Iterator<Item = &Regex> {
        self.anywhere.iter().chain(&self.as_password)
    }
}

/// Each secret, also as it looks inside JSON text and, for `Bearer x`, without its scheme.
fn spellings<'a>(secrets: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let spellings = secrets.flat_map(|secret| {
        let bare = secret.strip_prefix("Bearer ").unwrap_or(secret);
        let in_json = Value::from(secret).to_string().trim_matches('"').to_owned();
        [secret.into(), bare.into(), in_json]
    });
    spellings.filter(|text: &String| text.len() >= MIN_SECRET_BYTES).collect()
}

/// Backwards, so that a secret comes before any other that it starts with.
fn any_of<'a>(sorted: impl DoubleEndedIterator<Item = &'a String>) -> Option<String> {
    let choices = Vec::from_iter(sorted.rev().map(|text| regex::escape(text)));
    (!choices.is_empty()).then(|| choices.join("|"))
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
    pattern.is_match(text).then(|| pattern.replace_all(text, REDACTED).into_owned())
}
