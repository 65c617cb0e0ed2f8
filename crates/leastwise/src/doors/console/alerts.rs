//! Alerts with their evidence, and acknowledging one.

use axum::extract::State;
use axum::response::Redirect;
use leastwise_core::record::{Record, Verdict};
use leastwise_core::text::printable;
use leastwise_engine::base::channel;
use leastwise_engine::monitor::alerts;
use leastwise_engine::monitor::alerts::Alert;
use leastwise_engine::store;
use leastwise_engine::store::{Mode, Store, Tx};
use maud::{Markup, html};
use serde::Deserialize;

use super::page;
use super::page::{Failure, Page, Tab};
use super::participants::Cast;
use super::request::{Id, Query};
use super::session::{Operator, Posted};
use super::words::{moment, path, pill, prose, tail};

const PAGE: usize = 20;

/// An alert, and those of its records that are not archived.
pub struct Case {
    alert: Alert,
    evidence: Vec<Record>,
    cast: Cast,
}

impl Case {
    pub fn gather(tx: &Tx, alerts: Vec<Alert>) -> store::Result<Vec<Self>> {
        let gather = |alert: Alert| {
            let records = alert.evidence.iter().filter_map(|id| tx.record(id).transpose());
            let evidence = records.collect::<store::Result<Vec<_>>>()?;
            Ok(Self { cast: Cast::of(tx, &evidence)?, alert, evidence })
        };
        alerts.into_iter().map(gather).collect()
    }

    /// What happened, who caused it, and whether it was stopped.
    pub fn card(&self, operator: &Operator, with_evidence: bool) -> Markup {
        let Self { alert, evidence, cast } = self;
        let first = evidence.first().map(|record| &record.event);
        // A person may have let it through since, so it is not called stopped.
        let was_held =
            evidence.iter().any(|record| record.event.details().verdict() == Some(Verdict::Ask));
        let tone = if alert.acknowledged { "plain" } else { "bad" };
        html! {
            article.card.case.(tone) id=(alert.id) {
                header {
                    h3.sentence { (alert.kind.name().replace('_', " ")) }
                    @if !alert.stopped { (pill("alarm", "not stopped")) }
                    @else if was_held { (pill("warn", "held for approval")) }
                    @else { (pill("good", "stopped")) }
                    @if alert.revoked { (pill("bad", "revoked by policy")) }
                    @if alert.count > 1 { (pill("plain", &format!("{} times", alert.count))) }
                    @if let Some(chain) = first.and_then(|event| cast.chain(event)) { (chain) }
                    @else if let Some(agent) = &alert.agent { span.chain { a href=(path("records", agent)) { (cast.name(agent)) } } }
                    @if alert.acknowledged { span.end { (pill("plain", "acknowledged")) } }
                    @else { div.end { (operator.form(&path("alerts", &alert.id), html! { button { "Acknowledge" } })) } }
                }
                p { (prose(&alert.summary)) }
                @if !alert.novel.is_empty() && !alert.acknowledged {
                    p.muted { "Acknowledging it teaches the role:" @for feature in alert.novel.keys() { " " code { (printable(feature)) } } }
                }
                @if with_evidence { ol.lines aria-label="Evidence" { @for record in evidence { (cast.line(record)) } } }
                footer {
                    @if let Some(event) = first { a href=(path("records", &event.id)) { "Trace it" } }
                    @if let Some(run) = &alert.run { a href=(path("runs", run)) { "Run " span.id { (tail(run)) } } }
                    (moment(&alert.last))
                    @if with_evidence && alert.count > evidence.len() as u64 { span { (evidence.len()) " of " (alert.count) " records are shown" } }
                }
            }
        }
    }
}

#[derive(Deserialize)]
pub struct Wanted {
    #[serde(default)]
    all: bool,
    run: Option<Id>,
    before: Option<Id>,
}

pub async fn list(
    State(store): State<Store>,
    operator: Operator,
    Query(Wanted { all, run, before }): Query<Wanted>,
) -> Page {
    let of_run = run.as_ref().map(|Id(run)| format!("&run={run}")).unwrap_or_default();
    let view = |all: bool| format!("/console/alerts?all={all}{of_run}");
    let first = before.as_ref().map(|_| view(all));
    let work = move |tx: &mut Tx| {
        let before = before.as_ref().map(|id| id.0.as_str());
        Case::gather(
            tx,
            alerts::read(tx, run.as_ref().map(|id| id.0.as_str()), all, before, PAGE + 1)?,
        )
    };
    let mut cases = store.run(Mode::Read, work).await?;
    let next =
        page::cut(&mut cases, PAGE).map(|last| format!("{}&before={}", view(all), last.alert.id));
    let content = html! {
        div.heading {
            h1 { "Alerts" @if !of_run.is_empty() { " of one run" } }
            nav.switch aria-label="Which alerts" {
                a href=(view(false)) aria-current=[(!all).then_some("true")] { "Open" }
                a href=(view(true)) aria-current=[all.then_some("true")] { "All" }
            }
        }
        @for case in &cases { (case.card(&operator, true)) }
        @if cases.is_empty() { p.empty { "No alerts." } }
        (page::pager(first, next))
    };
    page::framed(&operator, Tab::Alerts, "Alerts", content)
}

pub async fn acknowledge(
    State(store): State<Store>,
    Id(id): Id,
    _: Posted,
) -> Result<Redirect, Failure> {
    alerts::acknowledge(&store, &id, channel::CONSOLE).await?;
    Ok(Redirect::to("/console/alerts"))
}
