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
pub mod git;
pub mod grant;
pub mod json;
pub mod jws;
pub mod loads;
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

/// What loading a policy and checking a path need to know about the local machine. The provided
/// methods describe a machine with nothing on it but policies.
pub trait Disk {
    /// The text of a file.
    fn read(&self, path: &str) -> Result<String, String>;

    /// The one spelling of an absolute path, with no link, `.` or `..` in it. It need not exist.
    fn resolve(&self, path: &str) -> Result<String, String>;

    /// Whether anything stands at this path.
    fn exists(&self, path: &str) -> bool;

    /// What a path leads to, through any links.
    fn kind(&self, _path: &str) -> Option<FileKind> {
        None
    }

    /// The start of a regular file, with whatever isn't UTF-8 replaced.
    fn head(&self, _path: &str, _max_bytes: usize) -> Option<String> {
        None
    }

    /// What a folder holds.
    fn entries(&self, _folder: &str) -> Vec<Entry> {
        Vec::new()
    }

    /// The runtime's own environment variables.
    fn environment(&self) -> Variables {
        Variables::new()
    }

    /// The account's home folder, which `~` means to a program that has no `HOME`.
    fn home(&self) -> Option<String> {
        None
    }
}

pub type Variables = std::collections::BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Folder,
    Executable,
    Plain,
}

pub struct Entry {
    pub name: String,
    pub is_link: bool,
}
