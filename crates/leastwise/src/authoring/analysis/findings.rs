//! A policy's weak points, each with the path that leads to it.

use std::collections::BTreeMap;
use std::path::Path;

use leastwise_core::policy::rule::{Rule, Tainted};
use leastwise_core::policy::sandbox::{self, Access, Sandbox};
use leastwise_core::policy::{Location, Role, Tool, WrittenRule};
use leastwise_engine::base::disk::LocalDisk;
use serde::Serialize;

use super::exposure::{Exposure, brings_content};
use super::flow::{Edge, Flow};
use super::graph::{Graph, Tools};
use super::reports;

/// A longer path is shown by its end.
const MAX_STEPS: usize = 16;

#[derive(Serialize)]
pub struct Finding {
    /// What `check.accept` takes.
    pub id: String,
    pub kind: &'static str,
    pub role: String,
    pub tools: Vec<String>,
    pub message: String,
    pub path: Vec<String>,
    pub place: String,
    pub fix: String,
    /// The path exists, and vouching, an approval or the sandbox stands in it.
    #[serde(skip)]
    pub guarded: bool,
}

/// Where something enters each role by itself, and how far it spreads.
struct Spread {
    sources: BTreeMap<usize, String>,
    flow: Flow,
}

struct FindingSearch<'a> {
    graph: &'a Graph<'a>,
    sandboxes: Vec<Sandbox>,
    /// By reader: a route by which another's text comes to it. A reply only if there is no other.
    informed: BTreeMap<usize, Edge>,
    found: Vec<Finding>,
}

pub fn all(graph: &Graph) -> Vec<Finding> {
    let params = graph.policy.sample_params();
    let settings =
        graph.roles().map(|(_, node, _)| graph.policy.sandbox(node.name, &params, &LocalDisk));
    let sandboxes =
        settings.map(|found| found.map(|(settings, _)| settings).unwrap_or_default()).collect();
    let mut routes = reports::informed_by(graph, |_| true);
    routes.sort_by_key(|edge| edge.by != "reply");
    let informed = routes.into_iter().map(|edge| (edge.to, edge)).collect();
    let mut search = FindingSearch { graph, sandboxes, informed, found: reports::findings(graph) };
    search.effects();
    search.edges();
    search.recursion();
    let mut found = search.found;
    found.extend(super::dangers::all(graph));
    found.extend(super::sources::findings(graph));
    found.sort_by(|a, b| (&a.id, a.guarded).cmp(&(&b.id, b.guarded)));
    found.dedup_by(|a, b| a.id == b.id);
    found
}

impl<'a> FindingSearch<'a> {
    fn note(
        &mut self,
        (kind, role, subject): (&'static str, &str, &str),
        place: &Location,
        tools: &[&str],
        path: Vec<String>,
        words: [String; 2],
    ) -> Option<&mut Finding> {
        let ([message, fix], tools) = (words, tools.iter().map(|tool| tool.to_string()).collect());
        let (id, place) = (format!("{kind}:{role}:{subject}"), place.to_string());
        self.found.push(Finding {
            id,
            kind,
            role: role.into(),
            tools,
            message,
            path,
            place,
            fix,
            guarded: false,
        });
        self.found.last_mut()
    }

    /// The first of a role's tools that fits.
    fn first_tool(&self, role: &Role, fits: impl Fn(&Rule, &Tool) -> bool) -> Option<&'a str> {
        let graph = self.graph;
        role.own.iter().find_map(|written| {
            let mut tools = graph.names(&graph.named_by([written])).into_iter();
            tools.find(|name| graph.tool(name).is_some_and(|tool| fits(&written.rule, tool)))
        })
    }

    fn reads(&self, role: &Role, fits: impl Fn(&Rule, &Tool) -> bool) -> Option<String> {
        self.first_tool(role, fits).map(|tool| format!("reads {tool}"))
    }

    /// How untrusted content comes to a role with no agent in between, by the way that an attacker
    /// would most likely take. A handle that it may leave unopened counts only if `by_choice`.
    fn exposure(&self, position: usize, role: &Role, by_choice: bool) -> Option<Exposure<'a>> {
        let untrusted = |fits: fn(&Tool) -> bool| {
            self.first_tool(role, |rule, tool| {
                !tool.trusted && (by_choice || !rule.as_handle) && fits(tool)
            })
        };
        let mounted = || {
            let taints = self.sandboxes.get(position)?.taints(&self.graph.policy.credentials);
            taints.then_some(Exposure::Sandbox)
        };
        let informed = self.informed.get(&position).filter(|edge| by_choice || edge.by != "reply");
        (role.entry == Some(false))
            .then_some(Exposure::Request)
            .or_else(|| untrusted(brings_content).map(Exposure::Read))
            .or_else(mounted)
            .or(informed.copied().map(Exposure::Text))
            .or_else(|| untrusted(|_| true).map(Exposure::Result))
    }

    /// How far untrusted content spreads, from ever more of its sources. The last has them all.
    /// A finding takes its path from the first that has one. So it starts at an outsider's text
    /// where it can, and at an earlier result of the very same tool only where nothing else leads.
    fn untrusted_spreads(&self, passes: &[Tools]) -> [Spread; 4] {
        let graph = self.graph;
        let exposed = Vec::from_iter(graph.roles().filter_map(|(position, _, role)| {
            Some((position, self.exposure(position, role, true)?))
        }));
        [0, 1, 2, 3].map(|round| {
            let sources = exposed.iter().filter_map(|(position, exposure)| {
                let tools = match (exposure, round) {
                    (Exposure::Text(_), 0) | (Exposure::Result(_), 0 | 1) => return None,
                    (Exposure::Result(own), 2) => graph.those(|tool| tool != *own),
                    _ => graph.all(),
                };
                Some((*position, exposure.words(graph), tools))
            });
            self.spread_from(sources, &graph.edges, passes)
        })
    }

    fn spread(
        &self,
        source: impl Fn(usize, &Role) -> Option<String>,
        edges: &[Edge],
        passes: &[Tools],
    ) -> Spread {
        let graph = self.graph;
        let sources = graph.roles().filter_map(|(position, _, role)| {
            Some((position, source(position, role)?, graph.all()))
        });
        self.spread_from(sources, edges, passes)
    }

    /// Each source is a role's position, how the content enters, and the tools that it can sway.
    fn spread_from(
        &self,
        sources: impl Iterator<Item = (usize, String, Tools)>,
        edges: &[Edge],
        passes: &[Tools],
    ) -> Spread {
        let (all, mut words) = (self.graph.all(), BTreeMap::new());
        let mut sets = vec![self.graph.none(); self.graph.size()];
        for (position, how, tools) in sources {
            words.insert(position, how);
            sets.get_mut(position).into_iter().for_each(|set| set.union_with(&tools));
        }
        let crossing = |edge: &Edge| passes.get(edge.from).unwrap_or(&all);
        Spread { flow: Flow::settle(sets, edges, crossing), sources: words }
    }

    fn path(&self, spread: &Spread, node: usize, tool: usize) -> Option<Vec<String>> {
        spread.flow.at(node).contains(tool).then_some(())?;
        let (name, edges) = (
            |node| self.graph.node(node).name,
            Vec::from_iter(spread.flow.way_back(node, tool).take(MAX_STEPS)),
        );
        let first = edges.last().map_or(node, |edge| edge.from);
        let start = format!(
            "{} {}",
            name(first),
            spread
                .sources
                .get(&first)
                .map_or("gets it by earlier steps, which are left out", String::as_str)
        );
        let steps = edges.iter().rev().map(|edge| step(name(edge.from), edge.by, name(edge.to)));
        Some(
            [start]
                .into_iter()
                .chain(steps)
                .chain([format!("{} calls {}", name(node), self.graph.name(tool))])
                .collect(),
        )
    }

    /// Private data that comes by a report, which denies its reader nothing.
    fn private_reports(
        &self,
        reads: &impl Fn(usize, &Role) -> Option<String>,
    ) -> BTreeMap<usize, String> {
        let graph = self.graph;
        let holders = self.spread(reads, &[&graph.edges[..], &graph.informs].concat(), &[]);
        let routes = reports::informed_by(graph, |edge| !holders.flow.at(edge.from).is_clear());
        let words = |Edge { from, to, by }| {
            let (verb, writer) =
                (if by == "reply" { "open" } else { "read" }, graph.node(from).name);
            (to, format!("may {verb} private data in a {by} from {writer}"))
        };
        routes.into_iter().map(words).collect()
    }

    fn effects(&mut self) {
        let graph = self.graph;
        let passes = |lets: fn(&Rule) -> bool| -> Vec<Tools> {
            graph
                .roles()
                .map(|(_, node, role)| {
                    &graph
                        .named_by(graph.policy.reach_of(role).filter(|written| lets(&written.rule)))
                        & &node.reach
                })
                .collect()
        };
        let (reach, unasked) =
            (passes(|_| true), passes(|rule| !rule.ask && rule.tainted < Some(Tainted::Ask)));
        let untrusted = self.untrusted_spreads(&unasked);
        let reads = |_, role: &Role| self.reads(role, |_, tool| tool.can_be_private());
        let reported = self.private_reports(&reads);
        let private = self.spread(
            |position, role| reads(position, role).or_else(|| reported.get(&position).cloned()),
            &graph.edges,
            &reach,
        );
        // Private data that doesn't taint sets off no rule about taint.
        let clean = self.spread(
            |_, role| self.reads(role, |_, tool| tool.can_be_private() && tool.trusted),
            &graph.edges,
            &reach,
        );

        for (position, node, role) in graph.roles() {
            for written @ WrittenRule { rule, location, .. } in &role.own {
                for number in graph.named_by([written]).ones() {
                    let name = graph.name(number);
                    let Some(tool) = graph.tool(name) else { continue };
                    let (is_critical, mode) = (tool.is_critical(), rule.own_tainted(name, tool));
                    let is_confined = self.is_confined(position, name);
                    let what = if is_critical { "critical" } else { "outward" };

                    let unasked =
                        !rule.ask && mode < Tainted::Ask && !tool.is_inward() && !tool.is_read();
                    let mut paths = untrusted.iter().filter(|_| unasked);
                    if let Some(path) = paths.find_map(|it| self.path(it, position, number)) {
                        let guard = match mode {
                            _ if is_confined => ", but only within the limits of the sandbox",
                            Tainted::Requested | Tainted::Vouched
                                if tool.targets.is_empty() && !is_critical =>
                            {
                                " once a person has had a yes remembered; until then it asks"
                            }
                            Tainted::Requested => ", but only at targets that the user named",
                            Tainted::Vouched if !is_critical => {
                                ", but only at targets that a trusted source named"
                            }
                            _ => "",
                        };
                        let guarded = !guard.is_empty();
                        let message = format!(
                            "untrusted content can reach the {what} tool {name} with no \
                             approval{guard}"
                        );
                        let fix = "remove `tainted` from this rule or make it \"ask\", or give the \
                            call to a role that reads nothing untrusted";
                        self.note(
                            ("untrusted_effect", node.name, name),
                            location,
                            &[name],
                            path,
                            [message, fix.into()],
                        )
                        .into_iter()
                        .for_each(|found| found.guarded = guarded);
                    }

                    let freely = self.path(&clean, position, number);
                    let is_untainted = freely.is_some() && rule.tainted != Some(Tainted::Allow);
                    let guarded = rule.ask
                        || is_confined
                        || freely.is_none() && rule.tainted != Some(Tainted::Allow);
                    if let Some(path) = self
                        .path(&private, position, number)
                        .filter(|_| self.may_carry_out(name, tool))
                    {
                        let words = [
                            format!(
                                "private data can go into the arguments of {name}, a read that \
                                never asks"
                            ),
                            "if an outsider sees the arguments, as with a web search, add \
                             outward = true to the tool's profile; if not, add outward = false"
                                .into(),
                        ];
                        self.note(
                            ("private_outward", node.name, name),
                            location,
                            &[name],
                            path,
                            words,
                        )
                        .into_iter()
                        .for_each(|found| found.guarded = rule.ask || mode != Tainted::Allow);
                    }
                    if let Some(path) = freely
                        .or_else(|| self.path(&private, position, number))
                        .filter(|_| tool.is_outward())
                    {
                        let mut message = format!("private data can reach the outward tool {name}");
                        let mut fix = String::from(
                            "move this rule to `ask`, or give the call to a role that never gets \
                             the private data",
                        );
                        if is_untainted && !guarded {
                            message += ", unasked while the agent has read nothing untrusted";
                            fix += "; or, to ask only once that data has been read, take \
                                    returns = \"trusted\" off the tool that reads it";
                        }
                        self.note(
                            ("private_outward", node.name, name),
                            location,
                            &[name],
                            path,
                            [message, fix],
                        )
                        .into_iter()
                        .for_each(|found| found.guarded = guarded);
                    }
                }
            }
        }
    }

    /// Whether a read takes text to a server that nobody has vouched for, as a web search does.
    fn may_carry_out(&self, name: &str, tool: &Tool) -> bool {
        let Ok((server, _)) = self.graph.policy.tool(name) else { return false };
        let is_built_in = server.described && server.profile_file.is_none();
        let takes_text = match tool.arguments().len() {
            0 => !server.is_host() || tool.schema.is_some(),
            count => count > tool.of_kind("path").count(),
        };
        tool.is_read()
            && tool.outward.is_none()
            && takes_text
            && !(is_built_in || tool.trusted || tool.private)
    }

    /// Code that can write nothing of the host's has no effect but through its egress, which is
    /// judged as a right of its own. What the operator marks as trusted there, they have accepted.
    fn is_confined(&self, position: usize, tool: &str) -> bool {
        let writes =
            |settings: &Sandbox| settings.mounts.iter().any(|mount| mount.access == Access::Write);
        [sandbox::EGRESS, sandbox::CREDENTIAL].contains(&tool)
            || tool == sandbox::EXEC && !self.sandboxes.get(position).is_some_and(writes)
    }

    fn edges(&mut self) {
        let graph = self.graph;
        let causes = graph.causes();
        // The sandbox that counts is that of whoever makes the call, however far along.
        let unconfined = graph.causes_among(|position, tool| !self.is_confined(position, tool));
        let effects = graph.those(|name| {
            graph.tool(name).is_some_and(|tool| !tool.is_read()) && !name.starts_with("leastwise.")
        });
        for edge in &graph.edges {
            let (sender, receiver) = (graph.node(edge.from), graph.node(edge.to));
            let (Some(from), Some(to)) = (sender.role, receiver.role) else { continue };
            let (way, [a, b]) =
                (step(sender.name, edge.by, receiver.name), [sender.name, receiver.name]);

            let mut lost = &receiver.uses & &sender.unbarred;
            lost.difference_with(&sender.reach);
            if let tools @ [_, ..] = &graph.names(&lost)[..] {
                let fate = if edge.by == "note" { "need approval for" } else { "lose" };
                let message = format!(
                    "once {way}, {b} would {fate} {}, which {a} may not cause",
                    tools.join(", ")
                );
                let fix = format!(
                    "if {a} is meant to direct {b}, add \"role:{b}\" or those tools to `delegates` \
                     of roles.{a}; if not, add them to `deny` of roles.{a}"
                );
                self.note(
                    ("lost_tools", a, b),
                    &from.location,
                    tools,
                    vec![way.clone()],
                    [message, fix],
                );
            }

            let mut gained = &(causes.at(edge.to) & &sender.reach) & &effects;
            gained.difference_with(&sender.uses);
            let tools = graph.names(&gained);
            if let Some(source) = self
                .exposure(edge.from, from, false)
                .filter(|_| !tools.is_empty() || to.level > from.level)
            {
                let how = if tools.is_empty() {
                    "whose `level` is higher".into()
                } else {
                    format!("through which it can cause {}", tools.join(", "))
                };
                let guarded = !tools.is_empty() && gained.is_disjoint(unconfined.at(edge.to));
                let words = [
                    format!("{a} reads external content and directs {b}, {how}"),
                    source.remedies(graph, edge, from),
                ];
                self.note(
                    ("exposed_director", a, b),
                    &from.location,
                    &tools,
                    vec![format!("{a} {}", source.words(graph)), way],
                    words,
                )
                .into_iter()
                .for_each(|found| found.guarded = guarded);
            }
        }
    }

    fn recursion(&mut self) {
        let graph = self.graph;
        let constraints = |rule: &Rule| {
            Vec::from_iter(
                rule.args
                    .iter()
                    .map(|(_, each)| each)
                    .chain(rule.kinds.iter().map(|(_, each)| each))
                    .cloned(),
            )
        };
        let folders = |rule: &Rule, excepting: bool| -> Vec<String> {
            constraints(rule)
                .into_iter()
                .filter(|each| !excepting || each.except.is_some())
                .flat_map(|each| each.under)
                .flatten()
                .collect()
        };
        for (_, node, role) in graph.roles() {
            for (excepting, guarded) in role
                .own
                .iter()
                .map(|written| (written, folders(&written.rule, true)))
                .filter(|(_, roots)| !roots.is_empty())
            {
                for written in &role.own {
                    let overlaps = |root: &String| {
                        guarded.iter().any(|other| {
                            Path::new(root).starts_with(other) || Path::new(other).starts_with(root)
                        })
                    };
                    let (roots, named) = (folders(&written.rule, false), graph.named_by([written]));
                    let tools = graph
                        .names(&named)
                        .into_iter()
                        .filter(|name| graph.tool(name).is_some_and(|tool| tool.recursive));
                    for name in tools.filter(|_| roots.is_empty() || roots.iter().any(overlaps)) {
                        let path = vec![
                            format!("{} excepts paths at {}", node.name, excepting.location),
                            format!("{} calls {name} on a folder above them", node.name),
                        ];
                        let words = [
                            format!(
                                "{name} works on everything beneath a folder, even the files that \
                                 an `except` excludes"
                            ),
                            format!(
                                "add {name} to `deny` of roles.{}, or move the excluded files out \
                                 of the folder",
                                node.name
                            ),
                        ];
                        self.note(
                            ("recursive_except", node.name, name),
                            &written.location,
                            &[name],
                            path,
                            words,
                        );
                    }
                }
            }
        }
    }
}

fn step(from: &str, by: &str, to: &str) -> String {
    match by {
        "spawn" => format!("{from} spawns {to}"),
        "memory" if from.contains(' ') => format!("{to} reads {from}"),
        "memory" => format!("{from} writes {to}"),
        _ => format!("{from} sends a {by} to {to}"),
    }
}
