//! Why a layer doesn't allow a call. Verdicts are reached on these, and never on their wording.

use std::time::Duration;

use super::Ledger;
use super::judge::is_excess;
use super::limits::Miss;
use crate::authority::grant::{Carried, Grant};
use crate::policy::budget::Budget;
use crate::policy::{Citation, Effect, Policy};
use crate::refusal::Code;
use crate::route::Source;
use crate::trust::vouch::Claim;

#[derive(Clone, Debug)]
pub(super) enum Cause {
    /// The role's `deny` names the tool.
    Barred(Citation),
    /// No rule matches. With the first argument that failed, if any rule names the tool.
    NoRule(Citation, Option<Miss>),
    /// None of these roles has the tool in its reach.
    Unreached(Vec<Citation>),
    OverBudget {
        limit: f64,
    },
    OverUsersBudget {
        limit: f64,
        window: Duration,
        /// How long until the call would fit, if it ever would.
        wait: Option<Duration>,
    },
    /// The rule says `tainted = "deny"`.
    DeniedOnceTainted,
    /// The rule is listed under `ask`.
    AlwaysAsks,
    /// The caller counts as tainted. If `unseen`, only because its past is unknown.
    Doubted {
        doubt: Doubt,
        unseen: bool,
    },
}

/// Why a tainted agent's call needs a person.
#[derive(Clone, Debug)]
pub(super) enum Doubt {
    /// The rule asks, whatever the targets. With how the call would run code, if it would.
    RuleAsks(Option<String>, Option<Effect>),
    NoTarget,
    Unvouched(Claim),
    /// Only the user's request could have vouched for it.
    Unrequested(Claim),
    Leak,
}

impl Cause {
    /// `excess` is how far the call would go over `limit`.
    pub fn over_budget<L: Ledger>(
        ledger: &mut L,
        budget: &Budget,
        limit: f64,
        mut excess: f64,
    ) -> Result<Self, L::Error> {
        let Some(window) = budget.per_user.map(Duration::from_millis) else {
            return Ok(Self::OverBudget { limit });
        };
        let wait = ledger.charges_of_user(&budget.name)?.into_iter().find_map(|(left, amount)| {
            excess -= amount;
            (!is_excess(excess)).then_some(left)
        });
        Ok(Self::OverUsersBudget { limit, window, wait })
    }

    /// `source` is that of the layer that gave this cause.
    pub fn code(&self, source: Source) -> Code {
        match self {
            Self::Barred(_) => Code::Barred,
            Self::NoRule(_, Some(_)) => Code::Constraint,
            Self::NoRule(_, None) if source == Source::Own => Code::NotAllowed,
            Self::NoRule(_, None) | Self::Unreached(_) => Code::OutsideReach,
            Self::OverBudget { .. } | Self::OverUsersBudget { .. } => Code::BudgetSpent,
            Self::DeniedOnceTainted => Code::Tainted,
            Self::AlwaysAsks | Self::Doubted { .. } => Code::NeedsApproval,
        }
    }

    /// Whether the layer has a rule for the call that only wants a person's word.
    pub fn wants_approval(&self) -> bool {
        matches!(self, Self::AlwaysAsks | Self::Doubted { .. })
    }
}

/// The layer that rules a tool out whatever the arguments, if one does, and why.
pub(super) fn ruled_out<'a>(
    policy: &Policy,
    grant: &'a Grant,
    tool: &str,
) -> Option<(&'a Carried, Cause)> {
    let lacking = || grant.layers().iter().filter(|carried| !carried.names(tool));
    let cite = |carried: &Carried| policy.cite(carried.layer.role());
    let first = lacking().next()?;
    if let Some(barring) = lacking().find(|carried| carried.layer.denies(tool)) {
        return Some((barring, Cause::Barred(cite(barring))));
    }
    if first.layer.source() != Source::Reach {
        return Some((first, Cause::NoRule(cite(first), None)));
    }
    let reaches = || lacking().filter(|carried| carried.layer.source() == Source::Reach);
    // The longest route starts at whoever set the work going.
    let origin = reaches().max_by_key(|carried| carried.route.len()).unwrap_or(first);
    Some((origin, Cause::Unreached(reaches().map(cite).collect())))
}
