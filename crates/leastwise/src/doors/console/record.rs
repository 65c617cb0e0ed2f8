//! One record: what decided it, and its path back to the user's request.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use leastwise_core::record::{Details, Event, Verdict};
use leastwise_core::route::Source;
use leastwise_core::text::printable;
use leastwise_engine::approvals::answer_id;
use leastwise_engine::audit::trace;
use leastwise_engine::console::{Console, RecordView};
use leastwise_engine::{Engine, Status, ids};
use maud::{Markup, html};
use serde_json::json;

use super::arguments::{members, of_call};
use super::page::{Failure, Page, Tab};
use super::participants::{
    Participants, approval, arguments, blame, is_capitalised, named, verdict,
};
use super::request::Id;
use super::session::Operator;
use super::words::{given, moment, path, pill, prose, run_link};
use super::{page, revoke, text, words};
use crate::doors::summary::would_have;

/// Of a longer path, this many steps are shown at each end.
const ENDS: usize = 25;

pub async fn show(
    State(console): State<Console>,
    Extension(engine): Extension<Arc<Engine>>,
    operator: Operator,
    Id(id): Id,
) -> Page {
    let trace = trace::trace(console.state(), &id).await?;
    let record = trace.causes.first().cloned().ok_or_else(|| Failure::missing("record"))?;
    let event = &record.event;
    let (mut steps, mut latest) = match trace.route.is_empty() {
        true => (trace.causes, Vec::new()),
        false => (trace.route, trace.causes),
    };
    // What it took in last, as far back as that parts from the path.
    latest.retain(|cause| steps.iter().all(|step| step.event.id != cause.event.id));
    latest.truncate(ENDS);
    latest.reverse();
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
    let length = steps.len();
    steps.extend(latest);

    let details = &event.details;
    let asked = approval(details).unwrap_or_default();
    let RecordView { steps, roles, agent, answer, waits } = console.record(event, steps).await?;
    let (steps, latest) = steps.split_at_checked(length).unwrap_or_default();
    let participants = Participants(&roles);
    let ((tone, word), now) = (verdict(details), ids::now());
    let revocable = (agent.as_ref())
        .filter(|agent| matches!(agent.status_at(now), Status::Active | Status::Ended));
    let content = html! {
        div.heading {
            div {
                h1.told { (participants.sentence(event)) }
                p.meta {
                    (pill(tone, word))
                    (words::observed(event))
                    span.id { (printable(&event.id)) }
                    (moment(&record.time))
                    @if let Some(run) = &event.run { (run_link(run)) }
                }
            }
            @if let Some(agent) = revocable {
                @let is_itself = agent.id == event.id;
                @let what = if is_itself { "this agent" } else { "the agent that did this" };
                (revoke::button(&agent.id, what))
            }
        }
        dl #decision .card.case.facts.(tone) {
            (decision(&participants, event, &super::connecting::program(&engine)))
            @if waits {
                dt { "Approval" }
                dd { a href=(path("approvals", asked)) { "It is waiting. Read it and answer" } }
            }
            @else if !asked.is_empty() {
                dt { "Approval" }
                dd {
                    @match &answer {
                        Some(answer) => a href=(path("approvals", asked)) {
                            (participants.sentence(&answer.event))
                        },
                        None => a href=(path("approvals", asked)) {
                            "Nobody answered, and it no longer waits"
                        },
                    }
                }
            }
            @if let Some(request) = given(details.request()) {
                dt { "In full" } dd { (text::passage(request)) }
            }
            @if let Some(args) = arguments(details) {
                dt { "Arguments" }
                dd { (of_call(&console, details.tool().unwrap_or_default(), args)) }
            }
            @if let Some(agent) = &agent {
                dt { "The agent now" }
                dd {
                    a href=(path("agents", &agent.id)) {
                        @match event.details.role().filter(|_| agent.id == event.id) {
                            Some(role) => (named(role, &agent.id)),
                            None => (participants.name(&agent.id)),
                        }
                    }
                    " "
                    (words::status(agent.status_at(now)))
                    @for mark in agent.marks.names().into_iter().flatten() {
                        " " (pill(mark, mark))
                    }
                }
            }
        }
        section #path {
            div.heading { h2 { "How it came about" } }
            @if !is_whole {
                p.cut { "The path is cut: its start is archived, or too far back." }
            }
            @if left_out > 0 {
                p.cut { "The path is cut: " (left_out) " steps in its middle are left out." }
            }
            ol.lines.path.card { @for step in steps { (participants.line(step)) } }
        }
        @if !latest.is_empty() {
            details #last-directed {
                summary { "The last text that its agent took in" }
                ol.lines.path.card { @for step in latest { (participants.evidence(step)) } }
            }
        }
        details #raw {
            summary { "The whole record" } div.card.case { (members(&json!(record), true)) }
        }
    };
    page::framed(&operator, Tab::None, &event.id, content)
}

fn decision(participants: &Participants, event: &Event, program: &str) -> Markup {
    let details = &event.details;
    let code = details.code().map_or("", |code| code.name());
    let fix = given(details.refusal().and_then(|refusal| refusal.fix.as_deref()));
    let is_plainly_allowed = matches!(
        details,
        Details::Call(call) if call.decision == Verdict::Allow && call.approval.is_none()
    ) && details.would().is_none();
    html! {
        @if let Some(word) = would_have(details) {
            dt { "Observed" }
            dd { "It went ahead because its run is observed. The policy " (word) "." }
        }
        @if let Some(reason) = given(details.reason()) {
            dt { "Why" }
            dd.sentence[is_capitalised(reason)] { (prose(reason)) " " span.id { (code) } }
        }
        @if let Some(layer) = blame(details) {
            dt { "The layer that decided" }
            dd {
                @match layer.source {
                    Source::Own => "The own rules of ",
                    Source::Reach => "The reach of ",
                    Source::Narrow => "The narrowing imposed by ",
                }
                b { (text::name(&layer.role, 80)) }
            }
        } @else if let Details::Call(call) = details && !call.remembered.is_empty() {
            dt { "Why" }
            dd {
                "It went ahead on the remembered answer to"
                @for id in &call.remembered {
                    " " a.id href=(path("records", &answer_id(id))) { (words::tail(id)) }
                }
            }
        } @else if is_plainly_allowed {
            dt { "Why" } dd { "Every layer allowed it" }
        }
        @if let Some(chain) = participants.chain(event) {
            dt { "How the layer got here" } dd { (chain) }
        }
        @if let Some(fix) = fix { dt { "The fix" } dd.sentence { (words::advice(fix, program)) } }
    }
}
