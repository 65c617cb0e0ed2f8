//! Completing and watching. Each takes the right to its prompt or resource, and sends the server
//! only what was checked and recorded.

use std::sync::Arc;

use leastwise_core::agent::Agent;
use leastwise_core::call::Call;
use leastwise_core::json;
use leastwise_core::refusal::{Code, Refusal};
use rmcp::model::{CompleteRequestParams, Reference};
use serde_json::{Value, json};

use super::{Admission, Client, Engine, Exchange, Listing, Options, Principal};
use crate::store;
use crate::upstream::{Failure, Subscription};

/// A resource whose updates keep coming until this is dropped.
pub struct Watch {
    pub server: String,
    /// As it was checked, and so as the server knows it.
    pub uri: String,
    pub subscription: Subscription,
    call: Call,
    /// The agent, as it was just before.
    basis: Arc<Agent>,
}

impl Engine {
    /// Completes an argument of a prompt or template that the agent could use.
    pub async fn complete(
        self: &Arc<Self>,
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
        let given = json::reparse(Value::from_iter(given)).map_err(Refusal::malformed)?;
        let mut call = self.route(principal, listing, &shown).await;
        if let Some(args) = call.args.as_object_mut() {
            args.insert("arguments".into(), given);
        }
        let Admission { id, outcome } = self.admit(principal, &call, &Options::default()).await;
        let recorded = outcome.map_err(|stop| stop.refusal)?;
        if recorded.delivery().as_handle {
            return Ok(json!({ "completion": { "values": [] } }));
        }
        let word = |Call { args, .. }| {
            let item = args.get(key).and_then(Value::as_str).unwrap_or_default();
            // A template's braces are escaped once it is read as a URL.
            let is_template = item.replace("%7B", "{").replace("%7D", "}") == shown;
            let mut others = store::members(args.get("arguments").cloned().unwrap_or_default());
            let params = json!({
                "ref": { "type": kind, key: if is_template { &shown } else { item } },
                "argument": { "value": others.remove(&argument.name), "name": argument.name },
                "context": { "arguments": others },
            });
            ("completion/complete", store::members(params))
        };
        Exchange::worded(self, principal, &id, recorded, Client::default(), word).unattended().await
    }

    pub async fn watch(&self, principal: &Arc<Principal>, uri: &str) -> Result<Watch, Refusal> {
        let call = self.route(principal, Listing::Resources, uri).await;
        self.refresh(principal).await?;
        let basis = principal.agent();
        let outcome = self.admit(principal, &call, &Options::default()).await.outcome;
        let (call, connection, _slot) = outcome.map_err(|stop| stop.refusal)?.into_parts();
        let (connection, uri) =
            connection.zip(call.args.get("uri").and_then(Value::as_str)).ok_or_else(hosted)?;
        let refused = |_| Refusal::new(Code::UpstreamFailed, "the server refused the subscription");
        let subscription = connection.subscribe(uri).await.map_err(refused)?;
        Ok(Watch { server: connection.server.clone(), uri: uri.into(), subscription, call, basis })
    }

    /// A layer that came later, or a reload, may have taken the right away.
    pub fn may_watch(&self, principal: &Principal, watch: &Watch) -> bool {
        let agent = principal.agent();
        Arc::ptr_eq(&agent, &watch.basis)
            || self.examine(&agent, watch.call.clone()).refusal().is_none()
    }
}

fn hosted() -> Refusal {
    Refusal::new(Code::UnknownTool, "a host has no prompts or resources")
}
