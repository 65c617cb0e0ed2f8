//! `operators`.

use clap::{Args, Subcommand};
use leastwise_core::json::as_text;
use leastwise_engine::operators;
use leastwise_engine::operators::Duty;
use serde_json::json;

use super::{Outcome, Place, say};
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
        #[arg(long = "as")]
        duty: Duty,
    },
    /// Void one, on every replica at once
    Revoke { name: String },
}

impl Operators {
    pub(super) async fn run(self, place: &Place) -> Result<Outcome, Error> {
        let state = place.open()?;
        match self.action {
            Some(Action::Add { name, duty }) => say(operators::add(&state, &name, duty).await?),
            Some(Action::Revoke { name }) => operators::revoke(&state, &name).await.map(|()| say(format!("revoked {name}")))?,
            None => {
                let all = operators::list(&state).await?.into_iter().map(|(name, duty)| (name, duty.map_or("revoked".into(), |duty| json!(duty))));
                match self.json {
                    true => say(json!({ "operators": Vec::from_iter(all.map(|(name, status)| json!({ "name": name, "status": status }))) })),
                    false => all.into_iter().try_for_each(|(name, status)| say(format!("{:<9} {name}", as_text(&status)))),
                }
            }
        }
        .map(|()| Outcome::Fine)
    }
}
