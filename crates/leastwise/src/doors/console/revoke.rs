//! Revoking a run or an agent. It takes two steps, since nothing undoes it.

use axum::extract::State;
use axum::response::Redirect;
use leastwise_engine::console::{Console, Revocation};
use maud::{Markup, html};

use super::page::{self, Failure, Page, Tab};
use super::participants::{linked, named};
use super::request::Id;
use super::session::{Operator, PostedForm};
use super::words::{path, plural, run_link, tail};
use super::{text, words};

const MAX_LISTED: usize = 60;

/// It leads to the page that asks. `id` is a run's or an agent's, and `what` follows "Revoke".
pub fn button(id: &str, what: &str) -> Markup {
    html! { a.revoke href=(path("revoke", id)) { "Revoke " (what) } }
}

pub async fn confirm(State(console): State<Console>, operator: Operator, Id(id): Id) -> Page {
    let found = console.revocation(id.clone(), MAX_LISTED).await?;
    let Revocation { run, opening, role, agents, total, live } =
        found.ok_or_else(|| Failure::missing("agent or run"))?;
    let request = opening.as_ref().and_then(|record| record.event.details.request());
    let is_run = id == run;
    let back = path(if is_run { "runs" } else { "agents" }, &id);
    let whom = html! {
        @if is_run { "the run " span.id { (tail(&run)) } } @else { (named(&role, &id)) }
    };
    let buttons = html! {
        button.danger { "Yes, revoke " (plural(total, "agent")) }
        a href=(back) { "Cancel" }
    };
    let content = html! {
        div #revocation .card.case.(if total > 0 { "bad" } else { "plain" }) {
            h1 {
                @if total == 0 { "Nothing is left to revoke of " (whom) }
                @else if is_run { "Revoke " (whom) " and its " (plural(total, "agent")) "?" }
                @else if total == 1 { "Revoke " (whom) "?" }
                @else { "Revoke " (whom) " and the " (plural(total - 1, "agent")) " beneath it?" }
            }
            p.meta {
                (run_link(&run))
                @if let Some(request) = request { span { (text::line(request, 160)) } }
            }
            @if total == 0 {
                p { a href=(back) { "Go back" } }
            } @else {
                p { (consequences(live, total - live)) }
                ul aria-label="The agents" {
                    @for (id, role, status) in &agents {
                        li.chain { (words::status(*status)) " " (linked(role, id)) }
                    }
                    @if total > agents.len() { li.muted { "and " (total - agents.len()) " more" } }
                }
                (operator.form(&path("revoke", &id), buttons))
            }
        }
    };
    page::framed(&operator, Tab::None, "Revoke", content)
}

fn consequences(live: usize, over: usize) -> Markup {
    html! {
        @if live > 0 { (plural(live, "live agent")) " will stop for good. " }
        @if over > 0 {
            (plural(over, "agent")) @if over == 1 { " has" } @else { " have" } " stopped already. "
        }
        "Messages from a revoked agent no longer open. This can't be undone."
    }
}

pub async fn revoke(
    State(console): State<Console>,
    Id(id): Id,
    posted: PostedForm,
) -> Result<Redirect, Failure> {
    Ok(Redirect::to(&path("runs", &console.revoke(id, posted.operator.approver()).await?)))
}
