//! Searching runs, and the table that lists them.

use std::sync::LazyLock;

use axum::extract::State;
use leastwise_core::record::{Details, Record};
use leastwise_core::refusal::Refusal;
use leastwise_core::text::fixed_regex;
use leastwise_engine::console::{Behind, Console, MAX_COUNT, RunFilter, RunSummary};
use maud::{Markup, html};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::page::{self, Page, Tab};
use super::request::Query;
use super::search::{self, count_cell, count_cells, field, filled, href};
use super::session::Operator;
use super::text;
use super::words::{self, count, moment, path, pill, tail};

pub const RUNS: usize = 25;

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct PageQuery {
    #[serde(deserialize_with = "filled")]
    q: Option<String>,
    #[serde(deserialize_with = "filled")]
    role: Option<String>,
    #[serde(deserialize_with = "filled")]
    user: Option<String>,
    #[serde(deserialize_with = "filled")]
    since: Option<String>,
    #[serde(deserialize_with = "filled")]
    until: Option<String>,
    before: Option<i64>,
}

impl PageQuery {
    fn filter(&self) -> Result<RunFilter, Refusal> {
        static TIME: LazyLock<Regex> = LazyLock::new(|| {
            fixed_regex(r"^[0-9]{4}(-[0-9]{2}){2}(T[0-9]{2}(:[0-9]{2}){1,2}(\.[0-9]{3})?)?$")
        });
        let Self { q: text, role, user, since, until, .. } = self.clone();
        let [since, until] = [since, until].map(|it| Some(it?.trim_end_matches('Z').to_owned()));
        if since.iter().chain(&until).any(|time| !TIME.is_match(time)) {
            return Err(Refusal::malformed("write a time as 2030-01-31 or 2030-01-31T09:30"));
        }
        Ok(RunFilter { text, role, user, since, until })
    }
}

pub async fn show(
    State(console): State<Console>,
    operator: Operator,
    Query(wanted): Query<PageQuery>,
) -> Page {
    let (filter, behind) = (wanted.filter()?, console.catch_up().await?);
    let found = console.find_runs(filter, wanted.before.unwrap_or(i64::MAX), RUNS).await?;
    let from = |before| href("runs", &PageQuery { before, ..wanted.clone() });
    let is_filtered = wanted != PageQuery { before: wanted.before, ..PageQuery::default() };
    let fields = html! {
        (field("Request", "q", wanted.q.as_deref(), "Whole words that the user wrote"))
        (field("Role", "role", wanted.role.as_deref(), "Any"))
        (field("User", "user", wanted.user.as_deref(), "Any"))
        (time_field("From (UTC)", "since", wanted.since.as_deref(), "T00:00"))
        (time_field("To (UTC)", "until", wanted.until.as_deref(), "T23:59"))
    };
    let is_partial = found.is_partial || behind.is_some();
    let content = html! {
        div.heading { h1 { "Runs" } }
        (search::form("runs", is_filtered, fields))
        (search::notice(behind))
        section #found {
            div.heading {
                h2 #total { (search::total(found.total, is_partial, "run")) }
                @if !found.runs.is_empty() { span.muted { "Newest first" } }
            }
            @if !found.runs.is_empty() { (table(&found.runs, behind)) }
            @if found.runs.len() < RUNS && found.next.is_some() {
                p.cut {
                    "These words are common, so older runs were not searched yet. Go on to the "
                    "next page, or add a rarer word, a role, a user or a time."
                }
            } @else if found.runs.is_empty() {
                p.empty {
                    @if behind.is_some() { "No match has been found yet." }
                    @else if wanted.before.is_some() { "There are no older ones." }
                    @else if is_filtered { "No run matches. Words and names must be whole." }
                    @else { "There are no runs yet. " a href="/console" { "Connect an agent" } }
                }
            }
            (page::pager(wanted.before.map(|_| from(None)), found.next.map(|n| from(Some(n)))))
        }
    };
    page::framed(&operator, Tab::Runs, "Runs", content)
}

/// The browser's field shows nothing of a bare date, so that gets the time that it stands for.
fn time_field(label: &str, name: &str, value: Option<&str>, clock: &str) -> Markup {
    let value = value.map(|time| time.trim_end_matches('Z'));
    let whole = |time: &str| format!("{time}{}", if time.contains('T') { "" } else { clock });
    let has_seconds = value.is_some_and(|time| time.matches(':').count() > 1);
    html! {
        label.moment {
            span { (label) }
            input id={ "by-" (name) } type="datetime-local" name=(name) value=[value.map(whole)]
                step=[has_seconds.then_some("any")];
        }
    }
}

pub fn table(runs: &[RunSummary], behind: Option<Behind>) -> Markup {
    let has_users = runs.iter().any(|run| user(run).is_some());
    html! {
        div.card.scroll {
            table.listing {
                thead {
                    tr {
                        @for name in ["Status", "Request", "Role"] { th scope="col" { (name) } }
                        @if has_users { th scope="col" { "User" } }
                        @for name in ["Agents", "Allowed", "Denied", "Asked"] {
                            th.number scope="col" { (name) }
                        }
                        @for name in ["Open alerts", "Started"] { th scope="col" { (name) } }
                    }
                }
                tbody { @for run in runs { (row(run, has_users, behind)) } }
            }
        }
    }
}

fn user(run: &RunSummary) -> Option<&str> {
    let Details::Run(opening) = &run.opening.as_ref()?.event.details else { return None };
    opening.user.as_deref()
}

fn row(run: &RunSummary, has_users: bool, behind: Option<Behind>) -> Markup {
    let opening = run.opening.as_ref();
    let request = opening.map_or("Archived".into(), |record| words::request(&record.event, 110));
    let role = opening.and_then(|record| record.event.details.role());
    html! {
        tr id=(run.id) {
            td {
                (words::status(run.status))
                @if let Some(record) = opening { (words::observed(&record.event)) }
            }
            td.wide {
                a href=(path("runs", &run.id)) { bdi { (request) } } " " span.id { (tail(&run.id)) }
            }
            td { @if let Some(role) = role { (text::name(role, 28)) } }
            @if has_users { td { @if let Some(user) = user(run) { (text::name(user, 28)) } } }
            (count_cell("Agents", count(run.agents, MAX_COUNT), None))
            (count_cells(&run.counts, ("run", &run.id), behind))
            td.pills {
                @for alert in &run.alerts {
                    (pill(if alert.stopped { "bad" } else { "alarm" }, alert.kind.name())) " "
                }
            }
            td.muted { @if let Some(Record { time, .. }) = opening { (moment(time)) } }
        }
    }
}
