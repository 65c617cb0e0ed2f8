//! The answers that were given: by whom, when, to which call, and what became of it.

use axum::extract::State;
use leastwise_core::text::printable;
use leastwise_engine::console::{AskedCall, Console};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{self, Page, Tab};
use super::participants::arguments;
use super::question::title_of;
use super::request::{Id, Query};
use super::session::{AnyApprover, Operator};
use super::words::{path, pill};
use super::{arguments, fate};

const PAGE: usize = 25;

#[derive(Deserialize)]
pub struct PageQuery {
    before: Option<Id>,
}

pub async fn list(
    State(console): State<Console>,
    AnyApprover(operator): AnyApprover<Operator>,
    Query(PageQuery { before }): Query<PageQuery>,
) -> Page {
    let first = before.as_ref().map(|_| "/console/history".into());
    let mut calls = console.history(operator.users(), before.map(String::from), PAGE + 1).await?;
    let next =
        page::cut(&mut calls, PAGE).map(|last| format!("/console/history?before={}", last.id));
    let content = html! {
        (heading(true, "Who answered each call, and what became of it. The latest is first."))
        @if calls.is_empty() { p.empty { "No call has been answered yet." } }
        @else { ol.lines.card { @for call in &calls { (line(call, &operator)) } } }
        (page::pager(first, next))
    };
    page::framed(&operator, Tab::Answers, "Answers", content)
}

/// Of this page, or else of the remembered answers.
pub fn heading(is_history: bool, about: &str) -> Markup {
    let current = |is: bool| is.then_some("true");
    html! {
        div.heading {
            div {
                h1 { @if is_history { "Answers" } @else { "Remembered answers" } }
                p.meta { (about) }
            }
            nav.switch.answers aria-label="Which answers" {
                a href="/console/history" aria-current=[current(is_history)] { "History" }
                a href="/console/answers" aria-current=[current(!is_history)] { "Remembered" }
            }
        }
    }
}

fn line(asked: &AskedCall, operator: &Operator) -> Markup {
    let (tone, word) = fate::word(asked);
    let args = asked.call.as_ref().and_then(|call| arguments(&call.event.details));
    html! {
        li.line.answered id=(asked.id) {
            span { (pill(tone, word)) }
            div {
                a href=(path("approvals", &asked.id)) { (title_of(asked)) }
                @if let Some(user) = &asked.user { " for " code { (printable(user)) } }
                @if let Some(args) = args { (arguments::in_brief(args)) }
                p.fate { (fate::told(asked, operator)) }
            }
        }
    }
}
