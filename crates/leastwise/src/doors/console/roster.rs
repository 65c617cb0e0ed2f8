//! A run's agents as a table.

use leastwise_core::Time;
use leastwise_core::record::{AgentMode, Details};
use leastwise_engine::console::{Behind, RunMember};
use maud::{Markup, html};

use super::search::count_cells;
use super::text;
use super::words::{self, path, pill, tail};

pub fn table(members: &[RunMember], behind: Option<Behind>, now: Time) -> Markup {
    let parent = |member: &RunMember| {
        let id = member.row.parent.as_ref()?;
        let listed = members.iter().find(|other| other.row.id == *id);
        Some(listed.map_or_else(|| html! { a.id href=(path("agents", id)) { (tail(id)) } }, link))
    };
    html! {
        div.card.scroll {
            table.listing {
                thead {
                    tr {
                        @for name in ["Status", "Agent", "Marks", "Spawned by"] {
                            th scope="col" { (name) }
                        }
                        @for name in ["Allowed", "Denied", "Asked"] {
                            th.number scope="col" { (name) }
                        }
                    }
                }
                tbody {
                    @for member in members {
                        tr id={ "member-" (member.row.id) } {
                            td { (words::status(member.row.status_at(now))) }
                            td.wide { (link(member)) }
                            td { (marks(member)) }
                            td data-column="Spawned by" {
                                (parent(member).unwrap_or_else(|| html! { "The host" }))
                            }
                            (count_cells(&member.counts, ("agent", &member.row.id), behind))
                        }
                    }
                }
            }
        }
    }
}

/// Unless its spawn was archived.
pub fn role(member: &RunMember) -> &str {
    member.spawn.as_ref().and_then(|spawn| spawn.details.role()).unwrap_or("agent")
}

pub fn marks(RunMember { row, spawn, .. }: &RunMember) -> Markup {
    let is_isolated = spawn.as_ref().is_some_and(|spawn| {
        matches!(&spawn.details, Details::Spawn(it) if it.mode == Some(AgentMode::Isolated))
    });
    let marks = row.marks.names().into_iter().flatten().chain(is_isolated.then_some("isolated"));
    html! { @for mark in marks { (pill(mark, mark)) " " } }
}

fn link(member: &RunMember) -> Markup {
    let id = &member.row.id;
    html! {
        a href=(path("agents", id)) { b { (text::name(role(member), 40)) } " " span.id { (tail(id)) } }
    }
}
