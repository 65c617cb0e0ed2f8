//! Alerts with their evidence, and acknowledging one.

use axum::extract::State;
use axum::response::Redirect;
use leastwise_core::record::Verdict;
use leastwise_core::text::printable;
use leastwise_engine::console::{AlertView, Console};
use leastwise_engine::monitor::alerts::Filter;
use maud::{Markup, html};
use serde::Deserialize;

use super::page;
use super::page::{Failure, Page, Tab};
use super::participants::Participants;
use super::request::{Id, Query};
use super::session::{Operator, PostedForm};
use super::words::{moment, path, pill, prose, run_link};

const PAGE: usize = 20;

/// What happened, who caused it, and whether it was stopped.
pub fn card(view: &AlertView, operator: &Operator, with_evidence: bool) -> Markup {
    let AlertView { alert, evidence, roles } = view;
    let participants = Participants(roles);
    let first = evidence.first().map(|record| &record.event);
    // A person may have let it through since, so it is not called stopped.
    let was_held =
        evidence.iter().any(|record| record.event.details.verdict() == Some(Verdict::Ask));
    let tone = if alert.acknowledged { "plain" } else { "bad" };
    let button = html! { button { "Acknowledge" } };
    html! {
        article.card.case.(tone) id=(alert.id) {
            header {
                h3.sentence { (alert.kind.name().replace('_', " ")) }
                @if !alert.stopped { (pill("alarm", "not stopped")) }
                @else if was_held { (pill("warn", "held for approval")) }
                @else { (pill("good", "stopped")) }
                @if alert.revoked { (pill("bad", "revoked by policy")) }
                @if alert.count > 1 { (pill("plain", &format!("{} times", alert.count))) }
                @if let Some(chain) = first.and_then(|event| participants.chain(event)) { (chain) }
                @else if let Some(agent) = &alert.agent {
                    span.chain { a href=(path("records", agent)) { (participants.name(agent)) } }
                }
                @if alert.acknowledged { span.end { (pill("plain", "acknowledged")) } }
                @else { div.end { (operator.form(&path("alerts", &alert.id), button)) } }
            }
            p { (prose(&alert.summary)) }
            @if !alert.novel.is_empty() && !alert.acknowledged {
                p.muted {
                    "Acknowledging it teaches the role:"
                    @for feature in alert.novel.keys() { " " code { (printable(feature)) } }
                }
            }
            @if with_evidence {
                ol.lines aria-label="Evidence" {
                    @for record in evidence { (participants.line(record)) }
                }
            }
            footer {
                @if let Some(event) = first { a href=(path("records", &event.id)) { "Trace it" } }
                @if let Some(run) = &alert.run { (run_link(run)) }
                (moment(&alert.last))
                @if with_evidence && alert.count > evidence.len() as u64 {
                    span { (evidence.len()) " of " (alert.count) " records are shown" }
                }
            }
        }
    }
}

#[derive(Deserialize)]
pub struct PageQuery {
    #[serde(default)]
    all: bool,
    run: Option<Id>,
    before: Option<Id>,
}

pub async fn list(
    State(console): State<Console>,
    operator: Operator,
    Query(PageQuery { all, run, before }): Query<PageQuery>,
) -> Page {
    let of_run = run.as_ref().map(|Id(run)| format!("&run={run}")).unwrap_or_default();
    let view = |all: bool| format!("/console/alerts?all={all}{of_run}");
    let first = before.as_ref().map(|_| view(all));
    let filter = Filter { run: run.map(String::from), all, before: before.map(String::from) };
    let mut alerts = console.alerts(filter, PAGE + 1).await?;
    let next =
        page::cut(&mut alerts, PAGE).map(|last| format!("{}&before={}", view(all), last.alert.id));
    let content = html! {
        div.heading {
            h1 { "Alerts" @if !of_run.is_empty() { " of one run" } }
            nav.switch aria-label="Which alerts" {
                a href=(view(false)) aria-current=[(!all).then_some("true")] { "Open" }
                a href=(view(true)) aria-current=[all.then_some("true")] { "All" }
            }
        }
        @for view in &alerts { (card(view, &operator, true)) }
        @if alerts.is_empty() { p.empty { "No alerts." } }
        (page::pager(first, next))
    };
    page::framed(&operator, Tab::Alerts, "Alerts", content)
}

pub async fn acknowledge(
    State(console): State<Console>,
    Id(id): Id,
    posted: PostedForm,
) -> Result<Redirect, Failure> {
    console.acknowledge(&id, posted.operator.approver()).await?;
    Ok(Redirect::to(&posted.page("/console/alerts")))
}
