//! What the sources that a rule turns on with `vouch` mean for a whole team.

use std::collections::BTreeSet;

use leastwise_core::policy::WrittenRule;
use leastwise_core::policy::rule::VouchSource;

use super::findings::Finding;
use super::graph::Graph;

/// One `role:NAME` in one of a role's own rules.
struct Teammate<'a> {
    role: &'a str,
    sender: &'a str,
    written: &'a WrittenRule,
    /// Whether a message of the sender's can come to the role, or to one above it.
    is_heard: bool,
}

/// Calls that go ahead on the word of another role's results.
pub(super) fn findings(graph: &Graph) -> Vec<Finding> {
    let finding = |Teammate { role, sender, written, .. }: Teammate| {
        let tools = graph.named_by([written]);
        let mut tools = graph.names(&tools);
        tools.retain(|name| graph.tool(name).is_some_and(|tool| !tool.is_read()));
        let listed = tools.join(", ");
        Finding {
            id: format!("teammate:{role}:{sender}:{}", written.name),
            kind: "teammate",
            role: role.into(),
            tools: tools.into_iter().map(String::from).collect(),
            message: format!(
                "{role} may call {listed} with no approval, on any target that {sender}'s tool \
                 results vouch for"
            ),
            path: vec![
                format!("{sender} chooses what to look up"),
                format!("{role}, or an agent above it, opens a message from {sender}"),
                format!("{role} calls {listed}"),
            ],
            place: written.location.to_string(),
            fix: String::new(),
            guarded: true,
        }
    };
    let heard = teammates(graph).into_iter().filter(|it| it.is_heard && !it.written.rule.ask);
    heard.map(finding).collect()
}

/// Each `role:NAME` that can never vouch.
pub fn warnings(graph: &Graph) -> BTreeSet<String> {
    let warning = |Teammate { role, sender, written, .. }: Teammate| {
        format!(
            "{}: `role:{sender}` never vouches, since no message from {sender} can reach {role} or \
             a role above it; add \"{role}\" to `reports` of roles.{sender}",
            written.location
        )
    };
    teammates(graph).into_iter().filter(|it| !it.is_heard).map(warning).collect()
}

fn teammates<'a>(graph: &Graph<'a>) -> Vec<Teammate<'a>> {
    let mut found = Vec::new();
    for (position, node, role) in graph.roles() {
        for written in &role.own {
            for source in &written.rule.vouch {
                let VouchSource::Role(sender) = source else { continue };
                let from = graph.place_of(sender);
                let is_heard = from.is_some_and(|from| senders(graph, position).contains(&from));
                found.push(Teammate { role: node.name, sender, written, is_heard });
            }
        }
    }
    found
}

/// The roles whose messages this one, or one above it, can open.
fn senders(graph: &Graph, role: usize) -> BTreeSet<usize> {
    let (mut lineage, mut waiting) = (BTreeSet::from([role]), vec![role]);
    while let Some(child) = waiting.pop() {
        let is_service = graph.node(child).role.is_some_and(|it| it.service.is_some());
        let into = graph.edges.iter().filter(|edge| edge.to == child);
        let parents = into.filter(|edge| edge.by == "spawn" || is_service && edge.by == "request");
        waiting.extend(parents.map(|edge| edge.from).filter(|parent| lineage.insert(*parent)));
    }
    let mut senders = BTreeSet::new();
    for edge in graph.edges.iter().chain(&graph.informs) {
        if matches!(edge.by, "request" | "note" | "report") && lineage.contains(&edge.to) {
            senders.insert(edge.from);
        }
        // Even a reply with no text is a message.
        if edge.by == "request" && lineage.contains(&edge.from) {
            senders.insert(edge.to);
        }
    }
    senders
}
