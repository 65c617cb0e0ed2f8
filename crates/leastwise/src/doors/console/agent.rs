//! One agent: its calls, and what tainted it, made it private or narrowed it.

use std::slice::from_ref;

use axum::extract::State;
use leastwise_core::record::{Details, Record};
use leastwise_core::text::shorten;
use leastwise_engine::console::{AgentView, Console};
use leastwise_engine::{Status, ids};
use maud::{Markup, html};
use serde::Deserialize;

use super::page::{self, Failure, Page, Tab};
use super::participants::Participants;
use super::record_search::{self, LINES};
use super::request::{Id, Query};
use super::session::Operator;
use super::words::{self, moment, path, run_link, tail};
use super::{revoke, roster, search, text};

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
    let behind = console.catch_up().await?;
    let view = console.agent(id, before.unwrap_or(i64::MAX), LINES).await?;
    let view = view.ok_or_else(|| Failure::missing("agent"))?;
    let AgentView { member, calls, .. } = &view;
    let (row, role) = (&member.row, roster::role(member));
    let (here, status) = (path("agents", &row.id), row.status_at(ids::now()));
    let participants = Participants(&view.roles);
    let next = calls.next.map(|n| format!("{here}?before={n}#calls"));
    let content = html! {
        div.heading {
            div {
                h1 { (text::name(role, 64)) " " span.id { (tail(&row.id)) } }
                p.meta { (words::status(status)) (roster::marks(member)) span.id { (row.id) } }
            }
            @if matches!(status, Status::Active | Status::Ended) {
                (revoke::button(&row.id, "this agent"))
            }
        }
        (search::notice(behind))
        (facts(&view, &participants))
        (search::tiles(&member.counts, ("agent", &row.id), behind))
        @if row.marks.tainted {
            (origin("tainted-by", "What tainted it", &view.tainted_by, &participants))
        }
        @if row.marks.private {
            (origin("private-by", "What made it private", &view.private_by, &participants))
        }
        (narrowing(&view, &participants))
        section #calls {
            div.heading {
                h2 #total { (search::total(calls.total, behind.is_some(), "call")) }
                (record_search::place(calls, behind))
            }
            @if !calls.records.is_empty() { (record_search::lines(calls, false)) }
            @else if calls.total == 0 && behind.is_none() { p.empty { "It has made no call." } }
            (page::pager(before.map(|_| format!("{here}#calls")), next))
        }
    };
    page::framed(&operator, Tab::None, &format!("{role} {}", tail(&row.id)), content)
}

fn link(agent: &str, participants: &Participants) -> Markup {
    html! { a href=(path("agents", agent)) { (participants.name(agent)) } }
}

fn facts(view: &AgentView, participants: &Participants) -> Markup {
    let row = &view.member.row;
    let spawn = view.lineage.last().filter(|spawn| spawn.event.id == row.id);
    html! {
        dl #about .card.case.facts.plain {
            dt { "Works on" }
            dd {
                @if let Some(opening) = &view.opening {
                    bdi { (words::request(&opening.event, 300)) } " "
                }
                (run_link(&row.run))
            }
            dt { "Spawned by" }
            dd {
                @match &row.parent {
                    Some(parent) => (link(parent, participants)),
                    None => "The host",
                }
                @if let Some(Record { event, time, .. }) = spawn {
                    @if let Details::Spawn(spawn) = &event.details && let Some(task) = &spawn.task {
                        " for the task " code { (text::name(task, 64)) }
                    }
                    ", at " a href=(path("records", &event.id)) { (moment(time)) }
                }
            }
            @if !row.marks.tainted && !row.marks.private {
                dt { "Has read" } dd { "Nothing untrusted, and nothing private" }
            }
        }
    }
}

fn origin(id: &str, title: &str, steps: &[Record], participants: &Participants) -> Markup {
    html! {
        section id=(id) {
            div.heading { h2 { (title) } }
            @if steps.is_empty() { p.empty { "The record of that is archived, or not indexed yet." } }
            @else { (steps_of(id, steps, participants)) }
        }
    }
}

/// One record can stand in several sections, and an element's id must be the page's only one.
fn steps_of(section: &str, steps: &[Record], participants: &Participants) -> Markup {
    html! {
        ol.lines.path.card {
            @for Record { event, time, .. } in steps {
                li.line.plain id={ (section) "-" (event.id) } {
                    (words::clock(time))
                    div {
                        a href=(path("records", &event.id)) { (participants.sentence(event)) }
                        @match &event.details {
                            Details::Run(_) | Details::Turn(_) => {
                                " " (words::pill("tainted", "untrusted request"))
                            },
                            Details::Call(call) => {
                                " " span.args { (text::target(&shorten(&call.args.to_string(), 90))) }
                            },
                            _ => {},
                        }
                    }
                }
            }
        }
    }
}

fn narrowing(view: &AgentView, participants: &Participants) -> Markup {
    let narrowed = view.lineage.iter().filter_map(|Record { event, .. }| {
        let Details::Spawn(spawn) = &event.details else { return None };
        (!spawn.narrow.is_null()).then_some((event, &spawn.narrow))
    });
    let (parent, texts) = (view.member.row.parent.as_ref(), &view.narrowed_by);
    html! {
        section #narrowed-by {
            div.heading { h2 { "What narrowed it" } }
            dl.card.case.facts.plain {
                dt { "Its role" }
                dd {
                    "It may use only the tools that the policy gives "
                    b { (text::name(roster::role(&view.member), 64)) } "."
                }
                @if let Some(parent) = parent {
                    dt { "Its parent" }
                    dd {
                        "It also has the limits that " (link(parent, participants))
                        " had when it spawned this agent."
                    }
                }
                @for (spawn, rules) in narrowed {
                    dt { "A parent's choice" }
                    dd {
                        (participants.sentence(spawn)) ", and left it"
                        @let rules = rules.as_array().map_or(from_ref(rules), Vec::as_slice);
                        (if rules.is_empty() { " no tool" } else { " only" })
                        @for rule in rules {
                            @let rule = rule.as_str().map_or(rule.to_string(), String::from);
                            " " code { (text::target(&shorten(&rule, 500))) }
                        }
                    }
                }
                @if view.narrowings > 0 {
                    dt { "Others' text" }
                    dd {
                        "Each text below passed on the limits of its writer."
                        @if view.narrowings > texts.len() as u64 {
                            " These are the last " (texts.len()) " of " (view.narrowings) "."
                        }
                    }
                }
            }
            @if !texts.is_empty() { (steps_of("narrowed-by", texts, participants)) }
        }
    }
}
