//! Finding records by their run, agent, tool and decision.

use std::collections::HashMap;

use leastwise_core::record::{Record, Verdict};
use leastwise_core::refusal::Refusal;
use leastwise_store as store;
use leastwise_store::{Class, Term, Tx, Within};

use super::Console;
use super::counts::EVERYWHERE;
use super::views::{Roles, roles_in};

#[derive(Default)]
pub struct RecordFilter {
    /// An id, or the end of one that the console shows. The same goes for `agent`.
    pub run: Option<String>,
    pub agent: Option<String>,
    pub tool: Option<String>,
    pub verdict: Option<Verdict>,
    /// Only what went ahead because its run is observed.
    pub only_waived: bool,
    pub only_calls: bool,
}

/// One page of what a search found.
#[derive(Default)]
pub struct FoundRecords {
    /// Newest first.
    pub records: Vec<Record>,
    pub roles: Roles,
    /// Of their runs, unless archived.
    pub openings: HashMap<String, Record>,
    pub total: u64,
    /// How many are on the pages before this one.
    pub skipped: u64,
    /// The next page starts before this position.
    pub next: Option<i64>,
}

impl Console {
    /// Up to `limit` records from before the position `before`.
    pub async fn find_records(
        &self,
        filter: RecordFilter,
        before: i64,
        limit: usize,
    ) -> Result<FoundRecords, Refusal> {
        self.state.store.read(move |tx| find(tx, &filter, before, limit)).await
    }
}

pub(super) fn find(
    tx: &Tx,
    filter: &RecordFilter,
    before: i64,
    limit: usize,
) -> store::Result<FoundRecords> {
    let run = filter.run.as_deref().map(|id| whole_id(tx, id, Term::RunEnding(id))).transpose()?;
    let agent = filter.agent.as_deref().map(|id| whole_id(tx, id, Term::AgentEnding(id)));
    let agent = agent.transpose()?;
    let within = match (&run, &agent) {
        (Some(run), Some(agent)) if tx.agent(agent)?.is_none_or(|row| row.run != *run) => {
            return Ok(FoundRecords::default());
        }
        (_, Some(agent)) => Within::Agent(agent),
        (Some(run), None) => Within::Run(run),
        (None, None) => Within::All,
    };
    let term = |class| Term::Records { within, tool: filter.tool.as_deref(), class };
    let terms = Vec::from_iter(Class::all().filter(|class| filter.takes(*class)).map(term));

    let (mut found, mut positions) = (FoundRecords::default(), Vec::new());
    for (term, span) in terms.iter().zip(tx.spans(&terms, &EVERYWHERE)?) {
        found.total += span.count;
        if span.count > 0 {
            positions.extend(tx.positions(*term, &(0..before), limit + 1)?);
        }
    }
    found.skipped = tx.spans(&terms, &(before..i64::MAX))?.iter().map(|span| span.count).sum();
    positions.sort_unstable_by(|a, b| b.cmp(a));
    let has_more = positions.len() > limit;
    positions.truncate(limit);
    found.next = positions.last().copied().filter(|_| has_more);
    found.records = tx.records_at(&positions)?.into_iter().map(|(_, record)| record).collect();
    found.roles = roles_in(tx, &found.records)?;
    for run in found.records.iter().filter_map(|record| record.event.run.as_ref()) {
        if !found.openings.contains_key(run) {
            found.openings.extend(tx.record(run)?.map(|opening| (run.clone(), opening)));
        }
    }
    Ok(found)
}

impl RecordFilter {
    fn takes(&self, class: Class) -> bool {
        self.verdict.is_none_or(|verdict| class.verdict == Some(verdict))
            && (class.is_waived || !self.only_waived)
            && (class.is_call || !self.only_calls)
    }
}

/// The newest id that has this ending, or else the text itself.
pub(super) fn whole_id(tx: &Tx, text: &str, ending: Term) -> store::Result<String> {
    let newest = tx.records_at(&tx.positions(ending, &EVERYWHERE, 1)?)?.pop();
    Ok(newest.map_or_else(|| text.into(), |(_, record)| record.event.id))
}
