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

mod authoring;
mod doors;

pub use doors::library::{Agent, Choice, Runtime};
pub use leastwise_engine::calls::{Decision, Verdict};
pub use leastwise_engine::content::Labelled;
pub use leastwise_engine::team::{NewAgent, NewMessage, NewRun, Received};
pub use leastwise_engine::{Error, Letter};

/// The `leastwise` program. Not part of the library's interface.
#[doc(hidden)]
pub use doors::cli::main;
