//! One run: its alerts, its graph and its timeline. And revoking it, or one of its agents.

use axum::extract::State;
use axum::response::Redirect;
use leastwise_core::record::{Details, Record};
use leastwise_engine::base::channel;
use leastwise_engine::monitor::alerts;
use leastwise_engine::store::{AgentRow, Mode, Status, Store, Tx};
use leastwise_engine::{ids, store};
use maud::{Markup, html};
use serde::Deserialize;

use super::alerts::Case;
use super::graph::Member;
use super::page::{Failure, Page, Tab};
use super::participants::Cast;
use super::request::{Id, Query};
use super::session::{Operator, Posted};
use super::words::{brief, moment, path, pill};
use super::{graph, page, words};

const LINES: usize = 50;
const MAX_ALERTS: usize = 3;
const MAX_AGENTS: usize = 40;
const MAX_DRAWN_RECORDS: usize = 1000;

#[derive(Deserialize)]
pub struct Wanted {
    before: Option<i64>,
}

struct Run {
    first: AgentRow,
    opening: Option<Record>,
    cases: Vec<Case>,
    members: Vec<Member>,
    /// The newest, still as text: parsing them would hold up the store.
    drawn: Vec<(i64, String)>,
    lines: Vec<(i64, Record)>,
    cast: Cast,
}

fn read(tx: &Tx, id: &str, before: i64) -> store::Result<Option<Run>> {
    let Some(first) = tx.first_agents(id)?.pop() else { return Ok(None) };
    let mut members = Vec::new();
    for agent in tx.agent_ids(id, MAX_AGENTS + 1)? {
        let spawn = tx.record(&agent)?.map(|record| record.event);
        members.extend(tx.agent(&agent)?.map(|row| Member { row, spawn }));
    }
    let lines: Vec<_> = parse(&tx.records_before(id, before, LINES + 1)?).collect();
    Ok(Some(Run {
        first,
        opening: tx.record(id)?,
        cases: Case::gather(tx, alerts::read(tx, Some(id), false, None, MAX_ALERTS + 1)?)?,
        members,
        drawn: tx.records_before(id, i64::MAX, MAX_DRAWN_RECORDS + 1)?,
        cast: Cast::of(tx, lines.iter().map(|(_, record)| record))?,
        lines,
    }))
}

fn parse(rows: &[(i64, String)]) -> impl DoubleEndedIterator<Item = (i64, Record)> {
    rows.iter().filter_map(|(n, body)| Some((*n, serde_json::from_str(body).ok()?)))
}

pub async fn show(
    State(store): State<Store>,
    operator: Operator,
    Id(id): Id,
    Query(Wanted { before }): Query<Wanted>,
) -> Page {
    let run = store.run(Mode::Read, move |tx| read(tx, &id, before.unwrap_or(i64::MAX))).await?;
    let mut run = run.ok_or_else(|| Failure::missing("run"))?;
    let (id, now) = (&run.first.run, ids::now());
    let (here, status) = (path("runs", id), run.first.status_at(now));
    let title = run
        .opening
        .as_ref()
        .map_or("An archived request".into(), |record| words::request(&record.event, 160));
    let next = page::cut(&mut run.lines, LINES).map(|(n, _)| format!("{here}?before={n}#timeline"));
    let more_alerts = page::cut(&mut run.cases, MAX_ALERTS).is_some();
    let more_agents = page::cut(&mut run.members, MAX_AGENTS).is_some();
    let more_records = page::cut(&mut run.drawn, MAX_DRAWN_RECORDS).is_some();
    let events = parse(&run.drawn).rev().map(|(_, record)| record.event);
    let content = html! {
        div.heading {
            div {
                h1 { (title) }
                p.meta {
                    (words::status(status))
                    span.id { (id) }
                    @if let Some(Record { event, time, .. }) = &run.opening {
                        (moment(time))
                        (terms(&event.details()))
                    }
                }
            }
            @if status == Status::Active { (revoke_button(&operator, id, "run", "Every agent of this run stops, for good.")) }
        }
        section #run-alerts aria-label="Open alerts" {
            @for case in &run.cases { (case.card(&operator, false)) }
            @if more_alerts { p { a href={ "/console/alerts?run=" (id) } { "See all of this run's alerts" } } }
        }
        section #agents {
            div.heading { h2 { "Agents" } (graph::legend()) }
            div.card.scroll { (graph::draw(&run.members, events, now)) }
            @if more_agents { p.cut { "The graph is cut: it shows the first " (MAX_AGENTS) " agents. The timeline has all." } }
            @if more_records { p.cut { "The graph is cut: it counts the last " (MAX_DRAWN_RECORDS) " records. The timeline has all." } }
        }
        section #timeline {
            div.heading { h2 { "Timeline" } span.muted { "Newest first, in UTC" } }
            ol.lines.card { @for (_, record) in &run.lines { (run.cast.line(record)) } }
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

/// It takes two steps, since nothing undoes it.
pub fn revoke_button(operator: &Operator, id: &str, what: &str, warning: &str) -> Markup {
    html! {
        details.confirm {
            summary { "Revoke " (what) }
            div.card {
                p { (warning) }
                (operator.form(&path("revoke", id), html! { button.danger { "Yes, revoke it" } }))
            }
        }
    }
}

pub async fn revoke(
    State(store): State<Store>,
    Id(id): Id,
    _: Posted,
) -> Result<Redirect, Failure> {
    leastwise_engine::agents::revoke_from(&store, &id, channel::CONSOLE).await?;
    let run =
        store.run(Mode::Read, move |tx| Ok(tx.agent(&id)?.map_or(id, |agent| agent.run))).await?;
    Ok(Redirect::to(&path("runs", &run)))
}
