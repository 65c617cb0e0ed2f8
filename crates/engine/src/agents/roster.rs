//! The agents that this process knows: finding them by credential, and hearing of their end.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use leastwise_core::authority::agent::{Agent, BuildContext};
use leastwise_core::authority::layer::Layer;
use leastwise_core::authority::sharing::digest_of;
use leastwise_core::authority::token::{self, Root};
use leastwise_core::calls::{Call, Context, Examined};
use leastwise_core::json::digest;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store as store;
use leastwise_store::{AgentRow, Notice, Status, Store, Tx, ids};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::Agents;
use super::principal::Principal;
use crate::base::disk::LocalDisk;
use crate::base::state::State;

/// How soon work in flight stops once its agent has expired, or its root key is revoked.
const SWEEP: Duration = Duration::from_millis(250);
/// Past this many, idle agents are forgotten. Their tokens are verified again on their return.
const MAX_KNOWN: usize = 4096;

#[derive(Clone, Default)]
pub(crate) struct Roster(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    by_id: HashMap<String, Arc<Principal>>,
    by_credential: HashMap<String, Weak<Principal>>,
    layers: HashMap<String, Weak<Layer>>,
    /// How many it has heard of.
    endings: u64,
}

impl Roster {
    pub fn start(state: &State, running: CancellationToken) -> Self {
        let (roster, store, keys) = (Self::default(), state.store.clone(), state.keys.clone());
        let (swept, told, mut notices) = (roster.clone(), roster.clone(), store.notices());
        tokio::spawn(running.clone().run_until_cancelled_owned(async move {
            loop {
                tokio::time::sleep(SWEEP).await;
                if let Ok(keys) = keys.current() {
                    swept.sweep(&keys.roots);
                }
            }
        }));
        tokio::spawn(running.run_until_cancelled_owned(async move {
            loop {
                let mut heard = told.hear(notices.next().await, &store).await;
                while heard.is_err() {
                    tokio::time::sleep(SWEEP).await;
                    heard = told.hear(Notice::Missed, &store).await;
                }
            }
        }));
        roster
    }

    /// Wakes the agents that a notice may concern, and ends those that the store says are over.
    async fn hear(&self, notice: Notice, store: &Store) -> Result<(), Refusal> {
        let doubtful = {
            let known = &mut *self.0.lock();
            match notice {
                Notice::For(id) => {
                    known.by_id.get(&id).inspect(|it| it.bell.notify_waiters());
                    return Ok(());
                }
                Notice::Outbox => return Ok(()),
                Notice::Ended(id) => {
                    known.endings += 1;
                    Vec::from_iter(known.by_id.contains_key(&id).then_some(id))
                }
                Notice::Missed => {
                    known.endings += 1;
                    known.by_id.values().for_each(|it| it.bell.notify_waiters());
                    known.by_id.keys().cloned().collect()
                }
            }
        };
        if !doubtful.is_empty() {
            let ended = store.read(move |tx| tx.ended_among(&doubtful)).await?;
            ended.iter().for_each(|row| self.end(&row.id, row.status));
        }
        Ok(())
    }

    pub fn end(&self, id: &str, status: Status) {
        let known = &mut *self.0.lock();
        known.endings += 1;
        if let (Some(principal), Err(why)) = (known.by_id.remove(id), status.check()) {
            principal.end(why);
        }
    }

    fn sweep(&self, roots: &[Root]) {
        let (now, known) = (ids::now(), &mut *self.0.lock());
        let crowded = known.by_id.len() > MAX_KNOWN;
        known.by_id.retain(|_, principal| {
            if let Some(why) =
                principal.ending().or_else(|| principal.agent().check_current(roots, now).err())
            {
                principal.end(why);
                return false;
            }
            !crowded || Arc::strong_count(principal) > 1
        });
        known.by_credential.retain(|_, principal| principal.strong_count() > 0);
        known.layers.retain(|_, layer| layer.strong_count() > 0);
    }

    fn layer(&self, json: &RawValue) -> Result<Arc<Layer>, Refusal> {
        let key = digest_of(json);
        if let Some(layer) = self.0.lock().layers.get(&key).and_then(Weak::upgrade) {
            return Ok(layer);
        }
        let layer = Arc::new(Layer::parse(json)?);
        self.0.lock().layers.insert(key, Arc::downgrade(&layer));
        Ok(layer)
    }
}

impl Agents {
    /// The agent that holds this credential, alive or not. A known agent costs no signature check.
    pub async fn authenticate(&self, credential: &str) -> Result<Arc<Principal>, Refusal> {
        let principal = self.holder_of(credential).await?;
        self.learn_secrets(&principal).await;
        Ok(principal)
    }

    /// Another process may have replaced its run's secrets. What can't be read can't be sent to a
    /// server either, and the call that needs it says so.
    pub(crate) async fn learn_secrets(&self, principal: &Principal) {
        if self.policies.current().run_secrets().next().is_some() {
            drop(principal.secrets.current().await);
        }
    }

    async fn holder_of(&self, credential: &str) -> Result<Arc<Principal>, Refusal> {
        let presented = digest(credential);
        if let Some(principal) =
            self.roster.0.lock().by_credential.get(&presented).and_then(Weak::upgrade)
        {
            return Ok(principal);
        }
        let unknown = || Refusal::new(Code::Unauthenticated, "the credential is unknown");
        let wanted = presented.clone();
        let found = self.enrol(move |tx| tx.agent_by_credential(&wanted)).await?;
        found
            .filter(|principal| principal.agent().credential_digest == presented)
            .ok_or_else(unknown)
    }

    pub async fn principal(&self, id: &str) -> Result<Arc<Principal>, Refusal> {
        if let Some(principal) = self.roster.0.lock().by_id.get(id) {
            return Ok(principal.clone());
        }
        let wanted = id.to_owned();
        self.enrol(move |tx| tx.agent(&wanted)).await?.ok_or_else(|| no_agent(id))
    }

    async fn enrol(&self, find: impl Find) -> Result<Option<Arc<Principal>>, Refusal> {
        let endings = self.roster.0.lock().endings;
        let Some((agent, mut row)) = self.find(find).await? else { return Ok(None) };
        let credential = agent.credential_digest.clone();
        let born_as = self.born_as(&agent).await?;
        let secrets = self.state.secrets_of(&agent);
        let (identity, observing) = (self.identities.of(&agent), self.state.is_observing());
        let fresh = Arc::new(Principal::new(agent, identity, &row, born_as, secrets, observing));
        self.learn_secrets(&fresh).await;
        let (principal, may_have_ended) = {
            let known = &mut *self.roster.0.lock();
            let principal = known.by_id.entry(row.id.clone()).or_insert(fresh).clone();
            known.by_credential.insert(credential, Arc::downgrade(&principal));
            (principal, known.endings != endings)
        };
        // An ending since the row was read would have gone unheard.
        if may_have_ended {
            row = self.row(&row.id).await?;
        }
        let status = row.status_at(ids::now());
        if status != Status::Active {
            self.roster.end(&row.id, status);
        }
        self.catch_up(&principal, row.layers).await?;
        Ok(Some(principal))
    }

    pub async fn row(&self, id: &str) -> Result<AgentRow, Refusal> {
        let wanted = id.to_owned();
        let row = self.state.store.read(move |tx| tx.agent(&wanted)).await?;
        row.ok_or_else(|| no_agent(id))
    }

    /// Refuses an agent that is over. For what is not a call, which checks this for itself.
    pub async fn check_alive(&self, principal: &Arc<Principal>) -> Result<(), Refusal> {
        let (me, keys) = (principal.clone(), self.state.keys.current()?);
        let row = self.state.store.read(move |tx| me.standing(tx, &keys.roots)).await??;
        self.catch_up(principal, row.layers).await
    }

    pub(crate) async fn load(&self, id: &str) -> Result<(Agent, AgentRow), Refusal> {
        let wanted = id.to_owned();
        self.find(move |tx| tx.agent(&wanted)).await?.ok_or_else(|| no_agent(id))
    }

    /// Builds an agent from its verified token, never from what its row claims.
    async fn find(&self, find: impl Find) -> Result<Option<(Agent, AgentRow)>, Refusal> {
        let work = |tx: &mut Tx| find(tx)?.map(|row| Ok((tx.chain(&row.id)?, row))).transpose();
        let Some((chain, row)) = self.state.store.read(work).await? else {
            return Ok(None);
        };
        let token = token::verify(chain, &self.state.keys.current()?.roots)?;
        if token.holder().sub != row.id {
            return Err(Refusal::new(Code::BadToken, "the stored token belongs to another agent"));
        }
        Ok(Some((self.build(&token, Vec::new()).await?, row)))
    }

    /// A call against an agent's layers alone. Nothing is allowed by this.
    pub(crate) fn examine(&self, agent: &Agent, call: Call) -> Examined {
        call.examine_for(
            agent,
            &Context {
                policy: self.policies.current(),
                grant: agent.grant(),
                disk: &LocalDisk,
                schema: Ok(None),
                handles: &Default::default(),
                key_files: &[],
            },
        )
    }

    /// Tells this process's work in flight that these agents are over.
    pub(crate) fn note_ended(&self, ids: &[String], status: Status) {
        ids.iter().for_each(|id| self.roster.end(id, status));
    }

    pub(crate) fn with_build_context<T>(&self, work: impl FnOnce(&BuildContext) -> T) -> T {
        work(&BuildContext {
            policy: self.policies.current(),
            disk: &LocalDisk,
            layer: &|json| self.roster.layer(json),
        })
    }
}

/// A query for one agent.
trait Find: FnOnce(&Tx) -> store::Result<Option<AgentRow>> + Send + 'static {}

impl<F: FnOnce(&Tx) -> store::Result<Option<AgentRow>> + Send + 'static> Find for F {}

fn no_agent(id: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("there is no agent {}", quote(id)))
}
