//! The console's index of the record. No call writes to it: it catches up when the console is used.

mod filling;
mod queries;
mod terms;

pub use filling::IndexStep;
pub use queries::Span;
pub use terms::{Class, Term, Within, words};
