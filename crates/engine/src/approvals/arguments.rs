//! A call's arguments, laid out for a person: an edit as a diff, and long text as its lines.

use std::time::{Duration, Instant};

use leastwise_core::text::shorten;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// Past either bound, a diff only grows coarser: it shows more lines as removed and added again.
const MAX_DIFF_TIME: Duration = Duration::from_millis(200);
const MAX_DIFF_LINES: usize = 20_000;
/// How many unchanged lines stay in view on each side of a change.
const CONTEXT: usize = 3;

/// A value, and how to show it.
pub enum Shown<'a> {
    /// As JSON.
    Plain(&'a Value),
    /// Text of three lines or more.
    Text(&'a str),
    /// An object's `oldText` and `newText`.
    Diff(Vec<Stretch<'a>>),
    /// An object or a list that holds text or a diff somewhere.
    Parts(Vec<(Label<'a>, Shown<'a>)>),
}

#[derive(Clone, Copy)]
pub enum Label<'a> {
    Member(&'a str),
    Index(usize),
    /// Stands for both `oldText` and `newText`.
    Edit,
}

/// Lines of a diff that follow each other, and fare alike.
pub struct Stretch<'a> {
    pub change: Change,
    pub lines: Vec<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Removed,
    Added,
    Same,
    /// The same, and far from any change.
    Distant,
}

/// An object with `oldText` and `newText`, as a diff.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Edit {
    /// Where it stands in `args`, such as `edits[0]`. Empty for `args` itself.
    pub argument: String,
    /// Each line starts with `-`, `+`, a space, or `@` where unchanged lines are left out.
    pub diff: String,
}

impl<'a> Shown<'a> {
    pub fn of(value: &'a Value) -> Self {
        Self::by(value, Instant::now() + MAX_DIFF_TIME)
    }

    fn by(value: &'a Value, deadline: Instant) -> Self {
        let parts: Vec<_> = match value {
            Value::String(text) if text.matches('\n').nth(1).is_some() => return Self::Text(text),
            Value::Array(items) => (items.iter().enumerate())
                .map(|(at, item)| (Label::Index(at), Self::by(item, deadline)))
                .collect(),
            Value::Object(members) => {
                let text = |name| members.get(name).and_then(Value::as_str);
                let edit = text("oldText").zip(text("newText"));
                let part = |(name, value): (&'a String, &'a Value)| match (name.as_str(), edit) {
                    ("oldText", Some((old, new))) => {
                        Some((Label::Edit, Self::Diff(diff(old, new, deadline))))
                    }
                    ("newText", Some(_)) => None,
                    _ => Some((Label::Member(name), Self::by(value, deadline))),
                };
                members.iter().filter_map(part).collect()
            }
            _ => Vec::new(),
        };
        let is_plain = parts.iter().all(|(_, part)| matches!(part, Self::Plain(_)));
        if is_plain { Self::Plain(value) } else { Self::Parts(parts) }
    }

    /// The same for a value that is listed member by member, as arguments are.
    pub fn members(value: &'a Value) -> Option<Vec<(Label<'a>, Self)>> {
        let plain = |(name, value): (&'a String, _)| (Label::Member(name), Self::Plain(value));
        let members = value.as_object()?;
        Some(match Self::of(value) {
            Self::Parts(parts) => parts,
            _ => members.iter().map(plain).collect(),
        })
    }

    pub(super) fn edits(&self, argument: &str, fold: bool, edits: &mut Vec<Edit>) {
        let Self::Parts(parts) = self else { return };
        for (label, part) in parts {
            let within = match (label, part) {
                (_, Self::Plain(_) | Self::Text(_)) => continue,
                (_, Self::Diff(stretches)) => {
                    let lines = stretches.iter().flat_map(|it| it.marked(fold, str::to_owned));
                    let diff = Vec::from_iter(lines).join("\n");
                    edits.push(Edit { argument: argument.into(), diff });
                    continue;
                }
                (Label::Index(at), _) => format!("{argument}[{at}]"),
                (Label::Member(name), _) if !argument.is_empty() => format!("{argument}.{name}"),
                (Label::Member(name), _) => (*name).into(),
                (Label::Edit, _) => continue,
            };
            part.edits(&shorten(&within, 200), fold, edits);
        }
    }
}

impl Stretch<'_> {
    /// Each line behind its sign.
    pub(super) fn marked(&self, fold: bool, spell: fn(&str) -> String) -> Vec<String> {
        let sign = match self.change {
            Change::Distant if fold => {
                return vec![format!("@@ {} unchanged lines @@", self.lines.len())];
            }
            Change::Removed => '-',
            Change::Added => '+',
            Change::Same | Change::Distant => ' ',
        };
        self.lines.iter().map(|line| format!("{sign}{}", spell(line))).collect()
    }
}

/// A last line break shows as an empty last line, so that a change to it shows too.
fn diff<'a>(old: &'a str, new: &'a str, deadline: Instant) -> Vec<Stretch<'a>> {
    let lines = |text: &'a str| Vec::from_iter(text.split('\n').filter(|_| !text.is_empty()));
    let (old, new) = (lines(old), lines(new));
    let steps = if old.len().max(new.len()) > MAX_DIFF_LINES || Instant::now() > deadline {
        vec![(DiffTag::Replace, 0..old.len(), 0..new.len())]
    } else {
        let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
        steps.iter().map(|step| step.as_tag_tuple()).collect()
    };
    let (mut stretches, count) = (Vec::new(), steps.len());
    let mut push = |change, lines: Option<&[&'a str]>| {
        let lines = lines.filter(|lines| !lines.is_empty());
        stretches.extend(lines.map(|lines| Stretch { change, lines: lines.to_vec() }));
    };
    for (at, (tag, before, after)) in steps.into_iter().enumerate() {
        let start = before.start + if at > 0 { CONTEXT } else { 0 };
        let end = before.end.saturating_sub(if at + 1 < count { CONTEXT } else { 0 });
        if tag != DiffTag::Equal {
            push(Change::Removed, old.get(before));
            push(Change::Added, new.get(after));
        } else if start + CONTEXT < end {
            push(Change::Same, old.get(before.start..start));
            push(Change::Distant, old.get(start..end));
            push(Change::Same, old.get(end..before.end));
        } else {
            push(Change::Same, old.get(before));
        }
    }
    stretches
}
