//! Whom a revocation would stop.

use leastwise_core::record::Record;
use leastwise_core::refusal::Refusal;
use leastwise_store::{Status, Tx, ids};

use super::Console;

/// How many of its agents the record of an ending is told with.
pub const NAMED_ENDS: usize = 4;

pub struct Revocation {
    pub run: String,
    /// Unless it was archived.
    pub opening: Option<Record>,
    /// The role of the agent that was named, or of the run's first.
    pub role: String,
    /// The first few of those that would be revoked, live ones first: id, role and status.
    pub agents: Vec<(String, String, Status)>,
    pub total: usize,
    pub live: usize,
}

impl Console {
    /// `id` is a run's or an agent's.
    pub async fn revocation(&self, id: String, few: usize) -> Result<Option<Revocation>, Refusal> {
        let work = move |tx: &mut Tx| {
            let top = match tx.agent(&id)? {
                None => tx.first_agents(&id)?.pop(),
                found => found,
            };
            let Some(top) = top else { return Ok(None) };
            let role = |id: &str| {
                let role = |spawn: Record| spawn.event.details.role().map(String::from);
                tx.record(id).map(|spawn| spawn.and_then(role).unwrap_or_default())
            };
            let mut all = tx.unrevoked_beneath(&top.id, ids::now())?;
            all.sort_by_key(|(_, status)| *status != Status::Active);
            let mut agents = Vec::new();
            for (id, status) in all.iter().take(few) {
                agents.push((id.clone(), role(id)?, *status));
            }
            Ok(Some(Revocation {
                opening: tx.record(&top.run)?,
                role: role(&top.id)?,
                run: top.run,
                agents,
                total: all.len(),
                live: all.iter().filter(|(_, status)| *status == Status::Active).count(),
            }))
        };
        self.state.store.read(work).await
    }
}
