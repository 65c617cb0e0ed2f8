//! Connections that carry a run's secrets. No other run ever uses one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use leastwise_core::policy::Server;
use leastwise_core::refusal::Refusal;
use parking_lot::Mutex;

use super::Upstreams;
use super::slot::{RunAccess, ServerSlot};
use crate::agents::Principal;

/// To one server, from one process.
const MAX_CONNECTIONS: usize = 64;
const MAX_IDLE: Duration = Duration::from_secs(300);
const IDLE_CHECK: Duration = Duration::from_secs(30);

/// By server, and by the agent whose end closes it. A slot that leaves here is not closed: its
/// connection lasts until the calls on it are done.
#[derive(Clone, Default)]
pub(super) struct RunSlots(Arc<Mutex<HashMap<Key, Entry>>>);

type Key = (String, String);

struct Entry {
    slot: Arc<ServerSlot>,
    used: Instant,
    /// Ends the task that would remove it.
    _watching: tokio_util::sync::DropGuard,
}

impl RunSlots {
    pub fn close(&self, servers: &[&str]) {
        let mut slots = self.0.lock();
        let changed = slots.extract_if(|(server, _), _| servers.contains(&server.as_str()));
        changed.for_each(|(_, entry)| entry.slot.close());
    }

    async fn remove_when_done(self, key: Key, holder: Arc<Principal>) {
        let is_done = |entry: &Entry| entry.used.elapsed() > MAX_IDLE && entry.slot.is_idle();
        while tokio::time::timeout(IDLE_CHECK, holder.gone.cancelled()).await.is_err() {
            let mut slots = self.0.lock();
            if slots.get(&key).is_none_or(is_done) {
                return drop(slots.remove(&key));
            }
        }
        self.0.lock().remove(&key).inspect(|entry| entry.slot.close());
    }
}

impl Upstreams {
    /// The slot that has this run's present secrets.
    pub(super) async fn slot_of_run(
        &self,
        name: &str,
        server: &Server,
        principal: &Arc<Principal>,
    ) -> Result<Arc<ServerSlot>, Refusal> {
        let secrets = principal.secrets.current().await?.only(server.run_secrets());
        let secrets = secrets.map_err(|refusal| Refusal {
            reason: self.unavailable(name, &refusal.reason).reason,
            ..refusal
        })?;
        let holder = match principal.agent().ancestors.first().filter(|_| !server.per_agent) {
            Some(first) => self.agents.principal(first).await?,
            None => principal.clone(),
        };
        let (key, mut slots) = ((name.to_owned(), holder.id.clone()), self.run_slots.0.lock());
        if let Some(entry) = slots.get_mut(&key).filter(|entry| entry.slot.carries(&secrets)) {
            entry.used = Instant::now();
            return Ok(entry.slot.clone());
        }
        let others = || slots.iter().filter(|(other, _)| other.0 == name && **other != key);
        if others().count() >= MAX_CONNECTIONS {
            let idle = others().filter(|(_, entry)| entry.slot.is_idle());
            let oldest = idle.min_by_key(|(_, entry)| entry.used).map(|(key, _)| key.clone());
            let busy = format!(
                "{MAX_CONNECTIONS} other runs are using it, which is the limit; try again later"
            );
            slots.remove(&oldest.ok_or_else(|| self.unavailable(name, &busy))?);
        }
        let redactor = principal.secrets.redactor.clone();
        let access = RunAccess { run: principal.run.clone(), secrets, redactor };
        let owner = server.per_agent.then_some(&**principal);
        let slot = ServerSlot::new(self, name, owner, Some(access));
        let watching = self.running.child_token();
        let remove = self.run_slots.clone().remove_when_done(key.clone(), holder);
        tokio::spawn(watching.clone().run_until_cancelled_owned(remove));
        let _watching = watching.drop_guard();
        slots.insert(key, Entry { slot: slot.clone(), used: Instant::now(), _watching });
        Ok(slot)
    }
}
