//! The evaluator. [`Call::examine`] does all that needs no live state, and [`decide`] the rest.

mod argument_wording;
mod arguments;
mod branches;
mod cause;
mod claims;
mod decision;
mod examine;
pub mod exceptions;
mod explanation;
mod git;
mod judge;
mod keys;
mod ledger;
mod limits;
mod matching;
mod observing;
mod preview;
pub mod questions;
mod relative;
mod samples;
mod types;
mod vouching;
mod widening;
mod wording;

pub use decision::{Delivery, Permit, Question, Verdict, decide};
pub use examine::{Call, Examined};
pub use explanation::{LayerWord, layer_by_layer};
pub use judge::{LayerVerdict, MAX_COVERED};
pub use ledger::Ledger;
pub use limits::Amounts;
pub use preview::{Vouchers, vouchers};
pub use types::Context;
pub use vouching::vouching_call;
pub use wording::{READ_PRIVATE, READ_UNTRUSTED};
