//! `check`.

use std::collections::BTreeSet;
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
use crate::authoring::analysis::{changes, findings, reports, sources};

const EXAMPLES: &str = "\
Reads the policy, and starts no server or agent. A finding is a weak point: it comes with the
path that leads to it, a fix, and an id. Exits with 1 if there is a finding, or if --against
shows that something is added.

Examples:
  leastwise check
  git show main:leastwise.toml > old.toml && leastwise check --against old.toml";

/// The labels of a role's lists that need explaining. Each is explained once, if it is used.
const LEGEND: [(&str, &str); 3] = [
    (
        "with approval:",
        "tools that the role may not cause, but that a reader of its notes can call if a person \
         agrees",
    ),
    (
        "by a report:",
        "outward or critical tools of the agents that read the role's reports, replies or files. \
         A call that the role may not cause asks a person, unless the user or a run's parameter \
         named its target",
    ),
    (
        "can also sway:",
        "reads and local work of the agents that read the role's reports, replies or files. The \
         role's limits don't apply to these calls, but its text counts as untrusted, so some may ask",
    ),
];

#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Check {
    /// An earlier policy file. Show what the policy now permits that OLD didn't, in place of the
    /// findings
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    /// Also show the findings listed in `check.accept`, and the guarded paths: those that an
    /// approval, a check of the target or the sandbox already stops
    #[arg(long, conflicts_with = "against")]
    all: bool,
    /// Print a Mermaid flowchart of which role may spawn or message which, in place of the findings
    #[arg(long, conflicts_with_all = ["against", "json", "all"])]
    graph: bool,
    /// Print JSON in place of text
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
            tracing::warn!(
                "`check.accept` names {}, which is no finding; remove it, or correct its spelling",
                quote(id)
            );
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
        show_rights(graph, rights)?;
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
        if !open.is_empty() {
            say("To accept a finding and keep the policy as it is, add its id to `check.accept`.")?;
        }
        match guarded.len() + accepted.len() {
            more @ 1.. if !self.all => say(format!(
                "{count}; --all shows {more} more path(s) that are guarded or accepted"
            )),
            _ => say(count),
        }
        .map(|()| open.is_empty())
    }
}

fn show_rights<'a>(graph: &Graph, rights: impl Iterator<Item = Rights<'a>>) -> Result<(), Error> {
    let (limited, mut used) = (graph.names(&reports::limited(graph)), BTreeSet::new());
    for Rights { role, can_use, mut can_cause, with_approval, by_report } in rights {
        can_cause.retain(|tool| can_use.binary_search(tool).is_err());
        let (by_report, swayed) =
            by_report.into_iter().partition(|tool| limited.binary_search(tool).is_ok());
        say(role)?;
        for (label, tools) in [
            ("can use:", if can_use.is_empty() { vec!["nothing"] } else { can_use }),
            ("can also cause:", can_cause),
            ("with approval:", with_approval),
            ("by a report:", by_report),
            ("can also sway:", swayed),
        ] {
            if !tools.is_empty() {
                used.insert(label);
                say(format!("  {label:<16} {}", tools.join(", ")))?;
            }
        }
    }
    let legend = Vec::from_iter(LEGEND.iter().filter(|(label, _)| used.contains(label)));
    legend.first().map_or(Ok(()), |_| say(""))?;
    legend.iter().try_for_each(|(label, meaning)| {
        say(format!("\"{}\" lists {meaning}.", label.trim_end_matches(':')))
    })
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
