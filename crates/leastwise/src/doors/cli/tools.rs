//! `tools` and `tools accept`.

use clap::{Args, Subcommand};
use leastwise_core::policy::{Policy, Tool};
use leastwise_core::text::{quote, suggest};
use leastwise_engine::base::disk::{self, LocalDisk};
use leastwise_engine::{Pin, pins};
use serde_json::{Value, json};

use super::approve::say_wrapped;
use super::{Locations, Outcome, say};
use crate::Error;
use crate::authoring::profile::{arguments, effect_name};

const PINNING: &str = "\
Leastwise saves (pins) each MCP tool's definition when it first sees the tool. If the server
later changes the definition, the tool is withheld from agents until you accept the change.
Exits with 1 if a tool is withheld.

Example:
  leastwise tools                        # shows what changed
  leastwise tools accept git.git_commit";

#[derive(Args)]
#[command(after_long_help = PINNING)]
pub struct Tools {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Accept a tool's changed definition, so that agents can use the tool again
    Accept {
        /// One or more tools that `leastwise tools` lists as withheld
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
                    "{} is not withheld, so there is no change to accept; {}",
                    quote(tool),
                    match changed.is_empty() {
                        true => "no tool's definition has changed".into(),
                        false => suggest(tool, changed),
                    }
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
        let shown = locations.policy.to_string_lossy();
        let policy = Policy::load(&shown, &disk::resolve(&locations.policy)?, &LocalDisk);
        let policy = policy.inspect_err(|_| {
            tracing::warn!("the policy doesn't load, so no profile is shown; see `leastwise check`")
        });
        let profile = |pin: &Pin| -> Option<&Tool> {
            let (_, tool) = policy.as_ref().ok()?.tool(&pin.tool).ok()?;
            tool.effect.map(|_| &**tool)
        };
        if self.json {
            let entry = |pin: &Pin| {
                let (pinned, offered) = (parse(&pin.pinned), pin.offered.as_deref().map(parse));
                json!({
                    "tool": pin.tool,
                    "pinned": pinned,
                    "offered": offered,
                    "effect": profile(pin).and_then(|tool| tool.effect).map(effect_name),
                    "arguments": arguments::of(&pinned, profile(pin)),
                })
            };
            say(json!({ "tools": pins.iter().map(entry).collect::<Vec<_>>() }))?;
        } else if pins.is_empty() {
            tracing::warn!(
                "no tool is pinned yet; Leastwise pins (saves) an MCP server's tool definitions \
                 when it first connects to that server"
            );
        } else {
            pins.iter().try_for_each(|pin| show(pin, profile(pin)))?;
        }
        Ok(if changed.is_empty() { Outcome::Fine } else { Outcome::Findings })
    }
}

fn show(pin: &Pin, profile: Option<&Tool>) -> Result<(), Error> {
    let Some(offered) = &pin.offered else {
        let effect = profile.and_then(|tool| tool.effect).map_or("no profile", effect_name);
        let definition = parse(&pin.pinned);
        // A server's instructions are pinned too.
        let effect = definition.get("inputSchema").map(|_| format!("  [{effect}]"));
        say(format!("pinned    {}{}", pin.tool, effect.unwrap_or_default()))?;
        let arguments = arguments::of(&definition, profile);
        return arguments.iter().try_for_each(|it| say_wrapped(&format!("            {it}")));
    };
    say(format!("withheld  {}", pin.tool))?;
    say("  the server changed this definition, so agents can't use it")?;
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
