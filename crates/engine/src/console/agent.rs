//! What an agent's page shows: its calls, and where its marks and its limits came from.

use leastwise_core::record::{Details, Record, Run};
use leastwise_core::refusal::Refusal;
use leastwise_core::trust::Marks;
use leastwise_store as store;
use leastwise_store::{Term, Tx};

use super::Console;
use super::counts::{EVERYWHERE, RunMember};
use super::record_search::{self, FoundRecords, RecordFilter};
use super::views::{Roles, roles_in};

/// A mark is followed back through at most so many agents.
const MAX_STEPS: usize = 12;
const MAX_NARROWING_TEXTS: usize = 20;

pub struct AgentView {
    pub member: RunMember,
    /// Of its run. This and each list here lack what was archived.
    pub opening: Option<Record>,
    /// The spawns from its run's first agent down to it.
    pub lineage: Vec<Record>,
    /// From what first brought the mark into the run, to what gave it to this agent.
    pub tainted_by: Vec<Record>,
    pub private_by: Vec<Record>,
    /// The latest texts that gave it their writers' layers, oldest first, and how many did in all.
    pub narrowed_by: Vec<Record>,
    pub narrowings: u64,
    pub calls: FoundRecords,
    pub roles: Roles,
}

impl Console {
    /// With up to `limit` of its calls from before the position `before`.
    pub async fn agent(
        &self,
        id: String,
        before: i64,
        limit: usize,
    ) -> Result<Option<AgentView>, Refusal> {
        let work = move |tx: &mut Tx| {
            let Some(member) = RunMember::read(tx, &id)? else { return Ok(None) };
            let lineage = tx.lineage(&id)?.into_iter().filter_map(|id| tx.record(&id).transpose());
            let lineage = lineage.collect::<store::Result<Vec<_>>>()?;
            let cause = |mark| match member.row.marks.covers(mark) {
                true => origin_of(tx, &id, mark),
                false => Ok(Vec::new()),
            };
            let tainted_by = cause(Marks::TAINTED)?;
            let private_by = cause(Marks { tainted: false, private: true })?;
            let narrowed = Term::Narrowed(&id);
            let texts =
                tx.records_at(&tx.positions(narrowed, &EVERYWHERE, MAX_NARROWING_TEXTS)?)?;
            let narrowed_by = Vec::from_iter(texts.into_iter().rev().map(|(_, record)| record));
            let named = [&lineage, &tainted_by, &private_by, &narrowed_by];
            let agent = Some(id.clone());
            let calls = RecordFilter { agent, only_calls: true, ..RecordFilter::default() };
            Ok(Some(AgentView {
                opening: tx.record(&member.row.run)?,
                narrowings: tx.spans(&[narrowed], &EVERYWHERE)?.iter().map(|it| it.count).sum(),
                calls: record_search::find(tx, &calls, before, limit)?,
                roles: roles_in(tx, named.into_iter().flatten())?,
                member,
                lineage,
                tainted_by,
                private_by,
                narrowed_by,
            }))
        };
        self.state.store.read(work).await
    }
}

/// The records by which one mark reached an agent, oldest first.
fn origin_of(tx: &Tx, agent: &str, mark: Marks) -> store::Result<Vec<Record>> {
    let (mut steps, mut holder, mut until) = (Vec::new(), Some(agent.to_owned()), i64::MAX);
    while let Some(agent) = holder.take().filter(|_| steps.len() < MAX_STEPS)
        && let Some(step) = first_to_bring(tx, &agent, mark)?
        // One that got the mark only later did not pass it on.
        && let Some(position) = tx.position_of(&step.event.id)?.filter(|at| *at < until)
    {
        let mut request = None;
        match (&step.event.details, &step.event.agent, &step.event.run) {
            (Details::Spawn(_), None, Some(run)) if mark.tainted => request = tx.record(run)?,
            (Details::Spawn(_), parent, _) => holder.clone_from(parent),
            (Details::Receive(taken), ..) => holder.clone_from(&taken.from),
            _ => {}
        }
        until = position;
        steps.push(step);
        steps.extend(request.filter(|opening| {
            matches!(opening.event.details, Details::Run(Run { trusted: Some(false), .. }))
        }));
    }
    steps.reverse();
    Ok(steps)
}

fn first_to_bring(tx: &Tx, agent: &str, mark: Marks) -> store::Result<Option<Record>> {
    let began_so = |spawn: &Record| matches!(&spawn.event.details, Details::Spawn(spawn) if spawn.marks.covers(mark));
    if let Some(spawn) = tx.record(agent)?.filter(began_so) {
        return Ok(Some(spawn));
    }
    if let Some(record) = tx.marked_by(agent, mark)? {
        return tx.record(&record);
    }
    // Version 1 kept no note of it in the agent's row.
    let names = mark.names().into_iter().flatten();
    let spans =
        tx.spans(&Vec::from_iter(names.map(|mark| Term::Marked { agent, mark })), &EVERYWHERE)?;
    let first = Vec::from_iter(spans.iter().filter_map(|span| span.first));
    Ok(tx.records_at(&first)?.pop().map(|(_, record)| record))
}
