//! A record in one line of text, for the terminal and the console.

use leastwise_core::messages::envelope::MessageKind;
use leastwise_core::record::{
    Answer, Blanked, Call, Details, Event, Forget, Message, Receive, Verdict,
};
use leastwise_core::refusal::Code;
use leastwise_core::text::shorten;
use leastwise_engine::approvals::wording;
use serde::Serialize;
use serde_json::json;

pub fn summary(event: &Event) -> String {
    let (details, said) = (&event.details, unmarked(event));
    match would_have(details) {
        Some(word) if matches!(details, Details::Call(_)) => format!("[observed: {word}]  {said}"),
        Some(word) => {
            format!("[observed: {word}]  {said}  [{}]", details.code().map_or("", Code::name))
        }
        None if event.is_observed() => format!("[observed]  {said}"),
        None => said,
    }
}

/// Of a thing that went ahead only because its run is observed.
pub fn would_have(details: &Details) -> Option<&'static str> {
    let word = |would| if would == Verdict::Ask { "would have asked" } else { "would have denied" };
    details.would().map(word)
}

/// The same line, with no word of observing.
pub fn unmarked(event: &Event) -> String {
    let (details, agent) = (&event.details, event.agent.as_deref());
    let by = agent.map(|agent| format!("  by {agent}")).unwrap_or_default();
    let is_allowed = details.verdict() == Some(Verdict::Allow);
    let code = word(details.code().map(Code::name));
    match details {
        Details::Run(run) => match &run.request {
            None => "run".into(),
            Some(request) => format!("request {}", brief(request)),
        },
        Details::Spawn(_) if is_allowed => format!("spawned {}", word(details.role())),
        Details::Spawn(_) => format!("denied  spawn of {}{by}  [{code}]", word(details.role())),
        Details::Call(call) => call_summary(call, agent),
        Details::Result(result) => match &result.flags[..] {
            [] => format!("result: {}", result.outcome.name()),
            flags => format!("result: {}, flagged {}", result.outcome.name(), brief(flags)),
        },
        Details::Message(Message { role, to, message, task, .. }) => {
            let (kind, to) = (word(message.map(MessageKind::name)), word(to.as_deref()));
            if is_allowed {
                let task = task.as_ref().map(|task| format!(" {task}")).unwrap_or_default();
                format!("{kind}{task}  from {} ({})  to {to}", word(role.as_deref()), word(agent))
            } else {
                format!("denied  {kind} to {to}{by}  [{code}]")
            }
        }
        Details::Receive(Receive { from, via: Some(via), .. }) => {
            format!("read a report from {} in a {}{by}", word(from.as_deref()), via.name())
        }
        Details::Receive(_) if is_allowed => format!("opened{by}"),
        Details::Receive(_) => format!("refused an envelope{by}  [{code}]"),
        Details::Blanked(Blanked { characters, from, why, .. }) => {
            let whose = from.as_ref().map_or("of unknown origin".into(), |id| format!("from {id}"));
            format!("withheld {characters} characters {whose}  meant for {}  [{why}]", word(agent))
        }
        Details::Question(_) => "waits for a person".into(),
        Details::Answer(Answer { covered_by: Some(other), .. }) => {
            format!("no longer waits: the remembered answer to {other} covers it")
        }
        Details::Answer(answer) => {
            let more = wording::recorded(answer).map(|it| format!(", and {}", shorten(&it, 300)));
            format!("{} by {}{}", answer.status.name(), answer.by, more.unwrap_or_default())
        }
        Details::Forget(Forget { approval, by }) => {
            format!("the remembered answer to {approval} was forgotten by {by}")
        }
        Details::Vouch(vouch) => {
            format!("the user picked {}", shorten(&wording::picked(&vouch.values), 300))
        }
        Details::SetAside(aside) => format!("set aside {}", brief(&aside.path)),
        Details::Launch(launch) => format!("launched {}", brief(&launch.command)),
        Details::Turn(turn) => format!("later turn {}", brief(&turn.request)),
        Details::End(end) => format!("{} {}{by}", end.status.name(), brief(&end.agents)),
        _ => format!("{} {}{by}", details.kind(), brief(event.members())),
    }
}

fn call_summary(call: &Call, agent: Option<&str>) -> String {
    let verdict = match call.decision {
        Verdict::Allow => "allowed",
        Verdict::Ask => "asked",
        Verdict::Deny => "denied",
    };
    let why = match (&call.refusal, &call.approval) {
        (Some(refusal), _) => format!("  [{}]", refusal.code.name()),
        (None, Some(approval)) => format!("  [approved in {approval}]"),
        (None, None) if call.remembered.is_empty() => String::new(),
        (None, None) => format!("  [on the remembered answer to {}]", call.remembered.join(", ")),
    };
    let caller = word(call.server.as_deref().or(call.role.as_deref()));
    let agent = agent.unwrap_or("server");
    format!("{verdict}  {}  by {caller} ({agent}){why}  {}", call.tool, brief(&call.args))
}

fn word(text: Option<&str>) -> &str {
    text.unwrap_or("?")
}

fn brief(value: impl Serialize) -> String {
    shorten(&json!(value).to_string(), 300)
}
