//! What a rule demands of one value.

pub mod address;
pub mod entry;
pub mod globs;
pub mod host;
pub mod path;
pub mod selector;
mod selector_syntax;
pub mod web;

use std::cmp::Ordering;

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use url::Url;

use crate::number::{cost, holds, same};
use path::Except;
use selector::Found;

/// Enough for `\w{1,255}`, where `\w` is any letter of any script.
pub(crate) const MAX_PATTERN_BYTES: usize = 16 << 20;

/// Every part that is set must hold. A literal is a `one_of` with one member.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Constraint {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub one_of: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Number>,
    /// The sum over calls is a budget, which the decision keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_total: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_len: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<Pattern>,
    /// Each ends in a separator, so that `acme/` is no start of `acme-evil/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<Vec<String>>,
    /// Folders, resolved when the rule was bound, so that a later link can't move them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub except: Option<Except>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<Vec<Url>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Vec<String>>,
    /// Holds for each key of an object, such as the addresses of an access list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Box<Constraint>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

/// Why a value failed, as the end of a sentence about the argument. It never repeats the value.
pub type Failure = &'static str;

impl Constraint {
    /// Checks what a selector found.
    pub fn check(&self, found: Found) -> Result<(), Failure> {
        match found {
            Found::Value(value) => self.check_value(value),
            Found::Absent => require(self.optional, "is missing"),
            Found::Misshapen => Err("has another shape than the rule expects"),
        }
    }

    /// Whether it vouches for what passes. `under` and `prefix` leave out what makes things run.
    pub fn vouches(&self) -> bool {
        self.names_values() || self.under.is_some() || self.prefix.is_some()
    }

    /// Whether it names the values that pass, whatever they are.
    pub fn names_values(&self) -> bool {
        self.one_of.is_some() || self.url.is_some() || self.domain.is_some() || self.host.is_some()
    }

    pub(crate) fn excepts_beneath(&self, path: &Value) -> bool {
        let parts = self.except.as_ref().zip(self.under.as_ref()).zip(path.as_str());
        parts.is_some_and(|((except, roots), path)| except.lies_beneath(path, roots))
    }

    fn check_value(&self, value: &Value) -> Result<(), Failure> {
        let text = || value.as_str().ok_or("is not a string");
        let number = || {
            let number = value.as_number().ok_or("is not a number")?;
            number.as_f64().map(|_| number).ok_or("is too large to compare")
        };
        if let Some(allowed) = &self.one_of {
            require(allowed.iter().any(|other| same(value, other)), "is not a permitted value")?;
        }
        if let Some(min) = &self.min {
            require(holds(number()?, Ordering::is_ge, min), "is below the minimum")?;
        }
        if let Some(max) = &self.max {
            require(holds(number()?, Ordering::is_le, max), "is above the maximum")?;
        }
        if self.max_total.is_some() {
            require(cost(number()?).is_some(), "is negative")?;
        }
        if let Some(max_len) = self.max_len {
            require(text()?.chars().count() as u64 <= max_len, "is too long")?;
        }
        if let Some(pattern) = &self.pattern {
            require(pattern.regex.is_match(text()?), "does not match the pattern")?;
        }
        if let Some(prefixes) = &self.prefix {
            let name = text()?;
            let mut rests = prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix));
            require(rests.any(is_plain_name), "is not a plain name with a permitted prefix")?;
        }
        if let Some(roots) = &self.under {
            path::check(text()?, roots, self.except.as_ref())?;
        }
        if let Some(prefixes) = &self.url {
            web::check_url(text()?, prefixes)?;
        }
        if let Some(domains) = &self.domain {
            web::check_address(text()?, domains)?;
        }
        if let Some(patterns) = &self.host {
            let name = text()?;
            require(
                patterns.iter().any(|pattern| host::covers(pattern, name)),
                "is not a permitted host",
            )?;
        }
        if let Some(each) = &self.keys {
            value
                .as_object()
                .ok_or("is not an object")?
                .keys()
                .try_for_each(|key| each.check_value(&key.as_str().into()))?;
        }
        Ok(())
    }
}

/// Anything more could lead a server out from under a prefix, as `../`, `@` or `%2f` do.
fn is_plain_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "._-".contains(c);
    !name.contains("..") && name.split('/').all(|it| !it.is_empty() && it.chars().all(is_plain))
}

fn require(holds: bool, failure: Failure) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(failure) }
}

/// A regular expression that must match the whole value. Matching takes linear time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    source: String,
    regex: Regex,
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(source: String) -> Result<Self, Self::Error> {
        // Alone first: `a)|(b` is valid only between our brackets, and would slip the anchors.
        if let Err(error @ regex::Error::Syntax(_)) = compile(&source, 0) {
            return Err(error);
        }
        let regex = compile(&format!(r"\A(?:{source})\z"), MAX_PATTERN_BYTES)?;
        Ok(Self { source, regex })
    }
}

pub(crate) fn compile(source: &str, max_bytes: usize) -> Result<Regex, regex::Error> {
    RegexBuilder::new(source).size_limit(max_bytes).build()
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.source
    }
}
