//! Reading the record back: tracing an action, verifying the chains, and archiving them.

pub mod archive;
pub mod history;
pub mod integrity;
mod route;
pub mod trace;
pub mod verify;
