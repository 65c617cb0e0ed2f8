//! One run: its alerts, its graph and its timeline.

use axum::extract::State;
use leastwise_core::record::{Details, Record};
use leastwise_engine::console::{Console, RunLimits, parse_records};
use leastwise_engine::{Status, ids};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{Failure, Page, Tab};
use super::participants::Participants;
use super::request::{Id, Query};
use super::session::Operator;
use super::words::{brief, moment, path, pill};
use super::{alerts, graph, page, revoke, words};

const LINES: usize = 50;
const MAX_ALERTS: usize = 3;
const MAX_AGENTS: usize = 40;
const MAX_DRAWN_RECORDS: usize = 1000;

#[derive(Deserialize)]
pub struct PageQuery {
    before: Option<i64>,
}

pub async fn show(
    State(console): State<Console>,
    operator: Operator,
    Id(id): Id,
    Query(PageQuery { before }): Query<PageQuery>,
) -> Page {
    // One more of each than is shown, to tell whether there are more.
    let limits = RunLimits {
        alerts: MAX_ALERTS + 1,
        members: MAX_AGENTS + 1,
        newest: MAX_DRAWN_RECORDS + 1,
        lines: LINES + 1,
    };
    let run = console.run(id, before.unwrap_or(i64::MAX), limits).await?;
    let mut run = run.ok_or_else(|| Failure::missing("run"))?;
    let (id, now) = (&run.first.run, ids::now());
    let (here, status) = (path("runs", id), run.first.status_at(now));
    let title = run
        .opening
        .as_ref()
        .map_or("An archived request".into(), |record| words::request(&record.event, 160));
    let next = page::cut(&mut run.lines, LINES).map(|(n, _)| format!("{here}?before={n}#timeline"));
    let more_alerts = page::cut(&mut run.alerts, MAX_ALERTS).is_some();
    let more_agents = page::cut(&mut run.members, MAX_AGENTS).is_some();
    let more_records = page::cut(&mut run.newest, MAX_DRAWN_RECORDS).is_some();
    let events = parse_records(&run.newest).rev().map(|(_, record)| record.event);
    let participants = Participants(&run.roles);
    let content = html! {
        div.heading {
            div {
                h1 { (title) }
                p.meta {
                    (words::status(status))
                    span.id { (id) }
                    @if let Some(Record { event, time, .. }) = &run.opening {
                        (moment(time))
                        (words::observed(event))
                        (terms(&event.details))
                    }
                }
            }
            @if status == Status::Active { (revoke::button(id, "run")) }
        }
        section #run-alerts aria-label="Open alerts" {
            @for view in &run.alerts { (alerts::card(view, &operator, false)) }
            @if more_alerts {
                p { a href={ "/console/alerts?run=" (id) } { "See all of this run's alerts" } }
            }
        }
        section #agents {
            div.heading { h2 { "Agents" } (graph::legend()) }
            div.card.scroll { (graph::draw(&run.members, events, now)) }
            @if more_agents {
                p.cut {
                    "The graph is cut: it shows the first " (MAX_AGENTS) " agents. "
                    "The timeline has all."
                }
            }
            @if more_records {
                p.cut {
                    "The graph is cut: it counts the last " (MAX_DRAWN_RECORDS) " records. "
                    "The timeline has all."
                }
            }
        }
        section #timeline {
            div.heading { h2 { "Timeline" } span.muted { "Newest first, in UTC" } }
            ol.lines.card { @for (_, record) in &run.lines { (participants.line(record)) } }
            (page::pager(before.map(|_| here.clone()), next))
        }
    };
    page::framed(&operator, Tab::None, &title, content)
}

/// What the host said of a run as it opened it.
fn terms(opening: &Details) -> Markup {
    html! {
        @if let Details::Run(run) = opening {
            @if run.trusted == Some(false) { (pill("tainted", "untrusted request")) }
            @for (name, value) in run.params.as_object().into_iter().flatten() {
                code { (brief(&format!("{name} = {value}"), 80)) }
            }
        }
    }
}
