//! The decisions of Leastwise, as pure functions.
//!
//! Nothing here reads a file, a clock or a random source. Time comes in as an argument, and the
//! disk and the store come in as the [`Disk`] and [`calls::Ledger`] traits.
//!
//! Each module names only those above it in this list:
//!
//! | Module | Job |
//! | --- | --- |
//! | [`text`], [`reword`], [`number`], [`raw`], [`json`] | Words and values |
//! | `disk`, [`route`], [`refusal`] | What all the others share |
//! | [`signing`] | Keys, signatures and proofs of a key |
//! | [`constraint`] | Selectors, and what a rule demands of one value |
//! | [`programs`] | Reads git settings and commands, to find the files that they run |
//! | [`policy`] | A loaded policy: roles, rules and profiles |
//! | [`loader`] | Reads the policy file, and binds a run's parameters into it |
//! | [`authority`] | Layers, reach, spawning, tokens and agents |
//! | [`trust`] | Marks, vouching, handles, writers and labels |
//! | [`messages`] | Envelopes, and the edges that they travel |
//! | [`calls`] | The evaluator: from a call to a verdict |
//! | [`record`] | What is written down |
//!
//! This crate is internal to `leastwise` and makes no promise of stability.

pub mod authority;
pub mod calls;
pub mod constraint;
mod disk;
pub mod json;
pub mod loader;
pub mod messages;
pub mod number;
pub mod policy;
pub mod programs;
pub mod raw;
pub mod record;
pub mod refusal;
pub mod request;
pub mod reword;
pub mod route;
pub mod signing;
pub mod text;
pub mod trust;

pub use disk::{Disk, FileKind, FolderEntry, Variables};

/// Milliseconds since the Unix epoch.
pub type Time = i64;
