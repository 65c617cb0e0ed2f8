//! `approve`.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;
use leastwise_core::text::quote;
use leastwise_engine::approvals;
use leastwise_engine::approvals::Question;
use leastwise_engine::base::channel;
use leastwise_engine::base::state::State;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Locations, Outcome, say};
use crate::Error;

const POLL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Approve {
    /// The approval to give. Without it, those that are waiting are listed
    id: Option<String>,
    /// Refuse it instead
    #[arg(long, requires = "id")]
    deny: bool,
    /// Show each call as it comes, and ask
    #[arg(long, conflicts_with_all = ["id", "json"])]
    watch: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Approve {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let state = locations.open()?;
        if self.watch {
            return watch(&state).await.map(|()| Outcome::Fine);
        }
        let wanted = self.id.clone();
        let questions = approvals::pending(&state, move |id| {
            wanted.as_ref().is_some_and(|wanted| wanted != id)
        })
        .await?;
        if !self.json {
            questions.iter().try_for_each(show)?;
        }
        match &self.id {
            Some(id) => {
                approvals::answer(&state, id, !self.deny, channel::COMMAND_LINE).await?;
                let status = if self.deny { "refused" } else { "approved" };
                if self.json {
                    say(json!({ "id": id, "status": status }))
                } else {
                    say(format!("{status} {id}"))
                }
            }
            None if self.json => say(json!({ "approvals": questions })),
            None if questions.is_empty() => say("nothing is waiting for approval"),
            None => say("to answer: leastwise approve ID [--deny]"),
        }?;
        Ok(Outcome::Fine)
    }
}

fn show(question: &Question) -> Result<(), Error> {
    say(question.heading())?;
    question.lines().iter().try_for_each(say)?;
    say("")
}

/// Runs until its input ends.
async fn watch(state: &State) -> Result<(), Error> {
    let (mut answers, mut shown) =
        (BufReader::new(tokio::io::stdin()).lines(), HashSet::<String>::new());
    say("waiting for calls that need approval; Ctrl-C to stop")?;
    loop {
        let skip = shown.clone();
        let Some(question) =
            approvals::pending(state, move |id| skip.contains(id)).await?.into_iter().next()
        else {
            // What is typed while no question is on the screen must not answer the next one.
            match tokio::time::timeout(POLL, answers.next_line()).await {
                Ok(Ok(None) | Err(_)) => return Ok(()),
                _ => continue,
            }
        };
        // Nor must a line too many for the last one.
        while std::io::stdin().is_terminal()
            && matches!(tokio::time::timeout(POLL / 5, answers.next_line()).await, Ok(Ok(Some(_))))
        {
        }
        shown.insert(question.id.clone());
        show(&question)?;
        say("approve? [y]es, [n]o, or Enter to leave it")?;
        let Ok(Some(answer)) = answers.next_line().await else { return Ok(()) };
        let approve = match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => true,
            "n" | "no" => false,
            _ => continue,
        };
        match approvals::answer(state, &question.id, approve, channel::COMMAND_LINE).await {
            Ok(()) => {
                say(format!("{} {}", if approve { "approved" } else { "refused" }, question.id))
            }
            Err(refusal) => say(format!("{}: {refusal}", quote(&question.id))),
        }?;
    }
}
