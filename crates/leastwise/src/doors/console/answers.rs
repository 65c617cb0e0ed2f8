//! The answers that are remembered, and forgetting one.

use axum::extract::State;
use axum::response::Redirect;
use leastwise_core::record::Remember;
use leastwise_core::text::printable;
use leastwise_engine::approvals::{self, RememberedAnswer};
use leastwise_engine::console::Console;
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{self, Failure, Page, Tab};
use super::participants::means;
use super::request::{Id, Query};
use super::session::{Operator, PostedForm};
use super::words::{moment, path, pill, run_link, sentence};

const PAGE: usize = 50;

#[derive(Deserialize)]
pub struct PageQuery {
    after: Option<Id>,
}

pub async fn list(
    State(console): State<Console>,
    operator: Operator,
    Query(PageQuery { after }): Query<PageQuery>,
) -> Page {
    let first = after.as_ref().map(|_| "/console/answers".into());
    let after = after.map(String::from).unwrap_or_default();
    let mut answers = approvals::remembered(console.state()).await?;
    answers.retain(|answer| answer.id > after);
    let next =
        page::cut(&mut answers, PAGE).map(|last| format!("/console/answers?after={}", last.id));
    let content = html! {
        div.heading { h1 { "Remembered answers" } }
        @for answer in &answers { (card(answer, &operator)) }
        @if answers.is_empty() { p.empty { "No answer is remembered." } }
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
                a href=(path("records", &approvals::answer_id(&answer.id))) { "Trace it" }
                (run_link(&answer.run))
                span { "Given " (means(&answer.by)) }
                span { "Expires " (moment(&answer.expires)) }
            }
        }
    }
}

pub async fn forget(
    State(console): State<Console>,
    Id(id): Id,
    _: PostedForm,
) -> Result<Redirect, Failure> {
    console.forget(&id).await?;
    Ok(Redirect::to("/console/answers"))
}
