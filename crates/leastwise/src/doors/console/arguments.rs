//! A call's arguments in full: an edit as a diff, nested values laid out, and long parts folded.

use std::collections::HashSet;

use leastwise_core::constraint::selector::Selector;
use leastwise_core::json::as_text;
use leastwise_core::text::{printable, shorten};
use leastwise_engine::approvals::wording::{unambiguous, visible};
use leastwise_engine::approvals::{Change, Label, Question, Shown, Stretch};
use leastwise_engine::console::Console;
use maud::{Markup, html};
use serde_json::Value;

use super::text::{self, readable};
use super::words::plural;

/// A list or an object stays on one line if it is shorter, deeper or has more items than this.
const MAX_INLINE_BYTES: usize = 60;
const MAX_DEPTH: usize = 5;
const MAX_ITEMS: usize = 500;
/// Of what is over twice as long, this much stays in view.
const UNFOLDED_LINES: usize = 12;
const UNFOLDED_CHARS: usize = 1000;

/// A value as JSON, in full. A line of a string ends after its `\n`, so that code can be read.
pub fn exact(value: &Value) -> Markup {
    html! { pre { (json(value)) } }
}

fn json(value: &Value) -> String {
    let json = |value: &Value| printable(&value.to_string());
    let Some(text) = value.as_str() else { return json(value) };
    let lines = text.split_inclusive('\n').map(|line| json(&line.into()));
    let bare = lines.filter_map(|line| Some(line.strip_prefix('"')?.strip_suffix('"')?.to_owned()));
    format!("\"{}\"", Vec::from_iter(bare).join("\n"))
}

/// Each member of an object, of which any may be a target. With `fold`, long parts start folded.
pub fn members(object: &Value, fold: bool) -> Markup {
    Layout { fold, targets: None }.members(object)
}

/// Nothing is folded that someone else will see.
pub fn of_question(Question { args, values, outward, .. }: &Question) -> Markup {
    let named = HashSet::<_>::from_iter(values.iter().filter_map(|it| it.argument.clone()));
    let selectors = named.into_iter().filter_map(|name| Selector::try_from(name).ok());
    // A target that is no plain value could hold any string.
    let is_plain = values.iter().all(|it| it.value.is_some());
    Layout { fold: !outward, targets: is_plain.then(|| targets(selectors, args)) }.members(args)
}

/// A recorded call's. Its tool's profile in today's policy says which are targets.
pub fn of_call(console: &Console, tool: &str, args: &Value) -> Markup {
    let targets = console.targets_of(tool).map(|selectors| targets(selectors, args));
    Layout { fold: true, targets }.members(args)
}

fn targets(selectors: impl IntoIterator<Item = Selector>, args: &Value) -> HashSet<*const u8> {
    let found = selectors.into_iter().flat_map(|selector| selector.select(args));
    found.filter_map(|it| it.value()?.as_str()).map(str::as_ptr).collect()
}

/// The start of each of the first few members, on one line.
pub fn in_brief(args: &Value) -> Markup {
    html! {
        p.args {
            @for (name, value) in args.as_object().into_iter().flatten().take(4) {
                @let value = as_text(value);
                span {
                    (text::name(name, 30)) "="
                    @if is_prose(&value) { (text::line(&value, 50)) }
                    @else { (text::target(&text::ends(&value, 60))) }
                }
                " "
            }
        }
    }
}

/// As against a name, an address or an id.
fn is_prose(text: &str) -> bool {
    text.contains([' ', '\n']) || !text.is_ascii() && !text.contains(|c: char| c.is_ascii())
}

struct Layout {
    fold: bool,
    /// Where in memory each string that is a target starts. None if that is not known.
    targets: Option<HashSet<*const u8>>,
}

impl Layout {
    fn members(&self, object: &Value) -> Markup {
        match Shown::members(object) {
            Some(members) if members.is_empty() => html! { p.muted { "None." } },
            Some(members) => self.parts(&members, 0),
            None => exact(object),
        }
    }

    fn parts(&self, shown: &[(Label, Shown)], depth: usize) -> Markup {
        let list = |parts: &[(Label, Shown)]| {
            html! { dl.members { @for (name, it) in parts { (self.part(*name, it, depth)) } } }
        };
        let is_long = self.fold && depth > 0 && shown.len() > 2 * UNFOLDED_LINES;
        let is_plain = shown.iter().all(|(_, part)| matches!(part, Shown::Plain(_)));
        match shown.split_at_checked(UNFOLDED_LINES).filter(|_| is_long && is_plain) {
            Some((first, rest)) => html! { (list(first)) (folded(rest.len(), "item", list(rest))) },
            None => list(shown),
        }
    }

    fn part(&self, label: Label, part: &Shown, depth: usize) -> Markup {
        html! {
            dt {
                @match label {
                    Label::Member(name) => code { (printable(name)) },
                    Label::Index(at) => span.id { "[" (at) "]" },
                    Label::Edit => span.muted title="From oldText to newText" { "edit" },
                }
            }
            dd {
                @match part {
                    Shown::Plain(value) => (self.value(value, depth)),
                    Shown::Text(text) => (self.text(text)),
                    Shown::Diff(stretches) => (self.diff(stretches)),
                    Shown::Parts(inner) => (self.parts(inner, depth + 1)),
                }
            }
        }
    }

    fn value(&self, value: &Value, depth: usize) -> Markup {
        let inner: Vec<_> = match value {
            Value::String(text) if is_prose(text) && !self.is_target(text) => {
                return self.text(text);
            }
            Value::Array(items) => {
                items.iter().enumerate().map(|(at, item)| (Label::Index(at), item)).collect()
            }
            Value::Object(members) => {
                members.iter().map(|(name, value)| (Label::Member(name), value)).collect()
            }
            _ => Vec::new(),
        };
        let json = json(value);
        let is_short = json.len() <= MAX_INLINE_BYTES && json.is_ascii() && !json.contains("\\u");
        if !is_short && depth < MAX_DEPTH && (1..=MAX_ITEMS).contains(&inner.len()) {
            let inner = inner.into_iter().map(|(label, value)| (label, Shown::Plain(value)));
            return self.parts(&Vec::from_iter(inner), depth + 1);
        }
        let length = json.chars().count();
        let is_target = value.as_str().is_some_and(|text| self.is_target(text));
        if !self.fold || is_target || length <= 2 * UNFOLDED_CHARS {
            return html! { pre { (json) } };
        }
        let rest = html! { pre { (String::from_iter(json.chars().skip(UNFOLDED_CHARS))) } };
        html! {
            pre { (shorten(&json, UNFOLDED_CHARS)) }
            (folded(length - UNFOLDED_CHARS, "character", rest))
        }
    }

    fn text(&self, text: &str) -> Markup {
        let is_target = self.is_target(text);
        let block = |text: &str| self.lines(text.split('\n'), is_target);
        let by_lines = text.match_indices('\n').nth(UNFOLDED_LINES - 1).map(|(at, _)| at);
        let by_chars = text.char_indices().nth(UNFOLDED_CHARS).map(|(at, _)| at);
        let is_long = text.split('\n').nth(2 * UNFOLDED_LINES).is_some()
            || text.chars().nth(2 * UNFOLDED_CHARS).is_some();
        let cut = by_lines.into_iter().chain(by_chars).min();
        let cut = cut.filter(|_| is_long && self.fold && !is_target);
        html! {
            div.text.sent[!self.fold] {
                @if let Some((first, rest)) = cut.and_then(|at| text.split_at_checked(at)) {
                    (block(first))
                    @match rest.strip_prefix('\n') {
                        Some(rest) => (folded(rest.lines().count(), "line", block(rest))),
                        None => (folded(rest.chars().count(), "character", block(rest))),
                    }
                } @else {
                    (block(text))
                }
            }
        }
    }

    fn diff(&self, stretches: &[Stretch]) -> Markup {
        let is_replaced = |old: &Stretch, new: &Stretch| {
            (old.change, new.change) == (Change::Removed, Change::Added)
                && old.lines.len() == new.lines.len()
        };
        html! {
            div.diff {
                @for group in stretches.chunk_by(is_replaced) {
                    @if let [old, new] = group {
                        del { (self.changed(old, new)) } ins { (self.changed(new, old)) }
                    } @else {
                        @for each in group { (self.stretch(each)) }
                    }
                }
            }
        }
    }

    fn stretch(&self, stretch: &Stretch) -> Markup {
        let text = self.lines(stretch.lines.iter().copied(), false);
        html! {
            @match stretch.change {
                Change::Removed => del { (text) },
                Change::Added => ins { (text) },
                Change::Distant if self.fold => details {
                    summary { (stretch.lines.len()) " unchanged lines" } (text)
                },
                Change::Same | Change::Distant => (text),
            }
        }
    }

    /// Each line, with a mark on what sets it apart from its counterpart.
    fn changed(&self, stretch: &Stretch, other: &Stretch) -> Markup {
        html! {
            pre.prose {
                "\n"
                @for (line, other) in stretch.lines.iter().zip(&other.lines) {
                    (marked(&self.spelt(line, false), &self.spelt(other, false))) "\n"
                }
            }
        }
    }

    /// A browser drops a line break at the very start of a `pre`, and draws none at its end.
    fn lines<'a>(&self, lines: impl Iterator<Item = &'a str>, is_target: bool) -> Markup {
        let lines = Vec::from_iter(lines.map(|line| self.spelt(line, is_target)));
        html! { pre.prose[!is_target] { "\n" (lines.join("\n")) "\n" } }
    }

    fn spelt(&self, line: &str, is_target: bool) -> String {
        match is_target || self.targets.is_none() {
            true => visible(line),
            false => readable(&unambiguous(line)),
        }
    }

    fn is_target(&self, text: &str) -> bool {
        self.targets.as_ref().is_some_and(|targets| targets.contains(&text.as_ptr()))
    }
}

fn folded(count: usize, noun: &str, rest: Markup) -> Markup {
    html! { details.more { summary { (plural(count, &format!("more {noun}"))) } (rest) } }
}

/// Marks the words between those that both lines start with and those that both end with.
fn marked(line: &str, other: &str) -> Markup {
    fn words(text: &str) -> Vec<&str> {
        text.split_inclusive([' ', '=', ',', ':', '(', '[', '/']).collect()
    }
    let (mut own, others) = (words(line), words(other));
    let first = own.iter().zip(&others).take_while(|(one, other)| one == other).count();
    let mut middle = own.split_off(first);
    let ends = middle.iter().rev().zip(others.iter().skip(first).rev());
    let last = ends.take_while(|(one, other)| one == other).count();
    let end = middle.split_off(middle.len() - last);
    html! {
        @if first + last == 0 || middle.is_empty() { (line) }
        @else { (own.concat()) mark { (middle.concat()) } (end.concat()) }
    }
}
