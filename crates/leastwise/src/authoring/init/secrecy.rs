//! Telling secrets from settings, by their names and their looks.

use std::sync::LazyLock;

use leastwise_core::text::fixed_regex;
use regex::Regex;

/// Whether a variable, header, option or parameter of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(
            r"(?ix) key($|[^bw]) | token($|[^si]) | secret | passw | passphrase | credential
            | cookie | auth($|[^o]|oriz) | bearer | signature | webhook | connection.?string
            | (^|[^a-z]) (pass|pwd|pw|pat|pin|dsn|jwt|sig|session) ($|[^a-z])",
        )
    });
    name != "PWD" && NAME.is_match(name)
}

/// Whether text holds a token, a URL's user and password, or a secret's name with a value.
pub fn holds_secret(text: &str) -> bool {
    static KNOWN: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(
            r"(?x) \b (sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|ntn|tvly) [-_] [\w-]{8,}
            | \b (AKIA|AIza|eyJ) [\w-]{12,}
            | [[:xdigit:]]{8} (-[[:xdigit:]]{4}){3} - [[:xdigit:]]{12}
            | :// [^/@\s]* : [^/\s]* @ | https?:// [^/@\s]+ @ | : \S+ @tcp\(
            | \b (?i:bearer) \s+ \S",
        )
    });
    static NAMED: LazyLock<Regex> =
        LazyLock::new(|| fixed_regex(r#"([\w-]+)\\?["']?\s*[:=]|(--[\w-]+)\s+\S"#));
    static DIGEST: LazyLock<Regex> = LazyLock::new(|| fixed_regex("@sha256:[[:xdigit:]]{64}"));
    let text = DIGEST.replace_all(text, "");
    let mut names = NAMED.captures_iter(&text).filter_map(|found| found.get(1).or(found.get(2)));
    KNOWN.is_match(&text)
        || names.any(|name| is_secret_name(name.as_str()))
        || text.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_random)
}

/// Whether a value is plainly a setting: a switch, a small number or a word that settings use.
pub fn is_setting(value: &str) -> bool {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(
            r"(?ix) ^ ( | \d{1,5} | true | false | yes | no | on | off | none | auto | all | stdio
            | trace | debug | info | warn | warning | error | production | development | localhost
            | utf-?8 ) $",
        )
    });
    SETTING.is_match(value)
}

/// Words and names change between letters, digits and cases far less often than keys do.
fn looks_random(word: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = word.bytes().zip(word.bytes().skip(1)).filter(|(a, b)| class(a) != class(b));
    let has_digit = word.bytes().any(|byte| byte.is_ascii_digit());
    word.len() >= 32 || word.len() >= 12 && changes.count() >= if has_digit { 4 } else { 9 }
}
