//! Showing text that someone else wrote, and suggesting what they meant.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Compiles a pattern that is written in our own source.
#[expect(clippy::expect_used, reason = "the pattern is a constant, and the tests compile it")]
pub fn fixed_regex(pattern: &'static str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// Spells out control and invisible characters as JSON escapes, so that text can't steer a
/// terminal, fake a line or hide part of itself. Compact JSON stays the same JSON.
pub fn printable(text: &str) -> String {
    static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")
    });
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let escape = |found: &Captures| -> String {
        found[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect()
    };
    HIDDEN.replace_all(text, escape).into_owned()
}

/// The first `limit` characters, with an ellipsis if there were more.
pub fn shorten(text: &str, limit: usize) -> String {
    let mut chars = text.chars();
    let mut short: String = chars.by_ref().take(limit).collect();
    short.extend(chars.next().map(|_| '…'));
    short
}

/// A name from outside, fit for a message: short, printable and in backticks that it can't close.
pub fn quote(name: &str) -> String {
    format!("`{}`", printable(&shorten(name, 80)).replace('`', "\\u0060"))
}

/// Help for a name that matched nothing: the nearest known one, or else the choices.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let name = shorten(name, 80).to_lowercase();
    let known: Vec<S> = known.into_iter().collect();
    let nearest = known
        .iter()
        .map(|other| (strsim::jaro_winkler(&name, &other.as_ref().to_lowercase()), other))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((_, other)) => format!("did you mean {}?", quote(other.as_ref())),
        None if known.is_empty() => "none is defined".into(),
        None => {
            let shown: Vec<_> = known.iter().take(32).map(|other| quote(other.as_ref())).collect();
            format!("choose from {}{}", shown.join(", "), if known.len() > 32 { ", …" } else { "" })
        }
    }
}

/// Whether this can name a server, role, task, parameter or kind.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// A number in a sentence. An agent may spell it so as to hide its size, so one that is long or has
/// an exponent is given by its value.
pub fn numeral(number: &serde_json::Number) -> String {
    let written = number.to_string();
    match number.as_f64() {
        _ if written.len() <= 24 && !written.contains(['e', 'E']) => written,
        Some(value) if value.abs() < 1e21 && value.abs() >= 1e-6 => format!("about {value}"),
        Some(value) => format!("about {value:e}"),
        None if written.starts_with('-') => "under -1e308".into(),
        None => "over 1e308".into(),
    }
}
