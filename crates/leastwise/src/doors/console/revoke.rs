//! Revoking a run or an agent. It takes two steps, since nothing undoes it.

use axum::extract::State;
use axum::response::Redirect;
use leastwise_engine::console::Console;
use maud::{Markup, html};

use super::page::{self, Failure, Page, Tab};
use super::request::Id;
use super::session::{Operator, PostedForm};
use super::words::path;

/// It leads to the page that asks. `id` is a run's or an agent's, and `what` follows "Revoke".
pub fn button(id: &str, what: &str) -> Markup {
    html! { a.revoke href=(path("revoke", id)) { "Revoke " (what) } }
}

pub async fn confirm(operator: Operator, Id(id): Id) -> Page {
    let content = html! {
        div.heading { h1 { "Revoke it?" } }
        p { "It and all beneath it stop for good, and their messages no longer open." }
        (operator.form(&path("revoke", &id), html! { button.danger { "Yes, revoke it" } }))
    };
    page::framed(&operator, Tab::None, "Revoke", content)
}

pub async fn revoke(
    State(console): State<Console>,
    Id(id): Id,
    posted: PostedForm,
) -> Result<Redirect, Failure> {
    Ok(Redirect::to(&path("runs", &console.revoke(id, posted.operator.approver()).await?)))
}
