//! Admitting a call. Nothing is forwarded without the proof that this makes.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use leastwise_core::authority::agent::Agent;
use leastwise_core::calls::{Call, Context, Delivery};
use leastwise_core::policy::rule::server_of;
use leastwise_core::policy::sandbox::{EXEC, MOUNT};
use leastwise_core::record::{self, Event};
use leastwise_core::refusal::Refusal;
use leastwise_core::text::shorten;
use leastwise_core::trust::{Marks, handle};
use leastwise_store::{Mode, RecordedPermit, Scope, Tx, ids};
use serde_json::Value;

use super::transaction::{CallTransaction, Stop};
use super::{Calls, questions};
use crate::agents::{ActionGuard, Attempt, Principal, Use};
use crate::approvals;
use crate::audit::trace::receipt_id;
use crate::base::disk::LocalDisk;
use crate::base::{bulk, redact};
use crate::content::Carrier;
use crate::upstream::Connection;

/// How often a call that waits for a watching person checks that one still is.
const WATCH_CHECK: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Options {
    /// How long a call that asks waits for the answer.
    pub wait: Option<Duration>,
    /// Without a `wait`, it waits for as long as a person is watching for questions.
    pub while_watched: bool,
    /// The message that led to the call. By default it is the last one that directed the agent.
    pub cause: Option<String>,
    /// Set where the runtime asks on behalf of a sandbox, for one of its rights.
    pub within: Option<Within>,
    /// Set where a server asks its caller's client for input.
    pub for_server: bool,
}

#[derive(Clone)]
pub struct Within {
    pub(crate) cause: Option<String>,
    pub(crate) marks: Marks,
}

/// Whether the runtime itself runs a tool.
pub(crate) fn is_built_in(tool: &str) -> bool {
    matches!(server_of(tool), "leastwise" | "sandbox")
}

/// A call's id, with either the right to make it or the reason why not.
pub struct Admission<T> {
    pub id: String,
    pub outcome: Result<T, Stop>,
}

/// An allowed and recorded call, with what it takes to make it.
pub(crate) struct AdmittedCall {
    pub permit: RecordedPermit,
    /// None for a tool that the host or the runtime runs.
    pub connection: Option<Arc<Connection>>,
    pub guard: ActionGuard,
}

impl Calls {
    /// As [`Self::admit`], but a call that asks waits this long for the answer, and is then
    /// decided afresh.
    pub(crate) async fn admit_within(
        &self,
        principal: &Arc<Principal>,
        call: impl Borrow<Call>,
        options: &Options,
    ) -> Admission<AdmittedCall> {
        let first = self.admit(principal, call.borrow(), options).await;
        let Some(wait) = options.wait.or(options.while_watched.then_some(Duration::MAX)) else {
            return first;
        };
        let is_worth_waiting = || options.wait.is_some() || approvals::is_watched(&self.state);
        let (Err(Stop { approval: Some(id), .. }), Ok(slot)) =
            (&first.outcome, self.agents.slot(principal, Use::Wait))
        else {
            return first;
        };
        let answered = async {
            let is_open = |id: String| {
                move |tx: &mut Tx| {
                    tx.approval(&id)?.map_or(Ok(None), |row| {
                        Ok(Some((approvals::is_open(tx, &row)?, row.expires)))
                    })
                }
            };
            loop {
                let news = principal.news();
                match self.state.store.read(is_open(id.clone())).await {
                    Ok(Some((true, expires))) => {
                        let left = Duration::from_millis((expires - ids::now()).max(0) as u64);
                        let unwatched = async {
                            while is_worth_waiting() {
                                tokio::time::sleep(WATCH_CHECK).await;
                            }
                        };
                        tokio::select! {
                            _ = tokio::time::timeout(left, news) => {}
                            () = unwatched => return false,
                        }
                        if principal.gone.is_cancelled() {
                            return true;
                        }
                    }
                    // An expired question is not asked again on the caller's behalf.
                    Ok(Some((false, expires))) => return ids::now() < expires,
                    _ => return false,
                }
            }
        };
        if self.draining.run_until_cancelled(tokio::time::timeout(wait, answered)).await
            != Some(Ok(true))
        {
            return first;
        }
        drop(slot);
        self.admit(principal, call.borrow(), options).await
    }

    pub(crate) async fn admit(
        &self,
        principal: &Arc<Principal>,
        call: &Call,
        options: &Options,
    ) -> Admission<AdmittedCall> {
        let (id, _timer) = (ids::fresh("call"), self.metrics.decisions.start_timer());
        let admit = async {
            if options.within.is_some() && call.tool != MOUNT {
                self.content.follow_mounts(principal).await?;
            }
            let decide = |agent| self.decide(&id, principal, agent, call, options);
            let recorded = self.content.attempt(principal, decide).await?;
            let Delivery { writers, places, as_handle, .. } = recorded.permit.delivery();
            if call.tool == MOUNT {
                principal.mounted.lock().include(places);
                self.content.take_reports(principal, writers, Carrier::Mount).await?;
            } else if !as_handle {
                self.content.take_reports(principal, writers, Carrier::File).await?;
            }
            Ok(recorded)
        };
        let outcome = admit.await;
        Admission { id, outcome }
    }

    /// The record that a call hangs from, if the agent names a message that it did take in.
    async fn cause(
        &self,
        principal: &Principal,
        message: Option<&str>,
    ) -> Result<Option<String>, Refusal> {
        let Some(message) = message.map(String::from) else { return Ok(None) };
        let me = principal.id.clone();
        let find = move |tx: &mut Tx| {
            let opened = tx
                .record(&receipt_id(&message))?
                .filter(|record| record.event.agent.as_ref() == Some(&me));
            let first =
                tx.request(&message)?.filter(|request| request.first && request.recipient == me);
            Ok(opened.map(|record| record.event.id).or(first.map(|request| request.id)))
        };
        let unknown =
            || Refusal::malformed("`cause` must be the id of a message that this agent opened");
        self.state.store.read(find).await?.map(Some).ok_or_else(unknown)
    }

    async fn decide(
        &self,
        id: &str,
        principal: &Arc<Principal>,
        agent: Arc<Agent>,
        call: &Call,
        options: &Options,
    ) -> Result<Attempt<AdmittedCall>, Stop> {
        let size = bulk::size_of(&call.args);
        let ((redacted, usable), call) = bulk::on_bytes(size, || {
            let mut call = call.clone();
            (self.redact(principal, &mut call), call)
        });
        let guard = self
            .agents
            .slot(principal, if options.within.is_some() { Use::Sandbox } else { Use::Action })?;
        let (keys, cause) =
            (self.state.keys.current()?, self.cause(principal, options.cause.as_deref()).await);
        // No server is started or asked anything for a call that its name already rules out.
        let reachable = principal.ending().is_none() && agent.may_try(&call.tool);
        let located = if reachable {
            self.locate(principal, &call, options).await
        } else {
            principal.ending().map_or(Ok((None, None)), Err)
        };
        let held = self.content.held(&principal.id, &call.args).await;
        let schema = cause
            .as_ref()
            .and(held.as_ref())
            .and(located.as_ref())
            .map(|(_, definition)| definition.as_ref()?.get("inputSchema"))
            .map_err(Refusal::clone);
        let handles = &held.unwrap_or_default();
        for (id, handle) in handles.iter().filter(|(_, handle)| handle.marks.tainted) {
            principal
                .seen
                .lock()
                .add(format!("{} (behind the handle {id})", handle.source), &handle.value);
        }
        let size = handles.values().map(|it| bulk::size_of(&it.value)).fold(size, usize::max);
        let (mut examined, args) = bulk::on_bytes(size, || {
            let context = Context {
                policy: self.policies.current(),
                grant: agent.grant(),
                disk: &LocalDisk,
                schema,
                handles,
                key_files: &keys.files,
            };
            let examined = call.examine_for(&agent, &context);
            let args = principal.redactor().summary(&examined.call().args);
            (examined, args)
        });

        usable.unwrap_or_else(|refusal| examined.refuse(refusal));
        let reviewed = self.review(&agent, &mut examined, handles).await?;
        let (redactor, tool) = (&self.state.redactor, &examined.call().tool);
        let details = record::Call {
            role: Some(agent.role.clone()),
            tool: shorten(&redactor.text(tool), 200),
            args,
            handles: handles.keys().cloned().collect(),
            redacted: redacted.then_some(true),
            ..reviewed
        };
        let (above, marks) =
            options.within.clone().map(|within| (within.cause, within.marks)).unwrap_or_default();
        let event =
            Event { cause: cause.unwrap_or_default().or(above), ..principal.event(id, details) };

        let (me, policy) = (principal.clone(), self.policies.current().clone());
        let redactor = redactor.clone();
        let mode = if examined.has_effect() {
            Mode::Sync
        } else {
            principal.mode_for(examined.result_marks())
        };
        let mut scope = Scope::run(&principal.run).brief();
        if examined.counts_for_user() {
            scope = scope.and_user(self.agents.user_of(principal).await?);
        }
        let settle = move |tx: &mut Tx| {
            CallTransaction {
                tx,
                policy: &policy,
                redactor: &redactor,
                principal: &me,
                event,
                question: None,
                marks,
            }
            .settle(examined, &agent, &keys.roots)
        };
        let Some(permit) = self.state.store.write(scope, mode, settle).await?.transpose()? else {
            return Ok(None);
        };
        principal.note_marks(permit.marks());
        Ok(Some(AdmittedCall { permit, connection: located?.0, guard }))
    }

    /// The record and the approver are shown no secret, and what runs is what they were shown. An
    /// upstream's secret can be a common word. So it may stay where nobody else sees it, as in a
    /// file, and elsewhere a short one stops the call rather than change its meaning.
    fn redact(&self, principal: &Principal, call: &mut Call) -> (bool, Result<(), Refusal>) {
        let (policy, redactor) = (self.policies.current(), principal.redactor());
        if policy.tool(&call.tool).is_ok_and(|(_, tool)| tool.is_inward()) {
            return (redact::credentials(&mut call.args), Ok(()));
        }
        let is_word = redactor.finds_word(&call.args);
        let usable = if is_word { Err(questions::secret_in_call()) } else { Ok(()) };
        (redactor.take_out(&mut call.args), usable)
    }

    /// The connection that a call would go over, and the tool's pinned definition.
    async fn locate(
        &self,
        principal: &Arc<Principal>,
        call @ Call { tool, args }: &Call,
        options: &Options,
    ) -> Result<(Option<Arc<Connection>>, Option<Arc<Value>>), Refusal> {
        call.check_user(options.within.is_some(), options.for_server)?;
        let server = server_of(tool);
        if tool == EXEC {
            self.sandboxes.launcher()?;
        }
        let policy = self.policies.current();
        let is_observed = principal.agent().observes(tool);
        let found = if is_observed { policy.tool_or_assumed(tool) } else { policy.tool(tool) };
        if found?.0.is_host() {
            if !is_built_in(tool) && !handle::mentioned(args)?.is_empty() {
                principal.isolation().check_handle_for_host()?;
            }
            return Ok((None, None));
        }
        let connection = self.upstreams.connection(server, principal).await?;
        let definition = match tool.split_once('.') {
            Some((_, name)) => Some(self.upstreams.definition(&connection, name).await?),
            None => None,
        };
        Ok((Some(connection), definition))
    }
}
