//! `alerts` and `alerts ack`.

use std::collections::BTreeMap;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use leastwise_engine::audit::history::History;
use leastwise_engine::base::channel;
use leastwise_engine::monitor::alerts::{self, Alert, Filter, Group, Kind};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Locations, Outcome, say};
use crate::Error;

#[derive(Args)]
pub struct Alerts {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only the alerts of this run
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only alerts of this kind
    #[arg(long, value_parser = one_of::<Kind>(Kind::ALL.map(Kind::name).into()))]
    kind: Option<Kind>,
    /// Only alerts whose action had this outcome
    #[arg(long, value_parser = one_of::<Group>(Group::ALL.map(Group::name).into()))]
    outcome: Option<Group>,
    /// Also list acknowledged alerts. Without this, only open ones are listed
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Acknowledge alerts. What a `novelty` alert reported then counts as usual for its role
    Ack {
        /// The ids that `leastwise alerts` lists
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Acknowledge only what the alert held at this revision, and leave it open if it has grown
        /// since. Without this, all that it holds now is acknowledged
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
    },
}

fn one_of<T>(names: Vec<&'static str>) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}

impl Alerts {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let (state, mut found) = (locations.open()?, Vec::<Alert>::new());
        if self.run.is_some() {
            History::open(&state, None, self.run.clone()).await?;
        }
        if let Some(Action::Ack { ids, revision }) = &self.action {
            if revision.is_some() && ids.len() > 1 {
                return Err(Error::setup("`--revision` applies to one alert, so name only one"));
            }
            for id in ids {
                found
                    .push(alerts::acknowledge(&state, id, *revision, channel::COMMAND_LINE).await?);
            }
        }
        while self.action.is_none() {
            let before = found.last().map(|alert| alert.id.clone());
            let (run, kind, outcome) = (self.run.clone(), self.kind, self.outcome);
            let filter = Filter { run, kind, outcome, all: self.all, before };
            let page = alerts::list(&state, filter).await?;
            if page.is_empty() {
                break;
            }
            found.extend(page);
        }
        match () {
            () if self.json => say(json!({ "alerts": found })),
            () if found.is_empty() => say("no alerts"),
            () => found.iter().rev().try_for_each(show),
        }?;
        Ok(if found.iter().all(|alert| alert.acknowledged) {
            Outcome::Fine
        } else {
            Outcome::Findings
        })
    }
}

fn show(alert: &Alert) -> Result<(), Error> {
    let (words, is_loud) = (alert.outcome.words(), alert.outcome == alerts::Outcome::NotStopped);
    let notes = [
        Some(if is_loud { words.to_uppercase() } else { words.into() }),
        (alert.count > 1).then(|| format!("{} records", alert.count)),
        alert.revoked.then(|| "revoked".into()),
        alert.acknowledged.then(|| "acknowledged".into()),
    ];
    let notes: Vec<String> = notes.into_iter().flatten().collect();
    say(format!("{}  {}  {}  {}", alert.last, alert.id, alert.kind.name(), notes.join(", ")))?;
    say(format!("  {}", alert.summary))?;
    if alert.agents.len() > 1 {
        say(format!("  by: {}", named(&alert.agents)))?;
    }
    if !alert.others.is_empty() {
        say(format!("  also involved: {}", named(&alert.others)))?;
    }
    if !alert.novel.is_empty() {
        let lesson = |(feature, peak): (&str, i64)| match peak {
            1 => feature.into(),
            _ => format!("up to {peak} {feature}"),
        };
        say(format!("  new: {}", Vec::from_iter(alert.lessons().map(lesson)).join(", ")))?;
        if !alert.acknowledged {
            let Alert { id, revision, .. } = alert;
            say(format!(
                "  to accept just that as usual: leastwise alerts ack {id} --revision {revision}"
            ))?;
        }
    }
    alert.evidence.first().map_or(Ok(()), |id| say(format!("  details: leastwise trace {id}")))
}

fn named(agents: &BTreeMap<String, String>) -> String {
    Vec::from_iter(agents.iter().map(|(id, role)| format!("{role} ({id})"))).join(", ")
}
