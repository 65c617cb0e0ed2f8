//! A run's shared memory. Rules grant its keys, and a read is a note from whoever wrote the value.

use std::sync::Arc;

use leastwise_core::authority::agent::Agent;
use leastwise_core::messages::memory::MemoryEntry;
use leastwise_core::record::{self, Event, Outcome, Verdict};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::trust::writers::Writers;
use leastwise_store::{Mode, RecordedPermit, Scope, Tx};
use serde_json::{Value, json};

use super::Messages;
use super::receiving::standing;
use crate::agents::Awaited;
use crate::agents::{Attempt, Principal};
use crate::audit::trace::{receipt_id, result_id};
use crate::calls::Receipt;
use crate::content::Carrier;

pub const READ: &str = "leastwise.memory_read";
pub const WRITE: &str = "leastwise.memory_write";
const MAX_KEYS: u32 = 4096;
const MAX_VALUE_BYTES: usize = 1 << 20;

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
                (Receipt::of(refusal.code.into()), principal.clone(), awaited.id.clone());
            let scope = Scope::run(&principal.run);
            // The failure may have come after the result was recorded.
            self.state.store.leave(scope, move |tx| match tx.position_of(&result_id(&id))? {
                Some(_) => Ok(()),
                None => receipt.write(tx, &principal, &id),
            });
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
            return Err(Refusal::new(
                Code::TooLarge,
                "a value in shared memory can be at most 1 MiB",
            ));
        }
        let (mut value, held, call) = (value.clone(), awaited.origin(), awaited.id.clone());
        principal.redactor().value(&mut value);
        let (keys, me, key) = (self.state.keys.current()?, principal.clone(), key.to_owned());
        let work = move |tx: &mut Tx| {
            me.act(tx, &keys.roots, &agent, |tx, row| {
                if tx.other_keys(&row.run, &key)? >= MAX_KEYS {
                    return Ok(Err(Refusal::new(
                        Code::LimitExceeded,
                        format!("a run's shared memory has at most {MAX_KEYS} keys"),
                    )));
                }
                let entry = MemoryEntry::new(&agent, row.marks, held, &call, value);
                tx.remember(&row.run, &key, &json!(entry).to_string())?;
                Receipt::of(Outcome::Ok)
                    .write(tx, &me, &entry.call)
                    .map(|()| Ok(json!({ "stored": true })))
            })
        };
        self.state.store.write(Scope::run(&principal.run), Mode::Sync, work).await?
    }

    async fn read(
        &self,
        principal: &Arc<Principal>,
        agent: Arc<Agent>,
        awaited: &Awaited,
        key: &str,
    ) -> Result<Attempt<Value>, Refusal> {
        let (run, wanted, call) = (principal.run.clone(), key.to_owned(), awaited.id.clone());
        let entry = self.state.store.read(move |tx| tx.recall(&run, &wanted)).await?;
        let (keys, me, mut receipt) =
            (self.state.keys.current()?, principal.clone(), Receipt::of(Outcome::Ok));
        let Some(entry) = entry
            .map(|text| serde_json::from_str::<MemoryEntry>(&text))
            .transpose()
            .map_err(Refusal::malformed)?
        else {
            let work = move |tx: &mut Tx| {
                receipt.write(tx, &me, &call).map(|()| Some(json!({ "found": false })))
            };
            return self.state.store.write(Scope::run(&principal.run), Mode::Write, work).await;
        };
        let writer = self.agents.principal(&entry.writer).await?;
        let from = writer.agent();
        let then = self.agents.as_it_was(&writer, &entry.later).await?;
        let (influence, waiting) =
            entry.read(self.policies.current(), (&then, &agent), awaited.delivery.as_handle)?;
        self.execution.check_mounts(principal, &agent, &influence.layers)?;
        let (value, informers) = match waiting {
            Some(origin) => (receipt.hide(READ, origin, entry.value), Writers::default()),
            None => (entry.value, entry.writers),
        };
        let labelled =
            self.content.label_if(influence.marks.tainted, principal, &from.role, &call, value);
        let result = json!({
            "found": true,
            "from": from.id,
            "role": from.role,
            "value": labelled.bare,
            "text": labelled.text,
        });
        let details = record::Receive {
            from: Some(from.id.clone()),
            message: Some(record::Received::Memory),
            decision: Verdict::Allow,
            call: Some(call.clone()),
            result_marks: influence.marks,
            ..Default::default()
        };
        let event =
            Event { cause: Some(entry.call), ..principal.event(&receipt_id(&call), details) };
        let work = move |tx: &mut Tx| {
            me.act(tx, &keys.roots, &agent, |tx, row| {
                if let Err(refusal) = MemoryEntry::check_writer(standing(tx, &from, &keys.roots)?) {
                    return Ok(Err(refusal));
                }
                tx.influence(&row.id, &influence, &event.id)?;
                tx.append(event)?;
                receipt.write(tx, &me, &call).map(|()| Ok(result))
            })
        };
        let result = self.state.store.write(Scope::run(&principal.run), Mode::Sync, work).await??;
        self.agents.refresh(principal).await?;
        if result.is_some() {
            self.content.take_reports(principal, &informers, Carrier::Memory).await?;
        }
        Ok(result)
    }
}
