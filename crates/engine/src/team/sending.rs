//! Sending messages, and the inbox that they wait in.

use super::Spawner;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use leastwise_core::Time;
use leastwise_core::authority::agent::Agent;
use leastwise_core::json::digest;
use leastwise_core::messages::edge;
use leastwise_core::messages::envelope::{Body, Message, MessageKind, Sealed, Sender};
use leastwise_core::messages::reply::{self, SentRequest};
use leastwise_core::policy::Policy;
use leastwise_core::record::{self, Event, Verdict};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::signing::jws::Signatory;
use leastwise_core::text::shorten;
use leastwise_core::trust::Marks;
use leastwise_store as store;
use leastwise_store::{Letter, Mode, Scope, Status, Tx, ids};
use tokio::time::timeout_at;

use super::Messages;
use super::draft;
use super::draft::Draft;
use super::requests::{NewMessage, read_duration};
use crate::agents::{Attempt, Ender, Principal, Use, end_in};

/// What one sender may have waiting for one recipient, so that it can't crowd out another.
const MAX_BACKLOG: (i64, i64) = (1000, 64 << 20);
const MAX_WAIT: Duration = Duration::from_secs(300);
const MAX_LISTED: u32 = 100;

/// A message that is ready but for the sender's marks, which only the transaction knows.
pub(crate) struct Posting {
    policy: Arc<Policy>,
    from: Arc<Agent>,
    to: Arc<Agent>,
    key: Signatory,
    time: Time,
    message: Message,
    ttl: Option<Duration>,
    handles: BTreeSet<String>,
    event: Event<record::Message>,
}

pub(crate) struct Posted {
    sealed: Sealed,
    request: Option<SentRequest>,
    handles: BTreeSet<String>,
    event: Event<record::Message>,
    from: Arc<Agent>,
    to: Arc<Agent>,
}

impl Posting {
    pub async fn new(
        spawner: &Spawner,
        from: Arc<Agent>,
        to: Arc<Agent>,
        mut message: Message,
        ttl: Option<Duration>,
        draft: &Draft,
    ) -> Result<Self, Refusal> {
        let (kind, task) = (message.kind, message.task.as_deref());
        let was_edge = spawner
            .agents
            .check_was_edge(&from, Code::NoEdge, |role| role.sends(kind, task, &to.role))
            .await;
        let (would, refusal) = Verdict::waived(edge::waive(&from, kind, was_edge)?.as_ref());
        let mut handles = BTreeSet::new();
        if let Body::Json(body) = &mut message.body {
            spawner.state.secrets_of(&from).redactor.value(body);
            handles = spawner.content.held(&from.id, body).await?.into_keys().collect();
        }
        let details = record::Message {
            role: Some(from.role.clone()),
            to: Some(to.id.clone()),
            message: Some(message.kind),
            task: message.task.clone(),
            reply_to: message.reply_to.clone(),
            body_sha256: Some(message.body.digest()),
            decision: Verdict::Allow,
            would,
            refusal,
            ..Default::default()
        };
        let event = Event {
            run: Some(from.run.clone()),
            agent: Some(from.id.clone()),
            observed: Some(from.is_observed()),
            ..store::event(&message.id, details)
        };
        let (key, time) = (draft.signer.clone(), draft.time);
        Ok(Self {
            policy: spawner.policies.current().clone(),
            from,
            to,
            key,
            time,
            message,
            ttl,
            handles,
            event,
        })
    }

    pub fn seal(self, marks: Marks) -> Result<Posted, Refusal> {
        let Self { policy, from, to, key, time, message, ttl, handles, mut event } = self;
        let request =
            message.task.clone().filter(|_| message.kind == MessageKind::Request).map(|task| {
                SentRequest {
                    id: message.id.clone(),
                    sender: from.id.clone(),
                    recipient: to.id.clone(),
                    task,
                    first: false,
                    opened: false,
                    reply: None,
                }
            });
        let sealed =
            message.seal(&policy, &Sender { agent: &from, key: &key, marks }, &to, ttl, time)?;
        event.details.envelope_sha256 = Some(digest(&sealed.envelope));
        event.details.bytes = Some(sealed.envelope.len());
        event.details.marks = marks;
        if let Some(waived) = &sealed.waived {
            (event.details.would, event.details.refusal) = Verdict::waived(Some(waived));
        }
        Ok(Posted { sealed, request, handles, event, from, to })
    }
}

impl Posted {
    /// The request that comes with a spawn. The child carries all that it would pass on already,
    /// so it may act on it and answer it without opening it.
    pub fn post_first(mut self, tx: &mut Tx) -> store::Result<Letter> {
        self.request =
            self.request.map(|request| SentRequest { first: true, opened: true, ..request });
        self.handles.iter().try_for_each(|handle| tx.give_handle(&self.to.id, handle))?;
        tx.direct(&self.to.id, &self.event.id, &[])?;
        let cause = self.to.id.clone();
        self.post(tx, cause)
    }

    fn post(self, tx: &mut Tx, cause: String) -> store::Result<Letter> {
        let letter = Letter::new(self.event.id.clone(), self.sealed.envelope);
        self.request.iter().try_for_each(|request| tx.insert_request(&self.from.run, request))?;
        tx.post(&letter, &self.from.id, &self.to.id, self.sealed.expires, ids::now())?;
        tx.append(Event { cause: Some(cause), ..self.event })?;
        Ok(letter)
    }
}

impl Messages {
    /// Signs a message and puts it in its recipient's inbox. It may travel any other way as well.
    pub async fn send(
        &self,
        principal: &Arc<Principal>,
        new: Result<NewMessage, Refusal>,
    ) -> Result<Letter, Refusal> {
        let _slot = self.agents.slot(principal, Use::Action)?;
        let sent = match &new {
            Ok(new) => {
                self.content.attempt(principal, |agent| self.send_from(principal, agent, new)).await
            }
            Err(refusal) => Err(refusal.clone()),
        };
        let denial = |refusal| {
            let (new, brief) = (new.as_ref().ok(), |text: &Option<String>| {
                text.as_ref().map(|text| shorten(&principal.redactor().text(text), 200))
            });
            record::Message {
                to: new.and_then(|new| brief(&new.to)),
                message: new.map(|new| new.kind),
                task: new.and_then(|new| brief(&new.task)),
                decision: Verdict::Deny,
                refusal: Some(refusal),
                ..Default::default()
            }
            .into()
        };
        self.agents.record_refusal(principal, sent, denial).await
    }

    async fn send_from(
        &self,
        principal: &Arc<Principal>,
        from: Arc<Agent>,
        new: &NewMessage,
    ) -> Result<Attempt<Letter>, Refusal> {
        self.agents.check_alive(principal).await?;
        let draft = Draft::of(&from, &*self.state.keys.current()?, new.signing())?;
        let sent = match new.to.as_ref().filter(|to| {
            new.kind == MessageKind::Request && self.policies.current().roles.contains_key(*to)
        }) {
            Some(role) => self.spawner.call_service(principal, &from, role, new, &draft).await,
            None => self.send_to_agent(principal, from, new, &draft).await,
        };
        sent.map_err(|refusal| draft.attach(refusal))
    }

    async fn send_to_agent(
        &self,
        principal: &Arc<Principal>,
        from: Arc<Agent>,
        new: &NewMessage,
        draft: &Draft,
    ) -> Result<Attempt<Letter>, Refusal> {
        let answered = if new.kind == MessageKind::Reply {
            Some(self.answered_by(principal, new).await?)
        } else {
            None
        };
        let to = answered.as_ref().map(|request| &request.sender).or(new.to.as_ref());
        let to = self
            .agents
            .principal(to.ok_or_else(|| Refusal::malformed("`to` must name the recipient"))?)
            .await?;
        let (task, reply_to) = match &answered {
            Some(request) => (Some(request.task.clone()), Some(request.id.clone())),
            None => (new.task.clone(), new.reply_to.clone()),
        };
        let message =
            Message { id: draft.id("msg"), kind: new.kind, task, reply_to, body: new.body()? };
        let posting = Posting::new(
            &self.spawner,
            from.clone(),
            to.agent(),
            message,
            new.ttl.as_ref().map(read_duration).transpose()?,
            draft,
        )
        .await?;
        let (keys, sender, recipient) =
            (self.state.keys.current()?, principal.clone(), to.id.clone());
        let work = move |tx: &mut Tx| {
            sender.act(tx, &keys.roots, &from, |tx, row| {
                let posted = match posting.seal(row.marks) {
                    Ok(posted) => posted,
                    Err(refusal) => return Ok(Err(refusal)),
                };
                if from.own_key && tx.record(&posted.event.id)?.is_some() {
                    return Ok(Err(draft::spent()));
                }
                if let Err(refusal) = check_delivery(tx, &row.id, &recipient, answered.as_ref())? {
                    return Ok(Err(refusal));
                }
                let letter = posted.post(tx, row.cause.clone())?;
                answered.iter().try_for_each(|request| tx.note_reply(&request.id, &letter.id))?;
                let ended = match answered.is_some_and(|request| request.first) {
                    true => end_in(
                        tx,
                        &row,
                        Status::Ended,
                        Ender::Agent(row.id.clone()),
                        letter.id.clone(),
                    )?,
                    false => Vec::new(),
                };
                Ok(Ok((letter, ended)))
            })
        };
        let Some((letter, ended)) =
            self.state.store.write(Scope::run(&principal.run), Mode::Sync, work).await??
        else {
            return Ok(None);
        };
        self.agents.note_ended(&ended, Status::Ended);
        Ok(Some(letter))
    }

    /// The request that a reply answers. An agent that owes just one reply need not name it.
    async fn answered_by(
        &self,
        principal: &Principal,
        new: &NewMessage,
    ) -> Result<SentRequest, Refusal> {
        let (named, me) = (new.reply_to.clone(), principal.id.clone());
        let find = move |tx: &mut Tx| {
            named.map_or_else(|| tx.unanswered(&me), |id| Ok(Vec::from_iter(tx.request(&id)?)))
        };
        let candidates = self.state.store.read(find).await?;
        let given = [&new.reply_to, &new.to, &new.task].map(Option::as_deref);
        reply::answered(&candidates, &principal.id, given).cloned()
    }

    /// The envelopes that wait for an agent, oldest first. With none, it waits up to `wait` for
    /// one.
    pub async fn inbox(
        &self,
        principal: &Arc<Principal>,
        wait: Duration,
    ) -> Result<Vec<Letter>, Refusal> {
        principal.isolation().check_listing_inbox()?;
        self.waiting(principal, wait, MAX_LISTED).await
    }

    pub(super) async fn waiting(
        &self,
        principal: &Arc<Principal>,
        wait: Duration,
        limit: u32,
    ) -> Result<Vec<Letter>, Refusal> {
        let (_slot, deadline) = (
            self.agents.slot(principal, Use::Wait)?,
            tokio::time::Instant::now() + wait.min(MAX_WAIT),
        );
        loop {
            let (arrival, me) = (principal.news(), principal.id.clone());
            self.agents.check_alive(principal).await?;
            let letters = self.state.store.read(move |tx| tx.inbox(&me, ids::now(), limit)).await?;
            let now = tokio::time::Instant::now();
            if !letters.is_empty() || now >= deadline || self.draining.is_cancelled() {
                return Ok(letters);
            }
            self.draining.run_until_cancelled(timeout_at(deadline, arrival)).await;
            principal.ending().map_or(Ok(()), Err)?;
        }
    }
}

fn check_delivery(
    tx: &Tx,
    sender: &str,
    recipient: &str,
    answered: Option<&SentRequest>,
) -> store::Result<Result<(), Refusal>> {
    if let Some(SentRequest { id, .. }) = answered
        && let Err(refusal) = reply::check_unanswered(id, tx.request(id)?.as_ref())
    {
        return Ok(Err(refusal));
    }
    if tx.agent(recipient)?.is_none_or(|row| row.status_at(ids::now()) != Status::Active) {
        return Ok(Err(Refusal::new(
            Code::RecipientEnded,
            "the recipient has ended, expired or been revoked",
        )));
    }
    let (count, bytes) = tx.backlog(sender, recipient, ids::now())?;
    let full = || {
        Refusal::new(
            Code::LimitExceeded,
            "the recipient has 1,000 messages or 64 MiB from this agent still to open; wait until \
             it opens some",
        )
    };
    Ok((count < MAX_BACKLOG.0 && bytes < MAX_BACKLOG.1).then_some(()).ok_or_else(full))
}
