//! The transaction at the heart of a call: the verdict, its change of state, and its record.

use crate::base::redact::Redactor;
use std::sync::Arc;
use std::time::Duration;

use leastwise_core::authority::agent::Agent;
use leastwise_core::authority::token::Root;
use leastwise_core::calls::{self, Call, Examined, Ledger, Permit, Question};
use leastwise_core::policy::Policy;
use leastwise_core::policy::sandbox::EXEC;
use leastwise_core::record::{self, Deliver, Event, Planted};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::Marks;
use leastwise_core::trust::answers::Covered;
use leastwise_core::trust::sources::Fact;
use leastwise_core::trust::vouch::Voucher;
use leastwise_core::trust::writers::Writers;
use leastwise_store as store;
use leastwise_store::{ApprovalRow, ApprovalStatus, RecordedPermit, Tx, ids, vouch_key};
use serde_json::json;

use super::decision::Verdict;
use super::questions;
use crate::agents::{Attempt, Principal, seen};
use crate::approvals;

/// Why a call doesn't go ahead.
pub struct Stop {
    pub refusal: Refusal,
    /// The question that a person can answer to let it through.
    pub approval: Option<String>,
}

impl Stop {
    pub fn verdict(&self) -> Verdict {
        if self.approval.is_some() { Verdict::Ask } else { Verdict::Deny }
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, approval: None }
    }
}

pub(crate) struct CallTransaction<'a, 't> {
    pub tx: &'a mut Tx<'t>,
    pub policy: &'a Policy,
    pub redactor: &'a Redactor,
    pub principal: &'a Arc<Principal>,
    /// The call's record, which still lacks its verdict.
    pub event: Event<record::Call>,
    /// Recorded after the call that caused it.
    pub question: Option<Event<record::Question>>,
    /// Those of the sandbox that the call comes from, beside the agent's own.
    pub marks: Marks,
}

impl CallTransaction<'_, '_> {
    /// `agent` is the caller as it was when the call was examined.
    pub fn settle(
        mut self,
        examined: Examined,
        agent: &Agent,
        roots: &[Root],
    ) -> store::Result<Attempt<Result<RecordedPermit, Stop>>> {
        let mut stop = match self.principal.standing(self.tx, roots)? {
            Ok(row) if row.layers != agent.later.count => return Ok(None),
            Ok(row) => {
                self.event.cause.get_or_insert(row.cause);
                let marks = row.marks | self.marks;
                self.event.details.marks = marks;
                if examined.call().tool == EXEC {
                    self.event.details.turn = self.tx.last_turn(&row.run)?;
                }
                let planted = self.planted(&examined)?.into_iter();
                let verdict = calls::decide(examined, agent, marks, &mut self)?;
                let planted = planted.filter(|(value, _)| !is_vouched(&verdict, value));
                self.event.details.planted = planted.map(|(_, planted)| planted).collect();
                match verdict {
                    calls::Verdict::Allow(permit) if self.waives_a_secret(&permit) => {
                        questions::secret_in_call().into()
                    }
                    calls::Verdict::Allow(permit) => {
                        return self.allow(permit, agent, row.marks).map(|done| Some(Ok(done)));
                    }
                    calls::Verdict::Ask(question) => self.ask(question)?,
                    calls::Verdict::Deny(refusal) => refusal.into(),
                }
            }
            Err(refusal) => Stop::from(refusal),
        };
        let call = &mut self.event.details;
        call.decision =
            if stop.approval.is_some() { record::Verdict::Ask } else { record::Verdict::Deny };
        call.approval = stop.approval.clone();
        call.refusal = Some(stop.refusal.clone());
        stop.refusal.record = Some(self.event.id.clone());
        self.tx.append(self.event)?;
        self.question.into_iter().try_for_each(|question| self.tx.append(question))?;
        Ok(Some(Err(stop)))
    }

    /// No person could have said yes to such a call, so observing doesn't either.
    fn waives_a_secret(&self, permit: &Permit) -> bool {
        permit.waived().is_some()
            && self.principal.redactor().take_out(&mut permit.call().args.clone())
    }

    fn allow(mut self, permit: Permit, agent: &Agent, had: Marks) -> store::Result<RecordedPermit> {
        let (delivery, call) = (permit.delivery(), &mut self.event.details);
        call.writers = delivery.writers.clone();
        call.decision = record::Verdict::Allow;
        (call.would, call.refusal) = record::Verdict::waived(permit.waived());
        call.approval = permit.approval().map(String::from);
        call.remembered = permit.remembered().iter().cloned().collect();
        call.result_marks = delivery.marks;
        call.deliver = delivery.as_handle.then_some(Deliver::Handle);
        self.tx.record_permit(permit, agent, had, self.event)
    }

    /// The same call, tried again, finds the same question.
    fn ask(&mut self, mut asked: Question) -> store::Result<Stop> {
        let (now, run, digest) = (ids::now(), &self.principal.run, self.digest(&asked.call));
        let (why, agent) = (asked.why.clone(), self.principal.agent());
        let asking = |id: &str| Stop {
            refusal: Refusal {
                layer: why.layer.clone(),
                ..Refusal::new(Code::NeedsApproval, &why.reason)
            }
            .with_hint(format!(
                "ask the user to run `leastwise approve {id}`, then make the same call again"
            ))
            .with_fix(format!(
                "to permit it once: leastwise approve {id}{}",
                why.fix.as_ref().map(|fix| format!("; {fix}")).unwrap_or_default()
            )),
            approval: Some(id.into()),
        };
        match self.tx.approval_of(run, &digest, now)? {
            Some(earlier) if earlier.status == ApprovalStatus::Pending => {
                return Ok(asking(&earlier.id));
            }
            Some(earlier) => {
                if agent.lasting {
                    self.tx.note_told(&earlier.id)?;
                }
                return Ok(Refusal::new(
                    Code::ApprovalRefused,
                    format!("a person refused this very call ({})", earlier.id),
                )
                .into());
            }
            None => {}
        }
        if self.principal.redactor().take_out(&mut asked.call.args) {
            return Ok(questions::secret_in_call().into());
        }
        let cap = self.policy.approvals.max_pending;
        if let Err(refusal) = questions::make_room(self.tx, &agent, cap, now)? {
            return Ok(refusal.into());
        }
        let expires = questions::expiry(self.tx, self.policy, &agent, now)?;
        let row = ApprovalRow {
            id: ids::fresh("apr"),
            run: run.clone(),
            agent: self.principal.id.clone(),
            status: ApprovalStatus::Pending,
            expires,
            policy: self.policy.digest.clone(),
        };
        let asker = (self.policy, &**self.principal);
        let question = approvals::Question::new(self.tx, asker, &row, &self.event, asked)?;
        let mut shown = json!(question);
        self.redactor.value(&mut shown);
        // A user may have chosen the run's secrets, and must not blank what the approver reads.
        if self.principal.redactor().take_out(&mut shown) {
            return Ok(questions::secret_in_call().into());
        }
        self.tx.insert_approval(&row, &digest, &shown.to_string())?;
        let details = record::Question { call_sha256: digest, expires: question.expires };
        let event = self.principal.event(&row.id, details);
        self.question = Some(Event { cause: Some(question.call), ..event });
        Ok(asking(&row.id))
    }

    /// The targets that stand in untrusted text, and in nothing that asked for them or vouches for
    /// them.
    fn planted(&mut self, examined: &Examined) -> store::Result<Vec<(String, Planted)>> {
        let mut planted = Vec::new();
        // A number such as 7 stands in any text.
        let telling = examined.open_targets().filter_map(|claim| {
            Some((claim, claim.value.as_ref().filter(|value| value.len() > 2)?))
        });
        for (claim, value) in telling.take(16) {
            let Some(source) = self.principal.seen.lock().source_of(value) else { continue };
            let is_asked = self.principal.asked.lock().source_of(value).is_some()
                || seen::names(
                    &self.requests()?.join("\n").to_ascii_lowercase(),
                    &value.to_ascii_lowercase(),
                );
            if !is_asked
                && calls::vouching_call(self, &self.principal.agent(), &claim.kind, value)?
                    .is_none()
            {
                planted.push((value.clone(), Planted { argument: claim.argument.clone(), source }));
            }
        }
        Ok(planted)
    }

    fn digest(&self, call: &Call) -> String {
        call.approval_digest(&self.principal.id, self.policy)
    }
}

/// Which sources count depends on the rule, so only the verdict can tell.
fn is_vouched(verdict: &calls::Verdict, value: &str) -> bool {
    match verdict {
        calls::Verdict::Allow(permit) => permit.vouched().contains(value),
        calls::Verdict::Ask(Question { values, .. }) => values
            .iter()
            .any(|(claim, by)| claim.value.as_deref() == Some(value) && *by != Voucher::Nobody),
        calls::Verdict::Deny(_) => false,
    }
}

impl Ledger for CallTransaction<'_, '_> {
    type Error = store::Fault;

    fn spent(&mut self, budget: &str) -> store::Result<f64> {
        self.tx.spent(&self.principal.run, budget)
    }

    fn spent_by_user(&mut self, budget: &str) -> store::Result<f64> {
        self.tx.spent_by_user(&self.principal.run, budget, ids::now())
    }

    fn charges_of_user(&mut self, budget: &str) -> store::Result<Vec<(Duration, f64)>> {
        let now = ids::now();
        let charges = self.tx.charges_of_user(&self.principal.run, budget, now)?.into_iter();
        Ok(charges.map(|(until, it)| (Duration::from_millis(until.abs_diff(now)), it)).collect())
    }

    fn requests(&mut self) -> store::Result<Vec<String>> {
        self.tx.trusted_turns(&self.principal.run)
    }

    fn vouched(&mut self, agent: &str, kind: &str, value: &str) -> store::Result<Option<String>> {
        self.tx.vouching_call(agent, &vouch_key(kind, value))
    }

    fn vouched_by_sender(
        &mut self,
        agent: &str,
        role: &str,
        kind: &str,
        value: &str,
    ) -> store::Result<Option<String>> {
        self.tx.senders_vouching_call(agent, role, &vouch_key(kind, value))
    }

    fn knows(&mut self, fact: &Fact) -> store::Result<Option<String>> {
        self.tx.fact(&self.principal.run, fact)
    }

    fn remembered(
        &mut self,
        covered: &Covered,
        private: bool,
        run_only: bool,
    ) -> store::Result<Option<String>> {
        let agent = self.principal.agent();
        self.tx.covering_answer((&agent.run, &agent.role), covered, (private, run_only), ids::now())
    }

    fn writers(&mut self, place: &str) -> store::Result<Writers> {
        self.tx.writers(&self.principal.run, place)
    }

    fn joined_midway(&mut self) -> store::Result<bool> {
        self.tx.is_midway(&self.principal.run)
    }

    fn spend_approval(&mut self, call: &Call) -> store::Result<Option<String>> {
        let approval = self.tx.approval_of(&self.principal.run, &self.digest(call), ids::now())?;
        let Some(approval) =
            approval.filter(|approval| approval.status == ApprovalStatus::Approved)
        else {
            return Ok(None);
        };
        self.tx.advance_approval(&approval.id, ApprovalStatus::Spent)?;
        self.tx.note_used(&approval.id, &self.event.id)?;
        Ok(Some(approval.id))
    }
}
