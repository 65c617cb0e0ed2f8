//! Who an agent is, as its verified token says. It allows nothing, and outlasts the agent.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use leastwise_core::Time;
use leastwise_core::authority::agent::Agent;
use leastwise_core::authority::token::Root;
use leastwise_core::policy::Level;
use leastwise_core::refusal::Refusal;
use leastwise_core::signing::jws::PublicKey;
use parking_lot::Mutex;

use super::Agents;

/// At least this many of those that were last met are kept, and at most twice as many.
const KEPT: usize = 16_384;

pub struct Identity {
    pub run: String,
    pub parent: Option<String>,
    pub role: String,
    pub task: Option<String>,
    pub level: Level,
    pub key: PublicKey,
    pub observed: bool,
    root: String,
    pub(super) expiry_was_logged: AtomicBool,
}

impl Identity {
    /// Whether its root key was revoked or has retired.
    pub fn is_void(&self, roots: &[Root], now: Time) -> bool {
        !roots.iter().any(|root| root.is_valid(now) && root.key.id() == self.root)
    }
}

/// The newer ones, and the older.
#[derive(Default)]
pub(super) struct Identities(Mutex<[HashMap<String, Arc<Identity>>; 2]>);

impl Identities {
    fn get(&self, id: &str) -> Option<Arc<Identity>> {
        self.0.lock().iter().find_map(|kept| kept.get(id).cloned())
    }

    pub fn of(&self, agent: &Agent) -> Arc<Identity> {
        let [newer, older] = &mut *self.0.lock();
        if newer.len() >= KEPT {
            *older = std::mem::take(newer);
        }
        let fresh = || {
            Arc::new(Identity {
                run: agent.run.clone(),
                parent: agent.ancestors.last().cloned(),
                role: agent.role.clone(),
                task: agent.task.clone(),
                level: agent.level,
                key: agent.key.clone(),
                observed: agent.is_observed(),
                root: agent.root.clone(),
                expiry_was_logged: AtomicBool::new(false),
            })
        };
        let earlier = || older.remove(&agent.id).unwrap_or_else(fresh);
        newer.entry(agent.id.clone()).or_insert_with(earlier).clone()
    }
}

impl Agents {
    /// It costs the same whether the agent is alive or over.
    pub async fn identity(&self, id: &str) -> Result<Arc<Identity>, Refusal> {
        match self.identities.get(id) {
            Some(identity) => Ok(identity),
            None => Ok(self.identities.of(&self.load(id).await?.0)),
        }
    }
}
