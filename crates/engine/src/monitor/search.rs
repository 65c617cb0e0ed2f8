//! Finding alerts by run, kind and outcome.

use std::collections::HashSet;

use leastwise_core::refusal::Refusal;
use leastwise_store::{Result, Tx, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::alerts::{Alert, Kind};
use super::outcome::Outcome;
use crate::base::state::State;

pub const PAGE: usize = 200;

/// The outcomes that are looked for together, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AlertOutcomeGroup")]
pub enum Group {
    NotStopped,
    Approved,
    Held,
    Stopped,
}

impl Group {
    pub const ALL: [Self; 4] = [Self::NotStopped, Self::Approved, Self::Held, Self::Stopped];

    pub fn name(self) -> &'static str {
        match self {
            Self::NotStopped => "not_stopped",
            Self::Approved => "approved",
            Self::Held => "held",
            Self::Stopped => "stopped",
        }
    }

    pub fn of(outcome: Outcome) -> Self {
        match outcome {
            Outcome::NotStopped => Self::NotStopped,
            Outcome::Approved | Outcome::ApprovedWentAhead => Self::Approved,
            Outcome::Held => Self::Held,
            Outcome::Stopped | Outcome::Unanswered | Outcome::Refused => Self::Stopped,
        }
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// Only this run's.
    pub run: Option<String>,
    /// Only those of this kind.
    pub kind: Option<Kind>,
    /// Only those with such an outcome.
    pub outcome: Option<Group>,
    /// Acknowledged ones too.
    #[serde(default)]
    pub all: bool,
    /// The id of the last alert on the page before.
    pub before: Option<String>,
}

/// How an alert's key begins. The schema's migration spells this too. A question expires with no
/// write, so what is held is filed as stopped, and told apart by the open questions.
fn key_start(acknowledged: bool, group: Group, kind: Option<Kind>) -> String {
    let group = if group == Group::Held { Group::Stopped } else { group };
    let kind = kind.map(|kind| format!("{} ", kind.name())).unwrap_or_default();
    format!("{} {} {kind}", if acknowledged { "done" } else { "open" }, group.name())
}

pub(super) fn sort_key(alert: &Alert) -> String {
    key_start(alert.acknowledged, Group::of(alert.outcome), Some(alert.kind)) + &alert.id
}

/// One page, newest first.
pub async fn list(
    State { store, .. }: &State,
    filter: Filter,
) -> std::result::Result<Vec<Alert>, Refusal> {
    let work = move |tx: &mut Tx| {
        let (search, mut found) = (Search::new(tx, &filter)?, Vec::new());
        for group in search.groups() {
            found.extend(search.newest(group, filter.before.as_deref(), PAGE)?);
        }
        load(tx, newest(found, PAGE))
    };
    store.read(work).await
}

pub(crate) struct Search<'a> {
    tx: &'a Tx<'a>,
    filter: &'a Filter,
    held: HashSet<String>,
    /// All of the run's keys, if the filter names one.
    of_run: Option<Vec<String>>,
}

impl<'a> Search<'a> {
    pub fn new(tx: &'a Tx<'a>, filter: &'a Filter) -> Result<Self> {
        let run = filter.run.as_deref();
        let of_run = run.map(|run| tx.alert_keys_of_run(run)).transpose()?;
        let held = match &of_run {
            Some(keys) if keys.is_empty() => Vec::new(),
            _ => tx.held_alert_keys(run, ids::now())?,
        };
        Ok(Self { tx, filter, held: held.into_iter().collect(), of_run })
    }

    /// Each group in turn, its newest first. `from` is the group of the filter's `before`.
    pub fn urgent_first(&self, from: Option<Group>, limit: usize) -> Result<Vec<Alert>> {
        let mut found = Vec::new();
        for group in self.groups().filter(|group| Some(*group) >= from) {
            let before = self.filter.before.as_deref();
            let before = before.filter(|_| from.is_none_or(|from| from == group));
            if found.len() < limit {
                found.extend(self.newest(group, before, limit - found.len())?);
            }
        }
        load(self.tx, found)
    }

    /// Up to `limit`, whichever outcome the filter names.
    pub fn count(&self, group: Group, limit: usize) -> Result<usize> {
        if let Some(keys) = self.known(group) {
            return Ok(keys.len().min(limit));
        }
        let (held, mut count) = (self.held_in(group), 0);
        for start in self.starts(group, self.filter.kind) {
            count += self.tx.count_alert_keys(&start, limit + held)?;
        }
        Ok(count.saturating_sub(held).min(limit))
    }

    fn groups(&self) -> impl Iterator<Item = Group> {
        Group::ALL.into_iter().filter(|group| self.filter.outcome.is_none_or(|it| it == *group))
    }

    /// Their ids.
    fn newest(&self, group: Group, before: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let before = before.unwrap_or(ids::AFTER_ALL);
        let keys = self.known(group).map_or_else(|| self.look_up(group, before, limit), Ok)?;
        let ids = keys.iter().filter_map(|key| key.rsplit(' ').next());
        Ok(newest(ids.filter(|id| *id < before).map(String::from).collect(), limit))
    }

    fn look_up(&self, group: Group, before: &str, limit: usize) -> Result<Vec<String>> {
        let (limit, mut keys) = (limit + self.held_in(group), Vec::new());
        for kind in Kind::ALL.into_iter().filter(|it| self.filter.kind.is_none_or(|k| k == *it)) {
            for start in self.starts(group, Some(kind)) {
                keys.extend(self.tx.alert_keys(&start, before, limit)?);
            }
        }
        keys.retain(|key| self.is_in(group, key));
        Ok(keys)
    }

    /// All of a group's keys, where they have been read already.
    fn known(&self, group: Group) -> Option<Vec<String>> {
        let mut keys = match &self.of_run {
            Some(keys) => keys.clone(),
            None if group == Group::Held => self.held.iter().cloned().collect(),
            None => return None,
        };
        let starts = self.starts(group, self.filter.kind);
        keys.retain(|key| starts.iter().any(|it| key.starts_with(it)) && self.is_in(group, key));
        Some(keys)
    }

    fn starts(&self, group: Group, kind: Option<Kind>) -> Vec<String> {
        let states = [false].into_iter().chain(self.filter.all.then_some(true));
        states.map(|acknowledged| key_start(acknowledged, group, kind)).collect()
    }

    /// For a key that is filed under this group.
    fn is_in(&self, group: Group, key: &str) -> bool {
        match group {
            Group::Held => self.held.contains(key),
            Group::Stopped => !self.held.contains(key),
            _ => true,
        }
    }

    /// How many that are filed under this group are held instead.
    fn held_in(&self, group: Group) -> usize {
        let held = (group == Group::Stopped).then(|| self.known(Group::Held)).flatten();
        held.map_or(0, |keys| keys.len())
    }
}

fn newest(mut ids: Vec<String>, limit: usize) -> Vec<String> {
    ids.sort_unstable_by(|one, other| other.cmp(one));
    ids.truncate(limit);
    ids
}

fn load(tx: &Tx, ids: Vec<String>) -> Result<Vec<Alert>> {
    ids.iter().filter_map(|id| Alert::current(tx, id).transpose()).collect()
}
