//! What a person is shown of a call that asks.

use leastwise_core::calls;
use leastwise_core::policy::Policy;
use leastwise_core::policy::rule::VouchSource;
use leastwise_core::record::{self, Event};
use leastwise_core::text::printable;
use leastwise_core::trust::vouch::{Claim, Voucher};
use leastwise_store::{self as store, ApprovalRow, Tx, ids};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Rememberable;
use crate::agents::Principal;

/// All that a person is shown.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Question {
    pub id: String,
    pub run: String,
    pub agent: String,
    pub role: String,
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
}

/// Where a target, or a link in the content, came from.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Provenance {
    /// A link has none.
    pub argument: Option<String>,
    pub value: Option<String>,
    pub vouched: bool,
    pub source: String,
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
        let user = tx.run_expiry_and_user(&approval.run)?.and_then(|(_, user)| user);
        let provenance = |(claim, voucher)| Provenance::new(principal, claim, &voucher);
        Ok(Self {
            id: approval.id.clone(),
            run: approval.run.clone(),
            agent: approval.agent.clone(),
            role: principal.agent().role.clone(),
            call: call.id.clone(),
            tool: asked.call.tool,
            args: asked.call.args,
            handles: call.details.handles.clone(),
            reason: asked.why.reason,
            values: asked.values.into_iter().map(provenance).collect(),
            expires: ids::timestamp(approval.expires),
            remember: asked.offer.map(|offer| Rememberable::new(offer, user, policy)),
        })
    }

    /// The question as lines of plain text. Nothing is left out or shortened.
    pub fn lines(&self) -> Vec<String> {
        let mut lines =
            vec![format!("{}  {}  by {} ({})", self.id, self.tool, self.role, self.agent)];
        let args = self.args.as_object().into_iter().flatten();
        lines.extend(args.map(|(name, value)| format!("    {} = {value}", json!(name))));
        lines.extend(self.handles.iter().map(|id| {
            format!("  its content holds the text of the handle {id}, which the agent passed on")
        }));
        lines.push(format!("  why: {}", self.reason));
        for Provenance { argument, value, vouched, source } in &self.values {
            let mark = if *vouched { "vouched" } else { "NOT VOUCHED" };
            lines.push(format!(
                "  {mark}: {} {}, {source}",
                argument.as_deref().unwrap_or("link"),
                json!(value)
            ));
        }
        lines.push(format!("  expires {}; details: leastwise trace {}", self.expires, self.call));
        lines.iter().map(|line| printable(line)).collect()
    }
}

impl Provenance {
    fn new(principal: &Principal, claim: Claim, voucher: &Voucher) -> Self {
        let seen = || principal.seen.lock().source_of(claim.value.as_deref()?);
        let source = match voucher {
            Voucher::Request => "named in the user's request".into(),
            Voucher::Picked(_) => "picked by the user".into(),
            Voucher::Remembered(id) => format!("covered by the remembered answer to {id}"),
            Voucher::Operator => "within a constraint of the policy".into(),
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
            Voucher::Nobody => seen().map_or("of unknown origin".into(), |source| {
                format!("seen in untrusted content from {source}")
            }),
        };
        let vouched = *voucher != Voucher::Nobody;
        Self { argument: claim.argument, value: claim.value, vouched, source }
    }
}
