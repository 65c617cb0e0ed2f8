//! The routes by which one role's text informs another, and the calls that then ask.

use std::collections::BTreeSet;

use leastwise_core::policy::rule::{Tainted, VouchSource};
use leastwise_core::policy::sandbox::{self, Access};
use leastwise_core::policy::schema::is_wordless;
use leastwise_core::policy::{Policy, Role, Tool, WrittenRule};
use leastwise_engine::base::disk::LocalDisk;

use super::findings::Finding;
use super::flow::Edge;
use super::graph::{Graph, Tools};

/// Every `report` edge, every reply that can hold text, and the ways into and out of shared files.
pub(super) fn routes(graph: &Graph) -> Vec<Edge> {
    let (policy, mut routes) = (graph.policy, Vec::new());
    let (mut writers, mut readers) = (Vec::new(), Vec::new());
    let mut in_a_team = vec![false; graph.size()];
    for edge in graph.edges.iter().filter(|edge| matches!(edge.by, "spawn" | "request")) {
        for end in [edge.from, edge.to] {
            in_a_team.get_mut(end).into_iter().for_each(|is| *is = true);
        }
    }
    let is_stored = |kind: &str| kind == "path" || policy.kinds(kind).any(|kind| kind.stored);
    let stores = |name: &str, fits: fn(&Tool) -> bool| {
        graph.tool(name).is_some_and(|tool| {
            fits(tool) && tool.targets.iter().chain(&tool.kinds).any(|(_, kind)| is_stored(kind))
        })
    };
    let writing = graph.those(|name| stores(name, |tool| !tool.is_read()));
    let reading = graph.those(|name| stores(name, |tool| tool.is_read() || !tool.trusted));
    let params = policy.sample_params();
    for (from, node, role) in graph.roles() {
        let reports = role.reports.keys().filter_map(|to| graph.place_of(to));
        routes.extend(reports.map(|to| Edge { from, to, by: "report" }));
        let repliers = role.requests.keys().filter(|to| has_words(policy, role, to));
        let repliers = repliers.filter_map(|to| graph.place_of(to));
        routes.extend(repliers.map(|replier| Edge { from: replier, to: from, by: "reply" }));
        if in_a_team.get(from) == Some(&true) {
            let mounts_for_writing =
                policy.sandbox(node.name, &params, &LocalDisk).is_ok_and(|(settings, _)| {
                    settings.mounts.iter().any(|mount| mount.access == Access::Write)
                });
            writers
                .extend((mounts_for_writing || !node.uses.is_disjoint(&writing)).then_some(from));
            readers.extend((!node.uses.is_disjoint(&reading)).then_some(from));
        }
    }
    if !writers.is_empty() && !readers.is_empty() {
        let files = graph.files();
        routes.extend(writers.into_iter().map(|from| Edge { from, to: files, by: "file" }));
        routes.extend(readers.into_iter().map(|to| Edge { from: files, to, by: "file" }));
    }
    routes
}

/// Whether a reply from `to` can hold free text.
fn has_words(policy: &Policy, role: &Role, to: &str) -> bool {
    let tasks = role.requests.get(to).into_iter().flat_map(|(tasks, _)| tasks);
    let mut tasks = tasks.filter_map(|task| policy.tasks.get(task));
    tasks.any(|task| task.reply.as_ref().is_none_or(|reply| !is_wordless(reply.json())))
}

/// The tools on which a report has a say.
pub fn limited(graph: &Graph) -> Tools {
    graph.those(|name| {
        name != sandbox::EXEC && graph.tool(name).is_some_and(|tool| !tool.is_inward())
    })
}

/// How a reader comes by a writer's text, as it follows the reader's name.
pub(super) fn reading(by: &str, writer: &str) -> String {
    match by {
        "reply" => format!("may open a reply from {writer}"),
        "file" => format!("may read a file that {writer} wrote"),
        _ => format!("may read a report from {writer}"),
    }
}

/// The routes that fit, each straight from a writer to a reader. Of a file's writers, only the
/// first.
pub(super) fn informed_by(graph: &Graph, fits: impl Fn(&Edge) -> bool) -> Vec<Edge> {
    let files = graph.files();
    let writers = Vec::from_iter(graph.informs.iter().filter(|edge| edge.to == files));
    let routes = graph.informs.iter().filter(|edge| edge.to != files).filter_map(|edge| {
        let mut direct = writers.iter().map(|writer| Edge { from: writer.from, ..*edge });
        match edge.from == files {
            true => direct.find(|direct| direct.from != direct.to && fits(direct)),
            false => fits(edge).then_some(*edge),
        }
    });
    routes.collect()
}

/// Calls that go ahead until another agent's text is read, and ask from then on.
pub(super) fn findings(graph: &Graph) -> Vec<Finding> {
    let limited = limited(graph);
    let unasked = |role: &Role| graph.named_by(role.own.iter().filter(|each| !each.rule.ask));
    let unasked = Vec::from_iter(graph.roles().map(|(_, _, role)| &unasked(role) & &limited));
    let beyond = |edge: &Edge| {
        let mut tools = unasked.get(edge.to).cloned().unwrap_or_default();
        tools.difference_with(&graph.node(edge.from).reach);
        tools
    };
    let finding = |edge: Edge| {
        let (tools, (writer, reader)) =
            (beyond(&edge), (graph.node(edge.from), graph.node(edge.to)));
        let (tools, [a, b]) = (graph.names(&tools), [writer.name, reader.name]);
        let step = format!("{b} {}", reading(edge.by, a));
        Some(Finding {
            id: format!("informed:{a}:{b}"),
            kind: "informed",
            role: b.into(),
            message: format!(
                "{step}, and then needs approval for {}, unless the user or a run's parameter \
                 named the target",
                tools.join(", ")
            ),
            tools: tools.into_iter().map(String::from).collect(),
            path: vec![step],
            place: writer.role?.location.to_string(),
            fix: format!("to let these go ahead unasked, add them to `delegates` of roles.{a}"),
            guarded: true,
        })
    };
    let routes = informed_by(graph, |edge| !beyond(edge).is_clear());
    routes.into_iter().filter_map(finding).chain(unvouched(graph)).collect()
}

/// Rules that leave a target open which another role's rule pins. That rule doesn't vouch here.
fn unvouched(graph: &Graph) -> Vec<Finding> {
    let pinned = |written: &WrittenRule| {
        let mut tools = graph.named_by([written]);
        let pins = |tool: &Tool| {
            let placed = written.rule.placed(tool);
            placed.iter().any(|each| {
                each.constraint.vouches()
                    && tool.targets.iter().any(|(target, _)| target == each.selector)
            }) || tool
                .targets
                .iter()
                .any(|(_, kind)| written.rule.own.iter().any(|(owned, _)| owned == kind))
        };
        for number in Vec::from_iter(tools.ones()) {
            tools.set(
                number,
                written.rule.can_vouch() && graph.tool(graph.name(number)).is_some_and(pins),
            );
        }
        tools
    };
    let union = |rules: &mut dyn Iterator<Item = &WrittenRule>| {
        rules.fold(graph.none(), |all, written| &all | &pinned(written))
    };
    let anywhere = union(&mut graph.roles().flat_map(|(_, _, role)| role.own.iter()));
    let directed: BTreeSet<usize> = graph.edges.iter().map(|edge| edge.to).collect();
    let mut found = Vec::new();
    for (_, node, role) in graph.roles().filter(|(position, ..)| directed.contains(position)) {
        let mut open = &node.uses & &anywhere;
        open.difference_with(&union(&mut role.own.iter()));
        for name in graph.names(&open) {
            let needs_vouching = |written: &&WrittenRule| {
                let tainted = graph.tool(name).map(|tool| written.rule.own_tainted(name, tool));
                written.rule.tools.contains(name)
                    && !written.rule.ask
                    && !(written.rule.vouch.contains(&VouchSource::Inward)
                        && graph.tool(name).is_some_and(Tool::is_inward))
                    && tainted == Some(Tainted::Vouched)
            };
            let role_name = node.name;
            found.extend(role.own.iter().find(needs_vouching).map(|written| Finding {
                id: format!("unvouched:{role_name}:{name}"),
                kind: "unvouched",
                role: role_name.into(),
                tools: vec![name.into()],
                message: format!(
                    "once {role_name} has read untrusted text, {name} may ask: another role's \
                     limit on its target counts only for the agents spawned beneath that role"
                ),
                path: vec![format!("{role_name} calls {name}")],
                place: written.location.to_string(),
                fix: format!(
                    "to let the call go ahead unasked, put the same limit in this rule of \
                     roles.{role_name}"
                ),
                guarded: true,
            }));
        }
    }
    found
}
