//! Where each agent goes: the tree of spawns, from left to right. Childless agents of one parent
//! share a frame if they are many or talk much, and then their lines end at the frame.

use std::collections::BTreeSet;

pub const MARGIN: i32 = 22;
pub const WIDTH: i32 = 240;
pub const HEIGHT: i32 = 54;
/// Between levels.
pub const GAP: i32 = 124;
const ROW_GAP: i32 = 24;
pub const PADDING: i32 = 12;
/// At the top of a frame.
const CAPTION: i32 = 44;
/// More siblings than this, or more lines among them, get a frame.
const FEW: usize = 3;
/// Up to this many agents, a column has room for all.
const SMALL_RUN: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct Rect {
    pub x: i32,
    pub y: i32,
    pub width: i32,
    pub height: i32,
}

impl Rect {
    pub fn right(&self) -> i32 {
        self.x + self.width
    }

    pub fn bottom(&self) -> i32 {
        self.y + self.height
    }

    /// The height at which lines meet it.
    pub fn level(&self) -> i32 {
        self.y + HEIGHT / 2
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.x < other.right()
            && other.x < self.right()
            && self.y < other.bottom()
            && other.y < self.bottom()
    }
}

/// One agent, or a frame around several. Lines run between shapes.
pub struct Shape {
    pub rect: Rect,
    /// Each agent's number, and its box.
    pub agents: Vec<(usize, Rect)>,
}

/// Agents go by their number here.
pub struct Tree {
    pub parents: Vec<Option<usize>>,
    pub heights: Vec<i32>,
    /// From whom to whom messages went.
    pub talks: BTreeSet<(usize, usize)>,
}

impl Tree {
    pub fn lay_out(&self) -> Vec<Shape> {
        let mut shapes = Vec::new();
        self.place(None, 0, &mut shapes, &mut { MARGIN });
        shapes
    }

    /// Stacks the children of `parent` from `bottom` down, each level with the middle of its own
    /// children. No two subtrees share a row, so no two shapes meet.
    fn place(
        &self,
        parent: Option<usize>,
        depth: i32,
        shapes: &mut Vec<Shape>,
        bottom: &mut i32,
    ) -> Option<i32> {
        let children = (0..).zip(&self.parents).filter(|(_, it)| **it == parent);
        let children = Vec::from_iter(children.map(|(child, _)| child));
        let (framed, x) = (self.framed(&children), MARGIN + depth * (WIDTH + GAP));
        let mut span = None;
        let mut add = |shape: Shape, shapes: &mut Vec<Shape>, bottom: &mut i32| {
            *bottom = (*bottom).max(shape.rect.bottom() + ROW_GAP);
            span = Some((span.map_or(shape.rect.y, |(top, _)| top), shape.rect.y));
            shapes.push(shape);
        };
        for &child in children.iter().filter(|child| !framed.contains(child)) {
            let y = self.place(Some(child), depth + 1, shapes, bottom).unwrap_or(*bottom);
            let rect = self.box_at(child, x, y);
            add(Shape { rect, agents: vec![(child, rect)] }, shapes, bottom);
        }
        if !framed.is_empty() {
            add(self.frame(&framed, depth, x, *bottom), shapes, bottom);
        }
        span.map(|(top, last)| (top + last) / 2)
    }

    fn framed(&self, siblings: &[usize]) -> Vec<usize> {
        let is_childless = |agent: &usize| !self.parents.contains(&Some(*agent));
        let leaves = Vec::from_iter(siblings.iter().copied().filter(is_childless));
        let among = |(from, to): &&(usize, usize)| leaves.contains(from) && leaves.contains(to);
        let are_many = leaves.len() > FEW && self.parents.len() > SMALL_RUN;
        if are_many || self.talks.iter().filter(among).count() > FEW { leaves } else { Vec::new() }
    }

    /// The deeper it lies, the fewer columns a screen has room for.
    fn frame(&self, members: &[usize], depth: i32, x: i32, y: i32) -> Shape {
        let most = (5 - depth).clamp(2, 4) as usize;
        let columns = members.len().div_ceil(members.len().div_ceil(most)).max(2);
        let (mut agents, mut top) = (Vec::new(), y + CAPTION);
        for row in members.chunks(columns) {
            for (column, &agent) in (0..).zip(row) {
                let left = x + PADDING + column * (WIDTH + PADDING);
                agents.push((agent, self.box_at(agent, left, top)));
            }
            top = agents.iter().map(|(_, rect)| rect.bottom()).max().unwrap_or(top) + 2 * PADDING;
        }
        let width = PADDING + columns as i32 * (WIDTH + PADDING);
        Shape { rect: Rect { x, y, width, height: top - PADDING - y }, agents }
    }

    fn box_at(&self, agent: usize, x: i32, y: i32) -> Rect {
        Rect { x, y, width: WIDTH, height: self.heights.get(agent).copied().unwrap_or(HEIGHT) }
    }
}
