//! The calls that wait for a person, and answering one.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Redirect;
use leastwise_core::record::Record;
use leastwise_core::refusal::Refusal;
use leastwise_core::text::printable;
use leastwise_engine::approvals::Question;
use leastwise_engine::base::channel;
use leastwise_engine::store::{Mode, Store, Tx};
use leastwise_engine::{approvals, ids, store};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::page;
use super::page::{Failure, Page, Tab};
use super::participants::{Cast, named};
use super::request::{Id, Query};
use super::session::{Operator, Posted};
use super::words::{exact, given, members, moment, path, pill, prose, request, tail};

const PAGE: usize = 20;
/// A larger call has a page of its own. None is ever approved from a shortened copy.
const MAX_QUEUED_BYTES: usize = 16 << 10;

/// The record of the call that first asked for this approval.
pub fn call_of(tx: &Tx, approval: &str) -> store::Result<Option<Record>> {
    let call = tx.record(approval)?.and_then(|question| question.event.cause);
    call.map_or(Ok(None), |call| tx.record(&call))
}

struct Waiting {
    id: String,
    call: Option<Record>,
    /// What the user last said in its run.
    turn: Option<Record>,
    /// Unless it is too large.
    question: Option<String>,
}

impl Waiting {
    fn read(tx: &Tx, id: String, max_bytes: usize) -> store::Result<Self> {
        let call = call_of(tx, &id)?;
        let run = call.as_ref().and_then(|call| call.event.run.as_deref());
        let turn = run.map_or(Ok(None), |run| tx.last_turn(run))?;
        let turn = turn.map_or(Ok(None), |turn| tx.record(&turn))?;
        Ok(Self { question: tx.question_within(&id, max_bytes)?, id, call, turn })
    }

    fn card(&self, operator: &Operator) -> Markup {
        let question = self.question.as_ref().and_then(|text| serde_json::from_str(text).ok());
        html! {
            article.card.case.warn id=(self.id) {
                @if let Some(question) = question {
                    (self.whole(operator, &question))
                } @else {
                    @if let Some(Record { event, .. }) = &self.call {
                        @let details = &event.details();
                        @let agent = event.agent.as_deref().unwrap_or_default();
                        @let role = details.role().unwrap_or_default();
                        (title(role, agent, details.tool().unwrap_or_default()))
                    }
                    p { "This call is too long for the queue. " a href=(path("approvals", &self.id)) { "Read all of it, and answer there" } "." }
                }
            }
        }
    }

    fn whole(&self, operator: &Operator, question: &Question) -> Markup {
        let turn =
            self.turn.as_ref().filter(|turn| given(turn.event.details().request()).is_some());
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
                        p.muted { "It holds the text of the handle " code { (printable(handle)) } ", which the agent passed on." }
                    }
                }
                @if !question.values.is_empty() {
                    dt { "Where values came from" }
                    dd {
                        @for value in &question.values {
                            div.source {
                                @if value.vouched { (pill("good", "vouched")) } @else { (pill("alarm", "not vouched")) }
                                code { (printable(value.argument.as_deref().unwrap_or("link"))) }
                                (exact(&json!(value.value)))
                                span { (prose(&value.source)) }
                            }
                        }
                    }
                }
            }
            footer {
                (operator.form(&path("approvals", &self.id), buttons))
                a href=(path("records", &question.call)) { "Trace it" }
                a href=(path("runs", &question.run)) { "Run " span.id { (tail(&question.run)) } }
                span { "Expires " (moment(&question.expires)) }
            }
        }
    }
}

fn title(role: &str, agent: &str, tool: &str) -> Markup {
    html! { header { h3 { (named(role, agent)) " wants to call " code { (printable(tool)) } } } }
}

#[derive(Deserialize)]
pub struct Wanted {
    after: Option<Id>,
    answered: Option<Id>,
}

pub async fn queue(
    State(store): State<Store>,
    operator: Operator,
    Query(Wanted { after, answered }): Query<Wanted>,
) -> Page {
    let first = after.as_ref().map(|_| "/console/approvals".into());
    let work = move |tx: &mut Tx| {
        let ids = tx.waiting_ids(ids::now(), after.as_ref().map_or("", |id| &id.0), PAGE + 1)?;
        let waiting = ids.into_iter().map(|id| Waiting::read(tx, id, MAX_QUEUED_BYTES));
        let answer = answered.map_or(Ok(None), |Id(id)| tx.record(&approvals::answer_id(&id)))?;
        Ok((waiting.collect::<store::Result<Vec<_>>>()?, answer))
    };
    let (mut waiting, answer) = store.run(Mode::Read, work).await?;
    let next =
        page::cut(&mut waiting, PAGE).map(|last| format!("/console/approvals?after={}", last.id));
    let content = html! {
        div.heading { h1 { "Approvals" } }
        @if let Some(answer) = &answer { ol.lines.card aria-label="Your answer" { (Cast::default().line(answer)) } }
        @for each in &waiting { (each.card(&operator)) }
        @if waiting.is_empty() { p.empty { "Nothing is waiting for approval." } }
        (page::pager(first, next))
    };
    page::framed(&operator, Tab::Approvals, "Approvals", content)
}

pub async fn show(State(store): State<Store>, operator: Operator, Id(id): Id) -> Page {
    let work = move |tx: &mut Tx| match tx.approval(&id)? {
        Some(row) if approvals::is_open(tx, &row)? => {
            Waiting::read(tx, id, i32::MAX as usize).map(Some)
        }
        _ => Ok(None),
    };
    let gone = || {
        Failure::new(
            StatusCode::NOT_FOUND,
            "This call is not waiting: it was answered, it has expired, or its agent is over.",
        )
    };
    let waiting = store.run(Mode::Read, work).await?.ok_or_else(gone)?;
    // It never changes, and can be megabytes long.
    let content = html! { div.heading data-still { h1 { "Approval" } } (waiting.card(&operator)) };
    page::framed(&operator, Tab::Approvals, "Approval", content)
}

pub async fn answer(
    State(store): State<Store>,
    Id(id): Id,
    posted: Posted,
) -> Result<Redirect, Failure> {
    let approve = posted.approve.ok_or_else(|| Refusal::malformed("the form has no answer"))?;
    approvals::answer(&store, &id, approve, channel::CONSOLE).await?;
    Ok(Redirect::to(&format!("/console/approvals?answered={id}")))
}
