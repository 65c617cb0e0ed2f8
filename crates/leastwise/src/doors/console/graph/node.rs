//! An agent's box.

use leastwise_core::Time;
use leastwise_core::record::{AgentMode, Details, Event};
use leastwise_core::text::printable;
use leastwise_engine::console::RunMember;
use maud::{Markup, html};

use super::super::participants::{message_kind, verdict};
use super::super::text::ends;
use super::super::words::{path, standing, tail};
use super::layout::{HEIGHT, Rect, WIDTH};

/// Beneath an agent, for the last thing that it was stopped at.
const STRIP: i32 = 26;

pub struct Node<'a>(pub &'a RunMember);

impl Node<'_> {
    pub fn height(&self) -> i32 {
        HEIGHT + if self.0.stop.is_some() { STRIP } else { 0 }
    }

    pub fn role(&self) -> String {
        printable(self.0.spawn.as_ref().and_then(|it| it.details.role()).unwrap_or("agent"))
    }

    pub fn draw(&self, place: &Rect, now: Time) -> Markup {
        let RunMember { row, spawn, counts, stop } = self.0;
        let (tone, status) = standing(row.status_at(now));
        let isolated = spawn.as_ref().is_some_and(|spawn| {
            matches!(&spawn.details, Details::Spawn(it) if it.mode == Some(AgentMode::Isolated))
        });
        let alarm = stop.as_ref().map_or("plain", |stop| verdict(&stop.details).0);
        html! {
            g.node.(alarm) id={ "node-" (row.id) }
                transform={ "translate(" (place.x) " " (place.y) ")" } {
                a href=(path("agents", &row.id)) {
                    title { (self.role()) " " (tail(&row.id)) }
                    rect.box width=(WIDTH) height=(place.height) rx="8" {}
                    text.role x="12" y="23" {
                        (ends(&self.role(), 18)) " " tspan.id { (tail(&row.id)) }
                    }
                    text.about x="12" y="42" {
                        (counts.allowed) " allowed"
                        @if counts.denied > 0 { ", " (counts.denied) " denied" }
                    }
                    text.status.(tone) x=(WIDTH - 12) y="42" text-anchor="end" { (status) }
                }
                @if let Some(stop) = stop { (strip(stop)) }
                @let marks = row.marks.names().into_iter().flatten();
                @for (mark, slot) in marks.chain(isolated.then_some("isolated")).zip(1..) {
                    g.mark.(mark) transform={ "translate(" (WIDTH - 6 - 62 * slot) " -9)" } {
                        rect width="58" height="18" rx="9" {}
                        text x="29" y="13" text-anchor="middle" { (mark) }
                    }
                }
            }
        }
    }
}

fn strip(stop: &Event) -> Markup {
    let details = &stop.details;
    let what = match details {
        Details::Call(call) => call.tool.clone(),
        Details::Spawn(_) => format!("spawn {}", details.role().unwrap_or_default()),
        Details::Message(_) => message_kind(details).into(),
        Details::Receive(_) => "an envelope".into(),
        _ => details.kind().into(),
    };
    html! {
        a.stop href=(path("records", &stop.id)) {
            title { (printable(&what)) }
            rect x="4" y=(HEIGHT - 2) width=(WIDTH - 8) height=(STRIP - 2) rx="5" {}
            // Escapes take room too, so here the cut comes after them.
            text x="12" y=(HEIGHT + 14) {
                (verdict(details).1) " " tspan { (ends(&printable(&what), 22)) }
            }
        }
    }
}
