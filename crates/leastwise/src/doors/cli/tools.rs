//! `tools` and `tools accept`.

use clap::{Args, Subcommand};
use leastwise_core::text::{quote, suggest};
use leastwise_engine::{Pin, pins};
use serde_json::{Value, json};

use super::{Locations, Outcome, say};
use crate::Error;

#[derive(Args)]
pub struct Tools {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Pin the new definitions of tools that are withheld
    Accept {
        #[arg(required = true, value_name = "SERVER.TOOL")]
        tools: Vec<String>,
    },
}

impl Tools {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let state = locations.open()?;
        let pins = pins::list(&state).await?;
        let changed: Vec<&String> =
            pins.iter().filter(|pin| pin.offered.is_some()).map(|pin| &pin.tool).collect();
        if let Some(Action::Accept { tools }) = self.action {
            if let Some(tool) = tools.iter().find(|tool| !changed.contains(tool)) {
                return Err(Error::setup(format!(
                    "{} is not withheld; {}",
                    quote(tool),
                    suggest(tool, changed)
                )));
            }
            for tool in tools {
                let line = format!("accepted {tool}");
                if pins::accept(&state, tool).await? {
                    say(line)?;
                }
            }
            return Ok(Outcome::Fine);
        }
        if self.json {
            let entry = |pin: &Pin| {
                let (pinned, offered) = (parse(&pin.pinned), pin.offered.as_deref().map(parse));
                json!({ "tool": pin.tool, "pinned": pinned, "offered": offered })
            };
            say(json!({ "tools": pins.iter().map(entry).collect::<Vec<_>>() }))?;
        } else {
            pins.iter().try_for_each(show)?;
        }
        Ok(if changed.is_empty() { Outcome::Fine } else { Outcome::Findings })
    }
}

fn show(pin: &Pin) -> Result<(), Error> {
    let Some(offered) = &pin.offered else { return say(format!("pinned    {}", pin.tool)) };
    say(format!("withheld  {}", pin.tool))?;
    let (old, new) = (parse(&pin.pinned), parse(offered));
    for (sign, from, other) in [("was", &old, &new), ("now", &new, &old)] {
        for (key, value) in from
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| other.get(key) != Some(value))
        {
            say(format!("  {sign} {key}: {value}"))?;
        }
    }
    say(format!("  to accept it: leastwise tools accept {}", pin.tool))
}

fn parse(definition: &str) -> Value {
    serde_json::from_str(definition).unwrap_or_default()
}
