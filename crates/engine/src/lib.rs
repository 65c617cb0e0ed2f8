//! The runtime proper. The gateway, the API, the command line and the library are doors to it.
//!
//! It gathers the facts that a rule needs, asks `leastwise-core` for the verdict, and commits that
//! before it acts. This crate is internal to `leastwise` and makes no promise of stability.

pub mod agents;
pub mod approvals;
pub mod audit;
pub mod base;
pub mod calls;
pub mod content;
pub mod egress;
mod engine;
pub mod execution;
pub mod monitor;
pub mod operators;
pub mod sandboxes;
pub mod team;
pub mod telemetry;
pub mod upstream;

pub use base::error::Error;
pub use engine::{Engine, IsolatedDoor, MAX_REQUEST_BYTES, Started};
pub use leastwise_store as store;
pub use leastwise_store::{Letter, ids, pem, traceparent};
