//! Spreading sets of tools along edges until nothing changes, and remembering how each got there.
#![expect(clippy::indexing_slicing, reason = "edges hold positions in the list of sets")]

use std::collections::VecDeque;

use super::graph::Tools;

#[derive(Clone, Copy)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// `spawn`, `request`, `note`, `memory`, `report`, `reply` or `file`.
    pub by: &'static str,
}

pub struct Flow {
    sets: Vec<Tools>,
    /// For each node: what was new to it, and the edge that brought it.
    arrivals: Vec<Vec<(Tools, Edge)>>,
}

impl Flow {
    /// `passes` says which tools can cross an edge.
    pub fn settle<'a>(
        mut sets: Vec<Tools>,
        edges: &[Edge],
        passes: impl Fn(&Edge) -> &'a Tools,
    ) -> Self {
        let (mut leaving, mut arrivals) =
            (vec![Vec::new(); sets.len()], vec![Vec::new(); sets.len()]);
        edges.iter().for_each(|edge| leaving[edge.from].push(*edge));
        let (mut waiting, mut is_waiting) =
            (VecDeque::from_iter(0..sets.len()), vec![true; sets.len()]);
        while let Some(from) = waiting.pop_front() {
            is_waiting[from] = false;
            for edge in &leaving[from] {
                let mut new = sets[from].clone();
                new.intersect_with(passes(edge));
                new.difference_with(&sets[edge.to]);
                if !new.is_clear() {
                    sets[edge.to].union_with(&new);
                    arrivals[edge.to].push((new, *edge));
                    waiting.extend(
                        (!std::mem::replace(&mut is_waiting[edge.to], true)).then_some(edge.to),
                    );
                }
            }
        }
        Self { sets, arrivals }
    }

    pub fn at(&self, node: usize) -> &Tools {
        &self.sets[node]
    }

    /// The edges by which a tool came to a node, the last one first.
    pub fn way_back(&self, node: usize, tool: usize) -> impl Iterator<Item = Edge> {
        let into = move |node: usize| {
            self.arrivals[node].iter().find(|(new, _)| new.contains(tool)).map(|(_, edge)| *edge)
        };
        std::iter::successors(into(node), move |edge| into(edge.from))
    }
}
