//! `alerts` and `alerts ack`.

use clap::{Args, Subcommand};
use leastwise_engine::audit::history::History;
use leastwise_engine::base::channel;
use leastwise_engine::monitor::alerts;
use leastwise_engine::monitor::alerts::{Alert, Filter};
use serde_json::json;

use super::{Locations, Outcome, say};
use crate::Error;

#[derive(Args)]
pub struct Alerts {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only this run's
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Acknowledged ones too
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Acknowledge alerts. What a novelty reported joins its role's baseline
    Ack {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

impl Alerts {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let (state, mut found) = (locations.open()?, Vec::<Alert>::new());
        if self.run.is_some() {
            History::open(&state, None, self.run.clone()).await?;
        }
        if let Some(Action::Ack { ids }) = &self.action {
            for id in ids {
                found.push(alerts::acknowledge(&state, id, channel::COMMAND_LINE).await?);
            }
        }
        while self.action.is_none() {
            let before = found.last().map(|alert| alert.id.clone());
            let page =
                alerts::list(&state, Filter { run: self.run.clone(), all: self.all, before })
                    .await?;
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
    let notes = [
        Some(if alert.stopped { "stopped" } else { "NOT STOPPED" }.into()),
        (alert.count > 1).then(|| format!("{} times", alert.count)),
        alert.revoked.then(|| "revoked".into()),
        alert.acknowledged.then(|| "acknowledged".into()),
    ];
    let notes: Vec<String> = notes.into_iter().flatten().collect();
    say(format!("{}  {}  {}  {}", alert.last, alert.id, alert.kind.name(), notes.join(", ")))?;
    say(format!("  {}", alert.summary))?;
    alert.evidence.first().map_or(Ok(()), |id| say(format!("  details: leastwise trace {id}")))
}
