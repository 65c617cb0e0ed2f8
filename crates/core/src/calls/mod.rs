//! The evaluator. [`Call::examine`] does all that needs no live state, and [`decide`] the rest.

mod argument_wording;
mod arguments;
mod cause;
mod claims;
mod decision;
mod examine;
pub mod exceptions;
mod git;
mod judge;
mod matching;
pub mod questions;
mod samples;
mod wording;

pub use decision::{Delivery, Ledger, Permit, Question, Verdict, decide, layer_by_layer};
pub use examine::{Call, Context, Examined};
pub use judge::{LayerVerdict, vouching_call};
