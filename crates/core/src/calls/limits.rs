//! Which limit on an amount, or which budget, a call is over. It only explains a verdict that was
//! reached already. Nothing here decides.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Number, Value};

use super::judge::is_excess;
use super::matching::LayerMatch;
use super::types::Matched;
use super::{Call, Ledger};
use crate::authority::grant::Carried;
use crate::constraint::Constraint;
use crate::constraint::selector::Found;
use crate::number::{cost, holds};
use crate::policy::Tool;
use crate::policy::rule::{Mismatch, Placed, Rule, Tainted};
use crate::route::Source;

/// By argument, the numbers in a call on which the policy sets a limit.
pub type Amounts = BTreeMap<String, Vec<Number>>;

/// A `max` or a `min` that an argument breaks.
#[derive(Clone, Debug)]
pub(super) struct Bound {
    pub argument: String,
    pub limit: Number,
    pub is_max: bool,
}

/// What keeps a call from a rule under `allow` that a smaller or an earlier call would pass.
pub(super) enum Overrun {
    Bound(Bound),
    Budget {
        /// Whose total is kept. None for a count of calls.
        argument: Option<String>,
        limit: f64,
        spent: f64,
        /// Of a budget that counts for the user.
        window: Option<Duration>,
    },
}

/// The argument that kept a layer's rules from matching, with what its refusal says of it.
#[derive(Clone, Debug)]
pub(super) struct Miss {
    pub mismatch: Mismatch,
    pub bound: Option<Bound>,
    /// It is negative or no number, so no `max_total` can count it, however high.
    pub is_uncountable: bool,
}

impl Miss {
    /// `mismatch` is that of the first of the layer's rules for the tool that failed.
    pub fn new(mismatch: Mismatch, carried: &Carried, tool: &Tool, call: &Call) -> Self {
        let (rules, args) = (Vec::from_iter(carried.layer.rules_for(&call.tool)), &call.args);
        let first = rules.iter().find(|rule| rule.check(tool, args).is_err());
        let placed = first.map(|rule| rule.placed(tool)).unwrap_or_default();
        let failed = placed.iter().filter(|it| it.selector.to_string() == mismatch.argument);
        let failed = failed.flat_map(|placed| values(placed, args).map(move |it| (placed, it)));
        let mut failed = failed.filter(|(placed, value)| {
            placed.constraint.check(Found::Value(value)) == Err(mismatch.failure)
        });
        let Some((placed, value)) = failed.next() else {
            return Self { mismatch, bound: None, is_uncountable: false };
        };
        let is_uncountable =
            placed.constraint.max_total.is_some() && value.as_number().and_then(cost).is_none();
        // The bound to name is the one that the call comes nearest to passing.
        let bound = broken(placed, value).filter(|_| placed.constraint.one_of.is_none());
        let bound = bound.map(|first| {
            let others = rules.iter().filter_map(|rule| only_bound(rule, tool, args));
            let is_alike = |it: &Bound| it.argument == first.argument && it.is_max == first.is_max;
            others.filter(is_alike).reduce(looser).unwrap_or(first)
        });
        Self { mismatch, bound, is_uncountable }
    }
}

/// An agent wrote a narrowing's selectors, so they have no place in a question's summary.
pub(super) fn amounts(call: &Call, Matched { tool, layers, .. }: &Matched) -> Amounts {
    let layers = layers.iter().map(|it| &it.carried.layer);
    let rules = layers.filter(|it| it.source() != Source::Narrow);
    let placed = rules.flat_map(|it| it.rules_for(&call.tool)).flat_map(|rule| rule.placed(tool));
    let limited = placed.filter(|Placed { constraint, .. }| {
        constraint.min.is_some() || constraint.max.is_some() || constraint.max_total.is_some()
    });
    let numbers = |placed: Placed| {
        let numbers = values(&placed, &call.args).filter_map(Value::as_number).cloned();
        (placed.selector.to_string(), Vec::from_iter(numbers))
    };
    limited.map(numbers).filter(|(_, numbers)| !numbers.is_empty()).collect()
}

/// Of a layer that asks about the call.
pub(super) fn overrun<L: Ledger>(
    layer: &LayerMatch,
    tool: &Tool,
    call: &Call,
    ledger: &mut L,
) -> Result<Option<Overrun>, L::Error> {
    let wariness = |rule: &Rule| match layer.carried.layer.source() {
        Source::Own => rule.own_tainted(&call.tool, tool),
        _ => rule.tainted.unwrap_or(Tainted::Allow),
    };
    let (mut spent, mut fitting) = (Vec::new(), Vec::new());
    for rule in layer.rules.iter().filter(|rule| !rule.ask) {
        match over_budget(rule, tool, &call.args, ledger)? {
            Some(overrun) => spent.push((rule, overrun)),
            None => fitting.push(wariness(rule)),
        }
    }
    // Where a rule under `allow` fits and still asks, only a less wary one would have done better.
    let is_milder = |rule: &Rule| !rule.ask && fitting.iter().all(|other| wariness(rule) < *other);
    if let Some((_, overrun)) = spent.into_iter().find(|(rule, _)| is_milder(rule)) {
        return Ok(Some(overrun));
    }
    let rules = layer.carried.layer.rules_for(&call.tool).filter(|rule| is_milder(rule));
    let bounds = rules.filter_map(|rule| only_bound(rule, tool, &call.args));
    Ok(bounds.reduce(looser).map(Overrun::Bound))
}

fn over_budget<L: Ledger>(
    rule: &Rule,
    tool: &Tool,
    args: &Value,
    ledger: &mut L,
) -> Result<Option<Overrun>, L::Error> {
    // In the order of `costs`: the calls, and then each constraint's total.
    let totals = rule.placed(tool).into_iter().filter(|it| it.constraint.max_total.is_some());
    let totals = BTreeMap::from_iter(totals.rev().map(|it| (it.index, it.selector.to_string())));
    let counted = rule.max_calls.map(|_| None).into_iter().chain(totals.into_values().map(Some));
    for ((budget, amount, limit), argument) in rule.costs(tool, args).into_iter().zip(counted) {
        let spent = match budget.per_user {
            None => ledger.spent(&budget.name)?,
            Some(_) => ledger.spent_by_user(&budget.name)?,
        };
        if is_excess(spent + amount - limit) {
            let window = budget.per_user.map(Duration::from_millis);
            return Ok(Some(Overrun::Budget { argument, limit, spent, window }));
        }
    }
    Ok(None)
}

/// A bound that the call breaks, if the rule would match but for its bounds.
fn only_bound(rule: &Rule, tool: &Tool, args: &Value) -> Option<Bound> {
    let first = |placed: &Placed| values(placed, args).find_map(|value| broken(placed, value));
    let bound = rule.placed(tool).iter().find_map(first)?;
    let mut unbounded = rule.clone();
    let by_name = unbounded.args.iter_mut().map(|(_, each)| each);
    for each in by_name.chain(unbounded.kinds.iter_mut().map(|(_, each)| each)) {
        (each.min, each.max) = (None, None);
    }
    unbounded.check(tool, args).is_ok().then_some(bound)
}

fn broken(placed: &Placed, value: &Value) -> Option<Bound> {
    let Constraint { min, max, .. } = placed.constraint;
    let number = value.as_number().filter(|number| number.as_f64().is_some())?;
    let under = min.as_ref().filter(|min| !holds(number, Ordering::is_ge, min));
    let limit = under.or(max.as_ref().filter(|max| !holds(number, Ordering::is_le, max)))?.clone();
    Some(Bound { argument: placed.selector.to_string(), limit, is_max: under.is_none() })
}

fn looser(first: Bound, other: Bound) -> Bound {
    let beyond = if first.is_max { Ordering::is_gt } else { Ordering::is_lt };
    let is_alike = first.argument == other.argument && first.is_max == other.is_max;
    if is_alike && holds(&other.limit, beyond, &first.limit) { other } else { first }
}

fn values<'a>(placed: &Placed, args: &'a Value) -> impl Iterator<Item = &'a Value> + use<'a> {
    placed.selector.select(args).into_iter().filter_map(Found::value)
}
