//! The MCP door: several upstreams as one server, as one agent may see them.

mod calls;
mod direct;
pub mod http;
mod notifications;
mod own_tools;
mod prompt;
mod sessions;
pub mod stdio;

use std::sync::Arc;

use axum::http::request::Parts;
use leastwise_core::calls::Call;
use leastwise_core::refusal::Refusal;
use leastwise_core::trust::{handle, label};
use leastwise_engine::agents::Principal;
use leastwise_engine::calls::Listing;
use leastwise_engine::conversation::Ticket;
use leastwise_engine::upstream::Failure;
use leastwise_engine::{Engine, traceparent};
use rmcp::model::*;
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use calls::{Parked, Reply, Requester, Retry};
use notifications::Session;

type ServerContext = RequestContext<RoleServer>;

/// Serves one client connection of one agent. Who the agent is was settled before this exists,
/// or by a coding client's hook, so nothing that a model says can change it.
struct Gateway {
    engine: Arc<Engine>,
    principal: Arc<Principal>,
    parked: Parked,
    session: Session,
    /// Fires when the client will send no more.
    leaving: CancellationToken,
    /// The coding client whose hooks say which of its agents makes each call of a tool.
    client: Option<&'static str>,
}

impl Gateway {
    fn new(engine: Arc<Engine>, principal: Arc<Principal>, parked: Parked) -> Self {
        Self {
            engine,
            principal,
            parked,
            session: Session::default(),
            leaving: CancellationToken::new(),
            client: None,
        }
    }

    /// This gateway, as the agent that the client's hook saw make a call.
    async fn as_caller(
        &self,
        client: &'static str,
        request: &CallToolRequestParams,
        meta: &RequestMetaObject,
    ) -> Result<Self, Refusal> {
        let args = request.arguments.clone().unwrap_or_default().into();
        let mut tickets = Vec::from_iter(meta.values().filter_map(Value::as_str).map(Ticket::Id));
        tickets.push(Ticket::Call(&request.name, &args));
        let caller = self.engine.ticket_holder(client, &tickets).await?;
        Ok(Self {
            client: Some(client),
            ..Self::new(self.engine.clone(), caller, self.parked.clone())
        })
    }

    async fn check_alive(&self) -> Result<(), ErrorData> {
        self.engine
            .agents
            .check_alive(&self.principal)
            .await
            .map_err(|refusal| error(refusal.into(), None))
    }

    /// `trace` is the `traceparent` header, which the request's own overrides.
    async fn traced_call(
        &self,
        request: CallToolRequestParams,
        requester: &Requester<'_>,
        trace: Option<&str>,
    ) -> Result<CallToolResponse, ErrorData> {
        let given = requester.meta.get(traceparent::KEY).and_then(Value::as_str).or(trace);
        // Boxed, or each future around this large one would copy it.
        traceparent::within(given, Box::pin(self.answer_call(request, requester))).await
    }

    async fn answer_call(
        &self,
        request: CallToolRequestParams,
        requester: &Requester<'_>,
    ) -> Result<CallToolResponse, ErrorData> {
        let args = request.arguments.unwrap_or_default().into();
        if request.name.starts_with(own_tools::PREFIX) {
            return Ok(match requester
                .cancelled
                .run_until_cancelled(self.call_own_tool(&request.name, args))
                .await
                .unwrap_or_else(|| Ok(String::new()))
            {
                Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
                Err(refusal) => {
                    CallToolResult::error(vec![ContentBlock::text(told(&refusal, None))])
                }
            }
            .into());
        }
        let tool = self.engine.catalog.tool_named(&self.principal, &request.name).await;
        let may_label = self.engine.catalog.may_label(&self.principal, &tool);
        let call = Call { tool, args };
        match self
            .relay(
                call,
                Retry { state: request.request_state, input: request.input_responses },
                requester,
            )
            .await
        {
            Ok(Reply::Complete(mut result)) => {
                if may_label {
                    label::enclose_structured(&mut result, rand::random());
                }
                let dress = |text, failed| {
                    let content = json!([{ "type": "text", "text": text }]);
                    json!({ "content": content, "isError": failed })
                };
                typed::<CallToolResult>(or_handle(result, dress)).map(Into::into)
            }
            Ok(Reply::InputRequired(result)) => {
                typed::<InputRequiredResult>(result).map(Into::into)
            }
            // A model reads a tool's result, where a protocol error might end its turn.
            Err((Failure::Refused(refusal), id)) => {
                Ok(CallToolResult::error(vec![ContentBlock::text(told(&refusal, id))]).into())
            }
            Err((Failure::Answered(error), _)) => Err(error),
        }
    }

    async fn list<T: DeserializeOwned>(
        &self,
        listing: Listing,
        page: Option<PaginatedRequestParams>,
    ) -> Result<T, ErrorData> {
        check_first(page)?;
        self.check_alive().await?;
        let items = self.engine.catalog.list(&self.principal, listing).await;
        let items = items.map_err(|refusal| error(refusal.into(), None))?;
        typed(private(json!({ listing.wire().1: items })))
    }
}

impl ServerHandler for Gateway {
    fn get_info(&self) -> ServerConfig {
        let capabilities = json!({
            "tools": { "listChanged": true },
            "prompts": { "listChanged": true },
            "resources": { "listChanged": true, "subscribe": true },
            "completions": {},
            "logging": {},
        });
        ServerConfig::new(serde_json::from_value(capabilities).unwrap_or_default())
            .with_server_info(Implementation::new("leastwise", env!("CARGO_PKG_VERSION")))
            .with_instructions(label::PROMPT)
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: ServerContext,
    ) -> Result<ListToolsResult, ErrorData> {
        check_first(page)?;
        self.check_alive().await?;
        let tools = [self.engine.catalog.tools(&self.principal).await, self.own_tools()].concat();
        typed(private(json!({ "tools": tools })))
    }

    /// `rmcp` compares `Mcp-Param-*` headers with the arguments by this.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        let (tool, definition) = self.engine.upstreams.owner(name)?;
        Tool::deserialize(&*definition.filter(|_| self.principal.agent().may_try(&tool))?).ok()
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: ServerContext,
    ) -> Result<CallToolResponse, ErrorData> {
        let header =
            || context.extensions.get::<Parts>()?.headers.get(traceparent::KEY)?.to_str().ok();
        let requester = Requester::from(&context);
        let Some(client) = self.client else {
            return self.traced_call(request, &requester, header()).await;
        };
        match self.as_caller(client, &request, &context.meta).await {
            Ok(gateway) => gateway.traced_call(request, &requester, header()).await,
            Err(refusal) => {
                Ok(CallToolResult::error(vec![ContentBlock::text(refusal.told())]).into())
            }
        }
    }

    async fn list_resources(
        &self,
        page: Option<PaginatedRequestParams>,
        _: ServerContext,
    ) -> Result<ListResourcesResult, ErrorData> {
        self.list(Listing::Resources, page).await
    }

    async fn list_resource_templates(
        &self,
        page: Option<PaginatedRequestParams>,
        _: ServerContext,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        self.list(Listing::Templates, page).await
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: ServerContext,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let call =
            self.engine.catalog.route(&self.principal, Listing::Resources, &request.uri).await;
        let reply = self
            .relay(
                call,
                Retry { state: request.request_state, input: request.input_responses },
                &Requester::from(&context),
            )
            .await;
        match reply.map_err(|(failure, id)| error(failure, id))? {
            Reply::Complete(result) => typed::<ReadResourceResult>(private(or_handle(
                result,
                |text, _| json!({ "contents": [{ "uri": request.uri, "text": text }] }),
            )))
            .map(Into::into),
            Reply::InputRequired(result) => typed::<InputRequiredResult>(result).map(Into::into),
        }
    }

    async fn list_prompts(
        &self,
        page: Option<PaginatedRequestParams>,
        _: ServerContext,
    ) -> Result<ListPromptsResult, ErrorData> {
        self.list(Listing::Prompts, page).await
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        context: ServerContext,
    ) -> Result<GetPromptResponse, ErrorData> {
        let mut call =
            self.engine.catalog.route(&self.principal, Listing::Prompts, &request.name).await;
        if let (Some(args), Some(arguments)) = (call.args.as_object_mut(), request.arguments) {
            args.insert("arguments".into(), arguments.into());
        }
        let reply = self
            .relay(
                call,
                Retry { state: request.request_state, input: request.input_responses },
                &Requester::from(&context),
            )
            .await;
        match reply.map_err(|(failure, id)| error(failure, id))? {
            Reply::Complete(result) => {
                let dress = |text, _| {
                    let content = json!({ "type": "text", "text": text });
                    json!({ "messages": [{ "role": "user", "content": content }] })
                };
                typed::<GetPromptResult>(or_handle(result, dress)).map(Into::into)
            }
            Reply::InputRequired(result) => typed::<InputRequiredResult>(result).map(Into::into),
        }
    }

    async fn complete(
        &self,
        request: CompleteRequestParams,
        _: ServerContext,
    ) -> Result<CompleteResult, ErrorData> {
        typed(
            self.engine
                .calls
                .complete(&self.principal, request)
                .await
                .map_err(|failure| error(failure, None))?,
        )
    }

    #[expect(deprecated, reason = "clients of the older era still set a level")]
    async fn set_level(
        &self,
        request: SetLevelRequestParams,
        _: ServerContext,
    ) -> Result<(), ErrorData> {
        self.session.set_log_level(json!(request.level));
        Ok(())
    }

    async fn subscribe(
        &self,
        request: SubscribeRequestParams,
        _: ServerContext,
    ) -> Result<(), ErrorData> {
        self.watch(&request.uri).await.map_err(|failure| error(failure, None))
    }

    async fn unsubscribe(
        &self,
        request: UnsubscribeRequestParams,
        _: ServerContext,
    ) -> Result<(), ErrorData> {
        self.session.forget(&request.uri);
        Ok(())
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        self.feed_subscription(context).await
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        self.feed_session(context.peer);
    }
}

/// Every list comes whole, so no cursor is one of ours.
fn check_first(page: Option<PaginatedRequestParams>) -> Result<(), ErrorData> {
    match page.and_then(|page| page.cursor).filter(|cursor| !cursor.is_empty()) {
        Some(_) => Err(ErrorData::invalid_params("this cursor is unknown", None)),
        None => Ok(()),
    }
}

/// A result as it is, or if it is a handle, dressed as the kind of result that was asked for.
fn or_handle(result: Value, dress: impl FnOnce(String, bool) -> Value) -> Value {
    match result.get("$handle").and_then(Value::as_str) {
        Some(id) => dress(handle::reference(id).to_string(), result.get("isError").is_some()),
        None => result,
    }
}

/// What one agent sees must not be cached for another, or for later.
fn private(mut result: Value) -> Value {
    if let Some(fields) = result.as_object_mut() {
        fields.extend([("cacheScope".into(), "private".into()), ("ttlMs".into(), 0.into())]);
    }
    result
}

/// An upstream's result as the protocol's type, which is also the check that it is one.
fn typed<T: DeserializeOwned>(mut result: Value) -> Result<T, ErrorData> {
    if let Some(Value::Object(meta)) = result.get_mut("_meta") {
        meta.retain(|key, _| !key.starts_with("io.modelcontextprotocol/"));
    }
    serde_json::from_value(result)
        .map_err(|_| ErrorData::internal_error("the server's result is not valid MCP", None))
}

fn told(refusal: &Refusal, call: Option<String>) -> String {
    Refusal { record: call.or(refusal.record.clone()), ..refusal.clone() }.told()
}

fn error(failure: Failure, call: Option<String>) -> ErrorData {
    match failure {
        Failure::Answered(error) => error,
        Failure::Refused(refusal) => {
            ErrorData::invalid_params(told(&refusal, call), Some(json!({ "code": refusal.code })))
        }
    }
}
