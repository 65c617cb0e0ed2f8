//! A run as a picture: the tree of spawns, with messages drawn across it.

mod layout;
mod lines;
mod node;

use std::collections::{BTreeMap, HashMap};

use leastwise_core::Time;
use leastwise_core::messages::envelope::MessageKind;
use leastwise_core::record::{Details, Event, Receive, Received, Verdict};
use leastwise_core::text::shorten;
use leastwise_engine::console::RunMember;
use maud::{Markup, html};

use super::participants::message_kind;
use layout::{MARGIN, PADDING, Rect, Shape, Tree};
use node::Node;

const MAX_FLOWS: usize = 120;
/// A wider picture scrolls, since it could not be read if it shrank to fit.
const MAX_SHRUNK_WIDTH: i32 = 1800;

/// How many messages of each kind.
type Kinds = BTreeMap<&'static str, usize>;
/// By whether they went through, their sender and their receiver. So the refused come first.
type Flows = BTreeMap<(bool, usize, usize), Kinds>;

struct Picture<'a> {
    nodes: Vec<Node<'a>>,
    shapes: Vec<Shape>,
    /// Between shapes, and within frames.
    flows: Flows,
}

pub fn draw(members: &[RunMember], events: impl Iterator<Item = Event>, now: Time) -> Markup {
    let numbers: HashMap<&str, usize> =
        members.iter().map(|member| member.row.id.as_str()).zip(0..).collect();
    let nodes = Vec::from_iter(members.iter().map(Node));
    let sent = tally(&numbers, events);
    let parent = |member: &RunMember| numbers.get(member.row.parent.as_deref()?).copied();
    let tree = Tree {
        parents: members.iter().map(parent).collect(),
        heights: nodes.iter().map(Node::height).collect(),
        talks: sent.keys().map(|&(_, from, to)| (from, to)).collect(),
    };
    let mut picture = Picture { nodes, shapes: tree.lay_out(), flows: Flows::new() };
    for ((passed, from, to), kinds) in sent {
        let Some((from, to)) = picture.shape_of(from).zip(picture.shape_of(to)) else { continue };
        let all = picture.flows.entry((passed, from, to)).or_default();
        kinds.into_iter().for_each(|(kind, count)| *all.entry(kind).or_default() += count);
    }
    picture.draw(&tree, now)
}

pub fn legend() -> Markup {
    html! {
        p.legend {
            span.spawn { "spawned" } span.info { "sent a message" } span.bad { "was refused" }
        }
    }
}

impl Picture<'_> {
    fn shape_of(&self, agent: usize) -> Option<usize> {
        self.shapes.iter().position(|shape| shape.agents.iter().any(|(it, _)| *it == agent))
    }

    fn draw(&self, tree: &Tree, now: Time) -> Markup {
        let mut taken = Vec::from_iter(self.shapes.iter().map(|shape| shape.rect));
        let flows = Vec::from_iter(self.flows.iter().filter(|((_, from, to), _)| from != to));
        let drawn = flows.iter().take(MAX_FLOWS);
        let arrows = drawn.filter_map(|(ends, kinds)| self.flow(ends, kinds, &mut taken));
        let arrows = Vec::from_iter(arrows);
        let width = taken.iter().map(Rect::right).max().unwrap_or(0) + MARGIN;
        let height = taken.iter().map(Rect::bottom).max().unwrap_or(0) + MARGIN;
        let parent = |shape: &Shape| {
            let parent = (*tree.parents.get(shape.agents.first()?.0)?)?;
            self.shapes.get(self.shape_of(parent)?)
        };
        html! {
            svg.graph.shrinks[width <= MAX_SHRUNK_WIDTH] width=(width) height=(height)
                viewBox={ "0 0 " (width) " " (height) }
                role="group" aria-label="The agents of this run" {
                defs {
                    @for tone in ["info", "bad"] {
                        marker id={ "arrow-" (tone) } .(tone) viewBox="0 0 8 8" refX="7" refY="4"
                            markerWidth="6" markerHeight="6" orient="auto" {
                            path d="M0 0L8 4L0 8z" {}
                        }
                    }
                }
                @for shape in &self.shapes {
                    @if let Some(parent) = parent(shape) {
                        path.spawn d=(lines::spawn(&parent.rect, &shape.rect)) {}
                    }
                }
                @for arrow in arrows.iter().rev() { (arrow) }
                @for (number, shape) in self.shapes.iter().enumerate() {
                    @if shape.agents.len() > 1 { (self.frame(number, shape)) }
                    @for (agent, place) in &shape.agents {
                        @if let Some(node) = self.nodes.get(*agent) { (node.draw(place, now)) }
                    }
                }
            }
            @if flows.len() > MAX_FLOWS {
                p.cut {
                    "The graph shows " (MAX_FLOWS) " of " (flows.len()) " lines of messages. "
                    "The timeline has every message."
                }
            }
        }
    }

    fn name(&self, shape: &Shape) -> String {
        match shape.agents.as_slice() {
            [(agent, _)] => self.nodes.get(*agent).map(Node::role).unwrap_or_default(),
            agents => format!("{} agents", agents.len()),
        }
    }

    /// Its label is drawn only where that covers nothing that is `taken`.
    fn flow(
        &self,
        &(passed, from, to): &(bool, usize, usize),
        kinds: &Kinds,
        taken: &mut Vec<Rect>,
    ) -> Option<Markup> {
        let (from, to, words) = (self.shapes.get(from)?, self.shapes.get(to)?, list(kinds));
        let short = shorten(&words, 14);
        let lines::Line { path, right, label } =
            lines::message(&from.rect, &to.rect, !passed, short.chars().count());
        let has_room = !taken.iter().any(|other| other.meets(&label));
        taken.push(if has_room { label } else { Rect { x: right, ..Rect::default() } });
        let tone = if passed { "info" } else { "bad" };
        Some(html! {
            g.flow.(tone) {
                title {
                    (self.name(from)) " to " (self.name(to)) ": " (words)
                    @if !passed { ", refused" }
                }
                path d=(path) marker-end={ "url(#arrow-" (tone) ")" } {}
                @if has_room {
                    text x=(label.x + label.width / 2) y=(label.bottom() - 3) text-anchor="middle" {
                        (short)
                    }
                }
            }
        })
    }

    fn frame(&self, number: usize, shape: &Shape) -> Markup {
        let (rect, among) = (shape.rect, |passed| self.flows.get(&(passed, number, number)));
        html! {
            g.frame {
                rect x=(rect.x) y=(rect.y) width=(rect.width) height=(rect.height) rx="12" {}
                text x=(rect.x + PADDING + 2) y=(rect.y + 22) {
                    (self.name(shape))
                    @if let Some(kinds) = among(true) {
                        tspan.info { ". Among them: " (list(kinds)) }
                    }
                    @if let Some(kinds) = among(false) {
                        tspan.bad { ". Refused: " (list(kinds)) }
                    }
                }
            }
        }
    }
}

fn list(kinds: &Kinds) -> String {
    let word = |(kind, count): (&&str, &usize)| match count {
        1 => (*kind).into(),
        _ => format!("{kind} ×{count}"),
    };
    Vec::from_iter(kinds.iter().map(word)).join(", ")
}

fn tally(numbers: &HashMap<&str, usize>, events: impl Iterator<Item = Event>) -> Flows {
    let mut flows = Flows::new();
    for event in events {
        let Some(&actor) = event.agent.as_deref().and_then(|agent| numbers.get(agent)) else {
            continue;
        };
        let details = &event.details;
        let (kind, decision) = (message_kind(details), details.verdict());
        let number_of = |agent: &Option<String>| numbers.get(agent.as_deref()?).copied();
        let ends = match details {
            Details::Message(sent) => number_of(&sent.to).map(|to| (actor, to)),
            Details::Receive(taken) if has_no_envelope(taken) => {
                number_of(&taken.from).map(|from| (from, actor))
            }
            _ => None,
        };
        if let Some((from, to)) = ends.filter(|(from, to)| from != to) {
            let kinds = flows.entry((decision != Some(Verdict::Deny), from, to)).or_default();
            *kinds.entry(kind).or_default() += 1;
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
