//! The only ways in which an agent's words reach a server. Each takes the recorded permit, and
//! sends only what that holds.

use leastwise_core::calls::Call;
use leastwise_core::json;
use leastwise_core::refusal::Refusal;
use leastwise_store::RecordedPermit;
use serde_json::{Map, Value, json};

use super::{Connection, Failure, Flight, Subscription};

/// Which argument of a permitted prompt or template is to be completed.
pub struct Completion {
    /// `ref/prompt` or `ref/resource`, and the argument of the call that names it.
    pub kind: &'static str,
    pub key: &'static str,
    /// The prompt or template as the client wrote it.
    pub shown: String,
    pub argument: String,
}

impl Connection {
    /// `rounds` is the input that the server has asked for so far, which was decided on its own.
    pub(crate) async fn forward(
        &self,
        permit: &RecordedPermit,
        completion: Option<&Completion>,
        rounds: &Map<String, Value>,
        meta: Map<String, Value>,
    ) -> Result<Flight, Refusal> {
        let (method, mut params) = match completion {
            Some(completion) => completion.request(&permit.call().args),
            None => request_of(permit.call().clone()),
        };
        params.extend(rounds.clone());
        self.send(method, params.into(), meta, permit.delivery().as_handle).await
    }

    /// Subscribes to the resource that the permit is for.
    pub(crate) async fn watch(&self, permit: &RecordedPermit) -> Result<Subscription, Failure> {
        let uri = permit.call().args.get("uri").and_then(Value::as_str);
        self.subscribe(uri.unwrap_or_default()).await
    }
}

impl Completion {
    fn request(&self, args: &Value) -> (&'static str, Map<String, Value>) {
        let Self { kind, key, shown, argument } = self;
        let item = args.get(key).and_then(Value::as_str).unwrap_or_default();
        // A template's braces are escaped once it is read as a URL.
        let is_template = item.replace("%7B", "{").replace("%7D", "}") == *shown;
        let mut others = json::without_nulls(args.get("arguments").cloned().unwrap_or_default());
        let params = json!({
            "ref": { "type": kind, *key: if is_template { shown } else { item } },
            "argument": { "value": others.remove(argument), "name": argument },
            "context": { "arguments": others },
        });
        ("completion/complete", json::without_nulls(params))
    }
}

fn request_of(Call { tool, args }: Call) -> (&'static str, Map<String, Value>) {
    match (tool.split_once('.'), args) {
        (Some((_, name)), args) => (
            "tools/call",
            Map::from_iter([("name".into(), name.into()), ("arguments".into(), args)]),
        ),
        (None, Value::Object(args)) if tool.ends_with(":prompts") => ("prompts/get", args),
        (None, mut args) => {
            let uri = args.get_mut("uri").map(|uri| ("uri".into(), uri.take()));
            ("resources/read", Map::from_iter(uri))
        }
    }
}
