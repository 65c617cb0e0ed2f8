//! The one evaluator: from an examined call and the live state to a verdict.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::agent::Agent;
use crate::call::{Call, Context, Examined, LayerMatch, Matched};
use crate::explain;
use crate::grant::{Source, Strength};
use crate::policy::{Params, Tool};
use crate::refusal::{Code, Refusal};
use crate::rule::{Rule, Tainted};
use crate::text::quote;
use crate::trust::Marks;
use crate::trust::vouch::{self, Claim, Voucher};
use crate::trust::writers::{Places, Writer, Writers};

/// The live state around a call, read in the transaction that will record the verdict.
pub trait Ledger {
    type Error;

    /// How much of a budget the run has used.
    fn spent(&mut self, budget: &str) -> Result<f64, Self::Error>;

    /// What the user said in this run, if the entry role trusts it.
    fn requests(&mut self) -> Result<Vec<String>, Self::Error>;

    /// The call whose result vouched for this value to this agent.
    fn vouched(&mut self, kind: &str, value: &str) -> Result<Option<String>, Self::Error>;

    /// Who wrote this place in this run, or one above or beneath it.
    fn writers(&mut self, place: &str) -> Result<Writers, Self::Error>;

    /// Whether the run joined a conversation whose earlier part the runtime never saw.
    fn joined_midway(&mut self) -> Result<bool, Self::Error>;

    /// Spends a person's approval of exactly this call, and returns its id.
    fn spend_approval(&mut self, call: &Call) -> Result<Option<String>, Self::Error>;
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
}

/// What a call adds to each budget. A rule that several layers hold is charged once.
type Charges = BTreeMap<String, f64>;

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

    pub fn into_call(self) -> Call {
        self.call
    }
}

/// One layer's word, or one rule's.
pub enum LayerVerdict {
    Allow,
    Ask(Refusal),
    Deny(Refusal),
}

impl LayerVerdict {
    fn strictness(&self) -> u8 {
        match self {
            Self::Allow => 0,
            Self::Ask(_) => 1,
            Self::Deny(_) => 2,
        }
    }
}

/// A call passes only if every layer allows it. The strictest word wins, and an approval answers
/// only an ask.
pub fn decide<L: Ledger>(
    examined: Examined,
    caller: &Agent,
    marks: Marks,
    ledger: &mut L,
) -> Result<Verdict, L::Error> {
    let Examined { call, outcome } = examined;
    let matched = match outcome {
        Ok(matched) => matched,
        Err(refusal) => return Ok(Verdict::Deny(refusal)),
    };
    let Matched { tool, layers, claims, .. } = &matched;
    let held = matched.handles.clone().unwrap_or_default();
    let mut flow = matched.places.flow(|place| ledger.writers(place))?;
    let read = flow.read.marks_for(&caller.id);
    // What an outward call reads leaves with it, as a handle's text does.
    let sent = if tool.is_outward() { held.marks | read } else { held.marks };
    let mut judge = Judge::new(&call, &matched, caller, marks | sent, ledger)?;
    let mut question = None;
    for layer in layers {
        match judge.layer(layer)? {
            LayerVerdict::Allow => {}
            LayerVerdict::Ask(why) => {
                // That it is outside a note's reach says more than any other reason to ask.
                question.take_if(|first: &mut Refusal| {
                    first.code == Code::NeedsApproval && why.code != Code::NeedsApproval
                });
                question.get_or_insert(why.by(&layer.carried));
            }
            LayerVerdict::Deny(refusal) => return Ok(Verdict::Deny(refusal.by(&layer.carried))),
        }
    }
    let mut approval = None;
    if let Some(why) = question {
        approval = judge.ledger.spend_approval(&call)?;
        if approval.is_none() {
            let values = claims.iter().cloned().zip(judge.vouchers()?.to_vec()).collect();
            return Ok(Verdict::Ask(Question { call, why, values }));
        }
    }
    let charges = judge.charges;
    let as_handle = matched.as_handle();
    // A result can echo its arguments, so a handle, which others may open, keeps its caller's marks.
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
        delivery: Delivery {
            marks: echoed | matched.marks | read,
            tool: matched.tool,
            as_handle,
            writers: flow.read,
            places: matched.places,
        },
    }))
}

/// Each layer's own word on a call, where [`decide`] stops at the first that denies. It permits nothing.
pub fn layer_by_layer<L: Ledger>(
    mut call: Call,
    context: &Context,
    caller: &Agent,
    marks: Marks,
    ledger: &mut L,
) -> Result<Vec<(String, LayerVerdict)>, L::Error> {
    let Ok(matched) = call.matched(context) else { return Ok(Vec::new()) };
    let mut judge = Judge::new(&call, &matched, caller, marks, ledger)?;
    let word = |layer: &LayerMatch| Ok((explain::layer(&layer.carried), judge.layer(layer)?));
    matched.layers.iter().map(word).collect()
}

struct Judge<'a, L> {
    call: &'a Call,
    tool: &'a Tool,
    claims: &'a [Claim],
    runs_code: Option<&'a str>,
    params: &'a Params,
    marks: Marks,
    /// Why the caller counts as tainted, if it does.
    suspicion: &'static str,
    ledger: &'a mut L,
    charges: Charges,
    vouchers: Option<Vec<Voucher>>,
}

impl<'a, L: Ledger> Judge<'a, L> {
    fn new(
        call: &'a Call,
        matched: &'a Matched,
        caller: &'a Agent,
        mut marks: Marks,
        ledger: &'a mut L,
    ) -> Result<Self, L::Error> {
        let Matched { tool, claims, runs_code, .. } = matched;
        let plants = !tool.is_read() && claims.iter().any(|claim| claim.runnable);
        let mut suspicion = "untrusted content may have steered this call";
        // Or reconnecting would clear a mark, for just the calls that lead out of every guard.
        if !marks.tainted && (plants || runs_code.is_some()) && ledger.joined_midway()? {
            marks.tainted = true;
            suspicion = "the gateway can't see what this conversation has read";
        }
        Ok(Self {
            call,
            tool,
            claims,
            runs_code: runs_code.as_deref(),
            params: &caller.params,
            marks,
            suspicion,
            ledger,
            charges: Charges::new(),
            vouchers: None,
        })
    }

    fn layer(&mut self, layer: &LayerMatch) -> Result<LayerVerdict, L::Error> {
        if layer.abstains {
            return Ok(LayerVerdict::Allow);
        }
        let (say, charges) = match (self.mildest(layer)?, layer.carried.strength()) {
            ((LayerVerdict::Ask(_) | LayerVerdict::Deny(_), _), Strength::Report)
                if self.user_named_targets()? =>
            {
                (LayerVerdict::Allow, Charges::new())
            }
            ((LayerVerdict::Deny(why), _), Strength::Report) => {
                (LayerVerdict::Ask(why), Charges::new())
            }
            ((LayerVerdict::Deny(why), charges), Strength::Note)
                if layer.rules.is_empty() && why.code != Code::Barred =>
            {
                (LayerVerdict::Ask(why), charges)
            }
            (said, _) => said,
        };
        self.charges.extend(charges);
        Ok(say)
    }

    /// Within a layer any one rule is enough: the mildest, and of those that allow the cheapest.
    fn mildest(&mut self, layer: &LayerMatch) -> Result<(LayerVerdict, Charges), L::Error> {
        let mut says = Vec::new();
        for rule in &layer.rules {
            says.push(self.rule(rule, layer)?);
        }
        let mildest = says.into_iter().min_by_key(|(say, charges)| {
            (say.strictness(), matches!(say, LayerVerdict::Allow).then_some(charges.len()))
        });
        Ok(mildest.unwrap_or_else(|| {
            let unmatched = || Refusal::new(Code::NotAllowed, "no rule matches");
            (LayerVerdict::Deny(layer.refusal.clone().unwrap_or_else(unmatched)), Charges::new())
        }))
    }

    /// Whether the call has a target, and the user's request or a run's parameter names every one.
    fn user_named_targets(&mut self) -> Result<bool, L::Error> {
        let (claims, params) = (self.claims, self.params);
        let all = claims.iter().zip(self.vouchers()?);
        let mut targets = all.filter(|(claim, _)| claim.argument.is_some()).peekable();
        Ok(targets.peek().is_some()
            && targets.all(|(claim, by)| *by == Voucher::Request || claim.is_among(params)))
    }

    fn rule(
        &mut self,
        rule: &Rule,
        layer: &LayerMatch,
    ) -> Result<(LayerVerdict, Charges), L::Error> {
        let who = || explain::layer(&layer.carried);
        let mut charges = Charges::new();
        for (budget, amount, limit) in rule.costs(self.tool, &self.call.args) {
            if self.charges.contains_key(&budget) {
                continue;
            }
            // Rounding to a billionth lets 0.1 and 0.2 fit in 0.3.
            if ((self.ledger.spent(&budget)? + amount - limit) * 1e9).round() > 0.0 {
                let reason = format!(
                    "{} has a budget of {limit} in this run, which this call would exceed",
                    who()
                );
                let refusal = Refusal::new(Code::BudgetSpent, reason)
                    .with_fix("to permit more: raise `max_calls` or `max_total`");
                return Ok((LayerVerdict::Deny(refusal), Charges::new()));
            }
            charges.insert(budget, amount);
        }
        let is_own = layer.carried.layer.source() == Source::Own;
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
            Tainted::Vouched => {
                self.doubt(|voucher| *voucher != Voucher::Nobody, "nothing trusted")?
            }
            Tainted::Requested => {
                self.doubt(|voucher| *voucher == Voucher::Request, "nothing in the user's request")?
            }
            Tainted::Ask => {
                Some(self.runs_code.unwrap_or("its rule for this call then asks").into())
            }
            Tainted::Deny => {
                let reason = format!(
                    "{} denies this tool after untrusted content, with tainted = \"deny\"",
                    who()
                );
                return Ok((
                    LayerVerdict::Deny(
                        Refusal::new(Code::Tainted, reason)
                            .with_fix("give the call to an agent that has read none"),
                    ),
                    charges,
                ));
            }
        };
        let why = match doubt {
            Some(doubt) => Some(format!("{} asks: {}, and {doubt}", who(), self.suspicion)),
            None => rule.ask.then(|| format!("{} lists this call under `ask`", who())),
        };
        Ok((
            why.map_or(LayerVerdict::Allow, |why| {
                LayerVerdict::Ask(Refusal::new(Code::NeedsApproval, why))
            }),
            charges,
        ))
    }

    /// Why a tainted agent's call is not vouched for, if it isn't.
    fn doubt(
        &mut self,
        counts: impl Fn(&Voucher) -> bool,
        nothing: &str,
    ) -> Result<Option<String>, L::Error> {
        let claims = self.claims;
        if !claims.iter().any(|claim| claim.argument.is_some()) {
            return Ok(Some("it has no target to vouch for".into()));
        }
        if let Some((claim, _)) =
            claims.iter().zip(self.vouchers()?).find(|(_, voucher)| !counts(voucher))
        {
            let what =
                claim.argument.as_deref().map_or("a link in its content".into(), |argument| {
                    format!("its {}", quote(argument))
                });
            let why = if claim.runnable { ", a file that makes things run" } else { "" };
            return Ok(Some(format!("{nothing} vouches for {what}{why}")));
        }
        Ok(self.leak())
    }

    fn leak(&self) -> Option<String> {
        (self.marks.private && self.tool.is_outward())
            .then(|| "private data could leave with it".into())
    }

    /// Who vouches for each claim. It is looked up once, and only if it is needed.
    fn vouchers(&mut self) -> Result<&[Voucher], L::Error> {
        if self.vouchers.is_none() {
            let (requests, mut vouchers) =
                (vouch::Requests::new(self.ledger.requests()?), Vec::new());
            for claim in self.claims {
                vouchers.push(match &claim.value {
                    _ if requests.name(claim) => Voucher::Request,
                    _ if claim.by_operator => Voucher::Operator,
                    Some(value) => self
                        .ledger
                        .vouched(&claim.kind, value)?
                        .map_or(Voucher::Nobody, Voucher::Result),
                    None => Voucher::Nobody,
                });
            }
            self.vouchers = Some(vouchers);
        }
        Ok(self.vouchers.as_deref().unwrap_or_default())
    }
}
