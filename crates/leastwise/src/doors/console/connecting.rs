//! How to connect an agent, for a console that has no run yet.

use std::cmp::Reverse;
use std::path::Path;

use leastwise_engine::Engine;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::words::command;

/// The commands name this runtime's own files and address, so they work from any folder.
pub fn guide(engine: &Engine, origin: &str) -> Markup {
    let (policy, state) = (word(engine.policy_file()), &engine.state.folder);
    let entries = engine.policy().roles.iter().filter(|(_, role)| role.entry.is_some());
    let entry = entries.min_by_key(|(_, role)| (role.params.len(), Reverse(role.spawns.len())));
    html! {
        section #connect .card.connect {
            h2 { "Connect an agent" }
            @if let Some((name, role)) = entry {
                @let params = || role.params.keys();
                @let mcp = format!(
                    "{} mcp --role {name}{}",
                    program(engine),
                    String::from_iter(params().map(|param| format!(" --param {param}=VALUE"))),
                );
                @let body = opening(name, params().map(|param| (param, "VALUE")).collect());
                @let curl = format!(
                    "curl {} -H \"Authorization: Bearer $(cat {})\" -d {}",
                    quoted(&format!("{origin}/v1/runs")),
                    word(&state.join("host.key")),
                    quoted(&body.to_string()),
                );
                p {
                    "There is no run to show yet. A run is one request and the work on it. "
                    "It appears here as soon as it starts."
                }
                h3 { "From an MCP client" }
                p {
                    "Give your client this command in place of its servers."
                    @if engine.state.is_in_postgres() {
                        " Set " code { "LEASTWISE_STORE" } " to your database's URL for it."
                    }
                }
                (command(&mcp))
                h3 { "From your own code" }
                p {
                    "Run this on the runtime's machine. It opens a run, and prints the credential "
                    "with which the run's first agent makes its calls."
                }
                (command(&curl))
                @if !role.params.is_empty() {
                    p { "Put each parameter's value in place of " code { "VALUE" } "." }
                }
            } @else {
                p {
                    "No run can start yet, since no role is an entry. Add "
                    code { "entry = \"untrusted\"" } " to a role in " code { (policy) }
                    ", and restart the runtime."
                }
            }
        }
    }
}

/// How a command for this runtime starts.
pub fn program(engine: &Engine) -> String {
    let (policy, state) = (word(engine.policy_file()), word(&engine.state.folder));
    format!("leastwise --policy {policy} --state {state}")
}

fn opening(role: &str, params: Value) -> Value {
    match params.as_object().is_some_and(|params| params.is_empty()) {
        true => json!({ "role": role, "request": "Say hello." }),
        false => json!({ "role": role, "params": params, "request": "Say hello." }),
    }
}

fn word(path: &Path) -> String {
    quoted(&std::path::absolute(path).unwrap_or_else(|_| path.into()).to_string_lossy())
}

fn quoted(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into()
}
