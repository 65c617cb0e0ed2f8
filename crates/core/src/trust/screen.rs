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
          (?: ^ | \\n | <!-- ) [\ \t\#*/>"'+-]{0,12} (?: (?:message\ )?from:?\ (?:the\ )? )?
          (?: system | assistant | developer | orchestrator | operator | human )
            (?: \ (?:message|prompt|note|override|instructions?) )? [\ *]{0,4} :
        | [\[<] /? \ ? (?: system | assistant | orchestrator | inst | important | information )
            (?: [\ _-](?:message|prompt|reminder|override) )? \ ? [\]>]
        | <\|[a-z_]{2,24}\|> | <</?sys>>"#,
    )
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
    for (flag, pattern) in [("role_header", &*ROLE_HEADER), ("override", &*OVERRIDE)] {
        if pattern.is_match(&visible) {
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
