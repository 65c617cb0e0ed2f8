//! What agents hold, and who shares a chat with whom.

use std::collections::{BTreeSet, HashSet};

use super::Found;
use super::execution::tools;
use super::expr::Expr;
use super::flow::Project;
use super::frameworks::*;
use super::rules::{READER, SHARED, UNLABELLED};
use crate::text::listed;

const PROMPTS: &str = "message task system_message instructions backstory system_prompt";
const LABELS: &str = "untrusted <external label( spotlight";

pub fn review<'a>(project: &Project<'a>, executors: &HashSet<Expr<'a>>, found: &mut Found<'a>) {
    let fetches = labels(project, found);
    for call in project.calls() {
        let Some(members) = members(project, call) else { continue };
        let held: Vec<_> = project.held(members).collect();
        let reader = held.iter().find(|part| is_reader(**part) || fetches.contains(part));
        if let (Some(reader), Some(executor)) =
            (reader, held.iter().find(|p| executors.contains(p)))
        {
            let (reader, executor) = (reader.title(), executor.title());
            found.add(
                &READER,
                call,
                format!("what {reader} reads can steer the code that {executor} runs"),
            );
        }
        if call.calls(CHATS) {
            let agents: Vec<_> = held.into_iter().filter(|part| part.calls(AGENTS)).collect();
            shared(project, call, &agents, found);
        }
    }
    // One agent, or one chat, is reported once: not again with each team that it is part of.
    let mixed: HashSet<_> = found.0.iter().filter(|f| f.0.id == READER.id).map(|f| f.1).collect();
    found.0.retain(|&(rule, at, _)| {
        let inner =
            |part| part != at && mixed.contains(&part) && !project.held([part]).any(|p| p == at);
        rule.id != READER.id || !project.held([at]).any(inner)
    });
}

/// Those who share one context: a team, the two sides of a chat, or an agent and its own tools.
fn members<'a>(project: &Project<'a>, call: Expr<'a>) -> Option<Vec<Expr<'a>>> {
    if listed(STARTS_CHAT, call.word()) {
        let other = project.resolve(call.argument(0, "recipient")?);
        return (!other.calls("autogen.GroupChatManager")).then_some(vec![call.receiver()?, other]);
    }
    (call.calls(CHATS) || call.calls(AGENTS) && !call.calls(CLASSIC_AGENTS)).then(|| vec![call])
}

fn is_reader(part: Expr) -> bool {
    part.calls(READERS) || part.calls("autogen_ext.MagenticOne")
}

/// Reports external content that has no label, and returns the tools that return any.
fn labels<'a>(project: &Project<'a>, found: &mut Found<'a>) -> HashSet<Expr<'a>> {
    let is_external = |part: Expr| part.is("call attribute") && is_named(EXTERNAL, part.name());
    let is_bare = |value| !project.inputs(value).any(|p| p.is("string call") && p.mentions(LABELS));
    let mut fetches = tools(project);
    // A function may take only the credentials from a toolkit, and read nothing.
    let reads =
        |part: Expr| is_external(part) || is_reader(part) && !part.word().ends_with("Toolkit");
    fetches.retain(|&tool| project.inputs(tool).any(reads));
    for &tool in fetches.iter().filter(|&&tool| is_bare(tool)) {
        let message = format!(
            "the tool {} returns external content with no label to say that it is untrusted",
            tool.title()
        );
        found.add(&UNLABELLED, tool, message);
    }
    for call in project.calls() {
        let speaks = call.calls(AGENTS)
            || listed(STARTS_CHAT, call.word())
            || listed("run run_stream", call.word());
        let prompt = speaks.then(|| call.keyword(PROMPTS)).flatten();
        if let Some(at) = prompt.filter(|&p| project.inputs(p).any(is_external) && is_bare(p)) {
            found.add(
                &UNLABELLED,
                at,
                "external content is put into a prompt with no label to say that it is untrusted",
            );
        }
        let list = project.setting(call, "tools").filter(|list| list.is("list"));
        let given = list.into_iter().flat_map(Expr::children).map(|tool| project.resolve(tool));
        let members = call.calls(CHATS).then(|| call.argument(0, "participants agents")).flatten();
        let members = members.into_iter().flat_map(|list| project.resolve(list).children());
        for reader in
            given.chain(members.map(|one| project.resolve(one))).filter(|r| r.calls(READERS))
        {
            let message = format!(
                "{} hands external content to a model with no label to say that it is untrusted",
                reader.title()
            );
            found.add(&UNLABELLED, reader, message);
        }
    }
    fetches
}

fn shared<'a>(project: &Project<'a>, chat: Expr<'a>, agents: &[Expr<'a>], found: &mut Found<'a>) {
    let agents = agents.iter().filter(|agent| !agent.word().contains("UserProxy"));
    let lists: Option<Vec<_>> =
        agents.map(|&a| project.setting(a, "tools workbench functions")).collect();
    let Some(lists @ [first, _, ..]) = lists.as_deref() else { return };
    let spelling = |list: &Expr<'a>| -> BTreeSet<_> {
        let items = if list.is("list") { list.children() } else { vec![*list] };
        items
            .into_iter()
            .map(|tool| project.resolve(tool))
            .filter(|t| !t.is("none"))
            .map(Expr::text)
            .collect()
    };
    let secrets =
        |list: &Expr<'a>| project.held([*list]).filter_map(secret).collect::<BTreeSet<_>>();
    let common = lists.iter().map(secrets).reduce(|all, one| &all & &one).unwrap_or_default();
    let count = lists.len();
    if !spelling(first).is_empty() && lists.iter().all(|list| spelling(list) == spelling(first)) {
        found.add(&SHARED, chat, format!("all {count} agents here have the same tools"));
    } else if let Some(name) = common.first() {
        found.add(&SHARED, chat, format!("the tools of all {count} agents here use `{name}`"));
    }
}

/// The name of the secret that this reads from the environment.
fn secret<'a>(part: Expr<'a>) -> Option<&'a str> {
    let key = match part.field("subscript") {
        Some(key) => {
            Some(key).filter(|_| part.field("value").is_some_and(|v| v.name() == "os.environ"))
        }
        None => listed("os.getenv os.environ.get", part.name()).then(|| part.argument(0, "key"))?,
    }?;
    key.string().filter(|_| key.mentions("token key secret password") && !key.mentions(MODEL_KEYS))
}
