//! The decision: from an examined call and the live state to a verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cause::Cause;
use super::examine::Matched;
use super::judge::{Charges, Judge, LayerVerdict};
use super::matching::LayerMatch;
use super::{Call, Context, Examined, Ledger, wording};
use crate::authority::agent::Agent;
use crate::policy::Tool;
use crate::refusal::Refusal;
use crate::trust::Marks;
use crate::trust::answers::Offer;
use crate::trust::sources::Fact;
use crate::trust::vouch::{Claim, Voucher};
use crate::trust::writers::{Places, Writer, Writers};

/// Further links in one call count as made up.
const MAX_LOOKUPS: usize = 256;

/// A call passes only if every layer allows it. The strictest word wins, and an approval answers
/// only an ask.
pub fn decide<L: Ledger>(
    examined: Examined,
    caller: &Agent,
    marks: Marks,
    ledger: &mut L,
) -> Result<Verdict, L::Error> {
    let Examined { call, outcome, .. } = examined;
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
    for layer in layers {
        match judge.layer(layer)? {
            LayerVerdict::Allow => {}
            LayerVerdict::Ask(cause) => {
                // That it is outside a note's reach says more than any other reason to ask.
                question.take_if(|(first, _)| first.wants_approval() && !cause.wants_approval());
                question.get_or_insert((cause, layer));
            }
            LayerVerdict::Deny(cause) => {
                return Ok(Verdict::Deny(wording::refusal(&cause, &layer.carried, &call.tool)));
            }
        }
    }
    // An answer that was remembered is spent too, or forgetting it would leave one more call.
    let remembered = std::mem::take(&mut judge.vouching.remembered);
    let is_answered = question.is_some() || !remembered.is_empty();
    let approval = if is_answered { judge.vouching.ledger.spend_approval(&call)? } else { None };
    if let Some((cause, layer)) = question.filter(|_| approval.is_none()) {
        let rule = layer.rules.iter().chain(layers.iter().flat_map(|it| &it.rules)).next();
        let sources = rule.map(|rule| rule.vouch.clone()).unwrap_or_default();
        let by = |(at, claim)| judge.vouching.by_anyone(at, claim, &sources);
        let vouchers = claims.iter().enumerate().map(by).collect::<Result<Vec<_>, _>>()?;
        let offer = judge.offer(layers, &vouchers)?;
        let values = claims.iter().cloned().zip(vouchers).collect();
        let why = wording::refusal(&cause, &layer.carried, &call.tool);
        return Ok(Verdict::Ask(Question { call, why, values, offer }));
    }
    let (vouched, charges) = (judge.vouching.vouched(), judge.charges);
    let mut facts = BTreeSet::new();
    for (at, link) in matched.links_written.iter().enumerate() {
        if at >= MAX_LOOKUPS || ledger.knows(&Fact::Read(link.clone()))?.is_none() {
            facts.insert(Fact::made_up(link));
        }
    }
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

/// Proof that every layer allowed a call. It owns the arguments that were checked.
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
}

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
    /// What remembering a yes would cover, if it can be remembered.
    pub offer: Option<Offer>,
}

impl Permit {
    pub fn charges(&self) -> &BTreeMap<String, f64> {
        &self.charges
    }

    pub fn delivery(&self) -> &Delivery {
        &self.delivery
    }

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

    pub fn into_call(self) -> Call {
        self.call
    }
}

/// Each layer's own word on a call, where [`decide`] stops at the first that denies. It permits
/// nothing.
pub fn layer_by_layer<L: Ledger>(
    mut call: Call,
    context: &Context,
    caller: &Agent,
    marks: Marks,
    ledger: &mut L,
) -> Result<Vec<(String, LayerVerdict)>, L::Error> {
    let Ok(matched) = call.matched(context) else { return Ok(Vec::new()) };
    let mut judge = Judge::new(&call, &matched, caller, marks, ledger)?;
    let word = |layer: &LayerMatch| {
        let worded = |cause| wording::refusal(&cause, &layer.carried, &call.tool);
        let verdict = match judge.layer(layer)? {
            LayerVerdict::Allow => LayerVerdict::Allow,
            LayerVerdict::Ask(cause) => LayerVerdict::Ask(worded(cause)),
            LayerVerdict::Deny(cause) => LayerVerdict::Deny(worded(cause)),
        };
        Ok((wording::layer(&layer.carried), verdict))
    };
    matched.layers.iter().map(word).collect()
}
