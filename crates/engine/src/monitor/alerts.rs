//! An alert: gathering signs into one, and acknowledging it.

use std::collections::BTreeMap;

use leastwise_core::record::{Acknowledge, Details, Event, Record};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::{quote, shorten};
use leastwise_store as store;
use leastwise_store::{Mode, Scope, Tx, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::evidence::Gist;
pub use super::evidence::MAX_AGENTS;
pub use super::outcome::Outcome;
pub use super::search::{Filter, Group, PAGE, list};
use super::search::{Search, sort_key};
use super::{Sign, novelty};
use crate::base::state::State;

const MAX_LESSONS: usize = 100;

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
    pub const ALL: [Self; 6] = [
        Self::Escalation,
        Self::Spoofing,
        Self::Laundering,
        Self::Novelty,
        Self::Inconsistent,
        Self::ToolChanged,
    ];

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
    /// The ids of a few records: the first, and those that say the most.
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
    /// How things now stand with the attempt that got the furthest.
    #[serde(default)]
    pub outcome: Outcome,
    /// The roles of the agents of its records, by id.
    #[serde(default)]
    pub agents: BTreeMap<String, String>,
    /// The same, of those that passed on the layer that decided, or that wrote the text.
    #[serde(default)]
    pub others: BTreeMap<String, String>,
    /// Its questions that can still be answered.
    #[serde(default)]
    pub waiting: Vec<String>,
    /// It rises when there is more to teach, or when it is no longer stopped.
    #[serde(default)]
    pub revision: u64,
    #[serde(default, skip_serializing)]
    #[schemars(skip)]
    pub(super) notes: Notes,
}

/// What is stored with an alert, and never shown.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Notes {
    /// The outcome, but for the questions that wait.
    pub settled: Outcome,
    /// One for each record of the evidence.
    pub gists: Vec<Gist>,
    /// The last record that was counted.
    pub latest: String,
    /// The questions whose yes no call has used yet.
    pub unused: Vec<String>,
    /// Each time that there was more to teach: the revision, the feature and its amount.
    pub lessons: Vec<(u64, String, i64)>,
    /// Its key in the store. Empty for one that is new, or of version 1.
    #[serde(skip)]
    key: String,
}

impl Alert {
    /// The open alert that this sign belongs to, or a new one, with the record added.
    pub(super) fn with_evidence(
        tx: &Tx,
        record: &Record,
        role: Option<String>,
        sign: Sign,
    ) -> store::Result<Self> {
        let Record { event, time, .. } = record;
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
            outcome: Outcome::Stopped,
            agents: BTreeMap::new(),
            others: BTreeMap::new(),
            waiting: Vec::new(),
            revision: 0,
            notes: Notes::default(),
        };
        let open = tx.open_alert(&fresh.topic())?;
        let mut alert = open.map_or(Ok(None), |body| Self::load(tx, &body))?.unwrap_or(fresh);
        alert.add(tx, record, Outcome::of(sign.kind, &event.details))?;
        sign.lesson.into_iter().for_each(|(feature, amount)| alert.learn(feature, amount));
        Ok(alert)
    }

    /// What acknowledging it teaches: each feature, with the peak that the baseline then has.
    pub fn lessons(&self) -> impl Iterator<Item = (&str, i64)> {
        self.novel.iter().map(|(feature, amount)| (feature.as_str(), novelty::peak_for(*amount)))
    }

    fn learn(&mut self, feature: String, amount: i64) {
        let known = self.novel.get(&feature).copied();
        if known.map_or(self.novel.len() >= MAX_LESSONS, |known| known >= amount) {
            return;
        }
        if known.map(novelty::peak_for) != Some(novelty::peak_for(amount)) {
            self.revision += 1;
            self.notes.lessons.push((self.revision, feature.clone(), amount));
        }
        self.novel.insert(feature, amount);
    }

    /// Teaches what it held at a revision, and closes it unless it has changed since. It says
    /// whether there was anything to do.
    fn acknowledge(&mut self, tx: &Tx, seen: u64) -> store::Result<bool> {
        let (role, lessons) = (self.role.as_deref().unwrap_or_default(), &mut self.notes.lessons);
        let shown = Vec::from_iter(lessons.extract_if(.., |(revision, ..)| *revision <= seen));
        shown.iter().try_for_each(|(_, it, amount)| novelty::teach(tx, role, it, *amount))?;
        self.acknowledged = seen >= self.revision;
        if !self.acknowledged {
            self.novel.retain(|feature, _| lessons.iter().any(|(_, left, _)| left == feature));
        }
        Ok(self.acknowledged || !shown.is_empty())
    }

    fn topic(&self) -> String {
        json!([self.kind, self.run, self.role, self.subject]).to_string()
    }

    /// As it was last saved. None if it can't be read.
    pub(super) fn load(tx: &Tx, body: &str) -> store::Result<Option<Self>> {
        let Ok(mut alert) = serde_json::from_str::<Self>(body) else { return Ok(None) };
        match alert.notes.gists.is_empty() {
            true => alert.fill_in(tx)?,
            false => alert.notes.key = sort_key(&alert),
        }
        Ok(Some(alert))
    }

    /// For one that was loaded.
    pub(super) fn is_of_version_1(&self) -> bool {
        self.notes.key.is_empty()
    }

    /// As it now stands.
    pub(crate) fn current(tx: &Tx, id: &str) -> store::Result<Option<Self>> {
        let alert = tx.alert(id)?.map_or(Ok(None), |body| Self::load(tx, &body))?;
        alert.map(|mut alert| alert.catch_up(tx).map(|()| alert)).transpose()
    }

    pub(super) fn save(&self, tx: &Tx) -> store::Result<()> {
        let (mut body, key) = (json!(self), sort_key(self));
        if let Some(members) = body.as_object_mut() {
            members.insert("notes".into(), json!(self.notes));
        }
        if key == self.notes.key {
            return tx.rewrite_alert(&self.id, &body.to_string());
        }
        let topic = (!self.acknowledged).then(|| self.topic());
        tx.put_alert((&self.id, &key), topic.as_deref(), self.run.as_deref(), &body.to_string())
    }
}

/// Those that were not stopped come first.
pub(crate) fn read(
    tx: &Tx,
    run: Option<&str>,
    all: bool,
    before: Option<&str>,
    limit: usize,
) -> store::Result<Vec<Alert>> {
    let (run, before) = (run.map(String::from), before.map(String::from));
    Search::new(tx, &Filter { run, all, before, ..Filter::default() })?.urgent_first(None, limit)
}

/// Further signs then open a new alert. `by` says who it was. If they saw an earlier `revision`,
/// only that is taught, and the alert stays open.
pub async fn acknowledge(
    State { store, .. }: &State,
    id: &str,
    revision: Option<u64>,
    by: &str,
) -> Result<Alert, Refusal> {
    let unknown = Refusal::new(Code::NotFound, format!("there is no alert {}", quote(id)));
    let (wanted, id, by) = (id.to_owned(), id.to_owned(), by.to_owned());
    let found = store.read(move |tx| Alert::current(tx, &wanted)).await?;
    let run = found.ok_or_else(|| unknown.clone())?.run;
    let work = move |tx: &mut Tx| {
        let Some(mut alert) = Alert::current(tx, &id)? else { return Ok(None) };
        if !alert.acknowledged && alert.acknowledge(tx, revision.unwrap_or(u64::MAX))? {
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
