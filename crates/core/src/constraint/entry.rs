//! One entry of an `except`: a glob, or a glob that spares some names.
//!
//! A `!` can't spare one as it does in `.gitignore`, since in a policy it is a plain letter.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

const MAX_NAMES: usize = 8;
const MAX_NAME_BYTES: usize = 32;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Entry {
    Glob(String),
    Sparing(Sparing),
}

impl Entry {
    /// It also matches the names that are spared.
    pub fn glob(&self) -> &str {
        match self {
            Self::Glob(glob) | Self::Sparing(Sparing(Written { glob, .. })) => glob,
        }
    }

    pub fn spared(&self) -> &[String] {
        match self {
            Self::Glob(_) => &[],
            Self::Sparing(Sparing(written)) => &written.but,
        }
    }

    /// Whether it is sure to match all that `other` does.
    pub(super) fn includes(&self, other: &Self) -> bool {
        self.glob() == other.glob() && self.spared().iter().all(|it| other.spared().contains(it))
    }

    /// Plain globs that together match just what it does.
    pub(super) fn spelt_out(&self) -> Vec<String> {
        match self {
            Self::Glob(glob) => vec![glob.clone()],
            Self::Sparing(sparing) => sparing.spelt_out(),
        }
    }
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}", serde_json::json!(self))
    }
}

/// A name with one `*`, at any depth, and the names that it leaves alone. So simple a glob can be
/// restated for git, which has no way to take back an exclusion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written")]
pub struct Sparing(Written);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    glob: String,
    but: Vec<String>,
}

impl TryFrom<Written> for Sparing {
    type Error = String;

    fn try_from(Written { glob, but }: Written) -> Result<Self, String> {
        Self::new(glob, but)
    }
}

impl Sparing {
    pub fn new(glob: String, but: Vec<String>) -> Result<Self, String> {
        let is_plain = |name: &str| {
            name.len() <= MAX_NAME_BYTES
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let plain = format!("at most {MAX_NAME_BYTES} letters, digits, `.`, `_` and `-`");
        if !glob.split_once('*').is_some_and(|(start, end)| is_plain(&[start, end].concat())) {
            return Err(format!(
                "a glob with `but` must have exactly one `*`, and otherwise {plain}"
            ));
        }
        if !(1..=MAX_NAMES).contains(&but.len()) || !but.iter().all(|name| is_plain(name)) {
            return Err(format!("`but` takes 1 to {MAX_NAMES} names, each of {plain}"));
        }
        let sparing = Self(Written { glob, but });
        match sparing.0.but.iter().find(|name| sparing.middle(name).is_none()) {
            Some(name) => Err(format!("the glob doesn't match `{name}`, which `but` lists")),
            None => Ok(sparing),
        }
    }

    /// Whether it matches the last name of a path.
    pub(super) fn matches(&self, path: &Path) -> bool {
        // A lone name is the marker that stands for the root.
        let name = path.file_name().filter(|name| *name != path.as_os_str());
        name.map(|name| name.to_string_lossy()).is_some_and(|name| {
            self.middle(&name).is_some()
                && !self.0.but.iter().any(|spared| spared.eq_ignore_ascii_case(&name))
        })
    }

    fn ends(&self) -> (&str, &str) {
        self.0.glob.split_once('*').unwrap_or_default()
    }

    /// What the `*` stands for in a name.
    fn middle<'a>(&self, name: &'a str) -> Option<&'a str> {
        let (start, end) = self.ends();
        let (first, rest) = name.split_at_checked(start.len())?;
        let (middle, last) = rest.split_at_checked(rest.len().checked_sub(end.len())?)?;
        (first.eq_ignore_ascii_case(start) && last.eq_ignore_ascii_case(end)).then_some(middle)
    }

    /// The `*` stands for something longer than all that is spared, or else differs from each of
    /// its own length.
    fn spelt_out(&self) -> Vec<String> {
        let middles = self.0.but.iter().filter_map(|name| self.middle(name));
        let middles = Vec::from_iter(middles.map(str::to_ascii_lowercase));
        let longest = middles.iter().map(String::len).max().unwrap_or(0);
        let mut others = vec!["?".repeat(longest + 1) + "*"];
        for length in 0..=longest {
            let words = middles.iter().map(String::as_str).filter(|it| it.len() == length);
            others.extend(all_but(&Vec::from_iter(words), length));
        }
        let (start, end) = self.ends();
        let globs = others.into_iter().map(|middle| format!("{start}{middle}{end}"));
        globs.filter(|glob| !["", ".", ".."].contains(&glob.as_str())).collect()
    }
}

/// Globs for every word of this length but these.
fn all_but(words: &[&str], length: usize) -> Vec<String> {
    if words.is_empty() {
        return vec!["?".repeat(length)];
    }
    let Some(rest) = length.checked_sub(1) else { return Vec::new() };
    // `-` sorts first, where a class takes it for itself.
    let firsts = BTreeSet::from_iter(words.iter().filter_map(|word| word.chars().next()));
    let mut globs = vec![format!("[!{}]{}", String::from_iter(&firsts), "?".repeat(rest))];
    for first in firsts {
        let tails = Vec::from_iter(words.iter().filter_map(|word| word.strip_prefix(first)));
        globs.extend(all_but(&tails, rest).into_iter().map(|tail| format!("{first}{tail}")));
    }
    globs
}
