//! Reads the command line that a coding agent gives its shell.
//!
//! What is read here only chooses which question to ask, or spares one where every character of
//! the line is understood. A line that fools it runs in the sandbox with nothing more.

mod arguments;
mod asking;
mod fetch;
mod plain;
mod reading;
mod remotes;

pub use asking::{Asked, asked};
pub use fetch::{Fetch, fetch};
pub use plain::{Command, commands, quoted};
pub use reading::{Read, ReadOnly, read_only};
pub use remotes::{GitUse, Remotes, remotes};

/// A longer line is not read.
const MAX_BYTES: usize = 64 << 10;
