//! What a person is shown of a call that asks.

use leastwise_core::calls::{self, READ_PRIVATE, READ_UNTRUSTED};
use leastwise_core::policy::rule::VouchSource;
use leastwise_core::policy::{Params, Policy, Tool};
use leastwise_core::record::{self, Event, Remember};
use leastwise_core::text::quote;
use leastwise_core::trust::vouch::{Claim, Voucher};
use leastwise_store::{self as store, ApprovalRow, Tx, ids};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arguments::{Edit, Shown};
use super::readings::{Reading, Readings};
use super::{Rememberable, wording};
use crate::agents::Principal;

/// How the source of a value starts when the host gave it.
const PARAMETER: &str = "the run's parameter";

/// All that a person is shown.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Question {
    pub id: String,
    pub run: String,
    pub agent: String,
    pub role: String,
    /// The run's user, if it names one.
    #[serde(default)]
    pub user: Option<String>,
    /// The call that first asked.
    pub call: String,
    pub tool: String,
    pub args: Value,
    /// The handles whose text stands in `args`. The agent has not seen it.
    pub handles: Vec<String>,
    pub reason: String,
    pub values: Vec<Provenance>,
    pub expires: String,
    /// What remembering a yes would cover. None if it can't be remembered.
    #[serde(default)]
    pub remember: Option<Rememberable>,
    /// What will happen, in the runtime's words. What an agent wrote stands in quotation marks.
    #[serde(default)]
    pub summary: String,
    /// The `reason`, with what the agent read.
    #[serde(default)]
    pub why: String,
    /// Whether someone else could see what the call does.
    #[serde(default = "unless_known")]
    pub outward: bool,
    /// Each object in `args` that has `oldText` and `newText`.
    #[serde(default)]
    pub edits: Vec<Edit>,
    /// What held the values that nothing vouches for, then what first made the agent tainted or
    /// private, then what it read last.
    #[serde(default)]
    pub read: Vec<Reading>,
    /// `remember` in plain sentences, or why a yes can't be remembered.
    #[serde(default)]
    pub remembering: String,
}

fn unless_known() -> bool {
    true
}

/// Where a target, or a link in the content, came from.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Provenance {
    /// A link has none.
    pub argument: Option<String>,
    pub value: Option<String>,
    pub vouched: bool,
    pub source: String,
    /// The record that shows where it came from.
    #[serde(default)]
    pub record: Option<String>,
}

impl Question {
    /// `call` is the record of the call that asks.
    pub(crate) fn new(
        tx: &Tx,
        (policy, principal): (&Policy, &Principal),
        approval: &ApprovalRow,
        call: &Event<record::Call>,
        asked: calls::Question,
    ) -> store::Result<Self> {
        let user = super::user_of(tx, &approval.run)?;
        let (role, unknown) = (principal.agent().role.clone(), Tool::default());
        let tool = policy.tool(&asked.call.tool).map_or(&unknown, |(_, tool)| tool);
        let summary = wording::summary(&role, &asked, tool);
        let mut readings = Readings::new(tx, policy, principal);
        let agent = principal.agent();
        let params = &agent.params;
        let provenance = |(claim, voucher)| Provenance::new(&mut readings, params, claim, voucher);
        let values: Vec<_> =
            asked.values.into_iter().map(provenance).collect::<store::Result<_>>()?;
        readings.add_causes()?;
        let remember = asked.offer.map(|offer| Rememberable::new(offer, user.clone(), policy));
        let mut edits = Vec::new();
        Shown::of(&asked.call.args).edits("", !tool.is_outward(), &mut edits);
        let mut why = wording::with_amounts(&asked.why.reason, &asked.amounts);
        if asked.leaks && !why.contains(READ_PRIVATE) {
            why += &format!(". The agent also {READ_PRIVATE}, which could leave with this call");
        }
        Ok(Self {
            summary,
            why: wording::with_spent(with_readings(&why, &readings.found), asked.spent),
            remembering: wording::offer(&role, remember.as_ref(), tool, &values),
            id: approval.id.clone(),
            run: approval.run.clone(),
            agent: approval.agent.clone(),
            role,
            user,
            call: call.id.clone(),
            tool: asked.call.tool,
            args: asked.call.args,
            handles: call.details.handles.clone(),
            reason: asked.why.reason,
            values,
            expires: ids::timestamp(approval.expires),
            remember,
            outward: tool.is_outward(),
            edits,
            read: readings.found,
        })
    }

    /// How a yes can be remembered.
    pub fn ways_to_remember(&self) -> &'static [Remember] {
        match &self.remember {
            None => &[],
            Some(offer) if offer.always_seconds.is_none() => &[Remember::Run],
            Some(_) => &[Remember::Run, Remember::Always],
        }
    }

    /// A stored question. One that an older version stored gets the sentences that it lacks.
    pub fn parse(stored: &str) -> Option<Self> {
        let mut question: Self = serde_json::from_str(stored).ok()?;
        if question.summary.is_empty() {
            let Self { role, tool, .. } = &question;
            question.summary = format!("The agent {role} wants to call {}.", quote(tool));
            question.why.clone_from(&question.reason);
            question.remembering =
                "A yes can't be remembered: an older version of Leastwise asked this question."
                    .into();
            Shown::of(&question.args).edits("", false, &mut question.edits);
        }
        Some(question)
    }
}

/// Names a reading after each mention of one.
fn with_readings(reason: &str, read: &[Reading]) -> String {
    let mut why = reason.to_owned();
    let named = [
        (READ_UNTRUSTED, read.iter().find(|it| it.untrusted)),
        (READ_PRIVATE, read.iter().find(|it| it.private)),
    ];
    let places = named.iter().filter_map(|(words, reading)| {
        Some((reason.rfind(words)? + words.len(), &(*reading)?.what))
    });
    let mut places = Vec::from_iter(places);
    places.sort();
    for (at, what) in places.into_iter().rev() {
        why.insert_str(at, &format!(" ({what})"));
    }
    why
}

impl Provenance {
    /// Whether the host gave this value when it opened the run.
    pub fn is_parameter(&self) -> bool {
        self.source.starts_with(PARAMETER)
    }

    fn new(
        readings: &mut Readings,
        params: &Params,
        claim: Claim,
        voucher: Voucher,
    ) -> store::Result<Self> {
        let parameter = claim.parameter(params).map(|(name, is_sure)| {
            let equal = if is_sure { "" } else { "equal to " };
            format!("{equal}{PARAMETER} {}, given when the run began", quote(name))
        });
        let holder = match (&voucher, &claim.value) {
            (Voucher::Nobody, Some(value)) => readings.holder_of(value)?,
            _ => None,
        };
        let source = match &voucher {
            Voucher::Request => "named in the user's request".into(),
            Voucher::Picked(_) => "picked by the user".into(),
            Voucher::Remembered(id) => format!("covered by the remembered answer to {id}"),
            Voucher::Operator => match parameter {
                Some(parameter) => format!("{parameter}; within a constraint of the policy"),
                None => "within a constraint of the policy".into(),
            },
            Voucher::Result(call) => format!("from a trusted field of the result of {call}"),
            Voucher::Source(source, call) => {
                let call = call.as_deref().unwrap_or_default();
                match source {
                    VouchSource::Inward => "written where nobody else sees it".into(),
                    VouchSource::Made => format!("made by {call}"),
                    VouchSource::Role(role) => {
                        format!("from a trusted field of the result that {role} got from {call}")
                    }
                    VouchSource::Cited => format!("read in the result of {call}"),
                    VouchSource::Site => format!("on a site that the user named, read in {call}"),
                }
            }
            Voucher::Nobody => {
                let seen = holder.as_ref().map(|Reading { what, record, .. }| {
                    let record = record.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
                    format!("seen in untrusted content from {what}{record}")
                });
                match (parameter, seen) {
                    (Some(parameter), Some(seen)) => format!("{parameter}; also {seen}"),
                    (parameter, seen) => parameter.or(seen).unwrap_or("of unknown origin".into()),
                }
            }
        };
        let vouched = voucher != Voucher::Nobody;
        let record = match voucher {
            Voucher::Picked(id) | Voucher::Remembered(id) | Voucher::Result(id) => Some(id),
            Voucher::Source(_, call) => call,
            _ => holder.and_then(|holder| holder.record),
        };
        Ok(Self { argument: claim.argument, value: claim.value, vouched, source, record })
    }
}
