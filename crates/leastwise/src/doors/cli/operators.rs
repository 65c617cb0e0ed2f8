//! `operators`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use leastwise_core::json::as_text;
use leastwise_core::record::Duty;
use leastwise_engine::operators;
use serde_json::json;

use super::{Locations, Outcome, say};
use crate::Error;

#[derive(Args)]
pub struct Operators {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Print a new credential. It is not shown again
    Add {
        name: String,
        #[arg(long = "as", value_parser = duty())]
        duty: Duty,
    },
    /// Void one, on every replica at once
    Revoke { name: String },
}

fn duty() -> impl TypedValueParser<Value = Duty> {
    PossibleValuesParser::new(["host", "approver"])
        .try_map(|name| serde_json::from_value::<Duty>(name.into()))
}

impl Operators {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let state = locations.open()?;
        match self.action {
            Some(Action::Add { name, duty }) => say(operators::add(&state, &name, duty).await?),
            Some(Action::Revoke { name }) => {
                operators::revoke(&state, &name).await?;
                say(format!("revoked {name}"))
            }
            None => list(operators::list(&state).await?, self.json),
        }
        .map(|()| Outcome::Fine)
    }
}

fn list(all: Vec<(String, Option<Duty>)>, json: bool) -> Result<(), Error> {
    let status = |duty: Option<Duty>| duty.map_or("revoked".into(), |duty| json!(duty));
    let mut all = all.into_iter().map(|(name, duty)| (name, status(duty)));
    if json {
        let all = all.map(|(name, status)| json!({ "name": name, "status": status }));
        return say(json!({ "operators": Vec::from_iter(all) }));
    }
    all.try_for_each(|(name, status)| say(format!("{:<9} {name}", as_text(&status))))
}
