//! How many calls a run or an agent made, over all of its records.

use std::ops::Range;

use leastwise_core::record::{Event, Verdict};
use leastwise_store as store;
use leastwise_store::{AgentRow, Class, Term, Tx, Within};

pub(super) const EVERYWHERE: Range<i64> = 0..i64::MAX;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub records: u64,
    /// Calls only.
    pub allowed: u64,
    /// Calls, spawns and messages.
    pub denied: u64,
    pub asked: u64,
    /// The position of the last denial, or else of the last call that asked.
    last_stop: Option<i64>,
}

/// An agent of a run.
pub struct RunMember {
    pub row: AgentRow,
    /// Unless it was archived.
    pub spawn: Option<Event>,
    pub counts: Counts,
    /// Its last denial, or else its last call that needed approval.
    pub stop: Option<Event>,
}

impl Counts {
    pub(super) fn read(tx: &Tx, within: Within) -> store::Result<Self> {
        let term = |class| Term::Records { within, tool: None, class };
        let spans = tx.spans(&Vec::from_iter(Class::all().map(term)), &EVERYWHERE)?;
        let (mut counts, mut last_denial, mut last_question) = (Self::default(), None, None);
        for (class, span) in Class::all().zip(spans) {
            counts.records += span.count;
            match class.verdict {
                Some(Verdict::Allow) if class.is_call => counts.allowed += span.count,
                Some(Verdict::Deny) => {
                    counts.denied += span.count;
                    last_denial = last_denial.max(span.last);
                }
                Some(Verdict::Ask) => {
                    counts.asked += span.count;
                    last_question = last_question.max(span.last);
                }
                _ => {}
            }
        }
        Ok(Self { last_stop: last_denial.or(last_question), ..counts })
    }
}

impl RunMember {
    pub(super) fn read(tx: &Tx, id: &str) -> store::Result<Option<Self>> {
        let Some(row) = tx.agent(id)? else { return Ok(None) };
        let counts = Counts::read(tx, Within::Agent(id))?;
        let stop = counts.last_stop.map(|n| tx.records_at(&[n])).transpose()?;
        Ok(Some(Self {
            row,
            spawn: tx.record(id)?.map(|record| record.event),
            counts,
            stop: stop.into_iter().flatten().next().map(|(_, record)| record.event),
        }))
    }

    /// Those of a run whose ids come after `after`, oldest first.
    pub(super) fn list(tx: &Tx, run: &str, after: &str, limit: usize) -> store::Result<Vec<Self>> {
        let ids = tx.agent_ids(run, after, limit)?;
        ids.iter().filter_map(|id| Self::read(tx, id).transpose()).collect()
    }
}
