//! The answers that are remembered, and forgetting one.

use axum::extract::State;
use axum::response::Redirect;
use leastwise_core::record::Remember;
use leastwise_core::refusal::Code;
use leastwise_core::text::printable;
use leastwise_engine::approvals::{self, RememberedAnswer};
use leastwise_engine::console::Console;
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{self, Failure, Page, Tab};
use super::request::{Id, Query};
use super::session::{AnyApprover, Operator, PostedForm};
use super::words::{moment, path, pill, run_link, sentence};
use super::{fate, history};

const PAGE: usize = 50;

#[derive(Deserialize)]
pub struct PageQuery {
    after: Option<Id>,
}

pub async fn list(
    State(console): State<Console>,
    AnyApprover(operator): AnyApprover<Operator>,
    Query(PageQuery { after }): Query<PageQuery>,
) -> Page {
    let first = after.as_ref().map(|_| "/console/answers".into());
    let after = after.map(String::from).unwrap_or_default();
    let mut answers = approvals::remembered_of(console.state(), operator.users().clone()).await?;
    answers.retain(|answer| answer.id > after);
    let next =
        page::cut(&mut answers, PAGE).map(|last| format!("/console/answers?after={}", last.id));
    let content = html! {
        (history::heading(false, "These still stand, so the calls that they cover don't ask."))
        @for answer in &answers { (card(answer, &operator)) }
        @if answers.is_empty() {
            p #none .empty {
                "No answer is remembered. One appears here when a call is approved for its run, "
                "or always."
            }
        }
        (page::pager(first, next))
    };
    page::framed(&operator, Tab::Answers, "Remembered answers", content)
}

fn card(answer: &RememberedAnswer, operator: &Operator) -> Markup {
    let (tone, word) = match answer.remember {
        Remember::Run => ("plain", "for its run"),
        Remember::Always => ("info", "always"),
    };
    html! {
        article.card.case.(tone) id=(printable(&answer.id)) {
            p { (pill(tone, word)) " " (sentence(&answer.summary)) }
            footer {
                (operator.form(&path("answers", &answer.id), html! { button { "Forget" } }))
                span { "Given " (fate::by(&answer.by)) }
                span { "Stands until " (moment(&answer.expires)) }
                a href=(path("approvals", &answer.id)) { "Its question" }
                @if !operator.is_limited() { (run_link(&answer.run)) }
            }
        }
    }
}

pub async fn forget(
    State(console): State<Console>,
    Id(id): Id,
    AnyApprover(posted): AnyApprover<PostedForm>,
) -> Result<Redirect, Failure> {
    if let Err(refusal) = console.forget(&id, posted.operator.approver()).await {
        // A double click sends its form twice.
        let found = console.questions(posted.operator.users(), vec![id], 0).await?;
        if refusal.code != Code::NotFound || found.iter().all(|it| it.asked.forgotten.is_none()) {
            return Err(refusal.into());
        }
    }
    Ok(Redirect::to(&posted.page("/console/answers")))
}
