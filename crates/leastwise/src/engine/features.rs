//! Completing and watching. Each takes the right to its prompt or resource, and sends the server
//! only what was checked and recorded.

use std::sync::Arc;

use leastwise_core::call::Call;
use leastwise_core::refusal::{Code, Refusal};
use rmcp::model::{CompleteRequestParams, Reference};
use serde_json::{Map, Value, json};

use super::calls::Recorded;
use super::{Engine, Listing, Options, Principal};
use crate::upstream::{Failure, Subscription};

/// A resource whose updates keep coming until this is dropped.
pub struct Watch {
    pub server: String,
    /// As it was checked, and so as the server knows it.
    pub uri: String,
    pub subscription: Subscription,
}

impl Engine {
    /// Completes an argument of a prompt or template that the agent could use.
    pub async fn complete(
        &self,
        principal: &Arc<Principal>,
        CompleteRequestParams { r#ref, argument, context, .. }: CompleteRequestParams,
    ) -> Result<Value, Failure> {
        let (listing, kind, key, shown) = match r#ref {
            Reference::Prompt(prompt) => (Listing::Prompts, "ref/prompt", "name", prompt.name),
            Reference::Resource(template) => {
                (Listing::Templates, "ref/resource", "uri", template.uri)
            }
            _ => return Err(Refusal::malformed("only a prompt or a resource is completed").into()),
        };
        let given = context.and_then(|context| context.arguments).into_iter().flatten();
        let given = given.chain([(argument.name.clone(), argument.value)]);
        let mut call = self.route(principal, listing, &shown).await;
        if let Some(args) = call.args.as_object_mut() {
            args.insert("arguments".into(), Value::from_iter(given));
        }
        let recorded = self.admit_feature(principal, call).await?;
        if recorded.delivery().as_handle {
            return Ok(json!({ "completion": { "values": [] } }));
        }
        let (Call { tool, args }, connection, _slot) = recorded.into_parts();
        let mut others: Map<_, _> =
            args.get("arguments").and_then(Value::as_object).cloned().unwrap_or_default();
        let params = json!({
            "ref": { "type": kind, key: args.get(key) },
            "argument": { "value": others.remove(&argument.name), "name": argument.name },
            "context": { "arguments": others },
        });
        let mut answer = connection.ok_or_else(hosted)?.ask("completion/complete", params).await;
        match &mut answer {
            Ok(value) => {
                self.state.redactor.value(value);
                self.labeller(&tool).screen(value);
            }
            Err(failure) => failure.redact(&self.state.redactor),
        }
        answer
    }

    pub async fn watch(&self, principal: &Arc<Principal>, uri: &str) -> Result<Watch, Refusal> {
        let call = self.route(principal, Listing::Resources, uri).await;
        let (call, connection, _slot) = self.admit_feature(principal, call).await?.into_parts();
        let (connection, uri) =
            connection.zip(call.args.get("uri").and_then(Value::as_str)).ok_or_else(hosted)?;
        let refused = |_| Refusal::new(Code::UpstreamFailed, "the server refused the subscription");
        let subscription = connection.subscribe(uri).await.map_err(refused)?;
        Ok(Watch { server: connection.server.clone(), uri: uri.into(), subscription })
    }

    async fn admit_feature(
        &self,
        principal: &Arc<Principal>,
        call: Call,
    ) -> Result<Recorded, Refusal> {
        self.admit(principal, &call, &Options::default()).await.outcome.map_err(|stop| stop.refusal)
    }
}

fn hosted() -> Refusal {
    Refusal::new(Code::UnknownTool, "a host has no prompts or resources")
}
