//! Opening envelopes. Authority follows the message: what it does to the receiver is committed
//! before the receiver sees a byte of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leastwise_core::authority::agent::{AcquiredLayers, Agent};
use leastwise_core::authority::token::Root;
use leastwise_core::json::digest;
use leastwise_core::messages::envelope::{self, Admitted, Body, MessageKind, Standing, Unopened};
use leastwise_core::messages::influence::Influence;
use leastwise_core::messages::reply;
use leastwise_core::record::{self, Details, Event, Verdict};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::{self, Held};
use leastwise_store as store;
use leastwise_store::{Mode, Scope, Tx, ids};
use serde::Serialize;
use serde_json::Value;

use super::Messages;
use crate::agents::{Attempt, Principal, Use};
use crate::audit::trace::receipt_id;

/// A message that was verified and opened.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Received {
    /// Its id, which a reply names.
    pub id: String,
    /// The id of the agent that signed it.
    pub from: String,
    /// That agent's role.
    pub role: String,
    /// `request`, `reply`, `note` or `report`.
    pub kind: &'static str,
    /// The task of a request or a reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The request that a reply answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    /// The parsed body. In a reply, all but booleans and enums are handles.
    pub body: Value,
    /// `base64`, if the body was binary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<&'static str>,
    /// The body as text for a model, inside a label if it is a report or its sender was tainted.
    pub text: String,
}

/// What is known of an envelope so far, for the record of its refusal.
#[derive(Default)]
struct Known {
    from: Option<String>,
    message: Option<String>,
}

impl Messages {
    pub async fn open(
        &self,
        principal: &Arc<Principal>,
        envelope: &str,
    ) -> Result<Received, Refusal> {
        let (_slot, mut known) = (self.agents.slot(principal, Use::Action)?, Known::default());
        let received = match self.admit_envelope(principal, envelope, &mut known).await {
            Ok((sender, admitted)) => {
                self.content
                    .attempt(principal, |agent| self.take_in(principal, agent, &sender, &admitted))
                    .await
            }
            Err(refusal) => Err(refusal),
        };
        // A genuine message that will never open would otherwise block the inbox.
        let passing =
            |refusal: &Refusal| matches!(refusal.code, Code::StoreUnavailable | Code::Conflict);
        if let Some(id) = known
            .message
            .clone()
            .filter(|_| received.as_ref().is_err_and(|refusal| !passing(refusal)))
        {
            let me = principal.id.clone();
            let discard = move |tx: &mut Tx| tx.discard(&me, &id);
            drop(self.state.store.write(Scope::run(&principal.run), Mode::Write, discard).await);
        }
        let denial = |refusal| {
            record::Receive {
                from: known.from,
                message: known.message.map(record::Received::Refused),
                decision: Verdict::Deny,
                refusal: Some(refusal),
                ..Default::default()
            }
            .into()
        };
        self.agents.record_refusal(principal, received, denial).await
    }

    /// Opens the oldest message in the inbox. With none, it waits up to `wait` for one.
    pub async fn open_next(
        &self,
        principal: &Arc<Principal>,
        wait: Duration,
    ) -> Result<Option<Received>, Refusal> {
        let started = Instant::now();
        while !self.waiting(principal, wait.saturating_sub(started.elapsed()), 1).await?.is_empty()
        {
            // Of several callers at once, each must get a message of its own.
            let _turn = principal.receiving.lock().await;
            if let Some(letter) = self.waiting(principal, Duration::ZERO, 1).await?.pop() {
                return self.open(principal, &letter.envelope).await.map(Some);
            }
        }
        Ok(None)
    }

    /// Every check but the nonce, which comes last so that a forgery can't burn one.
    async fn admit_envelope(
        &self,
        principal: &Arc<Principal>,
        envelope: &str,
        known: &mut Known,
    ) -> Result<(Arc<Principal>, Admitted), Refusal> {
        self.agents.check_alive(principal).await?;
        let unopened = Unopened::parse(envelope)?;
        let (key, named) = (unopened.key_id().to_owned(), unopened.issuer().unwrap_or_default());
        let signer = match self.state.store.read(move |tx| tx.agent_by_key(&key, &named)).await? {
            Some(row) => Some(self.agents.principal(&row.id).await?),
            None => None,
        };
        let signed = unopened.verify(signer.as_ref().map(|signer| signer.agent()).as_deref())?;
        let sender = signer
            .ok_or_else(|| Refusal::new(Code::Forged, "no known agent signed the envelope"))?;
        // It could sign anything, false marks and all. Only what the runtime drew up counts.
        if sender.agent().own_key {
            let id = signed.id().to_owned();
            let record = self.state.store.read(move |tx| tx.record(&id)).await?;
            let sent = record.and_then(|record| match record.event.details {
                Details::Message(sent) => sent.envelope_sha256,
                _ => None,
            });
            if sent != Some(digest(envelope)) {
                known.from = Some(sender.id.clone());
                return Err(Refusal::new(
                    Code::Forged,
                    "the envelope's sender signed it without sending it through the runtime",
                ));
            }
        }
        *known = Known { from: Some(sender.id.clone()), message: Some(signed.id().into()) };
        let (keys, agent) = (self.state.keys.current()?, sender.agent());
        let standing = self.state.store.read(move |tx| standing(tx, &agent, &keys.roots)).await?;
        let admitted = signed.admit(
            self.policies.current(),
            (&sender.agent(), standing),
            &principal.agent(),
            ids::now(),
        )?;
        Ok((sender, admitted))
    }

    async fn take_in(
        &self,
        principal: &Arc<Principal>,
        receiver: Arc<Agent>,
        sender: &Principal,
        admitted: &Admitted,
    ) -> Result<Attempt<Received>, Refusal> {
        let (message, from) = (admitted.message.clone(), sender.agent());
        let (binary, mut body) =
            (matches!(message.body, Body::Binary(_)), message.body.into_value());
        let held = if binary { Held::new() } else { self.content.held(&from.id, &body).await? };
        let (mut influence, mut made) = (None, Vec::new());
        match message.kind.via() {
            Some(via) => {
                influence = Some(
                    self.influence(&receiver, sender, (admitted.marks, &admitted.later), via)
                        .await?,
                )
            }
            None => {
                let keep = |handle| {
                    let id = ids::fresh(handle::PREFIX);
                    made.push((id.clone(), handle));
                    id
                };
                body =
                    reply::hide_text(self.policies.current(), (admitted, &from), body, &held, keep);
            }
        }
        let tainted = influence.as_ref().is_some_and(|influence| influence.marks.tainted);
        if message.kind == MessageKind::Request {
            principal.note_asked(&body);
        }
        let labelled = self.content.label_if(tainted, principal, &from.role, &message.id, body);
        let details = record::Receive {
            from: Some(from.id.clone()),
            message: Some(record::Received::Message(message.kind)),
            decision: Verdict::Allow,
            result_marks: influence.as_ref().map(|influence| influence.marks).unwrap_or_default(),
            layers_added: influence.as_ref().map(|influence| influence.layers.len()),
            flags: labelled.flag_names(),
            ..Default::default()
        };
        let event = Event {
            cause: Some(message.id.clone()),
            ..principal.event(&receipt_id(&message.id), details)
        };
        let received = Received {
            id: message.id,
            from: from.id.clone(),
            role: from.role.clone(),
            kind: message.kind.name(),
            task: message.task,
            reply_to: message.reply_to,
            encoding: binary.then_some("base64"),
            body: labelled.bare,
            text: labelled.text,
        };

        let (keys, me, kind, expires) =
            (self.state.keys.current()?, principal.clone(), message.kind, admitted.expires);
        let work = move |tx: &mut Tx| {
            me.act(tx, &keys.roots, &receiver, |tx, row| {
                if let Err(refusal) = standing(tx, &from, &keys.roots)?.check(kind) {
                    return Ok(Err(refusal));
                }
                if let Err(refusal) = spend(tx, &received, &row.id, expires)? {
                    return Ok(Err(refusal));
                }
                tx.discard(&row.id, &received.id)?;
                tx.note_sender(&row.id, &from.role, &from.id)?;
                if let Some(influence) = influence {
                    tx.influence(&row.id, &influence, &event.id)?;
                    tx.note_opened(&received.id)?;
                    held.keys().try_for_each(|handle| tx.give_handle(&row.id, handle))?;
                }
                for (id, handle) in &made {
                    tx.insert_handle(id, &row.run, handle)?;
                    tx.give_handle(&row.id, id)?;
                }
                tx.append(event).map(|()| Ok(received))
            })
        };
        let received =
            self.state.store.write(Scope::run(&principal.run), Mode::Sync, work).await??;
        self.agents.refresh(principal).await?;
        Ok(received)
    }

    /// The sender's marks and reach as they were when it wrote.
    pub(crate) async fn influence(
        &self,
        receiver: &Agent,
        sender: &Principal,
        (marks, later): (Marks, &AcquiredLayers),
        by: Via,
    ) -> Result<Influence, Refusal> {
        let then = self.agents.as_it_was(sender, later).await?;
        let influence = Influence::of_message(&then, marks, by, receiver)?;
        self.execution.check_mounts(
            &*self.agents.principal(&receiver.id).await?,
            receiver,
            &influence.layers,
        )?;
        Ok(influence)
    }
}

pub(crate) fn standing(tx: &Tx, sender: &Agent, roots: &[Root]) -> store::Result<Standing> {
    let now = ids::now();
    let status = tx.agent(&sender.id)?.map(|row| row.status_at(now));
    Ok(Standing::of(sender, status, roots, now))
}

/// The last check, and the first change.
fn spend(
    tx: &Tx,
    message: &Received,
    receiver: &str,
    expires: i64,
) -> store::Result<Result<(), Refusal>> {
    let now = ids::now();
    // Checked again, since the nonce of a stale envelope may be gone by now.
    if now >= expires {
        return Ok(Err(envelope::stale()));
    }
    if message.kind == MessageKind::Reply.name() {
        let request = message.reply_to.as_ref().map(|id| tx.request(id)).transpose()?.flatten();
        let named = message.reply_to.as_deref();
        if let Err(refusal) = reply::check_opening(&message.id, named, request.as_ref(), receiver) {
            return Ok(Err(refusal));
        }
    }
    // The record answers for a nonce that went too soon because the clock jumped.
    let fresh = tx.record(&receipt_id(&message.id))?.is_none()
        && tx.spend_nonce(&message.id, expires, now)?;
    Ok(fresh
        .then_some(())
        .ok_or_else(|| Refusal::new(Code::Replayed, "this envelope was opened before")))
}
