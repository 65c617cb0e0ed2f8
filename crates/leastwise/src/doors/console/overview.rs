//! The first page: open alerts, waiting calls and runs.

use axum::extract::State;
use leastwise_core::Time;
use leastwise_core::record::Record;
use leastwise_engine::monitor::alerts;
use leastwise_engine::monitor::alerts::Alert;
use leastwise_engine::store::{Mode, Status, Store, Tx};
use leastwise_engine::{ids, store};
use maud::{Markup, html};
use serde::Deserialize;

use super::alerts::Case;
use super::page::{Page, Tab};
use super::participants::{Cast, approval};
use super::request::{Id, Query};
use super::session::{MANY, Operator};
use super::words::{brief, clock, count, moment, path, pill, prose, tail};
use super::{approvals, page, words};

const RUNS: usize = 25;
/// Of alerts, and of approvals. The rest are on their own pages.
const FEW: usize = 4;

#[derive(Deserialize)]
pub struct Wanted {
    #[serde(default)]
    live: bool,
    before: Option<Id>,
}

struct Summary {
    id: String,
    /// Unless it was archived.
    opening: Option<Record>,
    status: Status,
    agents: usize,
    alerts: Vec<Alert>,
}

pub async fn show(
    State(store): State<Store>,
    operator: Operator,
    Query(wanted): Query<Wanted>,
) -> Page {
    let (live, view) = (wanted.live, |live: bool| format!("/console?live={live}"));
    let first = wanted.before.as_ref().map(|_| view(live));
    let work = move |tx: &mut Tx| {
        let cases = Case::gather(tx, alerts::read(tx, None, false, None, FEW)?)?;
        let waiting = tx.waiting_ids(ids::now(), "", FEW)?;
        let calls = waiting.iter().filter_map(|id| approvals::call_of(tx, id).transpose());
        let calls = calls.collect::<store::Result<Vec<_>>>()?;
        Ok((cases, Cast::of(tx, &calls)?, calls, summaries(tx, &wanted)?))
    };
    let (cases, cast, calls, mut runs) = store.run(Mode::Read, work).await?;
    let next = page::cut(&mut runs, RUNS).map(|last| format!("{}&before={}", view(live), last.id));
    let all = |number: usize, href: &str| html! { @if number > FEW { a href=(href) { "See all " (count(number, MANY)) } } };
    let content = html! {
        h1.unseen { "Overview" }
        section #open-alerts {
            div.heading { h2 { "Open alerts" } (all(operator.open_alerts, "/console/alerts")) }
            @for case in &cases { (case.card(&operator, false)) }
            @if cases.is_empty() { p.empty { "No open alerts." } }
        }
        section #waiting {
            div.heading { h2 { "Waiting for approval" } (all(operator.waiting, "/console/approvals")) }
            @if calls.is_empty() { p.empty { "Nothing is waiting for approval." } }
            @else { ol.lines.card { @for call in &calls { (waiting(&cast, call)) } } }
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

fn summaries(tx: &Tx, wanted: &Wanted) -> store::Result<Vec<Summary>> {
    let (now, before) = (ids::now(), wanted.before.as_ref().map_or(ids::AFTER_ALL, |id| &id.0));
    let runs = if wanted.live {
        let expires = tx.first_agents(before)?.pop().map_or(Time::MAX, |first| first.expires);
        tx.live_runs(now, (expires, before), RUNS + 1)?
    } else {
        tx.recent_runs(before, RUNS + 1)?
    };
    let summarise = |id: String| {
        Ok(Summary {
            opening: tx.record(&id)?,
            status: tx.first_agents(&id)?.pop().map_or(Status::Ended, |first| first.status_at(now)),
            agents: tx.agent_ids(&id, MANY)?.len(),
            alerts: alerts::read(tx, Some(&id), false, None, FEW)?,
            id,
        })
    };
    runs.into_iter().map(summarise).collect()
}

fn waiting(cast: &Cast, Record { event, time, .. }: &Record) -> Markup {
    let details = &event.details();
    let question = path("approvals", approval(details).unwrap_or_default());
    html! {
        li.line id=(event.id) {
            (clock(time))
            span { (pill("warn", "waiting")) }
            div {
                a href=(question) { (cast.sentence(event)) }
                p.why.sentence { (prose(details.reason().unwrap_or_default())) }
            }
        }
    }
}

fn table(runs: &[Summary]) -> Markup {
    html! {
        div.card.scroll {
            table {
                thead { tr { @for name in ["Status", "Request", "Role", "Agents", "Open alerts", "Started"] { th scope="col" { (name) } } } }
                tbody {
                    @for run in runs {
                        @let opening = run.opening.as_ref();
                        tr id=(run.id) {
                            td { (words::status(run.status)) }
                            td.wide {
                                a href=(path("runs", &run.id)) { (opening.map_or("Archived".into(), |record| words::request(&record.event, 100))) }
                                " " span.id { (tail(&run.id)) }
                            }
                            td {
                                @if let Some(Record { event, .. }) = opening {
                                    (brief(event.details().role().unwrap_or_default(), 64))
                                }
                            }
                            td { (count(run.agents, MANY)) }
                            td { @for alert in &run.alerts { (pill(if alert.stopped { "bad" } else { "alarm" }, alert.kind.name())) " " } }
                            td.muted { @if let Some(record) = opening { (moment(&record.time)) } }
                        }
                    }
                }
            }
        }
    }
}
