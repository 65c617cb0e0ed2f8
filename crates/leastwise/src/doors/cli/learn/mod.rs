//! `learn`.

mod observed;
mod runs;

use std::io::Write;

use clap::Args;
use leastwise_core::Disk;
use leastwise_engine::approvals;
use leastwise_engine::base::disk::LocalDisk;
use leastwise_engine::base::{disk, policies};
use serde_json::json;
use similar::TextDiff;

use self::runs::Runs;
use super::{Locations, Outcome, say, written};
use crate::Error;
use crate::authoring::analysis;
use crate::authoring::analysis::learn::forecast::Forecast;
use crate::authoring::analysis::learn::grow;
use crate::authoring::analysis::learn::standing::{self, Suggestion};
use crate::authoring::analysis::{changes, learn};

#[derive(Args)]
pub struct Learn {
    /// The ids of the runs to learn from, from `leastwise log`. Choose runs with no attack in them
    #[arg(value_name = "RUN", required_unless_present = "all")]
    runs: Vec<String>,
    /// Learn from every recorded run
    #[arg(long, conflicts_with = "runs")]
    all: bool,
    /// Print JSON, with the whole proposed policy
    #[arg(long)]
    json: bool,
}

impl Learn {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let (policy, file) = (
            policies::load(&locations.policy, &locations.folder()?)?,
            disk::resolve(&locations.policy)?,
        );
        let text = LocalDisk.read(&file).map_err(|cause| Error::file(&locations.policy, cause))?;
        let state = locations.open()?;
        let chosen = self.runs.iter().cloned().map(Some).chain(self.all.then_some(None));
        let runs = Runs::read(&state, &policy, chosen.collect()).await?;
        let (name, usage) = (locations.policy.to_string_lossy(), &runs.enforced);
        if let count @ 1.. = runs.left_out() {
            let kind = if runs.are_observed() { "enforced" } else { "observed" };
            tracing::warn!(
                "{count} {kind} run(s) are left out, since the newest run is not {kind}; \
                 to learn from them, name them"
            );
        }
        if runs.are_observed() {
            return self.grow((&name, &file, &text), &runs).map(|()| Outcome::Fine);
        }
        if usage.roles.is_empty() {
            return Err(Error::setup("no run is recorded, so there is nothing to learn from"));
        }
        let proposal = learn::propose(&policy, &text, usage)?;
        // Both are checks of our own work: a proposal must load, and add nothing.
        let learned = analysis::load_as("the proposal", &file, &proposal.text)?;
        if let Some(addition) = changes::added(&policy, &learned).first() {
            return Err(Error::setup(format!(
                "no proposal is made, since the tighter policy that `learn` drafted would also \
                 allow more: {} {}",
                addition.at, addition.what
            )));
        }
        let answers = approvals::remembered(&state).await?;
        let standing = standing::suggest((&policy, &file, &text), &answers);
        let diff = diff(&name, &text, &proposal.text);
        if self.json {
            let all = json!({
                "policy": proposal.text,
                "diff": diff,
                "unused": proposal.unused,
                "tainted_only": proposal.tainted_only,
                "standing": standing,
            });
            return say(all).map(|()| Outcome::Fine);
        }
        for (title, list) in [
            ("Unused", &proposal.unused),
            (
                "Only tainted agents (which had read untrusted text) did these, so check each",
                &proposal.tainted_only,
            ),
        ] {
            list.first().map_or(Ok(()), |_| say(format!("# {title}:")))?;
            list.iter().try_for_each(|item| say(format!("#   {item}")))?;
        }
        standing.iter().try_for_each(show)?;
        // As it is, for `patch`. It holds the user's own text, and only values that are plain.
        match diff.is_empty() {
            true => say("# the policy is already as tight as these runs allow"),
            false => written(std::io::stdout().write_all(diff.as_bytes())),
        }
        .map(|()| Outcome::Fine)
    }

    fn grow(&self, (name, file, text): (&str, &str, &str), runs: &Runs) -> Result<(), Error> {
        let grown = grow::grow(file, text, &runs.observed)?;
        let forecast = Forecast::of(&grown.policy, &runs.observed);
        let diff = diff(name, text, &grown.text);
        if self.json {
            return say(json!({
                "policy": grown.text,
                "diff": diff,
                "warning": observed::WARNING,
                "added": grown.added,
                "observed": forecast,
            }));
        }
        observed::show(&grown.added, &forecast)?;
        match diff.is_empty() {
            true => say("# there is nothing to add to the policy"),
            false => written(std::io::stdout().write_all(diff.as_bytes())),
        }
    }
}

fn diff(name: &str, old: &str, new: &str) -> String {
    TextDiff::from_lines(old, new).unified_diff().header(name, name).to_string()
}

/// `patch` skips all that comes before a diff, so the lines stand as they are to be pasted.
fn show(Suggestion { role, tool, answers, lines, notes, .. }: &Suggestion) -> Result<(), Error> {
    let answers = Vec::from_iter(answers.iter().map(String::as_str)).join(", ");
    let tool = if tool.is_empty() { "fetches" } else { tool };
    say(format!("# Remembered always for {role}, {tool} ({answers}):"))?;
    notes.iter().try_for_each(|note| say(format!("#   {note}")))?;
    lines.iter().try_for_each(|line| {
        say(match &line.at {
            Some(at) => format!("#   to make it policy, replace the rule at {at} with"),
            None => format!("#   to make it policy, add to `allow` of roles.{role}"),
        })?;
        say(format!("  {},", line.text))
    })
}
