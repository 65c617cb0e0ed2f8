//! One record: what decided it, and its path back to the user's request.

use axum::extract::State;
use leastwise_core::grant::Source;
use leastwise_core::record::Event;
use leastwise_core::text::printable;
use leastwise_engine::audit::trace;
use leastwise_engine::store::{Mode, Status, Store, Tx};
use leastwise_engine::{approvals, ids};
use maud::{Markup, html};
use serde_json::json;

use super::page::{Failure, Page, Tab};
use super::participants::{Cast, blame, verdict};
use super::request::Id;
use super::run::revoke_button;
use super::session::Operator;
use super::words::{members, moment, path, pill, prose, tail};
use super::{page, words};

/// Of a longer path, this many steps are shown at each end.
const ENDS: usize = 25;

pub async fn show(State(store): State<Store>, operator: Operator, Id(id): Id) -> Page {
    let trace = trace::trace(&store, &id).await?;
    let record = trace.causes.first().cloned().ok_or_else(|| Failure::missing("record"))?;
    let (event, mut steps) = (&record.event, trace.causes);
    steps.reverse();
    let is_whole = steps.first().is_some_and(|first| first.event.cause.is_none());
    let left_out = steps.len().saturating_sub(2 * ENDS);
    if left_out > 0 {
        steps.drain(ENDS..ENDS + left_out);
    }
    // A later turn causes nothing in the record, but what follows may owe something to it.
    if let Some(turn) =
        trace.turn.filter(|turn| steps.iter().all(|step| step.event.id != turn.event.id))
    {
        steps
            .insert(steps.partition_point(|step| step.time < turn.time).min(steps.len() - 1), turn);
    }
    steps.extend(trace.result);

    let (actor, approval) = (event.agent.clone(), event.text("approval").to_owned());
    let work = move |tx: &mut Tx| {
        let (answer, question) = (
            tx.record(&leastwise_engine::approvals::answer_id(&approval))?,
            tx.approval(&approval)?,
        );
        let waits = question.map_or(Ok(false), |row| approvals::is_open(tx, &row))?;
        // A spawn's record has the id of the agent that it made, and is that agent's page.
        let agent = match tx.agent(&id)? {
            None => actor.map_or(Ok(None), |actor| tx.agent(&actor))?,
            itself => itself,
        };
        Ok((Cast::of(tx, &steps)?, steps, agent, answer, waits))
    };
    let (cast, steps, agent, answer, waits) = store.run(Mode::Read, work).await?;
    let ((tone, word), now) = (verdict(event), ids::now());
    let content = html! {
        div.heading {
            div {
                h1.told { (cast.sentence(event)) }
                p.meta {
                    (pill(tone, word))
                    span.id { (printable(&event.id)) }
                    (moment(&record.time))
                    @if let Some(run) = &event.run { a href=(path("runs", run)) { "Run " span.id { (tail(run)) } } }
                }
            }
            @if let Some(agent) = agent.as_ref().filter(|agent| matches!(agent.status_at(now), Status::Active | Status::Ended)) {
                @let what = if agent.id == event.id { "this agent" } else { "the agent that did this" };
                (revoke_button(&operator, &agent.id, what, "It and all beneath it stop for good, and their messages no longer open."))
            }
        }
        dl #decision .card.case.facts.(tone) {
            (decision(&cast, event))
            @if waits { dt { "Approval" } dd { a href=(path("approvals", event.text("approval"))) { "It is waiting. Read it and answer" } } }
            @if let Some(answer) = &answer { dt { "Approval" } dd { (cast.sentence(&answer.event)) } }
            @if let Some(args) = event.details.get("args") { dt { "Arguments" } dd { (members(args)) } }
            @if let Some(agent) = &agent {
                dt { "The agent now" }
                dd { (words::status(agent.status_at(now))) @for mark in agent.marks.names().into_iter().flatten() { " " (pill(mark, mark)) } }
            }
        }
        section #path {
            div.heading { h2 { "How it came about" } }
            @if !is_whole { p.cut { "The path is cut: its start is archived, or too far back." } }
            @if left_out > 0 { p.cut { "The path is cut: " (left_out) " steps in its middle are left out." } }
            ol.lines.path.card { @for step in &steps { (cast.line(step)) } }
        }
        details #raw { summary { "The whole record" } div.card.case { (members(&json!(record))) } }
    };
    page::framed(&operator, Tab::None, &event.id, content)
}

fn decision(cast: &Cast, event: &Event) -> Markup {
    html! {
        @if !event.text("reason").is_empty() {
            dt { "Why" } dd.sentence { (prose(event.text("reason"))) " " span.id { (printable(event.text("code"))) } }
        }
        @if let Some(layer) = blame(event) {
            dt { "The layer that decided" }
            dd {
                @match layer.source {
                    Source::Own => "The own rules of ",
                    Source::Reach => "The reach of ",
                    Source::Narrow => "The narrowing imposed by ",
                }
                b { (printable(&layer.role)) }
            }
        } @else if event.kind == "call" && event.text("decision") == "allow" && event.text("approval").is_empty() {
            dt { "Why" } dd { "Every layer allowed it" }
        }
        @if let Some(chain) = cast.chain(event) { dt { "How the layer got here" } dd { (chain) } }
        @if !event.text("fix").is_empty() { dt { "The fix" } dd.sentence { (prose(event.text("fix"))) } }
    }
}
