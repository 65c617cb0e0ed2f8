//! The calls that wait for a person, and answering one.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Redirect;
use leastwise_core::record::{Record, Remember};
use leastwise_core::refusal::Refusal;
use leastwise_core::text::printable;
use leastwise_engine::approvals::{Choice, MAX_TOGETHER, Provenance, Question, Reading};
use leastwise_engine::console::{Console, Roles, WaitingCall};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::arguments::{exact, members};
use super::page;
use super::page::{Failure, Page, Tab};
use super::participants::{Participants, named};
use super::request::{Id, Ids, Query};
use super::session::{Operator, PostedForm};
use super::words::{given, moment, path, pill, request, run_link, sentence};

const PAGE: usize = 20;
/// A larger call has a page of its own. None is ever approved from a shortened copy.
const MAX_QUEUED_BYTES: usize = 32 << 10;

fn question_of(waiting: &WaitingCall) -> Option<Question> {
    Question::parse(waiting.question.as_ref()?)
}

fn card(waiting: &WaitingCall, question: Option<&Question>, operator: &Operator) -> Markup {
    html! {
        article.card.case.warn id=(waiting.id) {
            @if let Some(question) = question {
                (whole(waiting, operator, question))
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
        @for how in question.ways_to_remember() {
            button name="remember" value=(how.name()) { "Approve " (how_long(*how)) }
        }
        button name="approve" value="false" { "Refuse" }
    };
    html! {
        (title(&question.role, &question.agent, &question.tool))
        dl.facts {
            dt { "What will happen" } dd { (sentence(&question.summary)) }
            @if let Some(user) = &question.user {
                dt { "For the user" } dd { code { (printable(user)) } }
            }
            @if let Some(turn) = turn {
                dt { "The user asked" } dd { q { (request(&turn.event, 300)) } }
            }
            dt { "Why it waits" } dd.sentence { (sentence(&question.why)) }
            dt { "The exact call" }
            dd {
                (members(&question.args, !question.outward))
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
            @if !question.read.is_empty() {
                dt { "What it read" } dd { @for each in &question.read { (reading(each)) } }
            }
            dt { "Remembering" } dd { (sentence(&question.remembering)) }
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
            span { (sentence(&value.source)) }
        }
    }
}

fn reading(reading: &Reading) -> Markup {
    html! {
        div.reading {
            @if reading.untrusted { (pill("tainted", "untrusted")) }
            @if reading.private { (pill("private", "private")) }
            span { (sentence(&reading.what)) }
            @if let Some(id) = &reading.record { a href=(path("records", id)) { "Its record" } }
        }
    }
}

fn how_long(how: Remember) -> &'static str {
    match how {
        Remember::Run => "for this run",
        Remember::Always => "always",
    }
}

/// One answer to the questions of a run that the page shows whole. The form names them, so it
/// can't answer one that came later. So does its id, so that a refresh never reuses its buttons.
fn together(questions: &[&Question], operator: &Operator) -> Markup {
    let (ids, count) = (Vec::from_iter(questions.iter().map(|it| it.id.as_str())), questions.len());
    let is_offered =
        |how: &Remember| questions.iter().all(|it| it.ways_to_remember().contains(how));
    let buttons = html! {
        input type="hidden" name="ids" value=(ids.join(","));
        span { "The " (count) " calls above are of one run." }
        button name="approve" value="true" { "Approve all " (count) " once" }
        @for how in [Remember::Run, Remember::Always].into_iter().filter(is_offered) {
            button name="remember" value=(how.name()) { "Approve all " (how_long(how)) }
        }
        button name="approve" value="false" { "Refuse all " (count) }
    };
    html! {
        div.together id={ "all-" (ids.join("-")) } {
            (operator.form("/console/approvals", buttons))
        }
    }
}

/// The calls of each run stand together, and those that are too long to show come after them.
fn cards(waiting: &[WaitingCall], operator: &Operator) -> Markup {
    let mut shown = Vec::from_iter(waiting.iter().map(|each| (each, question_of(each))));
    let run_of = |each: &WaitingCall| each.call.as_ref()?.event.run.clone();
    shown.sort_by_cached_key(|(each, question)| {
        (waiting.iter().position(|first| run_of(first) == run_of(each)), question.is_none())
    });
    let groups = shown.chunk_by(|(_, one), (_, next)| {
        one.as_ref().zip(next.as_ref()).is_some_and(|(one, next)| one.run == next.run)
    });
    html! {
        @for group in groups {
            @for (each, question) in group { (card(each, question.as_ref(), operator)) }
            @if group.len() > 1 {
                (together(&Vec::from_iter(group.iter().flat_map(|(_, it)| it)), operator))
            }
        }
    }
}

fn title(role: &str, agent: &str, tool: &str) -> Markup {
    html! { header { h3 { (named(role, agent)) " wants to call " code { (printable(tool)) } } } }
}

#[derive(Deserialize)]
pub struct PageQuery {
    after: Option<Id>,
    #[serde(default)]
    answered: Ids,
}

pub async fn queue(
    State(console): State<Console>,
    operator: Operator,
    Query(PageQuery { after, answered }): Query<PageQuery>,
) -> Page {
    let first = after.as_ref().map(|_| "/console/approvals".into());
    let (after, answered) = (after.map(String::from), answered.0);
    let (mut waiting, answers) = console.queue(after, PAGE + 1, MAX_QUEUED_BYTES, answered).await?;
    let next =
        page::cut(&mut waiting, PAGE).map(|last| format!("/console/approvals?after={}", last.id));
    let content = html! {
        div.heading { h1 { "Approvals" } }
        @if !answers.is_empty() {
            ol.lines.card aria-label="Your answer" {
                @for answer in &answers { (Participants(&Roles::new()).line(answer)) }
            }
        }
        (cards(&waiting, &operator))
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
    let content = html! {
        div.heading data-still { h1 { "Approval" } }
        (card(&waiting, question_of(&waiting).as_ref(), &operator))
    };
    page::framed(&operator, Tab::Approvals, "Approval", content)
}

pub async fn answer(
    State(console): State<Console>,
    Id(id): Id,
    posted: PostedForm,
) -> Result<Redirect, Failure> {
    answer_together(State(console), posted.about(id)).await
}

pub async fn answer_together(
    State(console): State<Console>,
    PostedForm { approve, remember, ids: Ids(mut ids), .. }: PostedForm,
) -> Result<Redirect, Failure> {
    let choice = match (approve, remember) {
        (Some(true), _) | (None, Some(_)) => Choice::Approve(remember),
        (Some(false), None) => Choice::Refuse,
        (Some(false), Some(_)) => Err(Refusal::malformed("only a yes can be remembered"))?,
        (None, None) => Err(Refusal::malformed("the form has no answer"))?,
    };
    ids.extend(console.answer(ids.clone(), choice).await?);
    ids.truncate(MAX_TOGETHER);
    Ok(Redirect::to(&format!("/console/approvals?answered={}", ids.join(","))))
}
