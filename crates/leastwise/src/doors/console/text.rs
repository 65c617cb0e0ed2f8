//! Text that an agent or a user wrote. Each piece runs in its own direction, so that it can reorder
//! nothing around it, and nothing in it is hidden.

use std::sync::LazyLock;

use leastwise_core::text::{fixed_regex, printable, shorten};
use maud::{Markup, html};
use regex::Regex;

/// Prose on one line, cut after `limit` characters.
pub fn line(text: &str, limit: usize) -> Markup {
    html! { bdi { (one_line(text, limit)) } }
}

/// The same, for a place that takes no markup.
pub fn one_line(text: &str, limit: usize) -> String {
    readable(&shorten(text, limit).replace(['\n', '\r', '\t'], " "))
}

/// Prose in full. Each of its lines takes the direction of its first letter.
pub fn passage(text: &str) -> Markup {
    let lines = Vec::from_iter(text.lines().map(|line| readable(&line.replace('\t', "    "))));
    html! { div.passage { (lines.join("\n")) } }
}

/// Where an effect lands, or the like. Two that differ never look the same for a joiner.
pub fn target(text: &str) -> Markup {
    html! { bdi dir="ltr" { (printable(text)) } }
}

/// A long name loses its middle, since names often differ only at the end.
pub fn name(text: &str, limit: usize) -> Markup {
    let short = ends(text, limit);
    let whole = (short != text).then(|| printable(&shorten(text, 300)));
    html! { bdi dir="ltr" title=[whole] { (printable(&short)) } }
}

pub fn ends(text: &str, limit: usize) -> String {
    let (length, half) = (text.chars().count(), limit / 2);
    if length <= limit {
        return text.into();
    }
    shorten(text, half.saturating_sub(1)).chars().chain(text.chars().skip(length - half)).collect()
}

/// As [`printable`], but it keeps the invisible characters that a script or an emoji is spelt with.
pub fn readable(text: &str) -> String {
    static SPELLING: LazyLock<Regex> = LazyLock::new(|| {
        fixed_regex(
            r"(?x)
            [ \p{scx=Arabic} \p{scx=Syriac} \p{scx=Devanagari} \p{scx=Bengali} \p{scx=Gurmukhi}
              \p{scx=Gujarati} \p{scx=Oriya} \p{scx=Tamil} \p{scx=Telugu} \p{scx=Kannada}
              \p{scx=Malayalam} \p{scx=Sinhala} \p{scx=Khmer} \p{scx=Myanmar}
              && [\p{L}\p{M}] -- \p{Default_Ignorable_Code_Point} ] [\u{200c}\u{200d}]
            # The flags of England, Scotland and Wales. Any other tags could spell a message.
            | \u{1f3f4} \u{e0067}\u{e0062}
              (?: \u{e0065}\u{e006e}\u{e0067} | \u{e0073}\u{e0063}\u{e0074}
                | \u{e0077}\u{e006c}\u{e0073} ) \u{e007f}
            | \p{Extended_Pictographic} [\p{Emoji_Modifier}\u{fe0e}\u{fe0f}]?
              (?: \u{200d} \p{Extended_Pictographic} [\p{Emoji_Modifier}\u{fe0f}]? )*
            | [0-9\#*] \u{fe0f}\u{20e3}",
        )
    });
    let kept = SPELLING.find_iter(text).map(|found| found.as_str()).chain([""]);
    SPELLING.split(text).zip(kept).map(|(before, kept)| printable(before) + kept).collect()
}
