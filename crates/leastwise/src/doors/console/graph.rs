//! A run as a picture: the tree of spawns from left to right, with messages drawn across it.

use std::collections::{BTreeMap, HashMap};

use leastwise_core::Time;
use leastwise_core::messages::envelope::MessageKind;
use leastwise_core::record::{AgentMode, Details, Event, Receive, Received, Verdict};
use leastwise_core::text::{printable, shorten};
use leastwise_engine::console::RunMember;
use maud::{Markup, html};

use super::participants::{message_kind, verdict};
use super::words::{brief, path, plural, standing, tail};

const MARGIN: i32 = 22;
const WIDTH: i32 = 260;
const HEIGHT: i32 = 54;
/// Beneath an agent, for the last thing that it was stopped at.
const STRIP: i32 = 26;
const GAP: i32 = 170;
const ROW_GAP: i32 = 24;
/// How far from the line of a spawn a message leaves and arrives.
const LANE: i32 = 14;
const MAX_FLOWS: usize = 120;

struct Node<'a> {
    member: &'a RunMember,
    parent: Option<usize>,
    x: i32,
    y: i32,
    allowed: usize,
    denied: usize,
    /// Its last denial, or else the last call that needed approval.
    stop: Option<Event>,
}

/// Messages from one node to another, by whether they were refused: how many of each kind.
type Flows = BTreeMap<(usize, usize, bool), BTreeMap<&'static str, usize>>;

/// `events` come oldest first.
pub fn draw(members: &[RunMember], events: impl Iterator<Item = Event>, now: Time) -> Markup {
    let places: HashMap<&str, usize> =
        members.iter().map(|member| member.row.id.as_str()).zip(0..).collect();
    let node =
        |member| Node { member, parent: None, x: 0, y: 0, allowed: 0, denied: 0, stop: None };
    let mut nodes: Vec<Node> = members.iter().map(node).collect();
    for node in &mut nodes {
        node.parent =
            node.member.row.parent.as_deref().and_then(|parent| places.get(parent).copied());
    }
    let flows = tally(&mut nodes, &places, events);
    let mut bottom = MARGIN;
    place(&mut nodes, None, MARGIN, &mut bottom);
    let width = nodes.iter().map(|node| node.x).max().unwrap_or(0) + WIDTH + GAP + 2 * MARGIN;
    html! {
        svg.graph width=(width) height=(bottom) role="group" aria-label="The agents of this run" {
            defs {
                @for tone in ["info", "bad"] {
                    marker id={ "arrow-" (tone) } .(tone) viewBox="0 0 8 8" refX="7" refY="4"
                        markerWidth="6" markerHeight="6" orient="auto" {
                        path d="M0 0L8 4L0 8z" {}
                    }
                }
            }
            @for node in &nodes {
                @if let Some(parent) = node.parent.and_then(|parent| nodes.get(parent)) {
                    @let start = (parent.x + WIDTH, parent.middle());
                    path.spawn d=(curve(start, (node.x, node.middle()))) {}
                }
            }
            @for (&(from, to, refused), kinds) in flows.iter().take(MAX_FLOWS) {
                @if let (Some(from), Some(to)) = (nodes.get(from), nodes.get(to)) {
                    (flow(from, to, refused, kinds))
                }
            }
            @for node in &nodes { (node.draw(now)) }
        }
        @if flows.len() > MAX_FLOWS {
            p.cut {
                "The graph is cut: it shows " (MAX_FLOWS) " of " (flows.len()) " lines of messages."
            }
        }
    }
}

pub fn legend() -> Markup {
    html! {
        p.legend {
            span.spawn { "spawned" } span.info { "sent a message" } span.bad { "was refused" }
        }
    }
}

fn tally(
    nodes: &mut [Node],
    places: &HashMap<&str, usize>,
    events: impl Iterator<Item = Event>,
) -> Flows {
    let mut flows = Flows::new();
    for event in events {
        let Some(&actor) = event.agent.as_deref().and_then(|agent| places.get(agent)) else {
            continue;
        };
        let details = &event.details;
        let (kind, decision) = (message_kind(details), details.verdict());
        let place_of = |agent: &Option<String>| places.get(agent.as_deref()?).copied();
        let ends = match details {
            Details::Message(sent) => place_of(&sent.to).map(|to| (actor, to)),
            Details::Receive(taken) if has_no_envelope(taken) => {
                place_of(&taken.from).map(|from| (from, actor))
            }
            _ => None,
        };
        if let Some((from, to)) = ends.filter(|(from, to)| from != to) {
            let kinds = flows.entry((from, to, decision == Some(Verdict::Deny))).or_default();
            *kinds.entry(kind).or_default() += 1;
        }
        let is_call = matches!(details, Details::Call(_));
        let Some(node) = nodes.get_mut(actor) else { continue };
        match decision {
            Some(Verdict::Allow) => node.allowed += usize::from(is_call),
            Some(Verdict::Deny) => (node.denied, node.stop) = (node.denied + 1, Some(event)),
            Some(Verdict::Ask) if node.denied == 0 => node.stop = Some(event),
            _ => {}
        }
    }
    flows
}

/// Then no record of a sending draws its line.
fn has_no_envelope(taken: &Receive) -> bool {
    match taken.message {
        Some(Received::Memory) => true,
        Some(Received::Message(MessageKind::Report)) => taken.via.is_some(),
        _ => false,
    }
}

/// Stacks the children of `parent` from `bottom` down, each level with the middle of its own
/// children. No two subtrees share a row, so no two boxes meet.
fn place(nodes: &mut [Node], parent: Option<usize>, x: i32, bottom: &mut i32) -> Option<i32> {
    let mut span = None;
    for index in 0..nodes.len() {
        if nodes.get(index)?.parent != parent {
            continue;
        }
        let y = place(nodes, Some(index), x + WIDTH + GAP, bottom).unwrap_or(*bottom);
        let node = nodes.get_mut(index)?;
        (node.x, node.y) = (x, y);
        *bottom = (*bottom).max(y + node.height() + ROW_GAP);
        span = Some((span.map_or(y, |(top, _)| top), y));
    }
    span.map(|(top, last)| (top + last) / 2)
}

fn curve((x1, y1): (i32, i32), (x2, y2): (i32, i32)) -> String {
    // It turns early, which leaves a level stretch by the deeper agent for a label.
    let (left, right) = (x1.min(x2), x1.max(x2));
    let (turn, level) = (left + GAP / 4, (left + GAP / 2).min(right));
    match x1 < x2 {
        true => format!("M{x1} {y1}C{turn} {y1} {turn} {y2} {level} {y2}H{x2}"),
        false => format!("M{x1} {y1}H{level}C{turn} {y1} {turn} {y2} {x2} {y2}"),
    }
}

fn flow(from: &Node, to: &Node, refused: bool, kinds: &BTreeMap<&str, usize>) -> Markup {
    let words =
        kinds.iter().map(|(kind, n)| if *n > 1 { format!("{kind} ×{n}") } else { (*kind).into() });
    let label = words.collect::<Vec<_>>().join(", ");
    // A refused message has a lane of its own, beyond that of those that went through.
    let aside = if refused { 9 } else { 0 };
    let (line, x, y, anchor) = if from.x == to.x {
        // The way up goes around the way down, and around its label.
        let (edge, down) = (from.x + WIDTH, (to.y - from.y).signum());
        let (lane, bulge) = if down > 0 { (LANE + 4 + aside, 30) } else { (5 + aside, 126) };
        let (y1, y2) = (from.middle() + down * lane, to.middle() - down * lane);
        let bulge = bulge + ((y2 - y1).abs() / 8).min(40) + aside;
        let line = format!("M{edge} {y1}C{0} {y1} {0} {y2} {edge} {y2}", edge + bulge);
        (line, edge + bulge * 3 / 4 + 6, (y1 + y2) / 2 + 4 + aside * 3 / 2, "start")
    } else if from.x < to.x {
        let (y1, y2) = (from.middle() - LANE - aside, to.middle() - LANE - aside);
        (curve((from.x + WIDTH, y1), (to.x, y2)), to.x - 12, y2 - 5 - aside, "end")
    } else {
        let (y1, y2) = (from.middle() + LANE + aside, to.middle() + LANE + aside);
        (curve((from.x, y1), (to.x + WIDTH, y2)), from.x - 12, y1 + 13 + aside, "end")
    };
    let tone = if refused { "bad" } else { "info" };
    html! {
        g.flow.(tone) {
            title { (from.role()) " to " (to.role()) ": " (label) @if refused { ", refused" } }
            path d=(line) marker-end={ "url(#arrow-" (tone) ")" } {}
            text x=(x) y=(y) text-anchor=(anchor) { (shorten(&label, 16)) }
        }
    }
}

impl Node<'_> {
    fn height(&self) -> i32 {
        HEIGHT + if self.stop.is_some() { STRIP } else { 0 }
    }

    fn middle(&self) -> i32 {
        self.y + HEIGHT / 2
    }

    fn role(&self) -> String {
        let role = |spawn: &Event| brief(spawn.details.role().unwrap_or_default(), 20);
        self.member.spawn.as_ref().map_or("agent".into(), role)
    }

    fn draw(&self, now: Time) -> Markup {
        let RunMember { row, spawn } = self.member;
        let (tone, status) = standing(row.status_at(now));
        let isolated = spawn.as_ref().is_some_and(|spawn| {
            matches!(&spawn.details, Details::Spawn(it) if it.mode == Some(AgentMode::Isolated))
        });
        let alarm = self.stop.as_ref().map_or("plain", |stop| verdict(&stop.details).0);
        html! {
            g.node.(alarm) id={ "node-" (row.id) }
                transform={ "translate(" (self.x) " " (self.y) ")" } {
                a href=(path("records", &row.id)) {
                    rect.box width=(WIDTH) height=(self.height()) rx="8" {}
                    text.role x="14" y="23" { (self.role()) " " tspan.id { (tail(&row.id)) } }
                    text.about x="14" y="42" {
                        (plural(self.allowed, "call")) " allowed"
                        @if self.denied > 0 { ", " (self.denied) " denied" }
                    }
                    text.status.(tone) x=(WIDTH - 14) y="42" text-anchor="end" { (status) }
                }
                @if let Some(stop) = &self.stop { (strip(stop)) }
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
            text x="14" y=(HEIGHT + 14) {
                (verdict(details).1) " " tspan { (shorten(&printable(&what), 25)) }
            }
        }
    }
}
