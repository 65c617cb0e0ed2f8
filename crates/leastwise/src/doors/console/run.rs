//! One run: its alerts, its counts, its agents and its timeline.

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
use super::words::{moment, path, pill};
use super::{alerts, graph, page, revoke, roster, search, text, words};

const LINES: usize = 50;
const MAX_ALERTS: usize = 3;
const MAX_AGENTS: usize = 60;
/// A longer table of agents starts folded, so that the timeline stays near.
const MAX_UNFOLDED: u64 = 12;
const MAX_DRAWN_RECORDS: usize = 1000;

#[derive(Deserialize)]
pub struct PageQuery {
    before: Option<i64>,
    /// The table of agents starts after this one.
    after: Option<Id>,
}

pub async fn show(
    State(console): State<Console>,
    operator: Operator,
    Id(id): Id,
    Query(PageQuery { before, after }): Query<PageQuery>,
) -> Page {
    // One more of each than is shown, to tell whether there are more.
    let limits = RunLimits {
        alerts: MAX_ALERTS + 1,
        members: MAX_AGENTS + 1,
        newest: MAX_DRAWN_RECORDS + 1,
        lines: LINES + 1,
    };
    let behind = console.catch_up().await?;
    let run = console.run(id, before.unwrap_or(i64::MAX), limits).await?;
    let mut run = run.ok_or_else(|| Failure::missing("run"))?;
    let (id, now) = (&run.first.run, ids::now());
    let (here, status) = (path("runs", id), run.first.status_at(now));
    let is_later = after.as_ref().is_some_and(|Id(after)| !after.is_empty());
    let mut later = match after {
        Some(Id(after)) => Some(console.members(id.clone(), after, MAX_AGENTS + 1).await?),
        None => None,
    };
    let title = run
        .opening
        .as_ref()
        .map_or("An archived request".into(), |record| words::request(&record.event, 160));
    let next = page::cut(&mut run.lines, LINES).map(|(n, _)| format!("{here}?before={n}#timeline"));
    let more_alerts = page::cut(&mut run.alerts, MAX_ALERTS).is_some();
    let more_agents = page::cut(&mut run.members, MAX_AGENTS).is_some();
    let more_listed = later.as_mut().map_or(more_agents, |it| page::cut(it, MAX_AGENTS).is_some());
    let listed = later.as_ref().unwrap_or(&run.members);
    let more_records = page::cut(&mut run.newest, MAX_DRAWN_RECORDS).is_some();
    let events = parse_records(&run.newest).rev().map(|(_, record)| record.event);
    let participants = Participants(&run.roles);
    let content = html! {
        div.heading {
            div {
                h1 { bdi { (title) } }
                p.meta {
                    (words::status(status))
                    span.id { (id) }
                    @if let Some(Record { event, time, .. }) = &run.opening {
                        (moment(time))
                        (words::observed(event))
                        (terms(&event.details))
                        @if title.ends_with('…') {
                            a href=(path("records", id)) { "The whole request" }
                        }
                    }
                }
            }
            @if status == Status::Active { (revoke::button(id, "run")) }
        }
        (search::notice(behind))
        (search::tiles(&run.counts, ("run", id), behind))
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
                    "The table has all."
                }
            }
            @if more_records && run.members.len() > 1 {
                p.cut {
                    "The graph is cut: it draws the messages of the last " (MAX_DRAWN_RECORDS)
                    " records. The timeline has all."
                }
            }
            details #roster open[later.is_some() || run.agents <= MAX_UNFOLDED] {
                summary { "Table of " (search::total(run.agents, false, "agent")) }
                (roster::table(listed, behind, now))
                @if is_later || more_listed {
                    nav.pager aria-label="Pages of agents" {
                        @if is_later { a href={ (here) "?after=#roster" } { "First agents" } }
                        @if let Some(last) = listed.last().filter(|_| more_listed) {
                            a href={ (here) "?after=" (last.row.id) "#roster" } { "More agents" }
                        }
                    }
                }
            }
        }
        section #timeline {
            div.heading {
                h2 { "Timeline" }
                span.muted {
                    "Newest first, in UTC. "
                    a href=(search::href("records", &[("run", id)])) { "Search it" }
                }
            }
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
            @if let Some(user) = &run.user {
                a href=(search::href("runs", &[("user", user)])) { "For " (text::name(user, 40)) }
            }
            @for (name, value) in run.params.as_object().into_iter().flatten() {
                code { (text::name(&format!("{name} = {value}"), 80)) }
            }
        }
    }
}
