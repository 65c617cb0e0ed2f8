//! `check`.

use std::path::{Path, PathBuf};

use clap::Args;
use leastwise_core::Disk;
use leastwise_core::policy::Policy;
use leastwise_core::text::quote;
use leastwise_engine::base::disk::LocalDisk;
use leastwise_engine::base::{disk, policies};
use serde::Serialize;
use serde_json::json;

use super::{Locations, Outcome, say};
use crate::Error;
use crate::authoring::analysis;
use crate::authoring::analysis::findings::Finding;
use crate::authoring::analysis::graph::Graph;
use crate::authoring::analysis::{changes, findings, sources};

#[derive(Args)]
pub struct Check {
    /// Show the authority that this policy has and that one hadn't, in place of the findings
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    /// Also show the paths that are guarded or accepted
    #[arg(long, conflicts_with = "against")]
    all: bool,
    /// Print the roles and their edges as a Mermaid flowchart
    #[arg(long, conflicts_with_all = ["against", "json", "all"])]
    graph: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Rights<'a> {
    role: &'a str,
    can_use: Vec<&'a str>,
    can_cause: Vec<&'a str>,
    /// Beside those: what a note of its own can bring about, if a person agrees.
    with_approval: Vec<&'a str>,
    /// Beside those: what its text can lead a reader to do. An outward or critical effect among
    /// these needs approval, unless the user named its target.
    by_report: Vec<&'a str>,
}

impl Check {
    pub(super) fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let policy = policies::load(&locations.policy, &locations.folder()?)?;
        let is_fine = match &self.against {
            Some(old) => self.compare(&policy, &locations.policy, old)?,
            None if self.graph => draw(&Graph::new(&policy)).map(|()| true)?,
            None => self.report(&Graph::new(&policy))?,
        };
        Ok(if is_fine { Outcome::Fine } else { Outcome::Findings })
    }

    fn compare(&self, policy: &Policy, file: &Path, old: &Path) -> Result<bool, Error> {
        let text =
            LocalDisk.read(&old.to_string_lossy()).map_err(|cause| Error::file(old, cause))?;
        let added = changes::added(
            &analysis::load_as(&old.to_string_lossy(), &disk::resolve(file)?, &text)?,
            policy,
        );
        match () {
            () if self.json => say(json!({ "added": added })),
            () if added.is_empty() => say("no authority is added"),
            () => added
                .iter()
                .try_for_each(|addition| say(format!("+ {} {}", addition.at, addition.what))),
        }
        .map(|()| added.is_empty())
    }

    fn report(&self, graph: &Graph) -> Result<bool, Error> {
        let (causes, at_most, accept) =
            (graph.causes(), graph.causes_with_approval(), &graph.policy.accepted);
        let informs = graph.informs_of();
        let rights = graph.roles().map(|(position, node, _)| Rights {
            role: node.name,
            can_use: graph.names(&node.uses),
            can_cause: graph.names(causes.at(position)),
            with_approval: at_most
                .at(position)
                .difference(causes.at(position))
                .map(|tool| graph.name(tool))
                .collect(),
            by_report: informs
                .at(position)
                .difference(causes.at(position))
                .map(|tool| graph.name(tool))
                .collect(),
        });
        let (guarded, open): (Vec<_>, Vec<_>) =
            findings::all(graph).into_iter().partition(|finding| finding.guarded);
        let (accepted, open): (Vec<_>, Vec<_>) =
            open.into_iter().partition(|finding| accept.contains(&finding.id));
        for id in accept
            .iter()
            .filter(|id| accepted.binary_search_by(|finding| finding.id.cmp(id)).is_err())
        {
            tracing::warn!("`check.accept` names {}, which is no finding", quote(id));
        }
        sources::warnings(graph).iter().for_each(|warning| tracing::warn!("{warning}"));
        if self.json {
            let all = json!({
                "roles": Vec::from_iter(rights),
                "findings": open,
                "guarded": guarded,
                "accepted": accepted,
            });
            return say(all).map(|()| open.is_empty());
        }
        for Rights { role, can_use, mut can_cause, with_approval, by_report } in rights {
            can_cause.retain(|tool| can_use.binary_search(tool).is_err());
            say(role)?;
            say(format!(
                "  can use:         {}",
                if can_use.is_empty() { "nothing".into() } else { can_use.join(", ") }
            ))?;
            for (label, tools) in [
                ("can also cause: ", can_cause),
                ("with approval:  ", with_approval),
                ("by a report:    ", by_report),
            ] {
                tools.first().map_or(Ok(()), |_| say(format!("  {label} {}", tools.join(", "))))?;
            }
        }
        for (label, list) in [("guarded", &guarded), ("accepted", &accepted)]
            .into_iter()
            .filter(|_| self.all)
            .chain([("FINDING", &open)])
        {
            list.iter().try_for_each(|finding| show(label, finding))?;
        }
        let count = if open.is_empty() {
            "no findings".into()
        } else {
            format!("{} finding(s)", open.len())
        };
        say("")?;
        match guarded.len() + accepted.len() {
            more @ 1.. if !self.all => say(format!(
                "{count}; --all shows {more} more path(s) that are guarded or accepted"
            )),
            _ => say(count),
        }
        .map(|()| open.is_empty())
    }
}

fn show(label: &str, finding: &Finding) -> Result<(), Error> {
    say("")?;
    say(format!("{label}  {}  {}", finding.place, finding.message))?;
    say(format!("  path: {}", finding.path.join(" → ")))?;
    match finding.guarded {
        // These two are calls that ask, which the operator may want to let through.
        true if matches!(finding.kind, "informed" | "unvouched") => {
            say(format!("  fix:  {}", finding.fix))
        }
        true => Ok(()),
        false => say(format!("  fix:  {}", finding.fix))
            .and_then(|()| say(format!("  id:   {}", finding.id))),
    }
}

/// Role names hold nothing that Mermaid would read as markup.
fn draw(graph: &Graph) -> Result<(), Error> {
    say("flowchart LR")?;
    for (position, node, role) in graph.roles() {
        let (open, close) = if role.entry.is_some() { ("([", "])") } else { ("[", "]") };
        say(format!("  n{position}{open}\"{}\"{close}", node.name))?;
    }
    let edges = || graph.edges.iter().chain(&graph.informs);
    for position in graph.policy.roles.len()..graph.size() {
        if edges().any(|edge| edge.from == position || edge.to == position) {
            say(format!("  n{position}[(\"{}\")]", graph.node(position).name))?;
        }
    }
    edges().try_for_each(|edge| {
        let arrow = if matches!(edge.by, "spawn" | "request") { "-->" } else { "-.->" };
        say(format!("  n{} {arrow}|{}| n{}", edge.from, edge.by, edge.to))
    })
}
