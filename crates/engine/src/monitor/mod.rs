//! The monitor: it turns records into alerts, in the transaction that commits them. So alerts
//! follow from the policy and the records alone, and a revocation holds from the next call.

pub mod alerts;
mod evidence;
mod novelty;
mod outcome;
pub(crate) mod search;
mod signs;
pub mod webhook;

use leastwise_core::policy::Revoke;
use leastwise_core::record::{Details, Event, Record, Verdict};
use leastwise_store::{Observer, Result, Status, Tx};
use serde_json::json;

use crate::agents::{Ender, end_in};
use crate::base::policies::Policies;
use alerts::{Alert, Kind};
use novelty::{Baseline, Tallies};
pub(crate) use outcome::follow_answer;

/// What one record shows.
struct Sign {
    kind: Kind,
    /// What happened, as it follows the name of the role.
    summary: String,
    /// For a novelty: the feature and its amount, which acknowledging adds to the baseline.
    lesson: Option<(String, i64)>,
}

pub struct Monitor {
    policies: Policies,
    baseline: Baseline,
}

impl Monitor {
    pub fn new(policies: Policies) -> Self {
        Self { policies, baseline: Baseline::default() }
    }

    fn raise(&self, tx: &mut Tx, record: &Record, role: Option<String>, sign: Sign) -> Result<()> {
        let settings = &self.policies.current().alerts;
        let mut alert = Alert::with_evidence(tx, record, role, sign)?;
        // A question is the person's to answer. Or any note could get an honest run revoked.
        let asks = matches!(&record.event.details, Details::Call(call) if call.approval.is_some());
        // The question raised its alert. The call that a person then let through opens no second.
        let is_approved = asks && record.event.details.verdict() == Some(Verdict::Allow);
        if is_approved && alert.count == 1 && alert.kind != Kind::Novelty {
            return Ok(());
        }
        // Revoking for a verdict that was waived would enforce it after all, and more harshly.
        let may_revoke = !asks && record.event.details.would().is_none();
        if let Some(scope) = settings.revoke.get(alert.kind.name()).filter(|_| may_revoke) {
            alert.revoked |= revoke(tx, &record.event, *scope)?;
        }
        if alert.count == 1 && settings.webhook.is_some() {
            webhook::enqueue(tx, "alert", &alert.id, json!(alert))?;
        }
        alert.save(tx)
    }
}

impl Observer for Monitor {
    fn before_commit(&self, tx: &mut Tx, records: &[Record]) -> Result<()> {
        for record in records {
            let event = &record.event;
            let mut tallies = Tallies::of(event.run.as_deref().unwrap_or_default());
            let novelties = self.baseline.observe(
                tx,
                &mut tallies,
                event,
                self.policies.current().alerts.learn as i64,
            )?;
            for sign in signs::of(tx, self.policies.current(), event)?.into_iter().chain(novelties)
            {
                let role = event
                    .agent
                    .as_ref()
                    .map(|agent| tallies.role(tx, agent))
                    .transpose()?
                    .flatten();
                self.raise(tx, record, role, sign)?;
            }
            outcome::follow_call(tx, record)?;
            if matches!(event.details, Details::Question(_))
                && self.policies.current().alerts.webhook.is_some()
            {
                let question =
                    tx.question(&event.id)?.and_then(|text| serde_json::from_str(&text).ok());
                webhook::enqueue(tx, "approval", &event.id, question.unwrap_or_default())?;
            }
            tallies.save(tx);
        }
        Ok(())
    }

    fn rolled_back(&self) {
        self.baseline.forget();
    }
}

fn revoke(tx: &mut Tx, event: &Event, scope: Revoke) -> Result<bool> {
    let top = match (scope, &event.agent, &event.run) {
        (Revoke::Agent, Some(agent), _) => tx.agent(agent)?,
        (Revoke::Run, _, Some(run)) => tx.first_agents(run)?.pop(),
        _ => None,
    };
    top.map(|top| end_in(tx, &top, Status::Revoked, Ender::Runtime, event.id.clone()))
        .transpose()
        .map(|ended| ended.is_some())
}
