//! How untrusted content comes to a role with no agent directing it, and what would keep such a
//! role from directing another.

use leastwise_core::policy::rule::server_of;
use leastwise_core::policy::{Role, Tool};

use super::flow::Edge;
use super::graph::Graph;
use super::reports;

#[derive(Clone, Copy)]
pub(super) enum Exposure<'a> {
    Request,
    /// A tool that is there to bring content in.
    Read(&'a str),
    Sandbox,
    /// The route by which another role's text comes.
    Text(Edge),
    /// Any other tool whose result isn't trusted, such as a mail's receipt.
    Result(&'a str),
}

pub(super) fn brings_content(tool: &Tool) -> bool {
    tool.is_read() || tool.fetches
}

impl Exposure<'_> {
    /// The step, as it follows the role's name.
    pub fn words(self, graph: &Graph) -> String {
        match self {
            Self::Request => "takes an untrusted request".into(),
            Self::Read(tool) => format!("reads {tool}"),
            Self::Sandbox => "has untrusted mounts or egress".into(),
            Self::Text(edge) => reports::reading(edge.by, graph.node(edge.from).name),
            Self::Result(tool) => format!("gets an untrusted result from {tool}"),
        }
    }

    /// The ways to mend an `exposed_director` that fit this source, and this edge from `role`.
    pub fn remedies(self, graph: &Graph, edge: &Edge, role: &Role) -> String {
        let (sender, b) = (graph.node(edge.from), graph.node(edge.to).name);
        let (a, tools) = (sender.name, graph.names(&sender.uses));
        let mut ways = vec![match edge.by {
            "spawn" => format!("have a role that reads nothing untrusted spawn {b}"),
            by => format!(
                "if {a} only passes on what it found, list {b} under `reports` of roles.{a}, in \
                 place of `{by}s`"
            ),
        }];
        // A worker whose whole job is to read can't do without the text.
        let only_reads = role.spawns.is_empty()
            && tools.iter().all(|name| graph.tool(name).is_some_and(brings_content));
        ways.extend(match self {
            Self::Read(tool) if !only_reads => Some(format!(
                "if {a} needn't see what {tool} returns, add deliver = \"handle\" to that rule"
            )),
            // The runtime's own tools have no profile to edit.
            Self::Result(tool) if matches!(server_of(tool), "sandbox" | "leastwise") => None,
            Self::Result(tool) if tool.ends_with(".*") => Some(format!(
                "say what its tools return, with `leastwise profile {}`",
                server_of(tool)
            )),
            Self::Result(tool) => Some(format!(
                "if no outsider can write what {tool} returns, add returns = \"trusted\" to its \
                 profile"
            )),
            _ => None,
        });
        ways.push(format!("if {a} must give {b} orders, list this finding in `check.accept`"));
        ways.join("; or, ")
    }
}
