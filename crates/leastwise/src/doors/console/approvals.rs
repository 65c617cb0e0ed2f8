//! The calls that wait for a person, and answering one.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Redirect;
use leastwise_core::record::Record;
use leastwise_core::refusal::Refusal;
use leastwise_core::text::printable;
use leastwise_engine::approvals::{Provenance, Question};
use leastwise_engine::console::{Console, Roles, WaitingCall};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::page;
use super::page::{Failure, Page, Tab};
use super::participants::{Participants, named};
use super::request::{Id, Query};
use super::session::{Operator, PostedForm};
use super::words::{exact, given, members, moment, path, pill, prose, request, run_link};

const PAGE: usize = 20;
/// A larger call has a page of its own. None is ever approved from a shortened copy.
const MAX_QUEUED_BYTES: usize = 16 << 10;

fn card(waiting: &WaitingCall, operator: &Operator) -> Markup {
    let question = waiting.question.as_ref().and_then(|text| Question::parse(text));
    html! {
        article.card.case.warn id=(waiting.id) {
            @if let Some(question) = question {
                (whole(waiting, operator, &question))
            } @else {
                @if let Some(Record { event, .. }) = &waiting.call {
                    @let details = &event.details;
                    @let agent = event.agent.as_deref().unwrap_or_default();
                    @let role = details.role().unwrap_or_default();
                    (title(role, agent, details.tool().unwrap_or_default()))
                }
                p {
                    "This call is too long for the queue. "
                    a href=(path("approvals", &waiting.id)) { "Read all of it, and answer there" }
                    "."
                }
            }
        }
    }
}

fn whole(waiting: &WaitingCall, operator: &Operator, question: &Question) -> Markup {
    let turn = waiting.turn.as_ref().filter(|turn| given(turn.event.details.request()).is_some());
    let buttons = html! {
        button.primary name="approve" value="true" { "Approve once" }
        button name="approve" value="false" { "Refuse" }
    };
    html! {
        (title(&question.role, &question.agent, &question.tool))
        dl.facts {
            @if let Some(turn) = turn {
                dt { "The user asked" } dd { q { (request(&turn.event, 300)) } }
            }
            dt { "Why it waits" } dd.sentence { (prose(&question.reason)) }
            dt { "The exact call" }
            dd {
                (members(&question.args))
                @for handle in &question.handles {
                    p.muted {
                        "It holds the text of the handle " code { (printable(handle)) }
                        ", which the agent passed on."
                    }
                }
            }
            @if !question.values.is_empty() {
                dt { "Where values came from" }
                dd { @for value in &question.values { (provenance(value)) } }
            }
        }
        footer {
            (operator.form(&path("approvals", &waiting.id), buttons))
            a href=(path("records", &question.call)) { "Trace it" }
            (run_link(&question.run))
            span { "Expires " (moment(&question.expires)) }
        }
    }
}

fn provenance(value: &Provenance) -> Markup {
    html! {
        div.source {
            @if value.vouched { (pill("good", "vouched")) } @else { (pill("alarm", "not vouched")) }
            code { (printable(value.argument.as_deref().unwrap_or("link"))) }
            (exact(&json!(value.value)))
            span { (prose(&value.source)) }
        }
    }
}

fn title(role: &str, agent: &str, tool: &str) -> Markup {
    html! { header { h3 { (named(role, agent)) " wants to call " code { (printable(tool)) } } } }
}

#[derive(Deserialize)]
pub struct PageQuery {
    after: Option<Id>,
    answered: Option<Id>,
}

pub async fn queue(
    State(console): State<Console>,
    operator: Operator,
    Query(PageQuery { after, answered }): Query<PageQuery>,
) -> Page {
    let first = after.as_ref().map(|_| "/console/approvals".into());
    let (after, answered) = (after.map(String::from), answered.map(String::from));
    let (mut waiting, answer) = console.queue(after, PAGE + 1, MAX_QUEUED_BYTES, answered).await?;
    let next =
        page::cut(&mut waiting, PAGE).map(|last| format!("/console/approvals?after={}", last.id));
    let content = html! {
        div.heading { h1 { "Approvals" } }
        @if let Some(answer) = &answer {
            ol.lines.card aria-label="Your answer" { (Participants(&Roles::new()).line(answer)) }
        }
        @for each in &waiting { (card(each, &operator)) }
        @if waiting.is_empty() { p.empty { "Nothing is waiting for approval." } }
        (page::pager(first, next))
    };
    page::framed(&operator, Tab::Approvals, "Approvals", content)
}

pub async fn show(State(console): State<Console>, operator: Operator, Id(id): Id) -> Page {
    let gone = || {
        Failure::new(
            StatusCode::NOT_FOUND,
            "This call is not waiting: it was answered, it has expired, or its agent is over.",
        )
    };
    let waiting = console.waiting_call(id).await?.ok_or_else(gone)?;
    // It never changes, and can be megabytes long.
    let content =
        html! { div.heading data-still { h1 { "Approval" } } (card(&waiting, &operator)) };
    page::framed(&operator, Tab::Approvals, "Approval", content)
}

pub async fn answer(
    State(console): State<Console>,
    Id(id): Id,
    posted: PostedForm,
) -> Result<Redirect, Failure> {
    let approve = posted.approve.ok_or_else(|| Refusal::malformed("the form has no answer"))?;
    console.answer(&id, approve).await?;
    Ok(Redirect::to(&format!("/console/approvals?answered={id}")))
}
