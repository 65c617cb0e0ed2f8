//! A policy as a graph: roles, the ways in which one directs another, and sets of tools.
//!
//! It goes by tools' names and leaves constraints aside, so it can only overstate what is possible.
#![expect(clippy::indexing_slicing, reason = "every index is a position that this graph gave out")]

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use leastwise_core::policy::{Policy, Role, Tool, WrittenRule};
use leastwise_engine::team::memory;

use super::flow::{Edge, Flow};
use super::reports;

pub type Tools = FixedBitSet;

pub struct Graph<'a> {
    pub policy: &'a Policy,
    /// Every tool that a rule can name. `server.*` stands for those that nothing names.
    tools: Vec<String>,
    /// The roles in the policy's order, and then shared memory and shared files.
    nodes: Vec<Node<'a>>,
    /// How one role directs another.
    pub edges: Vec<Edge>,
    /// How one role's text only informs another.
    pub informs: Vec<Edge>,
}

pub struct Node<'a> {
    pub name: &'a str,
    pub role: Option<&'a Role>,
    pub uses: Tools,
    pub reach: Tools,
    /// All but its `deny`.
    pub unbarred: Tools,
}

impl<'a> Graph<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self::beside(policy, policy)
    }

    /// With the tools that `other` names too, which here may be known only as part of a `server.*`.
    pub fn beside(policy: &'a Policy, other: &Policy) -> Self {
        let roles = || policy.roles.values().chain(other.roles.values());
        let rules = roles().flat_map(|role| role.own.iter().chain(&role.delegates));
        let named = rules
            .flat_map(|written| &written.rule.tools.names)
            .chain(roles().flat_map(|role| &role.deny));
        let is_known = |name: &&String| {
            policy.tool(name).is_ok()
                || name
                    .strip_suffix(".*")
                    .and_then(|server| policy.servers.get(server))
                    .is_some_and(|server| !server.is_host())
        };
        let named = named.filter(is_known).cloned();
        let described = policy.servers.iter().flat_map(|(name, server)| {
            server.tools.keys().map(move |tool| format!("{name}.{tool}"))
        });
        let tools = Vec::from_iter(named.chain(described).collect::<BTreeSet<_>>());
        let mut graph =
            Self { policy, tools, nodes: Vec::new(), edges: Vec::new(), informs: Vec::new() };

        let positions: BTreeMap<&String, usize> = policy.roles.keys().zip(0..).collect();
        let shared = positions.len();
        for (from, (name, role)) in policy.roles.iter().enumerate() {
            let unbarred = if role.deny.is_empty() {
                graph.all()
            } else {
                graph.those(|tool| !role.denies(tool))
            };
            let uses = graph.named_by(&role.own);
            let reach = &graph.named_by(policy.reach_of(role)) & &unbarred;
            let has = |tool: &str| graph.position(tool).is_some_and(|tool| uses.contains(tool));
            let memory = [(has(memory::WRITE), from, shared), (has(memory::READ), shared, from)];
            graph.edges.extend(
                memory.into_iter().filter(|(used, ..)| *used).map(|(_, from, to)| Edge {
                    from,
                    to,
                    by: "memory",
                }),
            );
            // A service's fresh agent inherits the sender's marks and reach, which is all that
            // opening a request passes on. So a request to a service is an edge like any other.
            let ways = role
                .spawns
                .keys()
                .map(|to| (to, "spawn"))
                .chain(role.requests.keys().map(|to| (to, "request")))
                .chain(role.notes.keys().map(|to| (to, "note")));
            graph.edges.extend(
                ways.filter_map(|(to, by)| Some(Edge { from, to: *positions.get(to)?, by })),
            );
            graph.nodes.push(Node { name, role: Some(role), uses, reach, unbarred });
        }
        for name in ["shared memory", "shared files"] {
            let (uses, reach, unbarred) = (graph.none(), graph.all(), graph.all());
            graph.nodes.push(Node { name, role: None, uses, reach, unbarred });
        }
        graph.informs = reports::routes(&graph);
        graph
    }

    /// The position of the node that stands for every file.
    pub fn files(&self) -> usize {
        self.nodes.len() - 1
    }

    pub fn place_of(&self, role: &str) -> Option<usize> {
        self.nodes[..self.policy.roles.len()].binary_search_by(|node| node.name.cmp(role)).ok()
    }

    pub fn node(&self, position: usize) -> &Node<'a> {
        &self.nodes[position]
    }

    pub fn roles(&self) -> impl Iterator<Item = (usize, &Node<'a>, &'a Role)> {
        self.nodes
            .iter()
            .enumerate()
            .filter_map(|(position, node)| Some((position, node, node.role?)))
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn none(&self) -> Tools {
        Tools::with_capacity(self.tools.len())
    }

    pub fn all(&self) -> Tools {
        let mut all = self.none();
        all.insert_range(..);
        all
    }

    pub fn those(&self, fits: impl Fn(&str) -> bool) -> Tools {
        let mut found = self.none();
        found.extend(
            self.tools
                .iter()
                .enumerate()
                .filter(|(_, tool)| fits(tool))
                .map(|(position, _)| position),
        );
        found
    }

    fn position(&self, tool: &str) -> Option<usize> {
        self.tools.binary_search_by(|other| other.as_str().cmp(tool)).ok()
    }

    pub fn named_by<'w>(&self, rules: impl IntoIterator<Item = &'w WrittenRule>) -> Tools {
        let mut found = self.none();
        for WrittenRule { name, rule, .. } in rules {
            match name.ends_with(".*") {
                true => found.union_with(&self.those(|tool| rule.tools.contains(tool))),
                false => {
                    found.extend(rule.tools.names.iter().filter_map(|tool| self.position(tool)))
                }
            }
        }
        found
    }

    pub fn name(&self, tool: usize) -> &str {
        &self.tools[tool]
    }

    pub fn names(&self, tools: &Tools) -> Vec<&str> {
        tools.ones().map(|tool| self.name(tool)).collect()
    }

    pub fn tool(&self, name: &str) -> Option<&'a Tool> {
        let unprofiled = || Some(&self.policy.servers.get(name.strip_suffix(".*")?)?.unprofiled);
        self.policy.tool(name).ok().map(|(_, tool)| tool).or_else(unprofiled).map(|tool| &**tool)
    }

    /// What each role can bring about, itself or through any chain of others.
    pub fn causes(&self) -> Flow {
        self.causes_among(|_, _| true)
    }

    /// The same, counting only the uses that fit: by the position of the role, and the tool.
    pub fn causes_among(&self, fits: impl Fn(usize, &str) -> bool) -> Flow {
        let uses = self.nodes.iter().enumerate().map(|(position, node)| {
            let mut found = self.none();
            found.extend(node.uses.ones().filter(|tool| fits(position, self.name(*tool))));
            found
        });
        self.back(uses.collect(), |node| &node.reach)
    }

    /// What it can if a person agrees. Past a note anywhere in a chain, only a `deny` is final.
    pub fn causes_with_approval(&self) -> Flow {
        let at_most = self
            .back(self.nodes.iter().map(|node| node.uses.clone()).collect(), |node| &node.unbarred);
        let mut noted = vec![self.none(); self.size()];
        for edge in self.edges.iter().filter(|edge| matches!(edge.by, "note" | "memory")) {
            noted[edge.from].union_with(&(at_most.at(edge.to) & &self.node(edge.from).unbarred));
        }
        self.back(noted, |node| &node.unbarred)
    }

    /// What its text can lead others to do, by any chain that has a report in it.
    pub fn informs_of(&self) -> Flow {
        let reversed = |edge: &Edge| Edge { from: edge.to, to: edge.from, ..*edge };
        let edges = Vec::from_iter(self.edges.iter().chain(&self.informs).map(reversed));
        let (all, uses) = (self.all(), self.nodes.iter().map(|node| node.uses.clone()));
        let at_most = Flow::settle(uses.collect(), &edges, |_| &all);
        let mut informed = vec![self.none(); self.size()];
        self.informs.iter().for_each(|edge| informed[edge.from].union_with(at_most.at(edge.to)));
        Flow::settle(informed, &edges, |_| &all)
    }

    fn back(&self, sets: Vec<Tools>, passes: for<'n> fn(&'n Node) -> &'n Tools) -> Flow {
        let edges: Vec<Edge> =
            self.edges.iter().map(|edge| Edge { from: edge.to, to: edge.from, ..*edge }).collect();
        Flow::settle(sets, &edges, |edge| passes(self.node(edge.to)))
    }
}
