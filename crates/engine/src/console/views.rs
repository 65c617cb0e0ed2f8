//! What each of the console's pages shows, read in one transaction.

use std::collections::HashMap;

use leastwise_core::Time;
use leastwise_core::record::{Details, Event, Record};
use leastwise_core::refusal::Refusal;
use leastwise_core::text::is_name;
use leastwise_store as store;
use leastwise_store::{AgentRow, Status, Tx, Within, ids};

use super::alerts::{AlertView, with_evidence};
use super::{Console, Counts, MAX_COUNT, RunMember};
use crate::approvals;
use crate::monitor::alerts::{self, Alert};

/// The roles of the agents that some records name, by agent.
pub type Roles = HashMap<String, String>;

pub struct Overview {
    pub alerts: Vec<AlertView>,
    /// The calls that wait for a person.
    pub calls: Vec<Record>,
    pub roles: Roles,
    pub runs: Vec<RunSummary>,
}

pub struct RunSummary {
    pub id: String,
    /// Unless it was archived.
    pub opening: Option<Record>,
    pub status: Status,
    pub agents: usize,
    pub counts: Counts,
    pub alerts: Vec<Alert>,
}

/// How many of each to read.
pub struct RunLimits {
    pub alerts: usize,
    pub members: usize,
    pub newest: usize,
    pub lines: usize,
}

pub struct RunView {
    pub first: AgentRow,
    pub opening: Option<Record>,
    pub alerts: Vec<AlertView>,
    pub counts: Counts,
    /// How many it has. `members` are the first of them.
    pub agents: u64,
    pub members: Vec<RunMember>,
    /// Still as text, for [`parse_records`]: parsing them would hold up the store.
    pub newest: Vec<(i64, String)>,
    /// One page of the timeline, with positions.
    pub lines: Vec<(i64, Record)>,
    pub roles: Roles,
}

/// How things stand now with what one record tells of.
pub struct RecordView {
    /// The way to it, as it was given.
    pub steps: Vec<Record>,
    pub roles: Roles,
    pub agent: Option<AgentRow>,
    /// To the question that it asked.
    pub answer: Option<Record>,
    pub waits: bool,
}

impl Console {
    /// Up to `few` alerts and waiting calls, and up to `runs` runs from before the one named.
    pub async fn overview(
        &self,
        few: usize,
        runs: usize,
        only_live: bool,
        before: Option<String>,
    ) -> Result<Overview, Refusal> {
        let work = move |tx: &mut Tx| {
            let (now, before) = (ids::now(), before.as_deref().unwrap_or(ids::AFTER_ALL));
            let alerts = with_evidence(tx, alerts::read(tx, None, false, None, few)?)?;
            let waiting = tx.waiting_ids(now, "", few)?;
            let calls = waiting.iter().filter_map(|id| call_of(tx, id).transpose());
            let calls = calls.collect::<store::Result<Vec<_>>>()?;
            let runs = if only_live {
                let first = tx.first_agents(before)?.pop();
                tx.live_runs(now, (first.map_or(Time::MAX, |first| first.expires), before), runs)?
            } else {
                tx.recent_runs(before, runs)?
            };
            let runs = runs.into_iter().map(|id| summarise(tx, id, few, now));
            let runs = runs.collect::<store::Result<_>>()?;
            Ok(Overview { alerts, roles: roles_in(tx, &calls)?, calls, runs })
        };
        self.state.store.read(work).await
    }

    /// Its timeline starts before the position `before`.
    pub async fn run(
        &self,
        id: String,
        before: i64,
        limits: RunLimits,
    ) -> Result<Option<RunView>, Refusal> {
        let work = move |tx: &mut Tx| {
            let Some(first) = tx.first_agents(&id)?.pop() else { return Ok(None) };
            let lines: Vec<_> =
                parse_records(&tx.records_before(&id, before, limits.lines)?).collect();
            let alerts = alerts::read(tx, Some(&id), false, None, limits.alerts)?;
            Ok(Some(RunView {
                first,
                opening: tx.record(&id)?,
                alerts: with_evidence(tx, alerts)?,
                counts: Counts::read(tx, Within::Run(&id))?,
                agents: tx.count_agents(&id)?,
                members: RunMember::list(tx, &id, "", limits.members)?,
                newest: tx.records_before(&id, i64::MAX, limits.newest)?,
                roles: roles_in(tx, lines.iter().map(|(_, record)| record))?,
                lines,
            }))
        };
        self.state.store.read(work).await
    }

    /// A run's agents whose ids come after `after`, oldest first.
    pub async fn members(
        &self,
        run: String,
        after: String,
        limit: usize,
    ) -> Result<Vec<RunMember>, Refusal> {
        self.state.store.read(move |tx| RunMember::list(tx, &run, &after, limit)).await
    }

    pub async fn record(&self, event: &Event, steps: Vec<Record>) -> Result<RecordView, Refusal> {
        let (id, actor) = (event.id.clone(), event.agent.clone());
        let approval = match &event.details {
            Details::Call(call) => call.approval.clone().unwrap_or_default(),
            _ => String::new(),
        };
        let work = move |tx: &mut Tx| {
            // A spawn's record has the id of the agent that it made, and is that agent's page.
            let agent = match tx.agent(&id)? {
                None => actor.map_or(Ok(None), |actor| tx.agent(&actor))?,
                itself => itself,
            };
            Ok(RecordView {
                roles: roles_in(tx, &steps)?,
                steps,
                agent,
                answer: tx.record(&approvals::answer_id(&approval))?,
                waits: is_waiting(tx, &approval)?,
            })
        };
        self.state.store.read(work).await
    }
}

/// Those that can't be read are left out.
pub fn parse_records(rows: &[(i64, String)]) -> impl DoubleEndedIterator<Item = (i64, Record)> {
    rows.iter().filter_map(|(n, body)| Some((*n, serde_json::from_str(body).ok()?)))
}

pub(super) fn summarise(
    tx: &Tx,
    id: String,
    max_alerts: usize,
    now: Time,
) -> store::Result<RunSummary> {
    Ok(RunSummary {
        opening: tx.record(&id)?,
        status: tx.first_agents(&id)?.pop().map_or(Status::Ended, |first| first.status_at(now)),
        agents: tx.agent_ids(&id, "", MAX_COUNT)?.len(),
        counts: Counts::read(tx, Within::Run(&id))?,
        alerts: alerts::read(tx, Some(&id), false, None, max_alerts)?,
        id,
    })
}

fn is_waiting(tx: &Tx, approval: &str) -> store::Result<bool> {
    tx.approval(approval)?.map_or(Ok(false), |row| approvals::is_open(tx, &row))
}

/// The record of the call that first asked for this approval.
fn call_of(tx: &Tx, approval: &str) -> store::Result<Option<Record>> {
    let call = tx.record(approval)?.and_then(|question| question.event.cause);
    call.map_or(Ok(None), |call| tx.record(&call))
}

pub(super) fn roles_in<'a>(
    tx: &Tx,
    records: impl IntoIterator<Item = &'a Record>,
) -> store::Result<Roles> {
    let mut roles = Roles::new();
    for Record { event, .. } in records {
        let details = &event.details;
        // In a refused message, `to` is whatever the sender wrote.
        let other = match details {
            Details::Message(message) => message.to.as_deref(),
            Details::Receive(receive) => receive.from.as_deref(),
            _ => None,
        };
        let ended = if let Details::End(end) = details { end.agents.as_slice() } else { &[] };
        let ended = ended.iter().take(super::NAMED_ENDS).map(String::as_str);
        let named = event.agent.as_deref().into_iter().chain(other).chain(ended);
        for id in named.filter(|id| is_name(id)) {
            if !roles.contains_key(id)
                && let Some(record) = tx.record(id)?
                && let Details::Spawn(spawn) = &record.event.details
            {
                roles.insert(id.into(), spawn.role.clone().unwrap_or_default());
            }
        }
    }
    Ok(roles)
}
