//! Values that are given as secrets but are ordinary words, which redaction would cut out of every
//! file that an agent reads.

use std::sync::LazyLock;

use leastwise_core::text::fixed_regex;
use regex::Regex;

/// Default passwords, the words of settings, and those of MCP and of most programs.
const COMMON: &str = "\
    123456 12345678 123456789 account active administrator anonymous api_key apikey application \
    arguments authorization backend bearer browser changeit changeme client config console \
    content cookie custom database default delete description details develop developer \
    development device disable disabled docker elastic elasticsearch enable enabled environment \
    example export external frontend function github gitlab global google grafana header \
    implicit import interactive internal iserror jenkins kerberos keychain keyring localhost \
    managed manager mariadb master memory message minioadmin mongodb normal oauth2 object \
    optional oracle passwd password personal postgres postgresql private production project \
    public rabbitmq readonly remote required resource result return sample sandbox search secret \
    server service session shared simple sqlite staging standard static status strict string \
    system testing ubuntu username vagrant version wordpress";
/// How the names of settings end.
const SETTINGS: &str = "\
    algorithm audience backend count disabled domain driver enabled encoding env environment \
    expiry field flow format host kind language length level limit locale method mode name \
    policy port prefix profile provider realm region required role scheme scope scopes separator \
    size source storage store strategy style timeout transport ttl type user username \
    version";

pub fn is_common(value: &str) -> bool {
    is_among(COMMON, value)
}

/// Whether a variable or an option sets how secrets are handled, as `AUTH_MODE=default` does. Both
/// must say so: its name by its last word, and its value by being a few words or a number.
pub fn is_setting(name: &str, value: &str) -> bool {
    static LAST_WORD: LazyLock<Regex> = LazyLock::new(|| fixed_regex("([A-Z]?[a-z]+|[A-Z]+)$"));
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| fixed_regex("^[0-9]{1,9}(ms|s|m|h|d)?$"));
    // A password may well be a word, and `PASSWORD_FOR_USER` may hold one.
    static PASSWORD: LazyLock<Regex> =
        LazyLock::new(|| fixed_regex("(?i)pass|pwd|(^|[^a-z])(pin|pw)[^a-z]"));
    LAST_WORD.find(name).is_some_and(|last| is_among(SETTINGS, last.as_str()))
        && !PASSWORD.is_match(name)
        && (NUMBER.is_match(value) || is_wordlike(value))
}

/// Whether it is spelt as a few words are, and not as something random.
pub fn is_wordlike(value: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(
            r"(?x) ^ ([A-Z]?[a-z]{1,14} | [A-Z]{1,14}) [0-9]{0,3}
            ( [-_.:,]? [A-Z][a-z]{2,14} | [-_.:,] ([a-z]{1,14} | [A-Z]{1,14} | [0-9]{1,3}) ){0,3} $",
        )
    });
    WORDS.is_match(value)
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|each| each.eq_ignore_ascii_case(word))
}
