//! The sentences of a question, which every door shows alike. Their words are the runtime's and the
//! operator's. What an agent wrote stands only inside quotation marks that it can't close.

use std::sync::LazyLock;

use leastwise_core::calls::{Amounts, MAX_COVERED, Question};
use leastwise_core::constraint::selector::Found;
use leastwise_core::json::as_text;
use leastwise_core::policy::sandbox::EXEC;
use leastwise_core::policy::{Effect, Tool};
use leastwise_core::record::{Answer, Remember};
use leastwise_core::text::{fixed_regex, numeral, printable, quote};
use leastwise_core::trust::answers::Covered;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::{Number, Value, json};

use super::{Provenance, Rememberable};

/// How many targets a summary names, and how much of each. The arguments show them whole.
const MAX_TARGETS: usize = 4;
const MAX_CHARS: usize = 160;

pub(super) const UNSEEN: &str = "Nobody else sees the result";
pub(super) const RUNS: &str = "Other programs may run or obey what it writes";

/// What a call would do, by its tool's profile.
pub(super) fn summary(role: &str, asked: &Question, tool: &Tool) -> String {
    let Question { call, amounts, values, .. } = asked;
    let (name, args) = (call.tool.as_str(), &call.args);
    if let Some(act) = super::commands::act(name, args) {
        return format!("The agent {role} wants to {act}.");
    }
    let mut targets = Vec::new();
    for (selector, kind) in &tool.targets {
        let values = selector.select(args).into_iter().filter_map(Found::value);
        targets.extend(values.map(|value| (kind.as_str(), value)));
    }
    let more = targets.len().saturating_sub(MAX_TARGETS);
    let named = (targets.iter().take(MAX_TARGETS))
        .map(|(kind, value)| thing(kind, &clipped(&as_text(value))))
        .chain((more > 0).then(|| format!("{more} more")));
    let amounts = amounts.iter().map(|(name, all)| format!("{} = {}", quote(name), numbers(all)));
    let called = match Vec::from_iter(amounts).join("; ") {
        amounts if amounts.is_empty() => quote(name),
        amounts => format!("{} ({amounts})", quote(name)),
    };
    let places = list(named);
    let on = if targets.is_empty() { String::new() } else { format!(" on {places}") };
    let seen = match values.iter().any(|(claim, _)| claim.runnable) {
        _ if tool.is_outward() => "Others can see the result",
        true => RUNS,
        false => UNSEEN,
    };
    let act = match tool.effect {
        _ if name == EXEC => "run code in its sandbox".into(),
        None => format!("call {called}{on}. No profile says what that tool does"),
        Some(Effect::Critical) => format!("call the critical tool {called}{on}. {seen}"),
        _ if name.starts_with("sandbox:") => format!("use {called}{on}"),
        Some(Effect::Read) => format!("read with {called}{on}"),
        _ if targets.is_empty() => format!("make a change with {called}. {seen}"),
        _ if tool.fetches => format!("fetch {places} with {called}. That site sees the request"),
        _ if tool.is_inward() => format!("change {places} with {called}. {seen}"),
        _ if tool.content.is_empty() => format!("act on {places} with {called}. {seen}"),
        _ => format!("send something to {places} with {called}. {seen}"),
    };
    format!("The agent {role} wants to {act}.")
}

/// A reason repeats no value, so the question puts each amount after its argument's name.
pub(super) fn with_amounts(reason: &str, amounts: &Amounts) -> String {
    amounts.iter().fold(reason.into(), |why, (name, all)| {
        let name = quote(name);
        why.replacen(&name, &format!("{name} ({})", numbers(all)), 1)
    })
}

/// Of a long list, the extremes, since the agent chose the order.
fn numbers(all: &[Number]) -> String {
    let size = |it: &Number| it.to_string().parse().unwrap_or(f64::INFINITY);
    let by_size = |a: &&Number, b: &&Number| f64::total_cmp(&size(a), &size(b));
    match all.iter().min_by(by_size).zip(all.iter().max_by(by_size)) {
        Some((least, most)) if all.len() > MAX_TARGETS => {
            format!("{} numbers, from {} to {}", all.len(), numeral(least), numeral(most))
        }
        _ => list(all.iter().map(numeral)),
    }
}

pub(super) fn with_spent(why: String, spent: Option<f64>) -> String {
    // Sums of floats drift: 0.1 and 0.2 must show as 0.3.
    let rounded = spent.map(|spent| (spent * 1e9).round() / 1e9);
    rounded.map(|spent| format!("{why}. Used so far: {spent}")).unwrap_or(why)
}

/// All that remembering a yes would cover, or why it can't be remembered.
pub(super) fn offer(
    role: &str,
    offer: Option<&Rememberable>,
    tool: &Tool,
    values: &[Provenance],
) -> String {
    let Some(Rememberable { covers, private, always_seconds, user }) = offer else {
        let why = match tool.effect {
            None => "a tool with no profile asks every time",
            Some(Effect::Critical) => "a critical tool asks every time",
            _ if values.len() > MAX_COVERED => {
                &format!("the call has more than {MAX_COVERED} targets and links")
            }
            _ if values.iter().any(|it| it.value.is_none()) => {
                "one of its targets is not a plain string or number"
            }
            _ => "the policy asks about every call like this one",
        };
        return format!("A yes can't be remembered: {why}.");
    };
    let longer = match always_seconds {
        Some(seconds) => {
            format!("or always: for {}, in {}", duration(*seconds), runs_of(user.as_deref()))
        }
        None => "and no longer, since it covers a file that makes things run".into(),
    };
    let permission = permission(role, covers, *private);
    format!("If a yes is remembered, {permission} It can last until this run ends, {longer}.")
}

/// What a remembered answer lets a role do. It starts in lower case, and ends with a full stop.
pub fn permission(role: &str, covers: &[Covered], private: bool) -> String {
    let private = if private { "may go there too" } else { "is not covered" };
    let covers = list(covers.iter().map(covered));
    format!("any agent of the role {role} may, without asking, {covers}. Private data {private}.")
}

/// The same in short, of an answer's record.
pub fn recorded(answer: &Answer) -> Option<String> {
    let how = remembered(answer.remember?);
    let covers = Vec::<Covered>::deserialize(&answer.covers).unwrap_or_default();
    let private = if answer.private == Some(true) { ", with private data too" } else { "" };
    Some(format!("{how}: the role may {}{private}", list(covers.iter().map(covered))))
}

/// Of a record in which the host says what the user picked.
pub fn picked(values: &Value) -> String {
    let text = |value: &Value, name| value.get(name).map(as_text).unwrap_or_default().into_owned();
    let values = values.as_array().into_iter().flatten();
    list(values.map(|it| thing(&printable(&text(it, "kind")), &clipped(&text(it, "value")))))
}

/// One thing that a remembered answer covers, as what an agent may do.
pub fn covered(covered: &Covered) -> String {
    match covered {
        Covered::Target { tool, kind, value, within } => {
            let outer = within.iter().flat_map(|(kind, values)| {
                values.iter().flatten().map(move |value| format!(" in {}", thing(kind, value)))
            });
            let outer = String::from_iter(outer);
            format!("call {} on {}{outer} with any content", quote(tool), thing(kind, value))
        }
        Covered::Link { tool, link } => {
            format!("put {} in the content of {}", thing("link", link), quote(tool))
        }
        Covered::Site { site } => {
            format!("fetch any URL of {} with any tool that fetches", thing("site", site))
        }
        Covered::Tool { tool } => {
            format!("make any call of {} that names no target", quote(tool))
        }
    }
}

/// What became of a yes.
pub fn remembered(how: Remember) -> &'static str {
    match how {
        Remember::Run => "remembered for the run",
        Remember::Always => "remembered for later runs too",
    }
}

/// The runs in which "always" holds.
pub fn runs_of(user: Option<&str>) -> String {
    user.map_or("every run that names no user".into(), |user| {
        format!("every run of {}", thing("user", user))
    })
}

/// A JSON string. It holds nothing that looks like its own end, and no gap that could pass for one.
pub(super) fn quoted(text: &str) -> String {
    static MISLEADING: LazyLock<Regex> =
        LazyLock::new(|| fixed_regex(r"[\p{Quotation_Mark}″‶ʺ˝ˮ〃--\x22\x27]|\s{2,}"));
    printable(&MISLEADING.replace_all(&json!(text).to_string(), escaped))
}

/// One line of a longer text, as it is but for what a person couldn't see. No two lines look alike,
/// since an escape that the text itself spells out has its backslash escaped.
pub fn visible(line: &str) -> String {
    printable(&unambiguous(line))
}

/// The same, with its hidden characters still to be spelt out.
pub fn unambiguous(line: &str) -> String {
    static AMBIGUOUS: LazyLock<Regex> =
        LazyLock::new(|| fixed_regex(r"(\\)(u[0-9a-fA-F]{4})|⇥|[\p{Zs}--\x20]| $"));
    let line = AMBIGUOUS.replace_all(line, |found: &Captures| match found.get(2) {
        Some(rest) => format!("\\u005c{}", rest.as_str()),
        None => escaped(found),
    });
    line.replace('\t', "⇥   ")
}

fn escaped(found: &Captures) -> String {
    found[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect()
}

/// Without its middle, if it is long: a URL is told by its start, and an address by its end.
pub(super) fn clipped(text: &str) -> String {
    let count = text.chars().count();
    if count <= MAX_CHARS {
        return text.into();
    }
    let (start, end) = (text.chars().take(MAX_CHARS / 2), text.chars().skip(count - MAX_CHARS / 2));
    start.chain(['…']).chain(end).collect()
}

fn thing(kind: &str, value: &str) -> String {
    let kind = if kind == "url" { "URL".into() } else { kind.replace('_', " ") };
    format!("the {kind} {}", quoted(value))
}

pub(super) fn list(items: impl Iterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items);
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

fn duration(seconds: u64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, "second"));
    format!("{} {unit}{}", seconds / size, if seconds == size { "" } else { "s" })
}
