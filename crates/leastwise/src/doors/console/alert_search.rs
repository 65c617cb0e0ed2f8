//! The list of alerts, with its filters and totals.

use axum::extract::State;
use leastwise_core::refusal::Refusal;
use leastwise_core::text::shorten;
use leastwise_engine::console::{Console, FoundAlerts};
use leastwise_engine::monitor::alerts::{Filter, Group, Kind};
use maud::{Markup, html};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::alerts::{card, kind_name};
use super::page::{self, Page, Tab};
use super::request::{Id, Query};
use super::search;
use super::session::Operator;

const PAGE: usize = 20;
const MAX_TOTAL: usize = 1000;

/// A form sends its empty fields too.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PageQuery {
    kind: String,
    run: String,
    outcome: String,
    all: bool,
    /// The last alert of the page before, and its outcome.
    before: Option<Id>,
    from: Option<Group>,
}

pub async fn list(
    State(console): State<Console>,
    operator: Operator,
    Query(wanted): Query<PageQuery>,
) -> Page {
    let run = Some(shorten(wanted.run.trim(), 100)).filter(|run| !run.is_empty());
    let (kind, outcome) = (chosen(&wanted.kind)?, chosen(&wanted.outcome)?);
    let filter = Filter { run, kind, outcome, all: wanted.all, before: None };
    let first = wanted.before.as_ref().map(|_| link(&filter));
    // What can't be an id is the id of no run.
    let run = filter.run.clone().map(|run| Id::try_from(run).map(String::from).unwrap_or_default());
    // The end of an id is looked up in the search index.
    let is_short = run.as_ref().is_some_and(|run| !run.starts_with("run_"));
    let behind = if is_short { console.catch_up().await? } else { None };
    let asked = Filter { run, before: wanted.before.map(String::from), ..filter.clone() };
    let FoundAlerts { page: mut alerts, totals } =
        console.alerts(asked, wanted.from, PAGE + 1, MAX_TOTAL + 1).await?;
    let next = page::cut(&mut alerts, PAGE).map(|last| {
        let group = Group::of(last.alert.outcome).name();
        format!("{}&from={group}&before={}", link(&filter), last.alert.id)
    });
    let is_narrowed = filter.run.is_some() || kind.is_some() || outcome.is_some();
    let content = html! {
        div.heading {
            h1 { "Alerts" }
            nav.switch aria-label="Which alerts" {
                @for (all, name) in [(false, "Open"), (true, "All")] {
                    a href=(link(&Filter { all, ..filter.clone() }))
                        aria-current=[(all == filter.all).then_some("true")] { (name) }
                }
            }
        }
        (form(&filter, is_narrowed))
        (search::notice(behind))
        (outcomes(&filter, &totals))
        @for view in &alerts { (card(view, &operator, true)) }
        @if alerts.is_empty() {
            p.empty {
                @if first.is_some() { "No more alerts." }
                @else if is_narrowed { "No alerts match these filters." }
                @else if filter.all { "No alerts have been raised." }
                @else { "No open alerts. One is raised when an agent oversteps, or is misled." }
            }
        }
        (page::pager(first, next))
    };
    page::framed(&operator, Tab::Alerts, "Alerts", content)
}

fn chosen<T: DeserializeOwned>(word: &str) -> Result<Option<T>, Refusal> {
    let given = Some(word).filter(|word| !word.is_empty());
    given.map(|word| serde_json::from_value(word.into()).map_err(Refusal::malformed)).transpose()
}

fn link(Filter { run, kind, outcome, all, .. }: &Filter) -> String {
    let pairs = [
        ("all", Some(if *all { "true" } else { "false" })),
        ("kind", kind.map(Kind::name)),
        ("run", run.as_deref()),
        ("outcome", outcome.map(Group::name)),
    ];
    search::href("alerts", &pairs)
}

fn form(filter: &Filter, is_narrowed: bool) -> Markup {
    let kinds = Kind::ALL.map(|kind| (kind.name(), kind_name(kind)));
    let kinds = Vec::from_iter([("", "Any")].into_iter().chain(kinds));
    let fields = html! {
        (search::choice("Kind", "kind", filter.kind.map(Kind::name), &kinds))
        (search::field("Run", "run", filter.run.as_deref(), "Its id"))
        @if filter.all { input type="hidden" name="all" value="true"; }
        @if let Some(outcome) = filter.outcome {
            input type="hidden" name="outcome" value=(outcome.name());
        }
    };
    search::form("alerts", is_narrowed, fields)
}

/// Each outcome's total, as a link to its alerts.
fn outcomes(filter: &Filter, totals: &[(Group, usize)]) -> Markup {
    let all = totals.iter().map(|(_, total)| total).sum();
    let each = totals.iter().map(|(group, total)| (Some(*group), *total));
    html! {
        nav #outcomes aria-label="Outcome" {
            @for (outcome, total) in [(None, all)].into_iter().chain(each) {
                @let (tone, name) = match outcome {
                    None => ("plain", "Any outcome"),
                    Some(Group::NotStopped) => ("bad", "Not stopped"),
                    Some(Group::Approved) => ("info", "Approved"),
                    Some(Group::Held) => ("warn", "Held for approval"),
                    Some(Group::Stopped) => ("good", "Stopped"),
                };
                a.(if total > 0 { tone } else { "plain" })
                    href=(link(&Filter { outcome, ..filter.clone() }))
                    aria-current=[(outcome == filter.outcome).then_some("true")] {
                    b { (search::number(total.min(MAX_TOTAL) as u64, total > MAX_TOTAL)) }
                    " " (name)
                }
            }
        }
    }
}
