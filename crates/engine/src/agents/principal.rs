//! An agent whose token this process has verified.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::{Awaited, Identity};

use leastwise_core::Time;
use leastwise_core::authority::agent::Agent;
use leastwise_core::authority::isolation::Isolation;
use leastwise_core::authority::token::Root;
use leastwise_core::policy::Outline;
use leastwise_core::record::{Details, Event};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::Marks;
use leastwise_core::trust::writers::{Places, Writers};
use leastwise_store as store;
use leastwise_store::{AgentRow, Mode, Status, Tx, ids};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::pace::Pace;
use super::seen::Seen;
use crate::base::redact::Redactor;
use crate::base::run_secrets::RunSecrets;
use crate::calls::Links;

/// `None` if the agent took on a layer while the work was being prepared, so that it must be done
/// again.
pub(crate) type Attempt<T> = Option<T>;

/// A question about a host that one of an agent's shell commands met.
#[derive(Clone)]
pub(crate) struct RefusedHost {
    /// The command's digest.
    pub command: String,
    /// Of the call that asked.
    pub args: Value,
    pub question: String,
    /// It has stopped the command once.
    pub was_put: bool,
}

pub struct Principal {
    pub id: String,
    pub run: String,
    pub expires: Time,
    pub identity: Arc<Identity>,
    /// What a person must do once it has expired, where its door knows.
    way_on: OnceLock<&'static str>,
    /// As its token has it.
    pub(crate) signed: Mutex<Arc<Agent>>,
    /// With the later layers that this process has heard of.
    pub(crate) current: watch::Sender<Arc<Agent>>,
    /// Its role in the policy that it was spawned under, unless that role is gone and was never
    /// kept.
    pub(crate) born_as: Option<Outline>,
    pub(crate) secrets: Arc<RunSecrets>,
    /// Those of its marks that this process knows to be on disk.
    marks: Mutex<Marks>,
    /// The writers whose reports this process knows it to have taken.
    pub(crate) informed: Mutex<Writers>,
    /// What its sandboxes have had mounted.
    pub(crate) mounted: Mutex<Places>,
    pub(crate) refused_hosts: Mutex<Vec<RefusedHost>>,
    pub(crate) links: Links,
    /// Rung when it may have a message, or one of its questions an answer.
    pub(super) bell: Notify,
    /// Its run's, once that has been needed.
    pub(super) user: OnceLock<Option<String>>,
    pub(crate) receiving: tokio::sync::Mutex<()>,
    /// Fires once this process learns that the agent is over, to end its work in flight.
    pub gone: CancellationToken,
    ending: OnceLock<Refusal>,
    /// The refusal of an observed agent, in a process that enforces.
    mode: Result<(), Refusal>,
    pub(crate) pace: Arc<Mutex<Pace>>,
    /// The latest host calls whose results are still to come. The record has the others.
    awaited: Mutex<VecDeque<Awaited>>,
    /// Untrusted text.
    pub(crate) seen: Mutex<Seen>,
    /// The requests that it took, and the user's if it is a run's first agent.
    pub(crate) asked: Mutex<Seen>,
    /// Set for an isolated agent, before its program starts.
    isolated: AtomicBool,
}

impl Principal {
    pub(crate) fn new(
        agent: Agent,
        identity: Arc<Identity>,
        row: &AgentRow,
        born_as: Option<Outline>,
        secrets: Arc<RunSecrets>,
        observing: bool,
    ) -> Self {
        let agent = Arc::new(agent);
        Self {
            id: agent.id.clone(),
            run: agent.run.clone(),
            expires: row.expires,
            identity,
            way_on: OnceLock::new(),
            born_as,
            secrets,
            mode: agent.check_mode(observing),
            marks: Mutex::new(row.marks),
            informed: Mutex::default(),
            mounted: Mutex::default(),
            refused_hosts: Mutex::default(),
            links: Links::default(),
            current: watch::Sender::new(agent.clone()),
            signed: Mutex::new(agent),
            bell: Notify::new(),
            user: OnceLock::new(),
            receiving: Default::default(),
            gone: CancellationToken::new(),
            ending: OnceLock::new(),
            seen: Mutex::default(),
            asked: Mutex::default(),
            awaited: Mutex::default(),
            isolated: AtomicBool::new(false),
            pace: Arc::default(),
        }
    }

    pub fn agent(&self) -> Arc<Agent> {
        self.current.borrow().clone()
    }

    /// Resolves once it is worth looking at its inbox and its questions again, or it is over.
    /// Nothing is missed from the moment of this call.
    pub(crate) fn news(&self) -> impl Future<Output = ()> {
        let rung = self.bell.notified();
        async { _ = self.gone.run_until_cancelled(rung).await }
    }

    /// For all that it says or is shown.
    pub(crate) fn redactor(&self) -> &Arc<Redactor> {
        &self.secrets.redactor
    }

    /// Whether its requests come from its own sandbox, and so from code that nobody vouches for.
    /// No other process can act for it, since nobody has its credential.
    pub fn isolation(&self) -> Isolation {
        if self.isolated.load(Ordering::SeqCst) {
            Isolation::Isolated
        } else {
            Isolation::Cooperative
        }
    }

    pub(crate) fn isolate(&self) {
        self.isolated.store(true, Ordering::SeqCst);
    }

    pub(crate) fn has_marks(&self, marks: Marks) -> bool {
        self.marks.lock().covers(marks)
    }

    /// How to commit these marks. One that a crash of the machine lost would leave the agent clean.
    pub(crate) fn mode_for(&self, marks: Marks) -> Mode {
        if self.has_marks(marks) { Mode::Write } else { Mode::Sync }
    }

    pub(crate) fn note_marks(&self, committed: Marks) {
        let mut marks = self.marks.lock();
        *marks = *marks | committed;
    }

    pub(crate) fn expect(&self, call: Awaited) {
        let mut awaited = self.awaited.lock();
        awaited.truncate(7);
        awaited.push_front(call);
    }

    pub(crate) fn expected(&self, call: &str) -> Option<Awaited> {
        let mut awaited = self.awaited.lock();
        let position = awaited.iter().position(|other| other.id == call)?;
        awaited.remove(position)
    }

    pub(crate) fn note_asked(&self, request: &Value) {
        self.asked.lock().add(String::new(), request);
    }

    pub(crate) fn environment(&self) -> [(&'static str, String); 2] {
        [("LEASTWISE_AGENT", self.id.clone()), ("LEASTWISE_RUN", self.run.clone())]
    }

    /// Its row, if it may still act. This is the check that counts, since no ending can slip in
    /// between it and the rest of the transaction.
    pub(crate) fn standing(
        &self,
        tx: &Tx,
        roots: &[Root],
    ) -> store::Result<Result<AgentRow, Refusal>> {
        let now = ids::now();
        let row = tx
            .agent(&self.id)?
            .ok_or_else(|| Refusal::new(Code::Revoked, "this agent is no longer in the store"));
        let row = row.and_then(|row| {
            row.status_at(now).check()?;
            self.agent().check_current(roots, now)?;
            self.mode.clone()?;
            Ok(row)
        });
        Ok(row.map_err(|why| self.refused(why)))
    }

    /// Does `work` if the agent may still act, and is still as `basis` has it.
    pub(crate) fn act<T>(
        &self,
        tx: &mut Tx,
        roots: &[Root],
        basis: &Agent,
        work: impl FnOnce(&mut Tx, AgentRow) -> store::Result<Result<T, Refusal>>,
    ) -> store::Result<Result<Attempt<T>, Refusal>> {
        match self.standing(tx, roots)? {
            Err(refusal) => Ok(Err(refusal)),
            Ok(row) if row.layers != basis.later.count => Ok(Ok(None)),
            Ok(row) => Ok(work(tx, row)?.map(Some)),
        }
    }

    /// Why it is over, if this process knows that it is.
    pub fn ending(&self) -> Option<Refusal> {
        let why = self.ending.get().or(self.mode.as_ref().err()).cloned().or_else(|| {
            (ids::now() >= self.expires).then(|| Status::Expired.check().err()).flatten()
        });
        why.map(|why| self.with_way_on(why))
    }

    /// `way` completes "ask the user to".
    pub fn set_way_on(&self, way: &'static str) {
        self.way_on.get_or_init(|| way);
    }

    fn with_way_on(&self, why: Refusal) -> Refusal {
        if why.code != Code::Expired {
            return why;
        }
        let Identity { role, parent, .. } = &*self.identity;
        let (way, above) = match parent {
            Some(_) => (
                "spawn another, or open a new run if its parent has stopped too",
                " and those above it",
            ),
            None => (self.way_on.get().copied().unwrap_or("start a new conversation or run"), ""),
        };
        let fix = format!("to go on, {way}; for more time, raise `ttl` of roles.{role}{above}");
        match self.way_on.get() {
            Some(way) => why.with_hint(format!("no call can succeed now: ask the user to {way}")),
            None => why,
        }
        .with_fix(fix)
    }

    /// Turns away an agent that is over. Nobody chose an expiry, so the first such refusal is
    /// logged.
    pub fn refused(&self, why: Refusal) -> Refusal {
        let (why, identity) = (self.with_way_on(why), &self.identity);
        if why.code == Code::Expired && !identity.expiry_was_logged.swap(true, Ordering::Relaxed) {
            let (when, fix) =
                (ids::timestamp(self.expires), why.fix.as_deref().unwrap_or_default());
            let who = format!("{} ({})", identity.role, self.id);
            tracing::warn!("{who} expired at {when}, and its calls are denied; {fix}");
        }
        why
    }

    pub(crate) fn end(&self, why: Refusal) {
        drop(self.ending.set(why));
        self.gone.cancel();
    }

    /// Something that this agent did, caused by its own spawn.
    pub fn event<D: Into<Details>>(&self, id: &str, details: D) -> Event<D> {
        let me = Some(self.id.clone());
        Event {
            run: Some(self.run.clone()),
            agent: me.clone(),
            cause: me,
            observed: Some(self.agent().is_observed()),
            ..store::event(id, details)
        }
    }
}
