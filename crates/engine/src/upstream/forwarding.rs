//! The only ways in which an agent's words reach a server. Each takes the recorded permit, and
//! sends only what that holds.

use leastwise_core::calls::Call;
use leastwise_core::json;
use leastwise_core::raw::Raw;
use leastwise_core::refusal::Refusal;
use leastwise_store::RecordedPermit;
use serde_json::{Map, Value, json};

use super::flight::Purpose;
use super::peer::{Arguments, Request};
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
    /// `spelling` is how the client wrote a tool's arguments.
    pub(crate) fn forward(
        &self,
        (permit, spelling): (&RecordedPermit, Option<Raw>),
        completion: Option<&Completion>,
        rounds: &Map<String, Value>,
        meta: Map<String, Value>,
    ) -> Result<Flight, Refusal> {
        let Call { tool, args } = permit.call();
        let name = tool.split_once('.').map(|(_, name)| name);
        let (method, mut params) = match (completion, name) {
            (Some(completion), _) => completion.request(args),
            (None, Some(name)) => ("tools/call", Map::from_iter([("name".into(), name.into())])),
            (None, None) if tool.ends_with(":prompts") => {
                ("prompts/get", args.as_object().cloned().unwrap_or_default())
            }
            (None, None) => {
                ("resources/read", json::without_nulls(json!({ "uri": args.get("uri") })))
            }
        };
        params.extend(rounds.iter().map(|(key, value)| (key.clone(), value.clone())));
        let definition = name.and_then(|name| self.catalog.lock().as_ref()?.definition(name));
        let schema = definition.as_ref().and_then(|definition| definition.get("inputSchema"));
        let arguments = name.map(|_| Arguments { checked: args, spelling, schema });
        let purpose = if permit.delivery().as_handle { Purpose::Hidden } else { Purpose::Plain };
        let request = Request { method, params, arguments, meta, purpose };
        match definition.as_ref().is_some_and(|definition| self.needs_task(definition)) {
            true => self.start_task(request),
            false => self.peer.send(request, self.timeout),
        }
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
