//! One layer's word on a call: its strength, its budgets, and the caller's marks.

mod offer;

use std::collections::BTreeMap;

pub use offer::MAX_COVERED;

use super::cause::{Cause, Doubt};
use super::matching::LayerMatch;
use super::types::Matched;
use super::vouching::Vouching;
use super::{Call, Ledger};
use crate::authority::agent::Agent;
use crate::authority::grant::Strength;
use crate::policy::Tool;
use crate::policy::budget::Budget;
use crate::policy::rule::{Rule, Tainted, VouchSource};
use crate::refusal::Refusal;
use crate::route::Source;
use crate::trust::Marks;
use crate::trust::vouch::{Claim, Voucher};

/// One layer's word, or one rule's.
pub enum LayerVerdict<Why = Refusal> {
    Allow,
    Ask(Why),
    Deny(Why),
}

/// What a call adds to each budget. A rule that several layers hold is charged once.
pub(super) type Charges = BTreeMap<Budget, f64>;

/// Rounding to a billionth lets 0.1 and 0.2 fit in 0.3.
pub(super) fn is_excess(amount: f64) -> bool {
    (amount * 1e9).round() > 0.0
}

pub(super) struct Judge<'a, L> {
    call: &'a Call,
    tool: &'a Tool,
    claims: &'a [Claim],
    runs_code: Option<&'a str>,
    caller: &'a Agent,
    marks: Marks,
    /// The caller counts as tainted only because its past is unknown.
    unseen: bool,
    pub vouching: Vouching<'a, L>,
    pub charges: Charges,
}

impl<'a, L: Ledger> Judge<'a, L> {
    pub fn new(
        call: &'a Call,
        matched: &'a Matched,
        caller: &'a Agent,
        mut marks: Marks,
        ledger: &'a mut L,
    ) -> Result<Self, L::Error> {
        let Matched { tool, claims, runs_code, .. } = matched;
        let plants = !tool.is_read() && claims.iter().any(|claim| claim.runnable);
        // Or reconnecting would clear a mark, for just the calls that lead out of every guard.
        let unseen = !marks.tainted && (plants || runs_code.is_some()) && ledger.joined_midway()?;
        marks.tainted |= unseen;
        Ok(Self {
            call,
            tool,
            claims,
            runs_code: runs_code.as_deref(),
            caller,
            marks,
            unseen,
            vouching: Vouching::new((call, matched), caller, marks.private, ledger),
            charges: Charges::new(),
        })
    }

    pub fn layer(&mut self, layer: &LayerMatch) -> Result<LayerVerdict<Cause>, L::Error> {
        use LayerVerdict::{Allow, Ask, Deny};
        if layer.abstains {
            return Ok(Allow);
        }
        let (verdict, charges) = self.mildest(layer)?;
        let verdict = match (verdict, layer.carried.strength()) {
            (Ask(_) | Deny(_), Strength::Report) if self.user_named_targets()? => return Ok(Allow),
            (Deny(cause), Strength::Report) => return Ok(Ask(cause)),
            (Deny(cause @ Cause::NoRule(..)), Strength::Note) => Ask(cause),
            (verdict, _) => verdict,
        };
        // Layers can count a source's links differently, and no added one may lower the charge.
        for (budget, amount) in charges {
            self.charges.entry(budget).and_modify(|it| *it = it.max(amount)).or_insert(amount);
        }
        Ok(verdict)
    }

    /// Within a layer any one rule is enough: the mildest, and of those that allow the cheapest.
    fn mildest(&mut self, layer: &LayerMatch) -> Result<(LayerVerdict<Cause>, Charges), L::Error> {
        let mut verdicts = Vec::new();
        for rule in &layer.rules {
            verdicts.push(self.rule(rule, layer.carried.layer.source() == Source::Own)?);
        }
        let mildest = verdicts.into_iter().min_by_key(|(verdict, charges)| match verdict {
            LayerVerdict::Allow => (0, charges.len()),
            LayerVerdict::Ask(_) => (1, 0),
            LayerVerdict::Deny(_) => (2, 0),
        });
        Ok(mildest.unwrap_or_else(|| {
            let cause = layer.miss.clone().unwrap_or(Cause::Unreached(Vec::new()));
            (LayerVerdict::Deny(cause), Charges::new())
        }))
    }

    fn rule(
        &mut self,
        rule: &Rule,
        is_own: bool,
    ) -> Result<(LayerVerdict<Cause>, Charges), L::Error> {
        let (mut charges, mut over) = (Charges::new(), None);
        for (budget, amount, limit) in rule.costs(self.tool, &self.call.args) {
            // Rules with different limits can share a user's counter, so each checks its own.
            let (ledger, name) = (&mut *self.vouching.ledger, budget.name.as_str());
            let spent = match budget.per_user {
                None if self.charges.contains_key(&budget) => continue,
                None => ledger.spent(name)?,
                Some(_) => ledger.spent_by_user(name)?,
            };
            if over.is_none() && is_excess(spent + amount - limit) {
                over = Some(Cause::over_budget(ledger, &budget, limit, spent + amount - limit)?);
            }
            charges.extend((!self.charges.contains_key(&budget)).then_some((budget, amount)));
        }
        if let Some(cause) = over {
            // Only an observed call goes ahead over its budget, and so spends it.
            charges.retain(|_, _| self.caller.is_observed());
            return Ok((LayerVerdict::Deny(cause), charges));
        }
        let tainted = match (rule.tainted, is_own) {
            // Vouching says where a call lands, and nothing of the code that it runs.
            (None, true) | (Some(Tainted::Vouched | Tainted::Requested), _)
                if self.runs_code.is_some() =>
            {
                Tainted::Ask
            }
            (_, true) => rule.own_tainted(&self.call.tool, self.tool),
            (written, false) => written.unwrap_or(Tainted::Allow),
        };
        let doubt = match tainted {
            _ if !self.marks.tainted => None,
            Tainted::Allow if is_own && rule.tainted.is_none() => self.leak()?,
            Tainted::Allow => None,
            Tainted::Vouched => self.unvouched(rule, &mut charges)?,
            Tainted::Requested => self.unrequested()?,
            Tainted::Ask => Some(Doubt::RuleAsks(self.runs_code.map(Into::into), self.tool.effect)),
            Tainted::Deny => return Ok((LayerVerdict::Deny(Cause::DeniedOnceTainted), charges)),
        };
        let verdict = match doubt {
            Some(doubt) => LayerVerdict::Ask(Cause::Doubted { doubt, unseen: self.unseen }),
            None if rule.ask => LayerVerdict::Ask(Cause::AlwaysAsks),
            None => LayerVerdict::Allow,
        };
        Ok((verdict, charges))
    }

    /// Why a tainted agent's call is not vouched for, if it isn't.
    fn unvouched(&mut self, rule: &Rule, charges: &mut Charges) -> Result<Option<Doubt>, L::Error> {
        let is_plain = self.tool.is_inward() && !self.tool.has_loose_path();
        if !(is_plain && rule.vouch.contains(&VouchSource::Inward)) && self.lacks_target()? {
            return Ok(Some(Doubt::NoTarget));
        }
        for (at, claim) in self.claims.iter().enumerate() {
            match self.vouching.by_anyone(at, claim, &rule.vouch)? {
                Voucher::Nobody => return Ok(Some(Doubt::Unvouched(claim.clone()))),
                Voucher::Source(source, _) => {
                    if let Some((budget, _)) = source.budget() {
                        *charges.entry(budget.into()).or_default() += 1.0;
                    }
                }
                _ => {}
            }
        }
        self.leak()
    }

    /// The same, where only the user's word counts.
    fn unrequested(&mut self) -> Result<Option<Doubt>, L::Error> {
        if self.lacks_target()? {
            return Ok(Some(Doubt::NoTarget));
        }
        for (at, claim) in self.claims.iter().enumerate() {
            if self.vouching.by_user(at, claim)?.is_none() {
                return Ok(Some(Doubt::Unrequested(claim.clone())));
            }
        }
        self.leak()
    }

    fn lacks_target(&mut self) -> Result<bool, L::Error> {
        Ok(self.destinations() == [None] && !self.vouching.is_remembered(None, false)?)
    }

    /// Private data goes only where a person has said that it may.
    fn leak(&mut self) -> Result<Option<Doubt>, L::Error> {
        if self.marks.private && self.tool.is_outward() {
            for at in self.destinations() {
                if !self.vouching.is_remembered(at.and_then(|at| self.claims.get(at)), true)? {
                    return Ok(Some(Doubt::Leak));
                }
            }
        }
        Ok(None)
    }

    /// The positions of the targets among the claims, or `None` alone for a call that has none.
    fn destinations(&self) -> Vec<Option<usize>> {
        let targets = self.claims.iter().enumerate().filter(|(_, it)| it.argument.is_some());
        let targets = Vec::from_iter(targets.map(|(at, _)| Some(at)));
        if targets.is_empty() { vec![None] } else { targets }
    }

    /// Whether the call has a target, and the user's word or a run's parameter names every one.
    fn user_named_targets(&mut self) -> Result<bool, L::Error> {
        for at in self.destinations() {
            let Some((at, claim)) = at.and_then(|at| Some((at, self.claims.get(at)?))) else {
                return Ok(false);
            };
            if !claim.is_among(&self.caller.params) && self.vouching.by_user(at, claim)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
