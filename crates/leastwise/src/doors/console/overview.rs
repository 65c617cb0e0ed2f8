//! The first page: open alerts, waiting calls and runs.

use axum::extract::State;
use leastwise_core::record::Record;
use leastwise_engine::console::{Console, MAX_COUNT, Overview, RunSummary};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{Page, Tab};
use super::participants::{Participants, approval};
use super::request::{Id, Query};
use super::session::Operator;
use super::words::{brief, clock, count, moment, path, pill, prose, tail};
use super::{alerts, page, words};

const RUNS: usize = 25;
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
    operator: Operator,
    Query(wanted): Query<PageQuery>,
) -> Page {
    let (live, view) = (wanted.live, |live: bool| format!("/console?live={live}"));
    let first = wanted.before.as_ref().map(|_| view(live));
    let Overview { alerts, calls, roles, mut runs } =
        console.overview(FEW, RUNS + 1, live, wanted.before.map(String::from)).await?;
    let participants = Participants(&roles);
    let next = page::cut(&mut runs, RUNS).map(|last| format!("{}&before={}", view(live), last.id));
    let all = |number: usize, href: &str| {
        html! { @if number > FEW { a href=(href) { "See all " (count(number, MAX_COUNT)) } } }
    };
    let content = html! {
        h1.unseen { "Overview" }
        section #open-alerts {
            div.heading { h2 { "Open alerts" } (all(operator.open_alerts(), "/console/alerts")) }
            @for view in &alerts { (alerts::card(view, &operator, false)) }
            @if alerts.is_empty() { p.empty { "No open alerts." } }
        }
        section #waiting {
            div.heading {
                h2 { "Waiting for approval" } (all(operator.waiting(), "/console/approvals"))
            }
            @if calls.is_empty() { p.empty { "Nothing is waiting for approval." } }
            @else { ol.lines.card { @for call in &calls { (waiting(&participants, call)) } } }
        }
        section #runs {
            div.heading {
                h2 { "Runs" }
                nav.switch aria-label="Which runs" {
                    a href=(view(false)) aria-current=[(!live).then_some("true")] { "Recent" }
                    a href=(view(true)) aria-current=[live.then_some("true")] { "Live" }
                }
            }
            @if runs.is_empty() { p.empty { "No runs." } } @else { (table(&runs)) }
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
                p.why.sentence { (prose(details.reason().unwrap_or_default())) }
            }
        }
    }
}

fn table(runs: &[RunSummary]) -> Markup {
    let columns = ["Status", "Request", "Role", "Agents", "Open alerts", "Started"];
    html! {
        div.card.scroll {
            table {
                thead { tr { @for name in columns { th scope="col" { (name) } } } }
                tbody { @for run in runs { (row(run)) } }
            }
        }
    }
}

fn row(run: &RunSummary) -> Markup {
    let opening = run.opening.as_ref();
    let request = opening.map_or("Archived".into(), |record| words::request(&record.event, 100));
    html! {
        tr id=(run.id) {
            td {
                (words::status(run.status))
                @if let Some(record) = opening { (words::observed(&record.event)) }
            }
            td.wide { a href=(path("runs", &run.id)) { (request) } " " span.id { (tail(&run.id)) } }
            td {
                @if let Some(Record { event, .. }) = opening {
                    (brief(event.details.role().unwrap_or_default(), 64))
                }
            }
            td { (count(run.agents, MAX_COUNT)) }
            td {
                @for alert in &run.alerts {
                    (pill(if alert.stopped { "bad" } else { "alarm" }, alert.kind.name())) " "
                }
            }
            td.muted { @if let Some(record) = opening { (moment(&record.time)) } }
        }
    }
}
