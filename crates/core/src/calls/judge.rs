//! One layer's word on a call: its strength, its budgets, and the caller's marks.

use std::collections::BTreeMap;

use super::cause::{Cause, Doubt};
use super::examine::Matched;
use super::matching::LayerMatch;
use super::{Call, Ledger};
use crate::authority::agent::Agent;
use crate::authority::grant::Strength;
use crate::policy::Tool;
use crate::policy::rule::{Rule, Tainted};
use crate::refusal::Refusal;
use crate::route::Source;
use crate::trust::vouch::{self, Claim, Voucher};
use crate::trust::{Marks, inheritance};

/// One layer's word, or one rule's.
pub enum LayerVerdict<Why = Refusal> {
    Allow,
    Ask(Why),
    Deny(Why),
}

/// What a call adds to each budget. A rule that several layers hold is charged once.
pub(super) type Charges = BTreeMap<String, f64>;

pub(super) struct Judge<'a, L> {
    call: &'a Call,
    tool: &'a Tool,
    claims: &'a [Claim],
    runs_code: Option<&'a str>,
    caller: &'a Agent,
    marks: Marks,
    /// The caller counts as tainted only because its past is unknown.
    unseen: bool,
    pub ledger: &'a mut L,
    pub charges: Charges,
    vouchers: Option<Vec<Voucher>>,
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
            ledger,
            charges: Charges::new(),
            vouchers: None,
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
        self.charges.extend(charges);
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
        let mut charges = Charges::new();
        for (budget, amount, limit) in rule.costs(self.tool, &self.call.args) {
            if self.charges.contains_key(&budget) {
                continue;
            }
            // Rounding to a billionth lets 0.1 and 0.2 fit in 0.3.
            if ((self.ledger.spent(&budget)? + amount - limit) * 1e9).round() > 0.0 {
                return Ok((LayerVerdict::Deny(Cause::OverBudget { limit }), Charges::new()));
            }
            charges.insert(budget, amount);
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
            Tainted::Allow if is_own && rule.tainted.is_none() => self.leak(),
            Tainted::Allow => None,
            Tainted::Vouched => self.doubt(|by| *by != Voucher::Nobody, Doubt::Unvouched)?,
            Tainted::Requested => self.doubt(|by| *by == Voucher::Request, Doubt::Unrequested)?,
            Tainted::Ask => Some(Doubt::RuleAsks(self.runs_code.map(String::from))),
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
    fn doubt(
        &mut self,
        counts: impl Fn(&Voucher) -> bool,
        unvouched: fn(Claim) -> Doubt,
    ) -> Result<Option<Doubt>, L::Error> {
        let claims = self.claims;
        if !claims.iter().any(|claim| claim.argument.is_some()) {
            return Ok(Some(Doubt::NoTarget));
        }
        let first = claims.iter().zip(self.vouchers()?).find(|(_, voucher)| !counts(voucher));
        Ok(first.map(|(claim, _)| unvouched(claim.clone())).or_else(|| self.leak()))
    }

    fn leak(&self) -> Option<Doubt> {
        (self.marks.private && self.tool.is_outward()).then_some(Doubt::Leak)
    }

    /// Whether the call has a target, and the user's request or a run's parameter names every one.
    fn user_named_targets(&mut self) -> Result<bool, L::Error> {
        let (claims, params) = (self.claims, &self.caller.params);
        let all = claims.iter().zip(self.vouchers()?);
        let mut targets = all.filter(|(claim, _)| claim.argument.is_some()).peekable();
        Ok(targets.peek().is_some()
            && targets.all(|(claim, by)| *by == Voucher::Request || claim.is_among(params)))
    }

    /// Who vouches for each claim. It is looked up once, and only if it is needed.
    pub fn vouchers(&mut self) -> Result<&[Voucher], L::Error> {
        if self.vouchers.is_none() {
            let (requests, mut vouchers) =
                (vouch::Requests::new(self.ledger.requests()?), Vec::new());
            for claim in self.claims {
                vouchers.push(match &claim.value {
                    _ if requests.name(claim) => Voucher::Request,
                    _ if claim.by_operator => Voucher::Operator,
                    Some(value) => vouching_call(self.ledger, self.caller, &claim.kind, value)?
                        .map_or(Voucher::Nobody, Voucher::Result),
                    None => Voucher::Nobody,
                });
            }
            self.vouchers = Some(vouchers);
        }
        Ok(self.vouchers.as_deref().unwrap_or_default())
    }
}

/// The call whose result vouches for a value to this agent.
pub fn vouching_call<L: Ledger>(
    ledger: &mut L,
    agent: &Agent,
    kind: &str,
    value: &str,
) -> Result<Option<String>, L::Error> {
    let mut holders = inheritance::vouching_for(agent);
    holders.find_map(|holder| ledger.vouched(holder, kind, value).transpose()).transpose()
}
