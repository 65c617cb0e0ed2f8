//! The parts that the searches share: a form's fields, totals, and links that keep the filters.

use leastwise_engine::console::{Behind, Counts};
use maud::{Markup, html};
use serde::{Deserialize, Deserializer, Serialize};

use super::text;

const MAX_FIELD_BYTES: usize = 1000;

/// A field of a form, which is sent even when it was left empty.
pub fn filled<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(field)?;
    if text.len() > MAX_FIELD_BYTES {
        let why = format!("a field of a search has at most {MAX_FIELD_BYTES} bytes");
        return Err(serde::de::Error::custom(why));
    }
    Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
}

pub fn href(page: &str, query: &impl Serialize) -> String {
    let query = serde_urlencoded::to_string(query).unwrap_or_default();
    format!("/console/{page}{}{query}", if query.is_empty() { "" } else { "?" })
}

pub fn form(page: &str, is_filtered: bool, fields: Markup) -> Markup {
    html! {
        form #search .finder.card role="search" method="get" action={ "/console/" (page) } {
            (fields)
            div.go {
                button.primary { "Search" }
                @if is_filtered { a href={ "/console/" (page) } { "Clear" } }
            }
        }
    }
}

pub fn field(label: &str, name: &str, value: Option<&str>, hint: &str) -> Markup {
    html! {
        label {
            span { (label) }
            input id={ "by-" (name) } type="search" name=(name) value=[value.map(text::readable)]
                placeholder=(hint) dir="auto" autocapitalize="off" spellcheck="false";
        }
    }
}

/// `options` are values, each with its words.
pub fn choice(label: &str, name: &str, chosen: Option<&str>, options: &[(&str, &str)]) -> Markup {
    html! {
        div.choice {
            label for={ "by-" (name) } { (label) }
            select id={ "by-" (name) } name=(name) {
                @for (value, words) in options {
                    option value=(value) selected[chosen.unwrap_or_default() == *value] { (words) }
                }
            }
        }
    }
}

/// The element is always there, so that a refresh finds its neighbours in their places.
pub fn notice(behind: Option<Behind>) -> Markup {
    html! {
        div #indexing {
            @if let Some(Behind { percent }) = behind {
                p.behind.warn {
                    b { "The search index is catching up, and has " (percent) "% of the record." }
                    " Until it has all, searches and counts leave out the newest records."
                }
            }
        }
    }
}

/// With a plus sign if there may be more.
pub fn number(count: u64, is_partial: bool) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",") + if is_partial { "+" } else { "" }
}

pub fn total(count: u64, is_partial: bool, noun: &str) -> String {
    let ending = if count == 1 && !is_partial { "" } else { "s" };
    format!("{} {noun}{ending}", number(count, is_partial))
}

/// A run's or an agent's counts. Each leads to the records that it counts.
pub fn tiles(counts: &Counts, within: (&str, &str), behind: Option<Behind>) -> Markup {
    let tiles = [
        (counts.allowed, "good", "Calls allowed", "&kind=call&decision=allow"),
        (counts.denied, "bad", "Denied", "&decision=deny"),
        (counts.asked, "warn", "Asked for approval", "&decision=ask"),
        (counts.records, "info", "Records", ""),
    ];
    html! {
        nav #counts .tiles aria-label="Counts" {
            @for (count, tone, words, filter) in tiles {
                a.card.(if count > 0 { tone } else { "plain" })
                    href={ (href("records", &[within])) (filter) } {
                    b { (number(count, behind.is_some())) } " " span { (words) }
                }
            }
        }
    }
}

/// A table's cell for a count. On a narrow screen it names its own column.
pub fn count_cell(column: &str, count: String, link: Option<(&str, String)>) -> Markup {
    html! {
        td.number.zero[count == "0"] data-column=(column) {
            @if let Some((tone, href)) = link { a.pill.(tone) href=(href) { (count) } }
            @else { (count) }
        }
    }
}

/// The cells for the calls that were allowed, the denials and the questions.
pub fn count_cells(counts: &Counts, within: (&str, &str), behind: Option<Behind>) -> Markup {
    let shown = |count| number(count, behind.is_some());
    let link = |count: u64, tone, decision| {
        (count > 0).then(|| (tone, href("records", &[within, ("decision", decision)])))
    };
    html! {
        (count_cell("Allowed", shown(counts.allowed), None))
        (count_cell("Denied", shown(counts.denied), link(counts.denied, "bad", "deny")))
        (count_cell("Asked", shown(counts.asked), link(counts.asked, "warn", "ask")))
    }
}
