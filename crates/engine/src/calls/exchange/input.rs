//! Input that a server wants of the client during a call, and what of the client's may reach it.

use std::sync::Arc;

use leastwise_core::calls::Call;
use leastwise_core::raw::Json;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::traceparent;
use serde_json::{Map, Value, json};

use super::{Exchange, ONLY_REQUEST};
use crate::base::mcp;
use crate::calls::admission::Options;
use crate::upstream::Connection;

const MAX_ROUNDS: u8 = 16;
const MAX_UNASKED: usize = 16;

/// What the agent's MCP client offered with its request.
#[derive(Clone, Default)]
pub struct Client {
    pub capabilities: Arc<Value>,
    pub log_level: Option<Value>,
    /// Input that it sent unasked, as a newer client may.
    pub input: Option<Map<String, Value>>,
    /// A tool's arguments, as it wrote them.
    pub spelling: Option<Arc<Json>>,
    /// It was told that structured content may have a label's tags.
    pub encloses: bool,
}

impl Client {
    /// Whether it said that it takes such a request, by its mode or its use of tools.
    pub fn takes(&self, feature: &str, params: &Value) -> bool {
        let Some(offer) = self.capabilities.get(feature) else { return false };
        let has = |part: &str| offer.get(part).is_some();
        match (feature, params.get("mode").and_then(Value::as_str)) {
            ("sampling", _) => {
                has("tools") || params.get("tools").or(params.get("toolChoice")).is_none()
            }
            (_, None | Some("form")) => has("form") || !has("url"),
            (_, Some(mode)) => has(mode),
        }
    }
}

impl Exchange {
    /// Resolves if the answer to the last [`Step::Input`] is no longer wanted: the agent has ended,
    /// or an older server has taken the request back or gone.
    pub async fn withdrawn(&mut self) {
        let gone = &self.principal.gone;
        match &mut self.waiting {
            Some(reply) => _ = gone.run_until_cancelled(reply.closed()).await,
            None => gone.cancelled().await,
        }
    }

    /// Gives the client's answers to the last [`Step::Input`], or `None` if it gave none.
    pub fn answer(&mut self, answers: Option<Map<String, Value>>) {
        let mut answers = answers.unwrap_or_default();
        if let Some(waiting) = self.waiting.take() {
            return drop(waiting.send(answers.remove(ONLY_REQUEST)));
        }
        for name in std::mem::take(&mut self.asked) {
            if let Some(answer) = answers.remove(&name) {
                self.respond(name, answer);
            }
        }
    }

    fn respond(&mut self, name: String, answer: Value) {
        if let Value::Object(earlier) =
            self.rounds_so_far.entry("inputResponses").or_insert(json!({}))
        {
            earlier.insert(name, answer);
        }
    }

    /// Input that came with the call is decided as the request for it would have been.
    pub(super) async fn take_unasked(&mut self, connection: &Connection) {
        let given = self.client.input.take().filter(|_| connection.is_modern());
        for (name, answer) in given.into_iter().flatten().take(MAX_UNASKED) {
            let details = json!({ "name": name, "answer": answer });
            if let Some(feature) = answered_feature(&answer).filter(|it| self.may(it))
                && self.admit_input(connection, feature, details).await.is_ok()
            {
                self.respond(name, answer);
            }
        }
    }

    /// Readies the next sending of the call, and returns what the client must be asked first.
    pub(super) async fn next_round(
        &mut self,
        connection: &Connection,
        answer: Value,
    ) -> Result<Map<String, Value>, Refusal> {
        self.rounds += 1;
        if self.rounds > MAX_ROUNDS {
            return Err(Refusal::new(
                Code::UpstreamFailed,
                format!("the server asked for input more than {MAX_ROUNDS} times"),
            ));
        }
        self.rounds_so_far.remove("requestState");
        self.rounds_so_far
            .extend(answer.get("requestState").map(|state| ("requestState".into(), state.clone())));
        let (mut for_client, mut answered) = (Map::new(), Map::new());
        for (name, request) in
            answer.get("inputRequests").and_then(Value::as_object).into_iter().flatten()
        {
            if request.get("method") == Some(&json!("roots/list")) {
                let roots = connection.roots().cloned().unwrap_or_else(|| json!({ "roots": [] }));
                answered.insert(name.clone(), roots);
                // A client that has roots expects to see the question. Its answer is not used.
                if self.client.capabilities.get("roots").is_some()
                    && !self.awaited.delivery.as_handle
                {
                    for_client.insert(name.clone(), json!({ "method": "roots/list" }));
                }
            } else {
                self.admit_request(connection, request).await?;
                self.asked.push(name.clone());
                // Any other member would reach the client undecided, unredacted and unlabelled.
                let decided =
                    json!({ "method": request.get("method"), "params": request.get("params") });
                for_client
                    .insert(name.clone(), leastwise_core::json::without_nulls(decided).into());
            }
        }
        self.rounds_so_far.insert("inputResponses".into(), answered.into());
        Ok(for_client)
    }

    /// A request for the client is a call like any other: decided and recorded.
    pub(super) async fn admit_request(
        &mut self,
        connection: &Connection,
        request: &Value,
    ) -> Result<(), Refusal> {
        let feature = match request.get("method").and_then(Value::as_str) {
            Some("sampling/createMessage") => "sampling",
            Some("elicitation/create") => "elicitation",
            _ => {
                return Err(Refusal::new(
                    Code::UpstreamFailed,
                    "the server asked for an unknown kind of input",
                ));
            }
        };
        let params = request.get("params").unwrap_or(&Value::Null);
        self.admit_input(connection, feature, json!({ "request": params })).await?;
        let lacking = || {
            Refusal::new(
                Code::UpstreamFailed,
                format!("the server asked for {feature}, which the client doesn't offer"),
            )
        };
        self.client.takes(feature, params).then_some(()).ok_or_else(lacking)
    }

    async fn admit_input(
        &mut self,
        connection: &Connection,
        feature: &str,
        details: Value,
    ) -> Result<(), Refusal> {
        let hidden = || {
            Refusal::new(
                Code::UpstreamFailed,
                "the server asked for input, but this agent may get the server's text only as a \
                 handle (an id in place of the text)",
            )
        };
        if self.awaited.delivery.as_handle {
            return Err(hidden());
        }
        let mut args = leastwise_core::json::without_nulls(details);
        args.insert("during".into(), self.awaited.id.as_str().into());
        let call = Call { tool: format!("{}:{feature}", connection.server), args: args.into() };
        let options = Options { for_server: true, ..Options::default() };
        let outcome = self.calls.admit(&self.principal, &call, &options).await.outcome;
        let recorded = outcome
            .map_err(|stop| stop.refusal.with_hint(format!("its server asked for {feature}")))?;
        self.labels |= recorded.permit.delivery().marks.tainted;
        (!recorded.permit.delivery().as_handle).then_some(()).ok_or_else(hidden)
    }

    fn may(&self, feature: &str) -> bool {
        self.principal.agent().grant().names(&format!("{}:{feature}", self.connection.server))
    }

    /// The caller's trace goes on. A newer server is also told what it may ask for.
    pub(super) fn meta(&self, connection: &Connection) -> Map<String, Value> {
        let mut meta =
            Map::from_iter(traceparent::current().map(|it| (traceparent::KEY.into(), it.into())));
        if connection.is_modern() {
            let granted = ["sampling", "elicitation"].into_iter().filter_map(|feature| {
                self.client
                    .capabilities
                    .get(feature)
                    .filter(|_| self.may(feature))
                    .map(|offer| (feature.to_owned(), offer.clone()))
            });
            let capabilities: Map<_, _> =
                granted.chain(connection.roots().map(|_| ("roots".into(), json!({})))).collect();
            meta.insert(mcp::CAPABILITIES_KEY.into(), capabilities.into());
            meta.extend(
                self.client.log_level.clone().map(|level| (mcp::LOG_LEVEL_KEY.into(), level)),
            );
        }
        meta
    }
}

/// Which kind of request an answer fits. One that could pass for another kind fits none.
fn answered_feature(answer: &Value) -> Option<&'static str> {
    let fits = |needed: &str, others: &[&str]| {
        answer.as_object().is_some_and(|fields| {
            let is_known = |key: &String| key == needed || others.contains(&key.as_str());
            fields.contains_key(needed) && fields.keys().all(is_known)
        })
    };
    match fits("action", &["content", "_meta"]) {
        true => Some("elicitation"),
        false => fits("role", &["content", "model", "stopReason", "_meta"]).then_some("sampling"),
    }
}
