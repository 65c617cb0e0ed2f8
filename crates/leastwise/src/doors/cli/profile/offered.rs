//! Asking a server of the policy for its tools.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use leastwise_core::policy::Server;
use leastwise_core::text::{printable, quote};
use leastwise_engine::{Pin, pins};
use serde_json::Value;

use crate::Error;
use crate::authoring::init::own_program;
use crate::authoring::profile::values;
use crate::doors::cli::Locations;

/// The tools that a profile can describe. They are pinned, so what is confirmed is what is used.
pub async fn tools(
    locations: &Locations,
    file: &str,
    name: &str,
    server: &Server,
) -> Result<Vec<(String, Arc<Value>)>, Error> {
    if let Some((config, values)) = values::from_client(file, name, server) {
        let names = Vec::from_iter(values.iter().map(|(name, _)| name.as_str())).join(", ");
        let notice = printable(&format!("Taking {names} from {config}."));
        drop(writeln!(std::io::stderr(), "{notice}"));
        // A process can't safely change its own environment. The next finds nothing more to add.
        let error =
            Command::new(own_program()?).args(std::env::args_os().skip(1)).envs(values).exec();
        return Err(Error::setup(format!("can't start again with {names}: {error}")));
    }
    let engine = locations.engine().await?;
    let listed = engine.upstreams.survey(name).await;
    let pinned = pins::list(&engine.state).await;
    engine.stop().await;
    let listed = match listed {
        Ok(listed) => listed,
        // As one that takes a run's secrets, which only a run can start.
        Err(refusal) => {
            let pinned = Vec::from_iter(pinned?.iter().filter_map(|pin| of_server(pin, name)));
            let help = "`leastwise serve` shows what a server prints";
            pinned.first().ok_or_else(|| Error::setup(format!("{}; {help}", refusal.reason)))?;
            tracing::warn!(
                "{}; using the tool definitions that were pinned (saved) earlier",
                printable(&refusal.reason)
            );
            pinned
        }
    };
    let usable = |(tool, definition): (String, Option<Arc<Value>>)| {
        let why = match definition {
            _ if tool.contains('*') => "its name has a `*`, so no profile can name it",
            _ if tool.contains("${") => "a rule would take part of its name for a parameter",
            Some(definition) => return Some((tool, definition)),
            None => "its definition has changed since it was pinned (saved); see `leastwise tools`",
        };
        tracing::warn!("{} is left out: {why}", quote(&tool));
        None
    };
    Ok(listed.into_iter().filter_map(usable).collect())
}

fn of_server(pin: &Pin, server: &str) -> Option<(String, Option<Arc<Value>>)> {
    let tool = pin.tool.strip_prefix(server)?.strip_prefix('.')?;
    let definition = serde_json::from_str(&pin.pinned).ok().filter(|_| pin.offered.is_none());
    Some((tool.into(), definition.map(Arc::new)))
}
