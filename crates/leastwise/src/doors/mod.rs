//! The ways into the engine. A door translates: it decides nothing, and never touches the store.

pub mod cli;
mod console;
pub(crate) mod hooks;
mod http;
pub mod library;
mod mcp;
mod summary;
