//! What `learn` says of observed runs.

use std::collections::BTreeMap;

use leastwise_core::text::quote;

use super::super::say;
use crate::Error;
use crate::authoring::analysis::learn::forecast::{Case, Forecast};
use crate::authoring::analysis::learn::grow::Addition;

pub(super) const WARNING: &str = "Nothing was stopped in observed runs, so they may hold an \
    attack. Read each addition and question.";
/// Of one role's calls of one tool. `--json` has them all.
const MAX_SHOWN: usize = 3;

pub(super) fn show(added: &[Addition], forecast: &Forecast) -> Result<(), Error> {
    let Forecast { runs, calls, unjudged, questions, denials, suggestions } = forecast;
    let mut lines = vec![WARNING.to_owned()];
    lines.extend(added.first().map(|_| "Added, since these runs used them:".into()));
    lines.extend(added.iter().map(|Addition { what, tainted_only }| {
        format!("  {what}{}", if *tainted_only { " (only tainted agents did this)" } else { "" })
    }));
    let by_run = forecast.by_run();
    let (asked, of) = (questions.len(), format!("{calls} call(s) in {runs} observed run(s)"));
    lines.push(match by_run.values().max() {
        None => format!("This policy would have asked about none of {of}."),
        Some(most) => format!(
            "This policy would have asked about {asked} of {of}. Runs that would have asked: {}. \
             The most questions in one run: {most}.",
            by_run.len()
        ),
    });
    lines.extend(cases(questions));
    lines.extend(denials.first().map(|_| "It would still have denied these:".into()));
    lines.extend(cases(denials));
    if *unjudged > 0 {
        lines.push(format!(
            "{unjudged} call(s) were not judged, since the record has too little to replay them."
        ));
    }
    let title =
        "Suggestions, to be asked less. None is in the diff, since each loosens the policy:";
    lines.extend(suggestions.first().map(|_| title.into()));
    lines.extend(suggestions.iter().map(|suggestion| format!("  {suggestion}")));
    lines.iter().try_for_each(|line| say(format!("# {line}")))
}

fn cases(all: &[Case]) -> Vec<String> {
    let mut groups: BTreeMap<_, Vec<&Case>> = BTreeMap::new();
    all.iter().for_each(|case| groups.entry((&case.role, &case.action)).or_default().push(case));
    let mut lines = Vec::new();
    for ((role, action), cases) in groups {
        lines.push(format!("  {role}, {action}: {} time(s)", cases.len()));
        for Case { id, reason, unvouched, .. } in cases.into_iter().take(MAX_SHOWN) {
            lines.push(format!("    {id}: {reason}"));
            let values = unvouched.iter().take(MAX_SHOWN);
            lines.extend(
                values.map(|value| format!("      no trusted source named {}", quote(value))),
            );
        }
    }
    lines
}
