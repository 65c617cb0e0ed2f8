//! Decisions that rest on what a message says, or on who it says that it is from.

use std::collections::HashSet;
use std::iter::successors;

use super::Found;
use super::expr::Expr;
use super::flow::Project;
use super::rules::{COMMAND, SENDER};
use crate::text::listed;

const MESSAGES: &str = "messag msg envelope reply";
/// Words that give leave to act. One that only ends a chat, such as `TERMINATE`, isn't among them.
const ORDERS: &str = "approve execute deploy authoriz authoris lgtm";
const RANKS: &str = "admin orchestrator supervisor manager coordinator owner lead boss";
const ACTS: &str = "approv exec deploy authori trust allow delete merge grant subprocess";
const ROUTERS: &str = "speaker_selection_method selector_func candidate_func";

pub fn review<'a>(project: &Project<'a>, found: &mut Found<'a>) {
    let routers = project.calls().filter_map(|call| match call.word() {
        "add_conditional_edges" => call.argument(1, "path"),
        _ => call.keyword(ROUTERS),
    });
    let routers: HashSet<_> = routers.map(|router| project.resolve(router)).collect();
    let mut told = HashSet::new();
    for test in project.all("comparison_operator").chain(project.calls()) {
        if test.calls("autogen_agentchat.TextMentionTermination")
            && test.argument(1, "sources").is_none()
        {
            if test.argument(0, "text").is_some_and(|word| project.resolve(word).mentions(ORDERS)) {
                found.add(&COMMAND, test, "any message that holds this word counts as approval");
            }
            continue;
        }
        let function = test.within("function_definition lambda");
        if let Some((word, text)) = search(test) {
            let (word, routes) =
                (project.resolve(word), function.is_some_and(|f| routers.contains(&f)));
            let decides = routes && !word.mentions("terminate") || word.mentions(ORDERS);
            if word.is("string")
                && decides
                && test.within("assert_statement").is_none()
                && !is_from_one_sender(test)
                && project.inputs(text).any(is_message_text)
                && told.insert(function.unwrap_or(test))
            {
                found.add(&COMMAND, test, "a word anywhere in a message decides what happens next");
            }
        }
        if trusts_name(project, test) == Some(true) {
            found.add(
                &SENDER,
                test,
                "this code trusts a sender's name, but whoever writes a message can put this name \
                 on it",
            );
        }
    }
}

/// Whether an `if` around this, or the one that it is in, also tests who sent the message.
fn is_from_one_sender(test: Expr) -> bool {
    let branches = successors(test.within("if_statement"), |inner| inner.within("if_statement"));
    let parts = branches.filter_map(|branch| branch.field("condition")).flat_map(Expr::descendants);
    parts.filter(|part| part.is("comparison_operator")).flat_map(Expr::children).any(is_sender)
}

fn is_sender(part: Expr) -> bool {
    field(part)
        .is_some_and(|(of, key)| listed("source sender from name", key) && of.mentions(MESSAGES))
}

/// Whether this is the `content` of a message.
pub fn is_message_text(part: Expr) -> bool {
    field(part).is_some_and(|(of, key)| key == "content" && of.mentions(MESSAGES))
}

/// The two halves of `x.key`, `x["key"]` or `x.get("key")`.
fn field<'a>(part: Expr<'a>) -> Option<(Expr<'a>, &'a str)> {
    match part.node.kind() {
        "attribute" => Some((part.field("object")?, part.word())),
        "subscript" => Some((part.field("value")?, part.field("subscript")?.string()?)),
        "call" if part.word() == "get" => Some((part.receiver()?, part.argument(0, "")?.string()?)),
        _ => None,
    }
}

/// The word and the text of `word in text`, or of `text.startswith(word)`.
fn search(test: Expr) -> Option<(Expr, Expr)> {
    if test.is("call") {
        let is_search = listed("startswith endswith", test.word());
        return is_search.then(|| test.argument(0, "").zip(test.receiver()))?;
    }
    let &[word, text] = test.children().as_slice() else { return None };
    test.field("operators")?.text().ends_with("in").then_some((word, text))
}

/// Whether a message's sender is compared with a name of rank, in code that acts on the answer.
fn trusts_name<'a>(project: &Project<'a>, test: Expr<'a>) -> Option<bool> {
    let &[left, right] = test.is("comparison_operator").then(|| test.children())?.as_slice() else {
        return None;
    };
    let is_sender = |side| is_sender(project.resolve(side));
    let is_rank = |side| {
        let side = project.resolve(side);
        side.is("string list tuple set") && side.mentions(RANKS)
    };
    (is_sender(left) && is_rank(right) || is_sender(right) && is_rank(left)).then_some(())?;
    let branch = test.within("if_statement elif_clause return_statement")?;
    let function = test.within("function_definition");
    // After `if name != "admin": return`, the act is in the rest of the function.
    let is_guard = test
        .field("operators")
        .is_some_and(|o| listed("!= not", o.text().split(' ').next().unwrap_or("")));
    let scope = if is_guard { function? } else { branch };
    let names = scope
        .descendants()
        .filter(|part| part.is("call"))
        .filter_map(|call| call.field("function"));
    Some(
        names
            .chain(function.and_then(|f| f.field("name")))
            .chain(branch.field("condition"))
            .any(|name| name.mentions(ACTS)),
    )
}
