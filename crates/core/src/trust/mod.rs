//! External content has no authority: marks, vouching, handles and labels.

pub mod answers;
pub mod handle;
pub mod inheritance;
mod known_names;
pub mod label;
pub mod links;
mod marks;
pub mod pages;
pub mod results;
pub mod runnable;
pub mod screen;
pub mod sources;
mod types;
pub mod vouch;
mod wording;
pub mod writers;

pub use marks::{Marks, Secrecy};
