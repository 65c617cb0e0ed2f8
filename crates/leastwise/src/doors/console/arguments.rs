//! A call's arguments in full, with each edit as a diff.

use leastwise_core::text::printable;
use leastwise_engine::approvals::wording::visible;
use leastwise_engine::approvals::{Change, Label, Shown, Stretch};
use maud::{Markup, html};
use serde_json::Value;

/// A value as JSON, in full. A line of a string ends after its `\n`, so that code can be read.
pub fn exact(value: &Value) -> Markup {
    let json = |value: &Value| printable(&value.to_string());
    let Some(text) = value.as_str() else { return html! { pre { (json(value)) } } };
    let lines = text.split_inclusive('\n').map(|line| json(&line.into()));
    let bare = lines.filter_map(|line| Some(line.strip_prefix('"')?.strip_suffix('"')?.to_owned()));
    html! { pre { "\"" (bare.collect::<Vec<_>>().join("\n")) "\"" } }
}

/// Each member of an object. With `fold`, an edit's unchanged lines start folded.
pub fn members(object: &Value, fold: bool) -> Markup {
    match Shown::members(object) {
        Some(members) if members.is_empty() => html! { p.muted { "None." } },
        Some(members) => parts(&members, fold),
        None => exact(object),
    }
}

fn parts(shown: &[(Label, Shown)], fold: bool) -> Markup {
    html! {
        dl.members {
            @for (label, part) in shown {
                dt {
                    @match label {
                        Label::Member(name) => code { (printable(name)) },
                        Label::Index(at) => span.id { "[" (at) "]" },
                        Label::Edit => span.muted title="From oldText to newText" { "edit" },
                    }
                }
                dd {
                    @match part {
                        Shown::Plain(value) => (exact(value)),
                        Shown::Text(text) => pre.text { (lines(text.split('\n'))) },
                        Shown::Diff(all) => div.diff { @for each in all { (stretch(each, fold)) } },
                        Shown::Parts(inner) => (parts(inner, fold)),
                    }
                }
            }
        }
    }
}

fn stretch(stretch: &Stretch, fold: bool) -> Markup {
    let text = html! { pre { (lines(stretch.lines.iter().copied())) } };
    html! {
        @match stretch.change {
            Change::Removed => del { (text) },
            Change::Added => ins { (text) },
            Change::Distant if fold => details {
                summary { (stretch.lines.len()) " unchanged lines" } (text)
            },
            Change::Same | Change::Distant => (text),
        }
    }
}

/// A browser drops a line break at the very start of a `pre`, and draws none at its end.
fn lines<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    format!("\n{}\n", Vec::from_iter(lines.map(visible)).join("\n"))
}
