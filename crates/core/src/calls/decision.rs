//! The decision: from an examined call and the live state to a verdict.

mod parts;

use std::collections::BTreeSet;

pub use parts::{Delivery, Question};

use super::cause::Cause;
use super::judge::{Charges, Judge, LayerVerdict};
use super::matching::LayerMatch;
use super::types::Matched;
use super::{Call, Examined, Ledger, limits, wording};
use crate::authority::agent::Agent;
use crate::authority::observed::Waived;
use crate::refusal::Refusal;
use crate::trust::Marks;
use crate::trust::sources::Fact;
use crate::trust::writers::{Writer, Writers};

/// A call passes only if every layer allows it. The strictest word wins, and an approval answers
/// only an ask.
pub fn decide<L: Ledger>(
    examined: Examined,
    caller: &Agent,
    marks: Marks,
    ledger: &mut L,
) -> Result<Verdict, L::Error> {
    let Examined { call, outcome, mut waiver, .. } = examined;
    let matched = match outcome {
        Ok(matched) => matched,
        Err(refusal) => return Ok(Verdict::Deny(refusal)),
    };
    let Matched { tool, layers, claims, .. } = &matched;
    let held = matched.handles.clone().unwrap_or_default();
    let mut flow = matched.places.flow(|place| ledger.writers(place))?;
    let read = flow.read.marks_for(&caller.id);
    // What an outward call reads leaves with it, as a handle's text does. A hook may run it.
    let sent = if tool.is_outward() || matched.runs_code.is_some() {
        held.marks | read
    } else {
        held.marks
    };
    let mut judge = Judge::new(&call, &matched, caller, marks | sent, ledger)?;
    let mut question: Option<(Cause, &LayerMatch)> = None;
    let mut is_doubted = false;
    for layer in layers {
        match judge.layer(layer)? {
            LayerVerdict::Allow => {}
            LayerVerdict::Ask(cause) => {
                is_doubted |= cause.wants_approval();
                // That it is outside a note's reach says more than any other reason to ask.
                question.take_if(|(first, _)| first.wants_approval() && !cause.wants_approval());
                question.get_or_insert((cause, layer));
            }
            LayerVerdict::Deny(cause) => {
                let why = wording::refusal(&cause, &layer.carried, &call.tool);
                if let Err(why) = waiver.waive(caller, false, why) {
                    return Ok(Verdict::Deny(why));
                }
            }
        }
    }
    // An answer that was remembered is spent too, or forgetting it would leave one more call.
    let remembered = judge.vouching.remembered();
    let is_answered = question.is_some() || !remembered.is_empty();
    let approval = if is_answered { judge.vouching.ledger.spend_approval(&call)? } else { None };
    if let Some((cause, layer)) = question.filter(|_| approval.is_none()) {
        let rule = layer.rules.iter().chain(layers.iter().flat_map(|it| &it.rules)).next();
        let sources = rule.map(|rule| rule.vouch.clone()).unwrap_or_default();
        let by = |(at, claim)| judge.vouching.by_anyone(at, claim, &sources);
        let vouchers = claims.iter().enumerate().map(by).collect::<Result<Vec<_>, _>>()?;
        let (why, spent) =
            wording::question(&cause, layer, (&call, tool), caller, judge.vouching.ledger)?;
        let why = wording::one_of_several(why, is_doubted && !cause.wants_approval());
        if let Err(why) = waiver.waive(caller, true, why) {
            let offer = judge.offer(layers, &vouchers)?;
            let values = claims.iter().cloned().zip(vouchers).collect();
            let amounts = limits::amounts(&call, &matched);
            let leaks = (marks | sent).private && tool.is_outward();
            return Ok(Verdict::Ask(Question { call, why, values, amounts, spent, leaks, offer }));
        }
    }
    let waived = match waiver.close() {
        Ok(waived) => waived,
        Err(refusal) => return Ok(Verdict::Deny(refusal)),
    };
    let (vouched, charges) = (judge.vouching.vouched(), judge.charges);
    let facts = matched.links_written.made_up(|fact| ledger.knows(fact))?;
    let as_handle = matched.as_handle();
    // A result can echo its arguments, and others may open a handle: it keeps its caller's marks.
    let echoed = if as_handle { held.marks | marks } else { held.marks };
    // What is saved, as in a file, can be read back without opening the handle.
    let saves = !tool.is_read() && !tool.is_outward();
    let saved = Marks { tainted: false, private: saves && held.marks.private };
    flow.read.add(&held.writers);
    flow.written.iter_mut().for_each(|(_, writers)| writers.add(&held.writers));
    Ok(Verdict::Allow(Permit {
        call,
        charges,
        marks: if as_handle { saved } else { matched.marks },
        written: flow.written,
        author: marks | held.marks,
        approval,
        remembered,
        vouched,
        facts,
        waived,
        delivery: Delivery {
            marks: echoed | matched.marks | read,
            tool: matched.tool,
            as_handle,
            writers: flow.read,
            places: matched.places,
        },
    }))
}

#[derive(Debug)]
pub enum Verdict {
    Allow(Permit),
    Ask(Question),
    Deny(Refusal),
}

/// Proof that every layer allowed a call, or was waived. It owns the arguments that were checked.
#[derive(Debug)]
pub struct Permit {
    call: Call,
    charges: Charges,
    delivery: Delivery,
    marks: Marks,
    written: Vec<(String, Writers)>,
    author: Marks,
    approval: Option<String>,
    remembered: BTreeSet<String>,
    vouched: BTreeSet<String>,
    facts: BTreeSet<Fact>,
    waived: Option<Waived>,
}

impl Permit {
    /// Each place that the call writes, with all whose text can land there. `record` is the call's.
    pub fn written(&self, caller: &Agent, record: &str) -> Vec<(&str, Writers)> {
        let writer =
            Writer { layers: caller.later.count, marks: self.author, record: record.into() };
        let caller = Writers::one(&caller.id, writer);
        let with_caller = |others: &Writers| {
            let mut all = caller.clone();
            all.add(others);
            all
        };
        self.written.iter().map(|(place, others)| (place.as_str(), with_caller(others))).collect()
    }
}
