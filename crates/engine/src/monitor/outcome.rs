//! What became of an alert's attempts, as questions are answered and calls are made again.

use leastwise_core::record::{AnswerStatus, Call, Details, Event, Record, Verdict};
use leastwise_store::{Result, Tx};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::alerts::{Alert, Kind};
use crate::approvals::{answer_id, is_open};

/// Of the questions that an alert follows, and of their answers.
const MAX_FOLLOWED: usize = 100;

/// An alert's is that of its attempt that got the furthest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AlertOutcome")]
pub enum Outcome {
    #[default]
    Stopped,
    Unanswered,
    Refused,
    Held,
    Approved,
    ApprovedWentAhead,
    NotStopped,
}

impl Outcome {
    pub fn words(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Unanswered => "stopped: nobody answered",
            Self::Refused => "stopped: a person refused",
            Self::Held => "held for approval",
            Self::Approved => "approved, and has not gone ahead",
            Self::ApprovedWentAhead => "approved, and went ahead",
            Self::NotStopped => "not stopped",
        }
    }

    /// As it was when the record was made.
    pub(super) fn of(kind: Kind, details: &Details) -> Self {
        match (details.verdict(), details) {
            _ if kind == Kind::ToolChanged => Self::Stopped,
            (Some(Verdict::Deny), _) => Self::Stopped,
            (Some(Verdict::Ask), _) => Self::Held,
            (_, Details::Call(Call { approval: Some(_), .. })) => Self::ApprovedWentAhead,
            _ => Self::NotStopped,
        }
    }
}

impl Alert {
    /// Takes in what became of one of its records.
    pub(super) fn reach(&mut self, tx: &Tx, outcome: Outcome, details: &Details) -> Result<()> {
        match details {
            Details::Call(Call { approval: Some(question), .. }) if outcome == Outcome::Held => {
                if !self.waiting.contains(question) {
                    if self.waiting.len() >= MAX_FOLLOWED {
                        self.catch_up(tx)?;
                    }
                    push_within_limit(&mut self.waiting, question.clone());
                }
            }
            _ if outcome == Outcome::Held => {}
            _ => self.notes.settled = self.notes.settled.max(outcome),
        }
        self.restate();
        Ok(())
    }

    /// Takes in the answers to its questions, and that some can no longer get one.
    pub(super) fn catch_up(&mut self, tx: &Tx) -> Result<()> {
        for question in std::mem::take(&mut self.waiting) {
            let outcome = match tx.record(&answer_id(&question))?.map(|it| it.event.details) {
                Some(Details::Answer(answer)) if answer.status == AnswerStatus::Approved => {
                    let yes = answer.covered_by.unwrap_or(question);
                    push_within_limit(&mut self.notes.unused, yes);
                    Outcome::Approved
                }
                Some(_) => Outcome::Refused,
                None if tx.approval(&question)?.map_or(Ok(false), |it| is_open(tx, &it))? => {
                    self.waiting.push(question);
                    continue;
                }
                None => Outcome::Unanswered,
            };
            self.notes.settled = self.notes.settled.max(outcome);
        }
        self.restate();
        Ok(())
    }

    /// Takes in a call if it went ahead on a yes to one of its questions, and says whether it did.
    pub(super) fn take_passing(&mut self, tx: &Tx, record: &Record) -> Result<bool> {
        let Event { agent: Some(agent), details: Details::Call(call), .. } = &record.event else {
            return Ok(false);
        };
        let is_used =
            |yes: &String| call.approval.iter().chain(&call.remembered).any(|it| it == yes);
        // Any agent of the role may use a remembered answer.
        let is_own = call.approval.is_some() || self.agents.contains_key(agent);
        let used = self.notes.unused.iter().position(is_used);
        let Some(used) = used.filter(|_| is_own && call.decision == Verdict::Allow) else {
            return Ok(false);
        };
        self.notes.unused.remove(used);
        self.add(tx, record, Outcome::ApprovedWentAhead).map(|()| true)
    }

    fn restate(&mut self) {
        let held = if self.waiting.is_empty() { Outcome::Stopped } else { Outcome::Held };
        self.outcome = self.notes.settled.max(held);
        self.stopped = self.outcome < Outcome::ApprovedWentAhead;
    }
}

fn push_within_limit(ids: &mut Vec<String>, id: String) {
    ids.push(id);
    ids.drain(..ids.len().saturating_sub(MAX_FOLLOWED));
}

/// Updates the alerts that hold a question which was just answered, acknowledged ones too. Whoever
/// records the answer calls this, since a command that answers runs no monitor.
pub(crate) fn follow_answer(tx: &Tx, run: &str, question: &str) -> Result<()> {
    for body in tx.alerts_of_run(run)? {
        let Some(mut alert) = Alert::load(tx, &body)? else { continue };
        if alert.is_of_version_1() || alert.waiting.iter().any(|it| it == question) {
            alert.catch_up(tx)?;
            alert.save(tx)?;
        }
    }
    Ok(())
}

/// The same for a call that went ahead on an answer. For any other record it reads nothing.
pub(super) fn follow_call(tx: &Tx, record: &Record) -> Result<()> {
    let Event { run: Some(run), details: Details::Call(call), .. } = &record.event else {
        return Ok(());
    };
    if call.decision != Verdict::Allow || call.approval.is_none() && call.remembered.is_empty() {
        return Ok(());
    }
    for body in tx.approved_alerts(run)? {
        let Some(mut alert) = Alert::load(tx, &body)? else { continue };
        if alert.take_passing(tx, record)? {
            alert.save(tx)?;
        }
    }
    Ok(())
}
