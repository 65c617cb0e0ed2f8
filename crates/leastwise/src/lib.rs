//! A security runtime for teams of LLM agents.
//!
//! This is the same runtime that `leastwise serve` runs, for a host written in Rust:
//!
//! ```
//! use leastwise::{NewAgent, NewRun, Runtime, Verdict};
//! use serde_json::json;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let (policy, state) = (folder.path().join("leastwise.toml"), folder.path().join("state"));
//! std::fs::write(&policy, r#"
//!     version = 1
//!     servers.app.tools.look = { effect = "read", other = ["name"] }
//!     servers.app.tools.erase = { effect = "critical", other = ["name"] }
//!     roles.lead = { entry = "trusted", spawns = ["reader"], allow = ["app.*"] }
//!     roles.reader = { allow = ["app:read"] }
//! "#)?;
//! let runtime = Runtime::start(&policy, Some(&state)).await?;
//! let lead = runtime.run(NewRun::role("lead").request("Look up Ada.")).await?;
//! let reader = lead.spawn(NewAgent::role("reader")).await?;
//!
//! let look = reader.call("app.look", json!({ "name": "Ada" })).await;
//! assert_eq!(look.decision, Verdict::Allow);
//! let erase = reader.call("app.erase", json!({ "name": "Ada" })).await;
//! assert_eq!(erase.decision, Verdict::Deny);
//!
//! assert_eq!(runtime.trace(&erase.id).await?["request"], "Look up Ada.");
//! runtime.stop().await;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod analysis;
mod api;
mod approvals;
mod archive;
mod audit;
mod channel;
mod cli;
mod console;
mod disk;
mod egress;
mod engine;
mod error;
mod excepted;
mod gateway;
mod headline;
mod ids;
mod init;
mod inside;
mod keys;
mod lines;
mod monitor;
mod operators;
mod policies;
mod redact;
mod runtime;
mod sandboxes;
mod secrets;
mod state;
mod store;
mod telemetry;
mod tls;
mod trace;
mod upstream;

pub use engine::{Decision, Labelled, NewAgent, NewMessage, NewRun, Received, Verdict};
pub use error::Error;
pub use runtime::{Agent, Runtime};
pub use store::Letter;

/// The `leastwise` program. Not part of the library's interface.
#[doc(hidden)]
pub use cli::main;
