//! Signs that a tool changes something: what its body calls, and what it is called.

use std::collections::HashSet;

use super::execution::is_evaluator;
use super::expr::Expr;
use super::flow::Project;
use super::frameworks::{EXECUTORS, ON_HOST, When};
use crate::text::listed;

/// How many of the project's functions are read for one tool, and how many signs are given.
const MAX_FUNCTIONS: usize = 32;
const MAX_SIGNS: usize = 3;

/// These mean an effect wherever they stand in a name.
const DEEDS: &str = "send sendmail refund book rebook cancel charge pay purchase buy sell delete \
    publish deploy reserve upload submit revoke grant approve withdraw transfer invite notify \
    tweet upsert unsubscribe";
/// These do in a tool's name. In its body they are as often a list's or a dictionary's.
const CHANGES: &str = "create update add remove set write writer edit save store insert modify \
    change move rename reset apply place issue schedule reschedule post reply forward push merge \
    commit execute exec escalate assign close archive shell computer interpreter repl";
/// A name with one of these only looks, as in `get_refund_status`.
const LOOKS: &str = "get list search find lookup look read fetch check query scrape retrieve show \
    view calculate estimate status policy info details history";
const FILE_CHANGES: &str = "write_text write_bytes unlink rmtree rmdir mkdir makedirs to_csv \
    to_excel to_sql savefig";
const NAMED_CHANGES: &str = "os.remove os.rename os.replace shutil.move shutil.copy* smtplib.* \
    stripe.create stripe.modify twilio.create boto3.put_*";
const STORE_CHANGES: &str = "commit save insert_one insert_many update_one update_many put patch";

pub fn evidence<'a>(project: &Project<'a>, tool: Expr<'a>, name: &str) -> Vec<String> {
    let in_name = words(name);
    let only_looks = in_name.iter().any(|word| listed(LOOKS, word))
        && in_name.first().is_none_or(|first| !listed(CHANGES, first));
    let (mut left, mut read, mut signs) = (vec![tool], HashSet::from([tool]), Vec::new());
    while let Some(function) = left.pop() {
        let mut parts = Vec::from_iter(function.field("body").unwrap_or(function).descendants());
        parts.sort_by_key(|part| part.node.start_byte());
        for part in parts {
            let called = part.field("function").map(|called| project.resolve(called));
            if let Some(called) = called.filter(|it| it.is("function_definition"))
                && read.len() < MAX_FUNCTIONS
                && read.insert(called)
            {
                left.push(called);
            }
            let sign = sign(part, only_looks).filter(|it| !signs.contains(it));
            signs.extend(sign.filter(|_| signs.len() < MAX_SIGNS));
        }
    }
    let is_handoff = name.starts_with("transfer_to_") || name.starts_with("transfer_back");
    let deed = in_name.iter().find(|word| listed(DEEDS, word) || listed(CHANGES, word));
    // With no object, `add` is arithmetic.
    let deed = deed.filter(|_| !only_looks && !is_handoff && name != "add");
    signs.extend(deed.map(|word| format!("its name says `{word}`")));
    signs
}

/// Many search APIs take a POST, so that is no sign in a tool that `only_looks`.
fn sign(part: Expr, only_looks: bool) -> Option<String> {
    if part.is("string_content") {
        return sql_verb(part.text()).map(|verb| format!("runs SQL `{verb}`"));
    }
    let word = Some(part.word()).filter(|_| part.is("call"))?;
    let is_executor =
        |(table, when): &(&str, When)| matches!(when, When::Always) && part.calls(table);
    if is_evaluator(part) || part.calls(EXECUTORS) || ON_HOST.iter().any(is_executor) {
        return Some(format!("runs code with {}", spelled(part)));
    }
    let mode = part.argument(usize::from(part.receiver().is_none()), "mode").and_then(Expr::string);
    let writes = |mode: &str| mode.len() <= 3 && mode.contains(['w', 'a', 'x', '+']);
    if word == "open" && mode.is_some_and(writes) {
        return Some("opens a file for writing".into());
    }
    let is_method = part.receiver().is_some();
    let first = words(word).into_iter().next().filter(|_| !word.starts_with(char::is_uppercase));
    let changes = part.calls(NAMED_CHANGES)
        || first.is_some_and(|first| listed(DEEDS, &first))
        || is_method && (listed(FILE_CHANGES, word) || listed(STORE_CHANGES, word))
        || is_method && word == "post" && !only_looks;
    changes.then(|| format!("calls {}", spelled(part)))
}

fn sql_verb(text: &str) -> Option<&'static str> {
    let start = Vec::from_iter(text.split_whitespace().take(3).map(str::to_lowercase));
    match Vec::from_iter(start.iter().map(String::as_str))[..] {
        ["insert", "into" | "or", ..] => Some("INSERT"),
        ["update", _, "set"] => Some("UPDATE"),
        ["delete", "from", ..] => Some("DELETE"),
        ["drop", "table", ..] => Some("DROP"),
        _ => None,
    }
}

/// As it is written if that is a plain dotted name, and never with an argument.
fn spelled(call: Expr) -> String {
    let text = call.field("function").map_or("", Expr::text);
    let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
    if text.len() <= 60 && is_plain(text) { format!("`{text}`") } else { call.title() }
}

/// The lower-case words of `send_mail`, `SendMail` or `Send mail`.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for letter in name.chars() {
        spaced.extend((after_lower && letter.is_uppercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
        after_lower = letter.is_lowercase();
    }
    let words = spaced.split(|letter: char| !letter.is_alphabetic());
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}
