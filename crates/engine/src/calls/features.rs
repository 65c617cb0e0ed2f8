//! Completing and watching. Each takes the right to its prompt or resource, and sends the server
//! only what was checked and recorded.

use std::sync::Arc;

use leastwise_core::authority::agent::Agent;
use leastwise_core::json;
use leastwise_core::policy::rule::server_of;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::RecordedPermit;
use serde_json::{Value, json};

use super::AdmittedCall;
use super::Calls;
use super::admission::Options;
use super::catalog::Listing;
use super::exchange::Client;
use super::results::Delivered;
use crate::agents::Principal;
use crate::upstream::{Completion, Failure, Subscription};

/// A resource whose updates keep coming until this is dropped.
pub struct Watch {
    pub server: String,
    /// As it was checked, and so as the server knows it.
    pub uri: String,
    pub subscription: Subscription,
    pub resource: PermittedResource,
    /// The agent, as it was just before.
    basis: Arc<Agent>,
}

/// The right to subscribe again, after the server has restarted.
#[derive(Clone)]
pub struct PermittedResource(Arc<RecordedPermit>);

impl Calls {
    /// Completes an argument of a prompt or template that the agent could use.
    pub async fn complete(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
        params: &Value,
    ) -> Result<Delivered, Failure> {
        let text = |pointer| {
            let found = params.pointer(pointer).and_then(Value::as_str).map(String::from);
            found.ok_or_else(|| Refusal::malformed(format!("{pointer} must be a string")))
        };
        let (listing, kind, key, shown) = match text("/ref/type")?.as_str() {
            "ref/prompt" => (Listing::Prompts, "ref/prompt", "name", text("/ref/name")?),
            "ref/resource" => (Listing::Templates, "ref/resource", "uri", text("/ref/uri")?),
            _ => {
                return Err(
                    Refusal::malformed("completion works only for a prompt or a resource").into()
                );
            }
        };
        let argument = text("/argument/name")?;
        let mut given = json::without_nulls(params.pointer("/context/arguments").cloned().into());
        given.insert(argument.clone(), text("/argument/value")?.into());
        let given = json::reparse(given.into()).map_err(Refusal::malformed)?;
        let mut call = self.catalog.route(principal, listing, &shown).await;
        if let Some(args) = call.args.as_object_mut() {
            args.insert("arguments".into(), given);
        }
        let outcome = self.admit(principal, &call, &Options::default()).await.outcome;
        let AdmittedCall { permit, connection, guard } = outcome.map_err(|stop| stop.refusal)?;
        if permit.delivery().as_handle {
            return Ok(Delivered::Result(json!({ "completion": { "values": [] } }).into()));
        }
        let connection = connection.ok_or_else(hosted)?;
        let mut exchange = self.exchange(principal, permit, connection, guard, Client::default());
        exchange.completion = Some(Completion { kind, key, shown, argument });
        exchange.unattended().await
    }

    pub async fn watch(&self, principal: &Arc<Principal>, uri: &str) -> Result<Watch, Refusal> {
        let call = self.catalog.route(principal, Listing::Resources, uri).await;
        self.agents.refresh(principal).await?;
        let basis = principal.agent();
        let outcome = self.admit(principal, &call, &Options::default()).await.outcome;
        let AdmittedCall { permit, connection, guard: _guard } =
            outcome.map_err(|stop| stop.refusal)?;
        let uri = permit.call().args.get("uri").and_then(Value::as_str).map(String::from);
        let (connection, uri) = connection.zip(uri).ok_or_else(hosted)?;
        let refused = |_| Refusal::new(Code::UpstreamFailed, "the server refused the subscription");
        let subscription = connection.watch(&permit).await.map_err(refused)?;
        let (server, resource) = (connection.server.clone(), PermittedResource(permit.into()));
        Ok(Watch { server, uri, subscription, resource, basis })
    }

    pub async fn watch_again(
        &self,
        principal: &Arc<Principal>,
        PermittedResource(permit): &PermittedResource,
    ) -> Option<Subscription> {
        let connection = self.upstreams.connection(server_of(&permit.call().tool), principal);
        connection.await.ok()?.watch(permit).await.ok()
    }

    /// A layer that came later, or a reload, may have taken the right away.
    pub fn may_watch(&self, principal: &Principal, watch: &Watch) -> bool {
        let agent = principal.agent();
        Arc::ptr_eq(&agent, &watch.basis)
            || self.agents.examine(&agent, watch.resource.0.call().clone()).refusal().is_none()
    }
}

fn hosted() -> Refusal {
    Refusal::new(
        Code::UnknownTool,
        "this server's tools run in the host's own code, so it has no prompts or resources",
    )
}
