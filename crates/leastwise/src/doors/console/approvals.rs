//! The calls that wait for a person, and answering them.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use leastwise_core::record::{AnswerStatus, Remember};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::approvals::{Choice, MAX_TOGETHER, Question};
use leastwise_engine::console::{Console, MAX_COUNT, WholeQuestion};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{self, Failure, Page, Tab};
use super::question::{Card, how_long};
use super::request::{Id, Ids, Query};
use super::session::{AnyApprover, Operator, PostedForm};
use super::words::{count, path};

const QUEUE: &str = "/console/approvals";
const PAGE: usize = 20;
/// A larger call has a page of its own. None is ever approved from a shortened copy.
const MAX_QUEUED_BYTES: usize = 128 << 10;
const ANY_SIZE: usize = i32::MAX as usize;

#[derive(Deserialize)]
pub struct PageQuery {
    after: Option<Id>,
    /// These are shown among those that wait.
    #[serde(default)]
    answered: Ids,
    /// The cards that a page has already. They stay, in their order, whatever became of them.
    #[serde(default)]
    shown: Ids,
}

pub async fn queue(
    State(console): State<Console>,
    AnyApprover(operator): AnyApprover<Operator>,
    Query(PageQuery { after, answered, shown }): Query<PageQuery>,
) -> Page {
    let (users, after) = (operator.users(), after.map(String::from));
    let here = after.as_ref().map_or(QUEUE.into(), |after| format!("{QUEUE}?after={after}"));
    let first = after.as_ref().map(|_| QUEUE.into());
    let mut ids = console.queue(users, after.unwrap_or_default(), PAGE + 1).await?;
    let next = page::cut(&mut ids, PAGE).map(|last| format!("{QUEUE}?after={last}"));
    ids.extend(answered.0.into_iter().chain(shown.0.clone()));
    ids.sort();
    ids.dedup();
    let cards = in_order(console.questions(users, ids, MAX_QUEUED_BYTES).await?, &shown.0);
    let first_waiting = cards.iter().position(|card| card.asked.waits());
    let below = first_waiting.filter(|at| *at > 0).and_then(|at| cards.get(at));
    let content = html! {
        div.heading.queue {
            div { h1 { "Approvals" } p.meta { (how_many(operator.waiting())) } }
            p.meta {
                @if let Some(card) = below {
                    a href={ "#" (card.asked.id) } { "Next waiting call" }
                }
                @if cards.iter().any(|card| !card.asked.waits()) {
                    a href=(here) { "Show only waiting" }
                }
            }
        }
        div #queue {
            @for group in cards.chunk_by(Card::goes_with) {
                @for card in group { (card.render(&operator)) }
                @if group.len() > 1 { (together(group, &operator)) }
            }
        }
        @if cards.is_empty() {
            p.empty {
                "When a call needs a person's yes, it appears here, and the tab's title counts it. "
                a href="/console/history" { "See earlier answers" } "."
            }
        }
        (page::pager(first, next))
    };
    page::framed(&operator, Tab::Approvals, "Approvals", content)
}

fn how_many(waiting: usize) -> String {
    match waiting {
        0 => "No call is waiting.".into(),
        1 => "1 call is waiting.".into(),
        _ => format!("{} calls are waiting.", count(waiting, MAX_COUNT)),
    }
}

/// After those that are `shown`, the calls of each run stand together, and its longest come last.
fn in_order(questions: Vec<WholeQuestion>, shown: &[String]) -> Vec<Card> {
    let runs = Vec::from_iter(questions.iter().map(|it| it.asked.run().map(String::from)));
    let mut cards = Vec::from_iter(questions.into_iter().map(Card::from));
    cards.sort_by_cached_key(|Card { asked, question, .. }| {
        let place = shown.iter().position(|id| *id == asked.id).unwrap_or(usize::MAX);
        (place, runs.iter().position(|run| run.as_deref() == asked.run()), question.is_none())
    });
    cards
}

/// One answer to the questions of a run that the page shows whole. The form names them, so it
/// can't answer one that came later. So does its id, so that a refresh never reuses its buttons.
fn together(group: &[Card], operator: &Operator) -> Markup {
    let waiting = group.iter().filter(|card| card.asked.waits()).flat_map(|card| &card.question);
    let questions: Vec<&Question> = waiting.take(MAX_TOGETHER).collect();
    let (ids, count) = (Vec::from_iter(questions.iter().map(|it| it.id.as_str())), questions.len());
    let is_offered =
        |how: &Remember| questions.iter().all(|it| it.ways_to_remember().contains(how));
    let buttons = html! {
        input type="hidden" name="ids" value=(ids.join(","));
        span { (count) " calls of this run are waiting." }
        button name="approve" value="true" { "Approve all " (count) " once" }
        @for how in [Remember::Run, Remember::Always].into_iter().filter(is_offered) {
            button name="remember" value=(how.name()) { "Approve all " (how_long(how)) }
        }
        button name="approve" value="false" { "Refuse all " (count) }
    };
    let first = group.first().map(|card| card.asked.id.as_str()).unwrap_or_default();
    html! {
        div.together id={ "from-" (first) } {
            @if count > 1 {
                div id={ "all-" (ids.join("-")) } { (operator.form(QUEUE, buttons)) }
            } @else {
                p { "The " (group.len()) " calls above are of one run." }
            }
        }
    }
}

pub async fn show(
    State(console): State<Console>,
    AnyApprover(operator): AnyApprover<Operator>,
    Id(id): Id,
) -> Page {
    let whole = console.questions(operator.users(), vec![id], ANY_SIZE).await?.pop();
    let whole = whole.ok_or_else(|| Failure::missing("question"))?;
    let texts = whole.requests.iter().flat_map(|it| &it.text).chain(&whole.question);
    // It can be megabytes long, and so is not fetched again and again.
    let is_still = texts.map(String::len).sum::<usize>() > MAX_QUEUED_BYTES;
    let content = html! {
        div.heading data-still[is_still] { h1 { "Approval" } a href=(QUEUE) { "All that wait" } }
        (Card::from(whole).render(&operator))
    };
    page::framed(&operator, Tab::Approvals, "Approval", content)
}

pub async fn answer(
    State(console): State<Console>,
    Id(id): Id,
    AnyApprover(posted): AnyApprover<PostedForm>,
) -> Result<Response, Failure> {
    answer_together(State(console), AnyApprover(posted.about(id))).await
}

pub async fn answer_together(
    State(console): State<Console>,
    AnyApprover(posted): AnyApprover<PostedForm>,
) -> Result<Response, Failure> {
    let choice = match (posted.approve, posted.remember) {
        (Some(true), _) | (None, Some(_)) => Choice::Approve(posted.remember),
        (Some(false), None) => Choice::Refuse,
        (Some(false), Some(_)) => Err(Refusal::malformed("only a yes can be remembered"))?,
        (None, None) => Err(Refusal::malformed("the form has no answer"))?,
    };
    let (operator, mut ids) = (&posted.operator, posted.ids.0.clone());
    match console.answer(ids.clone(), choice, operator.approver()).await {
        Ok(covered) => ids.extend(covered),
        // The question of a run that is long over is gone, and only its records are left.
        Err(refusal) if [Code::Conflict, Code::NotFound].contains(&refusal.code) => {
            let found = console.questions(operator.users(), ids.clone(), MAX_QUEUED_BYTES).await?;
            let cards = in_order(found, &[]);
            if cards.iter().all(|card| card.asked.waits()) {
                return Err(refusal.into());
            }
            // A double click sends its form twice.
            if !cards.iter().all(|card| has_answer(card, choice, &operator.approver().name)) {
                return Ok((StatusCode::CONFLICT, too_late(&cards, operator)?).into_response());
            }
        }
        Err(refusal) => return Err(refusal.into()),
    }
    ids.truncate(MAX_TOGETHER);
    Ok(Redirect::to(&back(&posted, &ids)).into_response())
}

fn has_answer(card: &Card, choice: Choice, by: &str) -> bool {
    card.asked.answer().is_some_and(|answer| {
        let given = match answer.status {
            AnswerStatus::Approved => Choice::Approve(answer.remember),
            AnswerStatus::Refused => Choice::Refuse,
        };
        given == choice && answer.by == by && answer.covered_by.is_none()
    })
}

fn too_late(cards: &[Card], operator: &Operator) -> Page {
    let content = html! {
        div.heading data-still { h1 { "Your answer came too late" } }
        p.sentence.cut {
            "Your answer changed nothing: "
            @if cards.len() > 1 { "one of these calls" } @else { "this call" }
            " was no longer waiting."
        }
        @for card in cards { (card.render(operator)) }
        p { a href=(QUEUE) { "Back to the calls that wait" } }
    };
    page::framed(operator, Tab::Approvals, "Approvals", content)
}

/// The page that the form was on, at the card that was answered.
fn back(posted: &PostedForm, ids: &[String]) -> String {
    let first = ids.first().map(String::as_str).unwrap_or_default();
    let own_page = path("approvals", first);
    if posted.from.as_ref().is_some_and(|url| url.path() == own_page) {
        return format!("{own_page}#{first}-answer");
    }
    let mut query = posted.from.iter().flat_map(|url| url.query_pairs());
    let after = query.find(|(name, _)| name == "after");
    let after = after.and_then(|(_, id)| Id::try_from(id.into_owned()).ok());
    let after = after.map(|Id(id)| format!("&after={id}")).unwrap_or_default();
    format!("{QUEUE}?answered={}{after}#{first}-answer", ids.join(","))
}
