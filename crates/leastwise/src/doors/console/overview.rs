//! The first page: open alerts, waiting calls and runs.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use leastwise_core::record::Record;
use leastwise_engine::Engine;
use leastwise_engine::console::{Console, MAX_COUNT, Overview};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{Page, Tab};
use super::participants::{Participants, approval, is_capitalised};
use super::request::{Id, Query};
use super::run_search::{self, RUNS};
use super::session::Operator;
use super::words::{clock, count, path, pill, prose};
use super::{alerts, connecting, page, search, words};

/// Of alerts, and of approvals. The rest are on their own pages.
const FEW: usize = 4;

#[derive(Deserialize)]
pub struct PageQuery {
    #[serde(default)]
    live: bool,
    before: Option<Id>,
}

pub async fn show(
    State(console): State<Console>,
    Extension(engine): Extension<Arc<Engine>>,
    operator: Operator,
    Query(wanted): Query<PageQuery>,
) -> Page {
    let (live, view) = (wanted.live, |live: bool| format!("/console?live={live}"));
    let first = wanted.before.as_ref().map(|_| view(live));
    let behind = console.catch_up().await?;
    let Overview { alerts, calls, roles, mut runs } =
        console.overview(FEW, RUNS + 1, live, wanted.before.map(String::from)).await?;
    let participants = Participants(&roles);
    let next = page::cut(&mut runs, RUNS).map(|last| format!("{}&before={}", view(live), last.id));
    let is_unused = runs.is_empty() && !live && first.is_none();
    let all = |number: usize, href: &str| {
        html! { @if number > FEW { a href=(href) { "See all " (count(number, MAX_COUNT)) } } }
    };
    let content = html! {
        h1.unseen { "Overview" }
        @if is_unused { (connecting::guide(&engine, operator.origin())) }
        section #waiting {
            div.heading {
                h2 { "Waiting for approval" } (all(operator.waiting(), "/console/approvals"))
            }
            @if calls.is_empty() { p.empty { "Nothing is waiting for approval." } }
            @else { ol.lines.card { @for call in &calls { (waiting(&participants, call)) } } }
        }
        section #open-alerts {
            div.heading { h2 { "Open alerts" } (all(operator.open_alerts(), "/console/alerts")) }
            @for view in &alerts { (alerts::card(view, &operator, false)) }
            @if alerts.is_empty() { p.empty { "No open alerts." } }
        }
        section #runs {
            div.heading {
                h2 { "Runs" }
                @if !is_unused {
                    form.quick role="search" method="get" action="/console/runs" {
                        input #by-q type="search" name="q" dir="auto"
                            placeholder="Words of a request" aria-label="Words of a request";
                        button { "Search" }
                    }
                }
                nav.switch aria-label="Which runs" {
                    a href=(view(false)) aria-current=[(!live).then_some("true")] { "Recent" }
                    a href=(view(true)) aria-current=[live.then_some("true")] { "Live" }
                }
            }
            (search::notice(behind))
            @if runs.is_empty() { p.empty { "No runs." } }
            @else { (run_search::table(&runs, behind)) }
            (page::pager(first, next))
        }
    };
    page::framed(&operator, Tab::Overview, "Overview", content)
}

fn waiting(participants: &Participants, Record { event, time, .. }: &Record) -> Markup {
    let details = &event.details;
    let question = path("approvals", approval(details).unwrap_or_default());
    html! {
        li.line id=(event.id) {
            (clock(time))
            span { (pill("warn", "waiting")) }
            div {
                a href=(question) { (participants.sentence(event)) }
                (words::observed(event))
                @let reason = details.reason().unwrap_or_default();
                p.why.sentence[is_capitalised(reason)] { (prose(reason)) }
            }
        }
    }
}
