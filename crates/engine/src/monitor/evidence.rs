//! What an alert keeps of its records: every agent, and the few records that say the most.

use leastwise_core::json::digest;
use leastwise_core::record::{Details, Event, Record};
use leastwise_store::{Result, Tx};
use serde::{Deserialize, Serialize};

use super::alerts::Alert;
use super::outcome::Outcome;
use crate::approvals::answer_id;

const MAX_EVIDENCE: usize = 10;
/// Of those that acted, and as many again of the others.
pub const MAX_AGENTS: usize = 100;
/// How far after a yes of version 1 the call that used it is looked for, in records of its run.
const MAX_SEARCHED: u32 = 2000;

/// Enough of one record of evidence to weigh it against the next.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Gist {
    outcome: Outcome,
    /// A digest of who tried what.
    attempt: String,
}

impl Gist {
    fn of(Event { agent, details, .. }: &Event, outcome: Outcome) -> Self {
        let what = details.tool().or(details.role()).unwrap_or_default();
        let code = details.code().map_or("", |code| code.name());
        let attempt = [agent.as_deref().unwrap_or_default(), details.kind(), what, code].join(" ");
        Self { outcome, attempt: digest(attempt).chars().take(8).collect() }
    }
}

impl Alert {
    /// Counts a record once, however many signs it shows.
    pub(super) fn add(&mut self, tx: &Tx, record: &Record, outcome: Outcome) -> Result<()> {
        let Record { event, time, .. } = record;
        if self.notes.latest != event.id && !self.evidence.contains(&event.id) {
            self.notes.latest.clone_from(&event.id);
            self.count += 1;
            self.last = time.max(&self.last).clone();
            self.keep(event, outcome);
            self.name_agents(tx, event)?;
        }
        if outcome == Outcome::NotStopped && self.outcome != outcome {
            self.revision += 1;
        }
        self.reach(tx, outcome, &event.details)
    }

    /// The first record always stays. Then what went ahead counts the most, then an attempt of a
    /// new sort, and then what came earlier.
    fn keep(&mut self, event: &Event, outcome: Outcome) {
        let gists = &mut self.notes.gists;
        gists.push(Gist::of(event, outcome));
        self.evidence.push(event.id.clone());
        let worth = |(at, gist): &(usize, &Gist)| {
            let is_new = !gists.iter().take(*at).any(|earlier| earlier == *gist);
            (gist.outcome.max(Outcome::Approved), is_new, gist.outcome)
        };
        let least = gists.iter().enumerate().skip(1).rev().min_by_key(worth).map(|(at, _)| at);
        if let Some(at) = least.filter(|at| gists.len() > MAX_EVIDENCE && *at < self.evidence.len())
        {
            gists.remove(at);
            self.evidence.remove(at);
        }
    }

    fn name_agents(&mut self, tx: &Tx, Event { agent, details, .. }: &Event) -> Result<()> {
        if let Some(agent) = agent.as_ref().filter(|_| self.agents.len() < MAX_AGENTS) {
            self.agents.insert(agent.clone(), self.role.clone().unwrap_or_default());
            self.others.remove(agent);
        }
        let is_new = |alert: &Self, id: &str| {
            let is_named = alert.agents.contains_key(id) || alert.others.contains_key(id);
            !id.is_empty() && !is_named && alert.others.len() < MAX_AGENTS
        };
        let layer = details.refusal().and_then(|refusal| refusal.layer.as_deref());
        for hop in layer.iter().flat_map(|layer| &layer.route) {
            if is_new(self, &hop.agent) {
                self.others.insert(hop.agent.clone(), hop.role.clone());
            }
        }
        if let Details::Receive(receive) = details
            && let Some(writer) = receive.from.as_ref().filter(|id| is_new(self, id))
        {
            let spawn = tx.record(writer)?;
            let role = spawn.as_ref().and_then(|spawn| spawn.event.details.role());
            self.others.insert(writer.clone(), role.unwrap_or_default().into());
        }
        Ok(())
    }

    /// Version 1 stored none of this, so it is worked out from the evidence.
    pub(super) fn fill_in(&mut self, tx: &Tx) -> Result<()> {
        // Its evidence may lack the record that went ahead, so no yes can be said to excuse that.
        self.notes.settled = if self.stopped { Outcome::Stopped } else { Outcome::NotStopped };
        self.notes.lessons = self.novel.iter().map(|(it, n)| (0, it.clone(), *n)).collect();
        self.agents.extend(self.agent.clone().zip(self.role.clone()));
        for id in self.evidence.clone() {
            let Some(Record { event, .. }) = tx.record(&id)? else {
                self.notes.gists.push(Gist { outcome: Outcome::Stopped, attempt: String::new() });
                continue;
            };
            let outcome = Outcome::of(self.kind, &event.details);
            self.notes.gists.push(Gist::of(&event, outcome));
            self.name_agents(tx, &event)?;
            self.reach(tx, outcome, &event.details)?;
        }
        self.catch_up(tx)?;
        let run = self.run.clone().unwrap_or_default();
        for yes in self.notes.unused.clone() {
            for call in tx.calls_on(&run, &yes, (&answer_id(&yes), MAX_SEARCHED))? {
                self.take_passing(tx, &call)?;
            }
        }
        Ok(())
    }
}
