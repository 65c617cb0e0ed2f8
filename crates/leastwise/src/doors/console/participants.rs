//! The agents that a page names, and records told as sentences about them.

use leastwise_core::record::{
    Answer, AnswerStatus, Call, Details, EndStatus, Event, Receive, Received, Record, Verdict,
};
use leastwise_core::refusal::Blame;
use leastwise_core::text::{printable, shorten};
use leastwise_engine::approvals::wording;
use leastwise_engine::base::channel;
use leastwise_engine::console::{NAMED_ENDS, Roles};
use maud::{Markup, html};
use serde_json::Value;

use super::text;
use super::words::{clock, given, observed, path, pill, plural, prose, sentence, tail};
use crate::doors::summary::unmarked;

pub struct Participants<'a>(pub &'a Roles);

impl Participants<'_> {
    pub fn name(&self, id: &str) -> Markup {
        self.0
            .get(id)
            .map_or_else(|| html! { code { (text::name(id, 40)) } }, |role| named(role, id))
    }

    /// A record as a line of a list, with a link to it.
    pub fn line(&self, record: &Record) -> Markup {
        self.item(record, Some(&record.event.id))
    }

    /// The same with no `id`, since one record can stand in several alerts, and in a list too.
    pub fn evidence(&self, record: &Record) -> Markup {
        self.item(record, None)
    }

    fn item(&self, Record { event, time, .. }: &Record, id: Option<&str>) -> Markup {
        let details = &event.details;
        let (tone, word) = verdict(details);
        let args =
            arguments(details).filter(|args| args.as_object().is_none_or(|args| !args.is_empty()));
        html! {
            li.line.(tone) id=[id.map(printable)] {
                (clock(time))
                span { (pill(tone, word)) }
                div {
                    a href=(path("records", &event.id)) { (self.sentence(event)) }
                    (observed(event))
                    @for mark in details.result_marks().names().into_iter().flatten() {
                        " " (pill(mark, mark))
                    }
                    @for flag in details.flags() { " " (pill("warn", flag)) }
                    @if let Some(args) = args { " " span.args { (text::target(&shorten(&args.to_string(), 90))) } }
                    @if let Some(reason) = given(details.reason()) {
                        p.why.sentence[is_capitalised(reason)] { (prose(reason)) }
                    }
                }
            }
        }
    }

    /// Who did what. It holds no link, so that it can be one.
    pub fn sentence(&self, event: &Event) -> Markup {
        let details = &event.details;
        let done = details.verdict() == Some(Verdict::Allow);
        let verb =
            |done_word: &'static str, tried: &'static str| if done { done_word } else { tried };
        let actor = match (&event.agent, details) {
            (Some(agent), _) => self.name(agent),
            (None, Details::Call(Call { server: Some(server), .. })) => {
                html! { "The server " b { (text::name(server, 80)) } }
            }
            (None, _) => html! { "The host" },
        };
        let role = details.role().unwrap_or_default();
        html! {
            @match details {
                Details::Run(_) | Details::Turn(_) if given(details.request()).is_none() => {
                    "The host opened the run, and gave no request"
                },
                Details::Run(_) | Details::Turn(_) => {
                    @if is_untrusted(details) { "An untrusted request said " }
                    @else { "The user asked " }
                    q { (text::line(details.request().unwrap_or_default(), 300)) }
                },
                Details::Spawn(_) if done => { (actor) " spawned " (named(role, &event.id)) },
                Details::Spawn(_) => { (actor) " tried to spawn " code { (text::name(role, 80)) } },
                Details::Call(call) => {
                    (actor) (verb(" called ", " tried to call ")) code { (text::name(&call.tool, 80)) }
                    @if !call.remembered.is_empty() { ", on a remembered answer" }
                    @else if done && call.approval.is_some() { ", with a person's approval" }
                },
                Details::Result(result) => { (actor) " got a result: " (result.outcome.name()) },
                Details::Message(message) => {
                    (actor) (verb(" sent a ", " tried to send a ")) (message_kind(details))
                    @if let Some(task) = given(message.task.as_deref()) {
                        " " code { (text::name(task, 80)) }
                    }
                    " to " (self.name(message.to.as_deref().unwrap_or_default()))
                },
                Details::Receive(_) if !done => {
                    (actor) " was given an envelope that didn't open"
                },
                Details::Receive(receive) => {
                    (actor)
                    @if receive.message == Some(Received::Memory) {
                        " read memory written by "
                    } @else if let Some(via) = receive.via {
                        " took in a " (via.name()) " that holds text from "
                    } @else {
                        " opened a " (message_kind(details)) " from "
                    }
                    (self.name(receive.from.as_deref().unwrap_or_default()))
                },
                Details::Blanked(blanked) => {
                    (actor) " was not shown " (plural(blanked.characters as usize, "character"))
                    @match (&blanked.from, blanked.why.as_str()) {
                        (Some(writer), "no_edge") => {
                            " from " (self.name(writer)) ", which has no edge to it"
                        },
                        (Some(writer), why) => { " from " (self.name(writer)) ": " (text::name(why, 64)) },
                        (None, "unknown_origin") => " of unknown origin",
                        (None, why) => { ": " (text::name(why, 64)) },
                    }
                },
                Details::Question(_) => { (actor) " asked for approval" },
                Details::Answer(Answer { covered_by: Some(other), .. }) => {
                    "The question " span.id { (tail(event.cause.as_deref().unwrap_or_default())) }
                    " no longer waits: the remembered answer to " span.id { (tail(other)) }
                    " covers it"
                },
                Details::Answer(answer) => {
                    "A person " (answer.status.name()) " the call, " (means(&answer.by))
                    @if let Some(more) = wording::recorded(answer) { ". It is " (sentence(&more)) }
                },
                Details::Forget(forgotten) => {
                    "A person had the answer to " span.id { (tail(&forgotten.approval)) }
                    " forgotten, " (means(&forgotten.by))
                },
                Details::Vouch(vouch) => {
                    "The host says that the user picked "
                    (sentence(&wording::picked(&vouch.values)))
                },
                Details::Acknowledge(acknowledged) => {
                    "A person acknowledged the alert, " (means(&acknowledged.by))
                },
                Details::End(end) => {
                    (plural(end.agents.len(), "agent")) " " (end.status.name())
                    @if event.agent.is_some() { " by " (actor) }
                    @if let Some(by) = given(end.by.as_deref()) { " " (means(by)) }
                    @for (index, id) in end.agents.iter().take(NAMED_ENDS).enumerate() {
                        (if index == 0 { ": " } else { ", " }) (self.name(id))
                    }
                    @if end.agents.len() > NAMED_ENDS {
                        " and " (end.agents.len() - NAMED_ENDS) " more"
                    }
                },
                _ => @if let Some(told) = super::happenings::tell(&actor, details) {
                    (told)
                } @else {
                    @if event.agent.is_some() { (actor) ": " }
                    (text::line(&unmarked(&Event { agent: None, ..event.clone() }), 200))
                },
            }
        }
    }

    /// From the agent whose layer decided, through those that passed it on, to the one that acted.
    pub fn chain(&self, event: &Event) -> Option<Markup> {
        let details = &event.details;
        let (layer, last) =
            (blame(details).filter(|layer| !layer.route.is_empty())?, event.agent.as_ref()?);
        Some(html! {
            span.chain {
                @for hop in &layer.route {
                    @if hop.agent.is_empty() { "many writers" }
                    @else { (linked(&hop.role, &hop.agent)) }
                    span.hop { " " (serde_json::json!(hop.by).as_str().unwrap_or_default()) " → " }
                }
                a href=(path("agents", last)) { (self.name(last)) }
            }
        })
    }
}

/// The channel that was used, or the name of the credential.
pub fn means(by: &str) -> Markup {
    html! {
        @if by == channel::API { "through the API" }
        @else if channel::ALL.contains(&by) { "through the " (by) }
        @else { "as " b { (text::name(by, 80)) } }
    }
}

pub fn named(role: &str, id: &str) -> Markup {
    html! { b { (text::name(role, 48)) } " " span.id { (tail(id)) } }
}

/// With a link to the agent's page.
pub fn linked(role: &str, id: &str) -> Markup {
    html! { a href=(path("agents", id)) { (named(role, id)) } }
}

/// A name that starts a sentence keeps its own spelling.
pub fn is_capitalised(sentence: &str) -> bool {
    !sentence.starts_with('`')
}

fn is_untrusted(details: &Details) -> bool {
    match details {
        Details::Run(run) => run.trusted == Some(false),
        Details::Turn(turn) => !turn.trusted,
        _ => false,
    }
}

pub fn blame(details: &Details) -> Option<&Blame> {
    details.refusal()?.layer.as_deref()
}

/// The tone and the word.
pub fn verdict(details: &Details) -> (&'static str, &str) {
    match (details.verdict(), details) {
        (Some(Verdict::Deny), _) => ("bad", "denied"),
        (Some(Verdict::Ask), _) => ("warn", "asked"),
        _ if details.would().is_some() => ("warn", "observed"),
        (_, Details::Call(_)) => ("good", "allowed"),
        (_, Details::Answer(Answer { covered_by: Some(_), .. })) => ("good", "covered"),
        (_, Details::Answer(answer)) => match answer.status {
            AnswerStatus::Approved => ("good", "approved"),
            AnswerStatus::Refused => ("bad", "refused"),
        },
        (_, Details::End(end)) if end.status == EndStatus::Revoked => ("bad", "revoked"),
        (_, Details::Run(_) | Details::Turn(_)) => ("info", "request"),
        (_, Details::Blanked(_)) => ("warn", "withheld"),
        (_, Details::Acknowledge(_)) => ("plain", "noted"),
        _ => ("plain", details.kind()),
    }
}

pub fn message_kind(details: &Details) -> &'static str {
    match details {
        Details::Receive(Receive { message: Some(Received::Memory), .. }) => "memory",
        _ => details.message_kind().map_or("message", |kind| kind.name()),
    }
}

/// The question that a call waits for, or whose answer let it through.
pub fn approval(details: &Details) -> Option<&str> {
    let Details::Call(call) = details else { return None };
    call.approval.as_deref()
}

pub fn arguments(details: &Details) -> Option<&Value> {
    let Details::Call(call) = details else { return None };
    Some(&call.args).filter(|args| !args.is_null())
}
