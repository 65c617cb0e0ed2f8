//! Searching the records of all runs.

use axum::extract::State;
use leastwise_core::record::{Record, Verdict};
use leastwise_core::refusal::Refusal;
use leastwise_engine::console::{Behind, Console, FoundRecords, RecordFilter};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::page::{self, Page, Tab};
use super::participants::Participants;
use super::request::Query;
use super::search::{self, choice, field, filled, href, number};
use super::session::Operator;
use super::words::{self, run_link};

pub const LINES: usize = 50;
const DECISIONS: [(&str, &str); 5] = [
    ("", "Any"),
    ("deny", "Denied"),
    ("ask", "Asked for approval"),
    ("allow", "Allowed"),
    ("observed", "Would have been stopped"),
];
const KINDS: [(&str, &str); 2] = [("", "All records"), ("call", "Calls only")];

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct PageQuery {
    #[serde(deserialize_with = "filled")]
    run: Option<String>,
    #[serde(deserialize_with = "filled")]
    agent: Option<String>,
    #[serde(deserialize_with = "filled")]
    tool: Option<String>,
    #[serde(deserialize_with = "filled")]
    decision: Option<String>,
    #[serde(deserialize_with = "filled")]
    kind: Option<String>,
    before: Option<i64>,
}

impl PageQuery {
    fn filter(&self) -> Result<RecordFilter, Refusal> {
        let verdict = match self.decision.as_deref() {
            None => None,
            Some("deny") => Some(Verdict::Deny),
            Some("ask") => Some(Verdict::Ask),
            Some("allow" | "observed") => Some(Verdict::Allow),
            Some(_) => {
                return Err(Refusal::malformed("a decision is allow, ask, deny or observed"));
            }
        };
        if self.kind.as_ref().is_some_and(|kind| kind != "call") {
            return Err(Refusal::malformed("the only kind to search by is call"));
        }
        Ok(RecordFilter {
            run: self.run.clone(),
            agent: self.agent.clone(),
            tool: self.tool.clone(),
            verdict,
            only_waived: self.decision.as_deref() == Some("observed"),
            only_calls: self.kind.is_some(),
        })
    }
}

pub async fn show(
    State(console): State<Console>,
    operator: Operator,
    Query(wanted): Query<PageQuery>,
) -> Page {
    let (filter, behind) = (wanted.filter()?, console.catch_up().await?);
    let found = console.find_records(filter, wanted.before.unwrap_or(i64::MAX), LINES).await?;
    let from = |before| href("records", &PageQuery { before, ..wanted.clone() });
    let is_filtered = wanted != PageQuery { before: wanted.before, ..PageQuery::default() };
    let fields = html! {
        (field("Run", "run", wanted.run.as_deref(), "Id, or its last 5"))
        (field("Agent", "agent", wanted.agent.as_deref(), "Id, or its last 5"))
        (field("Tool", "tool", wanted.tool.as_deref(), "server.tool"))
        (choice("Decision", "decision", wanted.decision.as_deref(), &DECISIONS))
        (choice("Kind", "kind", wanted.kind.as_deref(), &KINDS))
    };
    let content = html! {
        div.heading { h1 { "Records" } }
        (search::form("records", is_filtered, fields))
        (search::notice(behind))
        section #found {
            div.heading {
                h2 #total { (search::total(found.total, behind.is_some(), "record")) }
                (place(&found, behind))
            }
            @if !found.records.is_empty() { (lines(&found, true)) }
            @else if behind.is_some() { p.empty { "No match has been found yet." } }
            @else if found.total > 0 { p.empty { "There are no older ones." } }
            @else if is_filtered { p.empty { "No record matches. A tool needs its whole name." } }
            @else { p.empty { "Nothing is recorded yet." } }
            (page::pager(wanted.before.map(|_| from(None)), found.next.map(|n| from(Some(n)))))
        }
    };
    page::framed(&operator, Tab::Records, "Records", content)
}

/// Which of them this page has.
pub fn place(found: &FoundRecords, behind: Option<Behind>) -> Markup {
    let (shown, skipped) = (found.records.len() as u64, found.skipped);
    html! {
        @if shown > 0 {
            span.muted {
                @if shown < found.total && behind.is_none() {
                    (number(skipped + 1, false)) " to " (number(skipped + shown, false)) ". "
                }
                "Newest first, in UTC"
            }
        }
    }
}

/// A line has only the time of day, so neighbours of one day and run stand under a heading.
pub fn lines(found: &FoundRecords, names_runs: bool) -> Markup {
    let participants = Participants(&found.roles);
    let together = |a: &Record, b: &Record| (day(a), &a.event.run) == (day(b), &b.event.run);
    html! {
        ol.lines.card {
            @for group in found.records.chunk_by(together) {
                @if let Some(first) = group.first() {
                    li.group {
                        time { (day(first)) }
                        @match first.event.run.as_ref().filter(|_| names_runs) {
                            Some(run) => {
                                (run_link(run))
                                @if let Some(opening) = found.openings.get(run) {
                                    bdi { (words::request(&opening.event, 120)) }
                                }
                            },
                            None => @if names_runs { span { "Outside any run" } },
                        }
                    }
                }
                @for record in group { (participants.line(record)) }
            }
        }
    }
}

fn day(record: &Record) -> &str {
    record.time.get(..10).unwrap_or_default()
}
