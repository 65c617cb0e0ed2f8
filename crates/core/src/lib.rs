//! The decisions of Leastwise, as pure functions.
//!
//! Nothing here reads a file, a clock or a random source. Time comes in as an argument, and the
//! disk and the store come in as the [`Disk`] and [`decision::Ledger`] traits.
//!
//! This crate is internal to `leastwise` and makes no promise of stability.

pub mod agent;
pub mod call;
pub mod constraint;
pub mod decision;
pub mod dpop;
pub mod edge;
pub mod envelope;
pub mod exceptions;
mod explain;
pub mod grant;
pub mod json;
pub mod jws;
pub mod policy;
pub mod record;
pub mod refusal;
pub mod rule;
pub mod selector;
pub mod spawn;
pub mod text;
pub mod token;
pub mod trust;

/// Milliseconds since the Unix epoch.
pub type Time = i64;

/// What loading a policy and checking a path need to know about the local machine.
pub trait Disk {
    /// The text of a file.
    fn read(&self, path: &str) -> Result<String, String>;

    /// The one spelling of an absolute path, with no link, `.` or `..` in it. It need not exist.
    fn resolve(&self, path: &str) -> Result<String, String>;

    /// Whether anything stands at this path.
    fn exists(&self, path: &str) -> bool;
}
