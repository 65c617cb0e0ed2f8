//! What a verdict hands to the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Permit;
use crate::authority::observed::Waived;
use crate::calls::{Amounts, Call};
use crate::policy::Tool;
use crate::policy::budget::Budget;
use crate::refusal::Refusal;
use crate::trust::Marks;
use crate::trust::answers::Offer;
use crate::trust::sources::Fact;
use crate::trust::vouch::{Claim, Voucher};
use crate::trust::writers::{Places, Writers};

/// How a call's result must reach its agent.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub tool: Arc<Tool>,
    /// The result's marks.
    pub marks: Marks,
    pub as_handle: bool,
    /// Whose text the result can hold, so far as is known before the call.
    pub writers: Writers,
    pub places: Places,
}

/// A call that waits for a person, with what they need in order to judge it.
#[derive(Debug)]
pub struct Question {
    pub call: Call,
    pub why: Refusal,
    pub values: Vec<(Claim, Voucher)>,
    pub amounts: Amounts,
    /// Of the budget that the call would exceed. Only the person is told.
    pub spent: Option<f64>,
    /// Private data could leave with the call, whatever else makes it ask.
    pub leaks: bool,
    /// What remembering a yes would cover, if it can be remembered.
    pub offer: Option<Offer>,
}

impl Permit {
    pub fn charges(&self) -> &BTreeMap<Budget, f64> {
        &self.charges
    }

    pub fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    /// The marks that the call leaves on its agent, beside those of the writers of what it reads.
    pub fn marks(&self) -> Marks {
        self.marks
    }

    pub fn approval(&self) -> Option<&str> {
        self.approval.as_deref()
    }

    /// The questions whose remembered answers it rests on.
    pub fn remembered(&self) -> &BTreeSet<String> {
        &self.remembered
    }

    /// The values for which the decision needed a voucher, and found one.
    pub fn vouched(&self) -> &BTreeSet<String> {
        &self.vouched
    }

    /// What the run must know before the call is made.
    pub fn facts(&self) -> &BTreeSet<Fact> {
        &self.facts
    }

    /// What would have stopped the call, were its run not observed.
    pub fn waived(&self) -> Option<&Waived> {
        self.waived.as_ref()
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn into_call(self) -> Call {
        self.call
    }
}
