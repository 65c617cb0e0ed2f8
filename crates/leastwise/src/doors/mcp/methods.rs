//! What the gateway does for each of MCP's methods.

use leastwise_core::calls::Call;
use leastwise_core::refusal::Refusal;
use leastwise_core::trust::label;
use leastwise_engine::base::mcp::{self, RpcError};
use leastwise_engine::calls::{Delivered, Listing};
use leastwise_engine::conversation::Ticket;
use leastwise_engine::upstream::Failure;
use serde_json::{Value, json};

use super::message::{self, Request};
use super::reply::Reply;
use super::{Gateway, Requester, error, own_tools, told};

impl Gateway {
    pub(super) async fn initialize(&self, request: &Request) -> Result<Reply, RpcError> {
        let wanted = request.text("protocolVersion")?;
        let version = mcp::OLDER_VERSIONS.into_iter().find(|known| *known == wanted);
        Ok(Reply::own(json!({
            "protocolVersion": version.unwrap_or(mcp::LAST_OLDER_VERSION),
            "capabilities": capabilities(),
            "serverInfo": mcp::identity(),
            "instructions": self.instructions().await,
        })))
    }

    pub(super) async fn discover(&self) -> Reply {
        let result = json!({
            "supportedVersions": message::versions(),
            "capabilities": capabilities(),
            "instructions": self.instructions().await,
            "_meta": { mcp::SERVER_KEY: mcp::identity() },
        });
        Reply::own(result).private()
    }

    async fn instructions(&self) -> String {
        let mut all = String::from(label::PROMPT);
        for (name, server, text) in self.engine.catalog.instructions(&self.principal).await {
            let prefix = match server.prefix.as_str() {
                "" => String::new(),
                prefix => format!(", whose tools' names here start with `{prefix}`"),
            };
            all += &format!("\n\n## From the server `{name}`{prefix}\n\n{text}");
        }
        all
    }

    pub(super) async fn list_tools(
        &self,
        request: &Request,
        is_modern: bool,
    ) -> Result<Reply, RpcError> {
        check_first_page(request)?;
        self.check_alive().await?;
        let mut tools =
            [self.engine.catalog.tools(&self.principal).await, self.own_tools()].concat();
        // An older client rejects the whole list for a schema of anything but an object.
        for tool in tools.iter_mut().filter(|_| !is_modern).filter_map(Value::as_object_mut) {
            tool.retain(|key, it| {
                key != "outputSchema" || it.get("type").is_some_and(|it| it == "object")
            });
        }
        Ok(Reply::own(json!({ "tools": tools })).private())
    }

    pub(super) async fn list(
        &self,
        listing: Listing,
        request: &Request,
    ) -> Result<Reply, RpcError> {
        check_first_page(request)?;
        self.check_alive().await?;
        let items = self.engine.catalog.list(&self.principal, listing).await;
        let items = items.map_err(|refusal| error(refusal.into(), None))?;
        Ok(Reply::own(json!({ listing.wire().1: items })).private())
    }

    pub(super) async fn call_tool(
        &self,
        request: &mut Request,
        requester: &Requester,
    ) -> Result<Reply, RpcError> {
        let name = request.text("name")?.to_owned();
        let args = request.take_object("arguments")?.unwrap_or_default().into();
        let caller = match self.as_caller(request, &name, &args).await {
            Ok(caller) => caller,
            Err(refusal) => return Ok(Reply::own(text_result(refusal.told(), true))),
        };
        let gateway = caller.as_ref().unwrap_or(self);
        let outcome = match name.starts_with(own_tools::PREFIX) {
            true => match Box::pin(gateway.call_own_tool(&name, args)).await {
                Ok(text) => Ok(Reply::own(text_result(text, false))),
                Err(refusal) => Err((refusal.into(), None)),
            },
            false => {
                let tool = self.engine.catalog.tool_named(&gateway.principal, &name).await;
                gateway.relay(Call { tool, args }, request, requester, text_result).await
            }
        };
        match outcome {
            Ok(reply) => Ok(reply),
            // A model reads a tool's result, where a protocol error might end its turn.
            Err((Failure::Refused(refusal), id)) => {
                Ok(Reply::own(text_result(told(&refusal, id), true)))
            }
            Err((Failure::Answered(error), _)) => Err(error),
        }
    }

    /// In a coding client: this gateway, as the agent that the client's hook saw make a call.
    async fn as_caller(
        &self,
        request: &Request,
        name: &str,
        args: &Value,
    ) -> Result<Option<Self>, Refusal> {
        let Some(client) = self.client else { return Ok(None) };
        let mut tickets =
            Vec::from_iter(request.meta.values().filter_map(Value::as_str).map(Ticket::Id));
        tickets.push(Ticket::Call(name, args));
        let principal = self.engine.ticket_holder(client, &tickets).await?;
        Ok(Some(Self { principal, ..self.clone() }))
    }

    pub(super) async fn read_resource(
        &self,
        request: &mut Request,
        requester: &Requester,
    ) -> Result<Reply, RpcError> {
        let uri = request.text("uri")?.to_owned();
        let call = self.engine.catalog.route(&self.principal, Listing::Resources, &uri).await;
        let dress = |text, _| json!({ "contents": [{ "uri": uri, "text": text }] });
        let reply = self.relay(call, request, requester, dress).await;
        reply.map(Reply::private).map_err(|(failure, id)| error(failure, id))
    }

    pub(super) async fn get_prompt(
        &self,
        request: &mut Request,
        requester: &Requester,
    ) -> Result<Reply, RpcError> {
        let name = request.text("name")?;
        let mut call = self.engine.catalog.route(&self.principal, Listing::Prompts, name).await;
        if let Some((args, given)) =
            call.args.as_object_mut().zip(request.take_object("arguments")?)
        {
            args.insert("arguments".into(), given.into());
        }
        let dress = |text, _| json!({ "messages": [{ "role": "user", "content": { "type": "text", "text": text } }] });
        self.relay(call, request, requester, dress)
            .await
            .map_err(|(failure, id)| error(failure, id))
    }

    pub(super) async fn complete(&self, request: &mut Request) -> Result<Reply, RpcError> {
        let params = std::mem::take(&mut request.params).into();
        match self.engine.calls.complete(&self.principal, &params).await {
            Ok(Delivered::Result(result)) => Ok(Reply::relayed(result, true)),
            Ok(Delivered::Handle { .. }) => {
                Ok(Reply::own(json!({ "completion": { "values": [] } })))
            }
            Err(failure) => Err(error(failure, None)),
        }
    }
}

fn capabilities() -> Value {
    json!({
        "tools": { "listChanged": true },
        "prompts": { "listChanged": true },
        "resources": { "listChanged": true, "subscribe": true },
        "completions": {},
        "logging": {},
    })
}

fn text_result(text: String, failed: bool) -> Value {
    json!({ "content": [{ "type": "text", "text": text }], "isError": failed })
}

/// Every list comes whole, so no cursor is one of ours.
fn check_first_page(request: &Request) -> Result<(), RpcError> {
    match request.params.get("cursor").filter(|cursor| !cursor.is_null() && *cursor != "") {
        Some(_) => Err(RpcError::invalid_params("this cursor is unknown")),
        None => Ok(()),
    }
}
