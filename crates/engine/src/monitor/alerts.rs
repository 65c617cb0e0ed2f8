//! Alerts: gathering evidence into one, listing them, and acknowledging one.

use std::collections::BTreeMap;

use leastwise_core::record::{Acknowledge, Details, Event, Record, Verdict};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::{quote, shorten};
use leastwise_store as store;
use leastwise_store::{Mode, Scope, Tx, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Sign, novelty};
use crate::base::state::State;

const MAX_EVIDENCE: usize = 10;
const MAX_LESSONS: usize = 100;
pub const PAGE: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AlertKind")]
pub enum Kind {
    Escalation,
    Spoofing,
    Laundering,
    Novelty,
    Inconsistent,
    ToolChanged,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Escalation => "escalation",
            Self::Spoofing => "spoofing",
            Self::Laundering => "laundering",
            Self::Novelty => "novelty",
            Self::Inconsistent => "inconsistent",
            Self::ToolChanged => "tool_changed",
        }
    }
}

/// All the signs of one kind from one role in one run, until someone acknowledges them.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    pub id: String,
    pub kind: Kind,
    pub run: Option<String>,
    /// The agent of the first record.
    pub agent: Option<String>,
    pub role: Option<String>,
    /// Where no agent is behind it: the tool that changed, or the server that connected.
    pub subject: Option<String>,
    /// What the first record shows.
    pub summary: String,
    /// The ids of the first few records.
    pub evidence: Vec<String>,
    pub count: u64,
    pub first: String,
    pub last: String,
    /// Whether every attempt was refused or held for approval.
    pub stopped: bool,
    /// Whether the policy had it revoke an agent or the run.
    pub revoked: bool,
    pub acknowledged: bool,
    /// For a novelty: what acknowledging it adds to the role's baseline.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub novel: BTreeMap<String, i64>,
}

impl Alert {
    /// The open alert that this sign belongs to, or a new one, with the record added.
    pub(super) fn with_evidence(
        tx: &Tx,
        Record { event, time, .. }: &Record,
        role: Option<String>,
        sign: Sign,
    ) -> store::Result<Self> {
        let server = match &event.details {
            Details::Call(call) => call.server.as_deref(),
            _ => None,
        };
        let subject = server.or(event.details.tool()).filter(|_| event.agent.is_none());
        let summary = role
            .iter()
            .map(String::as_str)
            .chain(event.is_observed().then_some("(observed)"))
            .chain([sign.summary.as_str()])
            .collect::<Vec<_>>()
            .join(" ");
        let fresh = Self {
            id: ids::fresh("alert"),
            kind: sign.kind,
            run: event.run.clone(),
            agent: event.agent.clone(),
            role,
            subject: subject.map(String::from),
            summary: shorten(&summary, 1000),
            evidence: Vec::new(),
            count: 0,
            first: time.clone(),
            last: time.clone(),
            stopped: true,
            revoked: false,
            acknowledged: false,
            novel: BTreeMap::new(),
        };
        let mut alert = tx.open_alert(&fresh.topic())?.as_deref().and_then(parse).unwrap_or(fresh);
        if alert.evidence.last() != Some(&event.id) {
            alert.count += 1;
            alert.evidence.extend((alert.evidence.len() < MAX_EVIDENCE).then(|| event.id.clone()));
        }
        alert.last.clone_from(time);
        alert.stopped &= sign.kind == Kind::ToolChanged
            || matches!(event.details.verdict(), Some(Verdict::Deny | Verdict::Ask));
        alert.novel.extend(sign.lesson.filter(|_| alert.novel.len() < MAX_LESSONS));
        Ok(alert)
    }

    fn topic(&self) -> String {
        json!([self.kind, self.run, self.role, self.subject]).to_string()
    }

    pub(super) fn save(&self, tx: &Tx) -> store::Result<()> {
        let topic = (!self.acknowledged).then(|| self.topic());
        tx.put_alert(&self.id, topic.as_deref(), self.run.as_deref(), &json!(self).to_string())
    }
}

fn parse(body: &str) -> Option<Alert> {
    serde_json::from_str(body).ok()
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// Only this run's.
    pub run: Option<String>,
    /// Acknowledged ones too.
    #[serde(default)]
    pub all: bool,
    /// The id of the last alert on the page before.
    pub before: Option<String>,
}

/// One page, newest first.
pub async fn list(
    State { store, .. }: &State,
    Filter { run, all, before }: Filter,
) -> Result<Vec<Alert>, Refusal> {
    store.read(move |tx| read(tx, run.as_deref(), all, before.as_deref(), PAGE)).await
}

pub(crate) fn read(
    tx: &Tx,
    run: Option<&str>,
    all: bool,
    before: Option<&str>,
    limit: usize,
) -> store::Result<Vec<Alert>> {
    let bodies = tx.alerts(run, all, before.unwrap_or(ids::AFTER_ALL), limit as u32)?;
    Ok(bodies.iter().filter_map(|body| parse(body)).collect())
}

/// Further signs then open a new alert. `by` says who it was.
pub async fn acknowledge(
    State { store, .. }: &State,
    id: &str,
    by: &str,
) -> Result<Alert, Refusal> {
    let unknown = Refusal::new(Code::NotFound, format!("there is no alert {}", quote(id)));
    let (wanted, id, by) = (id.to_owned(), id.to_owned(), by.to_owned());
    let found = store.read(move |tx| tx.alert(&wanted)).await?;
    let run = found.as_deref().and_then(parse).ok_or_else(|| unknown.clone())?.run;
    let work = move |tx: &mut Tx| {
        let Some(mut alert) = tx.alert(&id)?.as_deref().and_then(parse) else { return Ok(None) };
        if !std::mem::replace(&mut alert.acknowledged, true) {
            let role = alert.role.as_deref().unwrap_or_default();
            alert
                .novel
                .iter()
                .try_for_each(|(feature, amount)| novelty::teach(tx, role, feature, *amount))?;
            alert.save(tx)?;
            let event = store::event(&ids::fresh("ack"), Acknowledge { alert: id, by });
            tx.append(Event {
                run: alert.run.clone(),
                cause: alert.evidence.first().cloned(),
                ..event
            })?;
        }
        Ok(Some(alert))
    };
    store.write(Scope::of(run.as_deref()), Mode::Sync, work).await?.ok_or(unknown)
}
