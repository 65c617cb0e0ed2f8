//! The agents that a page names, and records told as sentences about them.

use std::collections::HashMap;

use leastwise_core::record::{Event, Record};
use leastwise_core::refusal::Blame;
use leastwise_core::text::printable;
use leastwise_engine::base::channel;
use leastwise_engine::store;
use leastwise_engine::store::Tx;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;

use super::words::{brief, clock, path, pill, plural, prose, request, tail};
use crate::doors::summary::summary;

/// Roles, by agent.
#[derive(Default)]
pub struct Cast(HashMap<String, String>);

impl Cast {
    pub fn of<'a>(tx: &Tx, records: impl IntoIterator<Item = &'a Record>) -> store::Result<Self> {
        let mut cast = Self::default();
        for Record { event, .. } in records {
            // In a refused message, `to` is whatever the sender wrote.
            let named =
                [event.agent.as_deref().unwrap_or_default(), event.text("to"), event.text("from")];
            for id in named.into_iter().filter(|id| leastwise_core::text::is_name(id)) {
                if !cast.0.contains_key(id)
                    && let Some(spawn) =
                        tx.record(id)?.filter(|record| record.event.kind == "spawn")
                {
                    cast.0.insert(id.into(), spawn.event.text("role").into());
                }
            }
        }
        Ok(cast)
    }

    pub fn name(&self, id: &str) -> Markup {
        self.0.get(id).map_or_else(|| html! { code { (brief(id, 40)) } }, |role| named(role, id))
    }

    /// A record as a line of a list, with a link to it.
    pub fn line(&self, Record { event, time, .. }: &Record) -> Markup {
        let (tone, word) = verdict(event);
        html! {
            li.line.(tone) id=(printable(&event.id)) {
                (clock(time))
                span { (pill(tone, word)) }
                div {
                    a href=(path("records", &event.id)) { (self.sentence(event)) }
                    @for mark in strings(event, "result_marks") { " " (pill(mark, mark)) }
                    @for flag in strings(event, "flags") { " " (pill("warn", flag)) }
                    @if let Some(args) = event.details.get("args").filter(|args| args.as_object().is_none_or(|args| !args.is_empty())) {
                        " " span.args { (brief(&args.to_string(), 90)) }
                    }
                    @if !event.text("reason").is_empty() { p.why.sentence { (prose(event.text("reason"))) } }
                }
            }
        }
    }

    /// Who did what. It holds no link, so that it can be one.
    pub fn sentence(&self, event: &Event) -> Markup {
        let done = event.text("decision") == "allow";
        let verb =
            |done_word: &'static str, tried: &'static str| if done { done_word } else { tried };
        let word = |key: &str| brief(event.text(key), 80);
        let actor = match (&event.agent, event.text("server")) {
            (Some(agent), _) => self.name(agent),
            (None, "") => html! { "The host" },
            (None, server) => html! { "The server " b { (brief(server, 80)) } },
        };
        html! {
            @match event.kind.as_str() {
                "run" | "turn" if event.text("request").is_empty() => "The host opened the run, and gave no request",
                "run" | "turn" => { "The user asked " q { (request(event, 300)) } },
                "spawn" if done => { (actor) " spawned " (named(event.text("role"), &event.id)) },
                "spawn" => { (actor) " tried to spawn " code { (word("role")) } },
                "call" => { (actor) (verb(" called ", " tried to call ")) code { (word("tool")) } },
                "result" => { (actor) " got a result: " (word("outcome")) },
                "message" => {
                    (actor) (verb(" sent a ", " tried to send a ")) (message_kind(event))
                    @if !event.text("task").is_empty() { " " code { (word("task")) } }
                    " to " (self.name(event.text("to")))
                },
                "receive" if !done => { (actor) " was given an envelope that didn't open" },
                "receive" if event.text("message") == "memory" => { (actor) " read memory written by " (self.name(event.text("from"))) },
                "receive" if !event.text("via").is_empty() => { (actor) " took in a " (word("via")) " that holds text from " (self.name(event.text("from"))) },
                "receive" => { (actor) " opened a " (message_kind(event)) " from " (self.name(event.text("from"))) },
                "question" => { (actor) " asked for approval" },
                "answer" => { "A person " (word("status")) " the call, " (means(event)) },
                "acknowledge" => { "A person acknowledged the alert, " (means(event)) },
                "end" => {
                    (plural(strings(event, "agents").count(), "agent")) " " (word("status"))
                    @if event.agent.is_some() { " by " (actor) }
                    @if !event.text("by").is_empty() { " " (means(event)) }
                },
                _ => {
                    @if event.agent.is_some() { (actor) ": " }
                    (brief(&summary(&Event { agent: None, ..event.clone() }), 200))
                },
            }
        }
    }

    /// From the agent whose layer decided, through those that passed it on, to the one that acted.
    pub fn chain(&self, event: &Event) -> Option<Markup> {
        let (layer, last) =
            (blame(event).filter(|layer| !layer.route.is_empty())?, event.agent.as_ref()?);
        Some(html! {
            span.chain {
                @for hop in &layer.route {
                    a href=(path("records", &hop.agent)) { (named(&hop.role, &hop.agent)) }
                    span.hop { " " (serde_json::json!(hop.by).as_str().unwrap_or_default()) " → " }
                }
                a href=(path("records", last)) { (self.name(last)) }
            }
        })
    }
}

/// The channel that was used, or the name of the credential.
fn means(event: &Event) -> Markup {
    let by = event.text("by");
    html! { @if channel::ALL.contains(&by) { "through the " (by) } @else { "as " b { (brief(by, 80)) } } }
}

pub fn named(role: &str, id: &str) -> Markup {
    html! { b { (brief(role, 64)) } " " span.id { (tail(id)) } }
}

pub fn blame(event: &Event) -> Option<Blame> {
    Blame::deserialize(event.details.get("layer")?).ok()
}

/// The tone and the word.
pub fn verdict(event: &Event) -> (&'static str, &str) {
    match (event.kind.as_str(), event.text("decision"), event.text("status")) {
        (_, "deny", _) => ("bad", "denied"),
        (_, "ask", _) => ("warn", "asked"),
        ("call", "allow", _) => ("good", "allowed"),
        ("answer", _, "approved") => ("good", "approved"),
        ("answer" | "end", _, status @ ("refused" | "revoked")) => ("bad", status),
        ("run" | "turn", ..) => ("info", "request"),
        ("acknowledge", ..) => ("plain", "noted"),
        (kind, ..) => ("plain", kind),
    }
}

pub fn message_kind(event: &Event) -> &'static str {
    let known = ["request", "reply", "note", "report", "memory"];
    known.into_iter().find(|kind| *kind == event.text("message")).unwrap_or("message")
}

pub fn strings<'a>(event: &'a Event, key: &str) -> impl Iterator<Item = &'a str> {
    event.details.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}
