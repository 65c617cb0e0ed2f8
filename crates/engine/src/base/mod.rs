//! What every service stands on: the policy in force, the state folder, keys and secrets.

pub mod backlog;
pub mod bulk;
pub mod channel;
pub mod disk;
pub(crate) mod error;
pub mod keys;
pub mod lines;
pub mod mcp;
pub mod mcp_headers;
pub mod open_files;
pub mod policies;
pub mod redact;
pub(crate) mod run_secrets;
pub(crate) mod secrets;
pub mod state;
pub(crate) mod user;
pub mod words;
