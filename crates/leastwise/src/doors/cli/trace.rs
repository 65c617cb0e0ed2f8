//! `trace`: the way from the user's request to a record, and all that the record led to.

use std::collections::HashMap;

use clap::Args;
use leastwise_core::record::{Details, Event, Record, Verdict};
use leastwise_core::text::shorten;
use leastwise_engine::audit::trace;
use serde_json::json;

use super::{Locations, Outcome, say};
use crate::Error;
use crate::doors::summary::summary;

#[derive(Args)]
pub struct Trace {
    /// The id of a call, an agent, a run or any other record, as a refusal or `leastwise log`
    /// shows it
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print a Mermaid flowchart
    #[arg(long, conflicts_with = "json")]
    mermaid: bool,
}

impl Trace {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let state = locations.open()?;
        let trace = trace::trace(&state, &self.id).await?;
        let effects = trace::effects(&state, &trace).await?;
        let way = if trace.route.is_empty() { trace.causes.clone() } else { joined(&trace.route) };
        let all = way.iter().rev().chain(&trace.turn).chain(&effects);
        let events: Vec<&Event> = all.map(|Record { event, .. }| event).collect();
        if self.json {
            let mut whole = json!(trace);
            whole
                .as_object_mut()
                .filter(|_| effects.len() > trace.result.iter().count())
                .map(|fields| fields.insert("effects".into(), json!(effects)));
            say(whole)?;
        } else if self.mermaid {
            mermaid(&events).into_iter().try_for_each(say)?;
        } else {
            tree(&events).into_iter().try_for_each(say)?;
        }
        if effects.len() >= trace::MAX_EFFECTS {
            tracing::warn!(
                "only the first {} records that followed are shown; see `leastwise log --run ID`",
                effects.len()
            );
        }
        Ok(Outcome::Fine)
    }
}

/// For drawing: each of a route's records hangs from the next.
fn joined(route: &[Record]) -> Vec<Record> {
    let mut joined = route.to_vec();
    for (record, next) in joined.iter_mut().zip(route.iter().skip(1)) {
        record.event.cause = Some(next.event.id.clone());
    }
    joined
}

/// The first event is the root.
fn tree(events: &[&Event]) -> Vec<String> {
    const MAX_INDENT: usize = 24 * 3;
    let mut children: HashMap<&str, Vec<&Event>> = HashMap::new();
    for event in events.iter().skip(1) {
        children.entry(event.cause.as_deref().unwrap_or_default()).or_default().push(event);
    }
    let mut lines = Vec::new();
    let mut waiting =
        Vec::from_iter(events.first().map(|root| (*root, String::new(), String::new())));
    while let Some((event, branch, indent)) = waiting.pop() {
        let mut below = children.remove(event.id.as_str()).unwrap_or_default();
        // A later turn comes first, since what follows it may owe something to it.
        below.sort_by_key(|event| !matches!(&event.details, Details::Turn(_)));
        lines.push(format!("{branch}{}  ({})", summary(event), event.id));
        let stem = if below.is_empty() { ' ' } else { '│' };
        let details = &event.details;
        let fix = details.refusal().and_then(|refusal| refusal.fix.as_deref());
        let notes = details.reason().into_iter().chain(fix).filter(|note| !note.is_empty());
        lines.extend(notes.map(|note| format!("{indent}{stem} {note}")));
        for (index, child) in below.into_iter().rev().enumerate() {
            let (fork, onward) = if index == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let deeper = if indent.chars().count() < MAX_INDENT { onward } else { "" };
            waiting.push((child, format!("{indent}{fork}"), format!("{indent}{deeper}")));
        }
    }
    lines
}

fn mermaid(events: &[&Event]) -> Vec<String> {
    // Mermaid reads markup in a label, so all but the plainest characters go as entities.
    let plain = |c: char| {
        if c.is_alphanumeric() || " .,/-".contains(c) {
            c.into()
        } else {
            format!("#{};", u32::from(c))
        }
    };
    let numbers: HashMap<&str, usize> =
        events.iter().map(|event| event.id.as_str()).zip(0..).collect();
    let mut lines = [
        "flowchart TD",
        "  classDef deny stroke:#c62828,stroke-width:3px",
        "  classDef ask stroke:#b26a00,stroke-width:3px",
    ]
    .map(String::from)
    .to_vec();
    for (number, event) in events.iter().enumerate() {
        let text = leastwise_core::text::printable(&shorten(&summary(event), 120));
        let class = event.details.would().or(event.details.verdict());
        let class = class.filter(|verdict| *verdict != Verdict::Allow);
        let class = class.map(|class| format!(":::{}", class.name())).unwrap_or_default();
        lines.push(format!(
            "  n{number}[\"{}\"]{class}",
            text.chars().map(plain).collect::<String>()
        ));
        let cause = event.cause.as_deref().and_then(|cause| numbers.get(cause));
        lines.extend(cause.map(|cause| format!("  n{cause} --> n{number}")));
    }
    lines
}
