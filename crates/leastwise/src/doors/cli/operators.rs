//! `operators`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use leastwise_core::json::as_text;
use leastwise_core::record::Duty;
use leastwise_core::text::quote;
use leastwise_engine::operators::{self, Operator};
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
    /// Create a named credential, and print it. It is not shown again
    Add {
        /// The name under which the record shows what is done with this credential
        name: String,
        /// Who gets it: a host is your code that opens runs, and an approver answers calls that
        /// wait
        #[arg(long = "as", value_parser = duty())]
        duty: Duty,
        /// Let an approver answer only for this user's runs. Repeat it for each [default: every
        /// user]
        #[arg(long = "user", value_name = "NAME")]
        users: Vec<String>,
    },
    /// Revoke a credential, on every replica at once
    Revoke {
        /// The credential's name
        name: String,
    },
}

fn duty() -> impl TypedValueParser<Value = Duty> {
    PossibleValuesParser::new(["host", "approver"])
        .try_map(|name| serde_json::from_value::<Duty>(name.into()))
}

impl Operators {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let state = locations.open()?;
        match self.action {
            Some(Action::Add { name, duty, users }) => {
                say(operators::add(&state, &name, duty, users).await?)
            }
            Some(Action::Revoke { name }) => {
                operators::revoke(&state, &name).await?;
                say(format!("revoked {name}"))
            }
            None => list(operators::list(&state).await?, self.json),
        }
        .map(|()| Outcome::Fine)
    }
}

fn list(all: Vec<(String, Option<Operator>)>, json: bool) -> Result<(), Error> {
    let mut all = all.into_iter().map(|(name, operator)| match operator {
        Some(Operator { duty, users, .. }) => (name, json!(duty), users),
        None => (name, json!("revoked"), Vec::new()),
    });
    if json {
        let all = all.map(|(name, status, users)| match users.is_empty() {
            true => json!({ "name": name, "status": status }),
            false => json!({ "name": name, "status": status, "users": users }),
        });
        return say(json!({ "operators": Vec::from_iter(all) }));
    }
    all.try_for_each(|(name, status, users)| {
        let users = Vec::from_iter(users.iter().map(|user| quote(user))).join(", ");
        let only = if users.is_empty() { "" } else { "  only for " };
        say(format!("{:<9} {name}{only}{users}", as_text(&status)))
    })
}
