//! What a server's `WWW-Authenticate` header says of the token that it wants.

use std::sync::LazyLock;

use leastwise_core::text::{fixed_regex, quote};
use regex::Regex;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use serde::{Deserialize, Serialize};

const MAX_SCOPES: usize = 128;
const MAX_SCOPE_BYTES: usize = 256;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub(super) resource_metadata: Option<String>,
    pub(super) scopes: Vec<String>,
    #[serde(skip)]
    pub lacks_scope: bool,
}

impl Challenge {
    /// That of the `Bearer` scheme, among however many there are.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        // A scheme's name, or a parameter with its value.
        static PART: LazyLock<Regex> = LazyLock::new(|| {
            fixed_regex(r#"([^\s,="]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?"#)
        });
        static ESCAPE: LazyLock<Regex> = LazyLock::new(|| fixed_regex(r"\\(.)"));
        let (mut found, mut is_bearer) = (None, false);
        for header in headers.get_all(WWW_AUTHENTICATE) {
            for part in PART.captures_iter(&String::from_utf8_lossy(header.as_bytes())) {
                let name = part.get(1)?.as_str().to_ascii_lowercase();
                let value = part.get(2).or(part.get(3));
                if value.is_none() {
                    is_bearer = name == "bearer";
                }
                if !is_bearer {
                    continue;
                }
                let challenge: &mut Self = found.get_or_insert_default();
                let value = ESCAPE.replace_all(value.map_or("", |it| it.as_str()), "$1");
                match name.as_str() {
                    "resource_metadata" => challenge.resource_metadata = Some(value.into()),
                    "scope" => challenge.scopes = scopes(value.split(' ')),
                    "error" => challenge.lacks_scope = value == "insufficient_scope",
                    _ => {}
                }
            }
        }
        found
    }

    pub fn shown_scopes(&self) -> String {
        quote(&self.scopes.join(" "))
    }
}

/// Each well-formed scope once, in order.
pub fn scopes(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut all = Vec::<String>::new();
    for name in names {
        let name = name.as_ref();
        let is_valid = (1..=MAX_SCOPE_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_graphic());
        if is_valid && all.len() < MAX_SCOPES && !all.iter().any(|other| other == name) {
            all.push(name.into());
        }
    }
    all
}
