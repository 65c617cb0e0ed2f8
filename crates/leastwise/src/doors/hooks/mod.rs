//! The hook door: a coding client's own tools, shell and subagents.
//!
//! A client starts `leastwise hook` for each event. That hands the event to a keeper, which holds
//! the engine for as long as the client runs. An adapter reads the event, and writes the answer.

mod clients;
mod event;
mod keeper;
mod members;
mod processes;
mod session;
mod socket;

pub use clients::{ClientName, claude_line};
pub use keeper::keep;
pub use processes::client_process;
pub use socket::{Address, Reply, Request};
