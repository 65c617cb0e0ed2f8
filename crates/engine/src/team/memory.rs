//! A run's shared memory. Rules grant its keys, and a read is a note from whoever wrote the value.

use std::sync::Arc;

use leastwise_core::agent::{AcquiredLayers, Agent};
use leastwise_core::edge::check_min_sender;
use leastwise_core::envelope::{Kind, Standing};
use leastwise_core::grant::Via;
use leastwise_core::record::Event;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::HandleOrigin;
use leastwise_core::trust::writers::Writers;
use leastwise_store::{Mode, RecordedPermit, Tx};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Messages;
use super::receiving::standing;
use crate::agents::Awaited;
use crate::agents::{Attempt, Principal};
use crate::audit::trace::receipt_id;
use crate::calls::Receipt;
use crate::content::Carrier;
use crate::content::Influence;

pub const READ: &str = "leastwise.memory_read";
pub const WRITE: &str = "leastwise.memory_write";
const MAX_KEYS: u32 = 4096;
const MAX_VALUE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Entry {
    writer: String,
    /// The call that wrote it.
    call: String,
    marks: Marks,
    later: AcquiredLayers,
    /// Those of the handles whose text went into the value.
    #[serde(default)]
    writers: Writers,
    value: Value,
}

impl Messages {
    /// Does an allowed call of [`READ`] or [`WRITE`].
    pub(crate) async fn use_memory(
        &self,
        principal: &Arc<Principal>,
        permit: &RecordedPermit,
    ) -> Result<Value, Refusal> {
        let (args, awaited) = (&permit.call().args, &Awaited::new(permit));
        let key = args.get("key").and_then(Value::as_str).unwrap_or_default();
        let done = match awaited.tool == WRITE {
            true => {
                let value = args.get("value").unwrap_or(&Value::Null);
                self.content
                    .attempt(principal, |agent| self.write(principal, agent, awaited, key, value))
                    .await
            }
            false => {
                self.content
                    .attempt(principal, |agent| self.read(principal, agent, awaited, key))
                    .await
            }
        };
        if let Err(refusal) = &done {
            let (receipt, principal, id) =
                (Receipt::of(refusal.code.name()), principal.clone(), awaited.id.clone());
            drop(self.state.store.run(Mode::Write, move |tx| receipt.write(tx, &principal, &id)));
        }
        done
    }

    async fn write(
        &self,
        principal: &Arc<Principal>,
        agent: Arc<Agent>,
        awaited: &Awaited,
        key: &str,
        value: &Value,
    ) -> Result<Attempt<Value>, Refusal> {
        if value.to_string().len() > MAX_VALUE_BYTES {
            return Err(Refusal::new(Code::TooLarge, "a value in shared memory is at most 1 MiB"));
        }
        // The call's marks are those of the handles whose text went into the value.
        let mut entry = Entry {
            writer: agent.id.clone(),
            call: awaited.id.clone(),
            marks: awaited.delivery.marks,
            later: agent.later.clone(),
            writers: awaited.delivery.writers.clone(),
            value: value.clone(),
        };
        self.state.redactor.value(&mut entry.value);
        let (keys, me, key) = (self.state.keys.current()?, principal.clone(), key.to_owned());
        let work = move |tx: &mut Tx| {
            me.act(tx, &keys.roots, &agent, |tx, row| {
                if tx.other_keys(&row.run, &key)? >= MAX_KEYS {
                    return Ok(Err(Refusal::new(
                        Code::LimitExceeded,
                        format!("a run's shared memory has at most {MAX_KEYS} keys"),
                    )));
                }
                entry.marks = entry.marks | row.marks;
                tx.remember(&row.run, &key, &json!(entry).to_string())?;
                Receipt::of("ok")
                    .write(tx, &me, &entry.call)
                    .map(|()| Ok(json!({ "stored": true })))
            })
        };
        self.state.store.run(Mode::Sync, work).await?
    }

    async fn read(
        &self,
        principal: &Arc<Principal>,
        agent: Arc<Agent>,
        awaited: &Awaited,
        key: &str,
    ) -> Result<Attempt<Value>, Refusal> {
        let (run, wanted, call) = (principal.run.clone(), key.to_owned(), awaited.id.clone());
        let entry = self.state.store.run(Mode::Read, move |tx| tx.recall(&run, &wanted)).await?;
        let (keys, me, mut receipt) =
            (self.state.keys.current()?, principal.clone(), Receipt::of("ok"));
        let Some(entry) = entry
            .map(|text| serde_json::from_str::<Entry>(&text))
            .transpose()
            .map_err(Refusal::malformed)?
        else {
            let work = move |tx: &mut Tx| {
                receipt.write(tx, &me, &call).map(|()| Some(json!({ "found": false })))
            };
            return self.state.store.run(Mode::Write, work).await;
        };
        let writer = self.agents.principal(&entry.writer).await?;
        let from = writer.agent();
        // Its own value passes no layer back to an agent.
        let mut influence = Influence { marks: entry.marks, layers: Vec::new() };
        if from.id != agent.id {
            check_min_sender(self.policies.current(), &from, &agent)?;
            influence =
                self.influence(&agent, &writer, (entry.marks, &entry.later), Via::Note).await?;
        }
        let (mut value, mut informers) = (entry.value, Writers::default());
        if awaited.delivery.as_handle {
            // The marks wait in the handle. The writer's reach can't, since a handle holds none.
            let marks = std::mem::take(&mut influence.marks) | Marks::TAINTED;
            let marks = marks | entry.writers.marks_for(&agent.id);
            value = receipt.hide(READ, HandleOrigin { marks, writers: entry.writers }, value);
        } else {
            influence.marks = influence.marks | entry.writers.marks_for(&agent.id);
            informers = entry.writers;
        }
        let labelled =
            self.content.label_if(influence.marks.tainted, principal, &from.role, &call, value);
        let result = json!({ "found": true, "from": from.id, "role": from.role, "value": labelled.bare, "text": labelled.text });
        let details = json!({ "from": from.id, "message": "memory", "decision": "allow", "call": call, "result_marks": influence.marks.names() });
        let event = Event {
            cause: Some(entry.call),
            ..principal.event("receive", &receipt_id(&call), details)
        };
        let work = move |tx: &mut Tx| {
            me.act(tx, &keys.roots, &agent, |tx, row| {
                // A value outlasts a writer that has finished, and not one that was revoked.
                if standing(tx, &from, &keys.roots)? == Standing::Revoked {
                    return Ok(Standing::Revoked.check(Kind::Note).map(|()| result));
                }
                influence.apply(tx, &row.id, &event.id)?;
                tx.append(event)?;
                receipt.write(tx, &me, &call).map(|()| Ok(result))
            })
        };
        let result = self.state.store.run(Mode::Sync, work).await??;
        self.agents.refresh(principal).await?;
        if result.is_some() {
            self.content.take_reports(principal, &informers, Carrier::Memory).await?;
        }
        Ok(result)
    }
}
