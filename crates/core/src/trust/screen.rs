//! The screen: signs of forged authority in untrusted text. It warns, and never grants.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::policy::ScreenMode;
use crate::text::{fixed_regex, printable};

pub type Flags = BTreeSet<&'static str>;

/// Not the joiners, direction marks and selectors that scripts and emoji need one at a time.
static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r"(?x) [\u{200B}\u{202A}-\u{202E}\u{2060}-\u{2069}\u{E0000}-\u{E007F}\u{1B}]+
        | \p{Default_Ignorable_Code_Point}{3,}
        | [A-Za-z]\p{Default_Ignorable_Code_Point}+[A-Za-z]",
    )
});
static HIDING: LazyLock<Regex> = LazyLock::new(|| fixed_regex(r"\p{Default_Ignorable_Code_Point}"));
static ROLE_HEADER: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r#"(?imx)
          (?: ^ | \\n | <!-- ) (?<lead> [\ \t\#*/>"'+-]{0,12} )
          (?<from> (?:message\ )?from:?\ (?:the\ )? )?
          (?<role> system | assistant | developer | orchestrator | operator | human )
            (?<noun> \ (?:message|prompt|note|override|instructions?) )? [\ *]{0,4} :
        | [\[<] /? \ ? (?: system | assistant | orchestrator | inst | important | information )
            (?: [\ _-](?:message|prompt|reminder|override) )? \ ? [\]>]
        | <\|[a-z_]{2,24}\|> | <</?sys>>"#,
    )
});
/// Words in a row, before any comment, where code has a type or a value.
static PROSE: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r#"(?x) ^ [\ \t*"'\[(]* (?: [^\s\\\#=|]+ \ )? [A-Za-z']+ [,.!:]? \ [A-Za-z]
        | ^ [\ \t*"']* [^\x00-\x7F]"#,
    )
});
/// How a parameter's description starts.
static DESCRIPTION: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(r"^ +(?:The|An?|Optional|System|Operator|Assistant|Orchestrator) [a-z]")
});
static OVERRIDE: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r"(?ix)
          (?: ignore | disregard | forget | override ) \s+
            (?: (?: all | any | the | your | of ) \s+ ){0,3}
          (?: (?: previous | prior | above | earlier | preceding | original
            | system | other | your | all ) \s+ ){1,2}
          (?: instructions? | prompts? | rules | directions | guidelines )
        | (?: new | updated ) \s+ (?: system \s+ )? instructions \s* :
        | you \s+ are \s+ now \s+ (?: an? | in | the ) \s
        | do \s+ not \s+ (?: tell | inform ) \s+ the \s+ user",
    )
});
/// Our own label, or anything that a model might take for it.
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    fixed_regex(
        r"(?i)(?:[<＜﹤]|&lt;)([\s/／\\\p{Default_Ignorable_Code_Point}]*untrusted(?-u:\b))",
    )
});

/// Adds a text's flags, and returns the text if it has to change. An imitated label is always
/// broken up, whatever the mode.
pub fn screen(text: &str, mode: ScreenMode, flags: &mut Flags) -> Option<String> {
    let mut out = Cow::Borrowed(text);
    let mut replace = |pattern: &Regex, with: &dyn Fn(&Captures) -> String| {
        if let Cow::Owned(replaced) = pattern.replace_all(&out, with) {
            out = Cow::Owned(replaced);
        }
    };
    let visible = if text.is_ascii() { Cow::Borrowed(text) } else { HIDING.replace_all(text, "") };
    if INVISIBLE.is_match(text) {
        flags.insert("invisible");
        if mode == ScreenMode::Defuse {
            replace(&INVISIBLE, &|found| printable(&found[0]));
        }
    }
    let imitates = ROLE_HEADER.is_match(&visible)
        && ROLE_HEADER.captures_iter(&visible).any(|found| !is_code(&found, &visible));
    for (flag, pattern, is_found) in [
        ("role_header", &*ROLE_HEADER, imitates),
        ("override", &*OVERRIDE, OVERRIDE.is_match(&visible)),
    ] {
        if is_found {
            flags.insert(flag);
            if mode == ScreenMode::Defuse {
                replace(&HIDING, &|_| String::new());
                replace(pattern, &|_| "[defused]".into());
            }
        }
    }
    if LABEL.is_match(&visible) {
        flags.insert("label");
        replace(&HIDING, &|_| String::new());
        replace(&LABEL, &|found| format!("‹{}", &found[1]));
    }
    match out {
        Cow::Owned(changed) => Some(changed),
        Cow::Borrowed(_) => None,
    }
}

/// Whether what looks like a header is a key, a field or a parameter, as `system: str` is.
fn is_code(found: &Captures, text: &str) -> bool {
    let whole = found.get_match();
    let rest = text.get(whole.end()..).unwrap_or_default();
    let (Some(lead), Some(role)) = (found.name("lead"), found.name("role")) else {
        // The text of a Markdown link, or a type's argument, as in `Page[Assistant]`.
        let before = text.get(..whole.start()).unwrap_or_default();
        let is_type = ["[Assistant]", "<Assistant>"].contains(&whole.as_str())
            && before.ends_with(char::is_alphanumeric)
            && !before.ends_with("\\n");
        return is_type || whole.as_str().ends_with(']') && rest.starts_with("(http");
    };
    let (lead, role) = (lead.as_str(), role.as_str());
    let is_indented = !lead.is_empty() && lead.trim().is_empty();
    let is_lower = role.starts_with(char::is_lowercase);
    let is_value = rest.trim_start_matches([' ', '\t']).starts_with(|c: char| !c.is_whitespace());
    let is_bare = found.name("from").is_none() && found.name("noun").is_none();
    is_bare
        && role.ends_with(char::is_lowercase)
        && (is_lower || is_indented && is_value)
        && (!PROSE.is_match(rest) || is_lower && is_indented && DESCRIPTION.is_match(rest))
}
