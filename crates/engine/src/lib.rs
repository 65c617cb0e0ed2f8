//! The runtime proper. The gateway, the API, the command line and the library are doors to it.
//!
//! It gathers the facts that a rule needs, asks `leastwise-core` for the verdict, and commits that
//! before it acts. This crate is internal to `leastwise` and makes no promise of stability.

pub mod agents;
pub mod approvals;
pub mod audit;
pub mod base;
pub mod calls;
pub mod console;
pub mod content;
pub mod conversation;
pub mod egress;
mod engine;
pub mod execution;
pub mod key_changes;
pub mod mcp_sessions;
pub mod monitor;
pub mod oauth;
pub mod operators;
pub mod pins;
pub mod proofs;
pub mod sandboxes;
pub mod shell;
pub mod team;
pub mod telemetry;
pub mod upstream;

pub use base::error::Error;
pub use engine::{Engine, IsolatedDoor, MAX_REQUEST_BYTES, Started};
// Plain data and helpers only: no door can name the store, or start a transaction.
pub use leastwise_store::{AgentRow, Letter, Pin, Status, between_commits, ids, pem, traceparent};
