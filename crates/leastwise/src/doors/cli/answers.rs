//! `answers`.

use clap::{Args, Subcommand};
use leastwise_engine::approvals::{self, Approver, RememberedAnswer};
use leastwise_engine::base::channel;
use serde_json::json;

use super::{Locations, Outcome, say};
use crate::Error;

#[derive(Args)]
pub struct Answers {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only the answers of this user's runs
    #[arg(long, value_name = "NAME", global = true)]
    user: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Forget remembered answers, so that the calls they covered need approval again
    Forget {
        /// The ids (apr_...) that `leastwise answers` lists
        #[arg(required = true)]
        id: Vec<String>,
    },
}

impl Answers {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let state = locations.open()?;
        let by = Approver::from(channel::COMMAND_LINE).narrowed(self.user)?;
        let Some(Action::Forget { id: ids }) = self.action else {
            let answers = approvals::remembered_of(&state, by.users).await?;
            return list(&answers, self.json).map(|()| Outcome::Fine);
        };
        // One mistyped id must not leave the others standing.
        let mut failure = None;
        for id in ids {
            match approvals::forget(&state, &id, by.clone()).await {
                Ok(()) => say(format!("forgot {id}"))?,
                Err(refusal) => failure = failure.or(Some(refusal)),
            }
        }
        failure.map_or(Ok(Outcome::Fine), |refusal| Err(refusal.into()))
    }
}

fn list(answers: &[RememberedAnswer], as_json: bool) -> Result<(), Error> {
    if as_json {
        return say(json!({ "answers": answers }));
    }
    for RememberedAnswer { id, remember, by, expires, summary, .. } in answers {
        say(format!("{id}  {}  by {by}  until {expires}", remember.name()))?;
        say(format!("  {summary}"))?;
    }
    say(match answers {
        [] => "no answer is remembered",
        _ => "to forget one: leastwise answers forget ID",
    })
}
