//! Getting a result to its agent: labelled or as a handle, with what it vouches for on record.

use std::cell::LazyCell;
use std::ops::Deref;
use std::sync::Arc;

use leastwise_core::calls::Delivery;
use leastwise_core::json;
use leastwise_core::policy::Policy;
use leastwise_core::raw::{Json, Raw};
use leastwise_core::record::{CallResult, Details, Event, Outcome, Verdict};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_core::trust::handle::{self, Handle, HandleOrigin};
use leastwise_core::trust::results::documents;
use leastwise_core::trust::screen::Flags;
use leastwise_core::trust::sources::{self, Fact};
use leastwise_core::trust::vouch;
use leastwise_core::trust::writers::Places;
use leastwise_store as store;
use leastwise_store::{MAX_VOUCHES, Mode, Scope, Tx, ids, vouch_key};
use serde_json::{Value, json};

use super::Calls;
use super::admission::is_built_in;
use crate::agents::Awaited;
use crate::agents::{Principal, seen};
use crate::audit::trace;
use crate::base::mcp::RpcError;
use crate::content::Labelled;
use crate::upstream::Failure;

/// An upstream's result, as its agent may have it.
pub enum Delivered {
    /// What no rule changed in it is as the server wrote it.
    Result(Json),
    Handle {
        reference: Value,
        failed: bool,
    },
}

impl Delivered {
    /// For a caller of the API. A handle to an error also has `isError`.
    pub(crate) fn into_value(self) -> Result<Value, Failure> {
        let too_deep = || {
            let reason = "the server's answer is nested too deeply, or has a reserved key";
            Refusal::new(Code::UpstreamFailed, reason).with_hint(reason)
        };
        let (mut value, is_handle, failed) = match self {
            Self::Result(result) => (result.raw().value().ok_or_else(too_deep)?, false, false),
            Self::Handle { reference, failed } => (reference, true, failed),
        };
        if let Some(fields) = value.as_object_mut() {
            // Only the runtime makes a handle.
            fields.retain(|key, _| is_handle || key != "$handle");
            fields.extend(failed.then(|| ("isError".into(), true.into())));
        }
        Ok(value)
    }
}

/// What the store learns from a result.
#[derive(Default)]
pub(crate) struct Receipt {
    /// Its record, but for the flags and the handle.
    pub record: CallResult,
    pub flags: Flags,
    vouches: Vec<String>,
    pub facts: Vec<Fact>,
    handle: Option<(String, Handle)>,
}

impl Receipt {
    pub fn of(outcome: Outcome) -> Self {
        Self { record: CallResult { outcome, ..Default::default() }, ..Self::default() }
    }

    /// Whether the agent's next call could depend on it.
    pub fn is_urgent(&self) -> bool {
        self.handle.is_some() || !self.vouches.is_empty() || !self.facts.is_empty()
    }

    pub fn write(mut self, tx: &mut Tx, principal: &Principal, call: &str) -> store::Result<()> {
        tx.add_vouches(&principal.id, call, &self.vouches)?;
        tx.learn_links(&principal.run, call, &self.facts)?;
        if let Some((id, handle)) = &mut self.handle {
            if let Some(maker) = tx.agent(&principal.id)? {
                handle.add_maker(&maker.id, maker.as_writer(call));
            }
            tx.insert_handle(id, &principal.run, handle)?;
            tx.give_handle(&principal.id, id)?;
        }
        let details = CallResult {
            flags: self.flags.into_iter().map(String::from).collect(),
            handle: self.handle.map(|(id, _)| id),
            ..self.record
        };
        let event = principal.event(&trace::result_id(call), details);
        tx.append(Event { cause: Some(call.into()), ..event })
    }

    /// An error vouches for nothing, since it can echo whatever the agent sent.
    fn harvest(
        &mut self,
        policy: &Policy,
        Awaited { tool: name, delivery, args, .. }: &Awaited,
        result: impl Deref<Target = Value>,
        documents: impl FnOnce(&Value) -> Vec<Value>,
    ) {
        if self.record.outcome != Outcome::Ok {
            return;
        }
        let Delivery { tool, writers, .. } = delivery;
        let fields =
            (!tool.vouches.is_empty()).then(|| vouch::harvest(tool, args, &documents(&result)));
        let values =
            sources::made(policy, name, tool, args).into_iter().chain(fields.into_iter().flatten());
        self.vouches = values.take(MAX_VOUCHES).map(|(kind, it)| vouch_key(&kind, &it)).collect();
        self.facts = sources::links_read(policy, (tool, args), result, writers);
    }

    pub fn hide(
        &mut self,
        source: &str,
        HandleOrigin { marks, writers }: HandleOrigin,
        value: Value,
    ) -> Value {
        let id = ids::fresh(handle::PREFIX);
        let reference = handle::reference(&id);
        self.handle = Some((id, Handle { value, marks, source: source.into(), writers }));
        reference
    }
}

impl Calls {
    /// Readies an upstream's answer. With `encloses`, a label goes around structured content too.
    pub(crate) fn receive(
        &self,
        principal: &Principal,
        awaited: &Awaited,
        answer: Result<Json, Failure>,
        encloses: bool,
    ) -> (Result<Delivered, Failure>, Receipt) {
        let (result, error_code) = match answer {
            Ok(result) => (result, None),
            Err(Failure::Answered(RpcError { code, message, data })) => {
                (json!({ "message": message, "details": data }).into(), Some(code))
            }
            Err(mut failure) => {
                failure.redact(principal.redactor());
                let outcome = if let Failure::Refused(refusal) = &failure {
                    refusal.code.into()
                } else {
                    Outcome::Error
                };
                return (Err(failure), Receipt::of(outcome));
            }
        };
        let mut result = principal.redactor().json(result);
        let failed = error_code.is_some()
            || result.raw().get("isError").is_some_and(|it| it.as_str() == "true");
        let mut receipt = Receipt::of(if failed { Outcome::Error } else { Outcome::Ok });
        // It is parsed only if a rule reads it.
        let parsed = || result.raw().value().unwrap_or_default();
        receipt.harvest(self.policies.current(), awaited, LazyCell::new(parsed), documents);
        if awaited.delivery.as_handle {
            let reference = receipt.hide(&awaited.tool, awaited.origin(), text_of(result.raw()));
            return (Ok(Delivered::Handle { reference, failed }), receipt);
        }
        if awaited.delivery.marks.tainted {
            let start = seen::start_of(result.raw().texts(seen::MAX_TEXT_BYTES)).into();
            self.content.note_seen(principal, &awaited.tool, &awaited.id, &start);
            let mut labeller = self.content.labeller(&awaited.tool);
            result = labeller.mcp(result, encloses);
            receipt.flags = labeller.flags;
        }
        let Some(code) = error_code else { return (Ok(Delivered::Result(result)), receipt) };
        let message = result.raw().get("message").and_then(Raw::text).unwrap_or_default().into();
        let data = result.raw().get("details").filter(|data| !data.is_null()).and_then(Raw::value);
        (Err(Failure::Answered(RpcError { code, message, data })), receipt)
    }

    /// Takes the result of a tool that the host ran, once, and returns it for the model.
    pub async fn report(
        &self,
        principal: &Arc<Principal>,
        call: &str,
        result: Result<Value, Value>,
    ) -> Result<Labelled, Refusal> {
        let mut awaited = self.awaited(principal, call).await?;
        self.content.follow_result(principal, &mut awaited.delivery).await?;
        let mut receipt = Receipt::of(if result.is_ok() { Outcome::Ok } else { Outcome::Error });
        let mut value = result.unwrap_or_else(|error| error);
        principal.redactor().value(&mut value);
        if principal.isolation().is_believed() {
            receipt.harvest(self.policies.current(), &awaited, &value, |value| {
                let parsed =
                    value.as_str().and_then(|text| json::parse_result(text.as_bytes()).ok());
                [value.clone()].into_iter().chain(parsed).collect()
            });
        }
        let Delivery { marks, as_handle, .. } = awaited.delivery;
        let value =
            if as_handle { receipt.hide(&awaited.tool, awaited.origin(), value) } else { value };
        let labelled = self.content.label_if(
            marks.tainted && !as_handle,
            principal,
            &awaited.tool,
            call,
            value,
        );
        receipt.flags.extend(&labelled.flags);
        let (keys, principal) = (self.state.keys.current()?, principal.clone());
        let scope = Scope::run(&principal.run).brief();
        let work = move |tx: &mut Tx| match principal.standing(tx, &keys.roots)? {
            Err(refusal) => Ok(Err(refusal)),
            Ok(_) if tx.record(&trace::result_id(&awaited.id))?.is_some() => {
                Ok(Err(Refusal::new(Code::Conflict, "this call already has its result")))
            }
            Ok(_) => receipt.write(tx, &principal, &awaited.id).map(Ok),
        };
        self.state.store.write(scope, Mode::Write, work).await??;
        Ok(labelled)
    }

    /// A host's call, read back from its record, so that any process can take its result.
    async fn awaited(&self, principal: &Principal, call: &str) -> Result<Awaited, Refusal> {
        if let Some(awaited) = principal.expected(call) {
            return Ok(awaited);
        }
        let id = call.to_owned();
        let record = self.state.store.read(move |tx| tx.record(&id)).await?;
        let event = record
            .map(|record| record.event)
            .filter(|event| event.agent.as_ref() == Some(&principal.id));
        let awaited = event.and_then(|Event { id, details, .. }| {
            let Details::Call(call) = details else { return None };
            let (server, tool) = self.policies.current().tool_or_assumed(&call.tool).ok()?;
            let delivery = Delivery {
                tool: tool.clone(),
                marks: call.result_marks,
                as_handle: call.deliver.is_some(),
                writers: call.writers,
                places: Places::of(self.policies.current(), &call.tool, &call.args, &[]),
            };
            (server.is_host() && !is_built_in(&call.tool) && call.decision == Verdict::Allow)
                .then_some(Awaited { id, tool: call.tool, delivery, args: call.args })
        });
        awaited.ok_or_else(|| {
            Refusal::new(
                Code::NotFound,
                format!(
                    "no result is awaited for {}; give the id of a call that this agent made, that \
                     was allowed, and whose tool the host runs",
                    quote(call)
                ),
            )
        })
    }
}

/// The text that a handle to an MCP result stands for. A result with no text stays JSON.
fn text_of(result: Raw) -> Value {
    let Some(result) = result.value() else { return result.as_str().into() };
    let blocks = ["content", "contents", "messages"]
        .into_iter()
        .filter_map(|key| result.get(key)?.as_array())
        .flatten();
    let text = |block| {
        ["/text", "/resource/text", "/content/text"]
            .into_iter()
            .find_map(|at| Value::pointer(block, at)?.as_str())
    };
    let texts: Vec<&str> =
        blocks.filter_map(text).chain(result.get("message").and_then(Value::as_str)).collect();
    if texts.is_empty() {
        result.get("structuredContent").unwrap_or(&result).clone()
    } else {
        texts.join("\n").into()
    }
}
