//! The gateway's own tools, each shown to a role that has a use for it.

use leastwise_core::calls::Call;
use leastwise_core::json::as_text;
use leastwise_core::policy::sandbox::EXEC;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::team::{Custody, memory, read_wait};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Gateway;

pub(super) const PREFIX: &str = "leastwise_";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Open {
    handle: Option<Value>,
    envelope: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Receive {
    wait: Option<Value>,
}

impl Gateway {
    pub(super) fn own_tools(&self) -> Vec<Value> {
        let (policy, agent) = (self.engine.policy(), self.principal.agent());
        let Ok(role) = policy.role(&agent.role) else { return Vec::new() };
        let asked_by = policy.tasks_asked_of(&agent.role);
        let inputs: Map<_, _> = role
            .requests
            .values()
            .flat_map(|(tasks, _)| tasks)
            .filter_map(|name| Some((name.clone(), policy.tasks.get(name)?.inputs.json().clone())))
            .collect();
        let replies: Map<_, _> = asked_by
            .iter()
            .filter_map(|name| {
                Some((name.to_string(), policy.tasks.get(*name)?.reply.as_ref()?.json().clone()))
            })
            .collect();
        let edges: Map<_, _> =
            role.requests.iter().map(|(to, (tasks, _))| (to.clone(), json!(tasks))).collect();
        let tasks = format!(
            "The tasks that you may give each role: {}. Their inputs: {}.",
            json!(edges),
            json!(inputs)
        );
        let (text, any) = (json!({ "type": "string" }), json!({ "description": "Any JSON value" }));

        let spawn = tool(
            "spawn",
            format!(
                "Start a subagent, and get its id. Its rights come from its role. With a task, it \
                 ends when it replies. {tasks}"
            ),
            json!({
                "role": { "type": "string", "enum": Vec::from_iter(role.spawns.keys()) },
                "task": text,
                "body": any,
                "narrow": {
                    "type": "array",
                    "items": any,
                    "description": "Rules that limit it further, such as \"server.tool\"",
                },
                "ttl": text,
            }),
            &["role"],
        );
        let send = tool(
            "send",
            format!(
                "Send a request, a reply, a note or a report to an agent, by its id. {tasks} Your \
                 replies: {}. Roles that take your notes: {}. Roles that take your reports: {}.",
                json!(replies),
                json!(Vec::from_iter(role.notes.keys())),
                json!(Vec::from_iter(role.reports.keys()))
            ),
            json!({
                "kind": { "type": "string", "enum": ["request", "reply", "note", "report"] },
                "to": text,
                "task": text,
                "reply_to": text,
                "body": any,
            }),
            &["kind", "body"],
        );
        let receive = tool(
            "receive",
            "Take your next message. After you take a request or a note, you can do only what the \
             policy lets its sender ask for."
                .into(),
            json!({ "wait": { "type": "number", "description": "Seconds to wait for one" } }),
            &[],
        );
        let open = tool(
            "open",
            "Read the text behind a handle (an id given to you in place of a text), or open an \
             envelope (a signed message). Untrusted text can make your later actions need \
             approval, so pass a handle on unopened where you can."
                .into(),
            json!({ "handle": text, "envelope": text }),
            &[],
        );
        let read = tool(
            "memory_read",
            "Read a key of this run's shared memory. As after a note, a call that the value's \
             writer may not cause then needs a person's approval."
                .into(),
            json!({ "key": text }),
            &["key"],
        );
        let write = tool(
            "memory_write",
            "Set a key of this run's shared memory.".into(),
            json!({ "key": text, "value": any }),
            &["key", "value"],
        );
        let exec = tool(
            "exec",
            "Run code in a sandbox. Files in /workspace last until your task ends.".into(),
            json!({ "language": { "type": "string", "enum": ["python", "bash"] }, "code": text }),
            &["language", "code"],
        );
        let has_edge =
            !(role.notes.is_empty() && role.reports.is_empty() && role.requests.is_empty());
        let tools = [
            (agent.grant().names(EXEC), exec),
            (!role.spawns.is_empty(), spawn),
            (has_edge || !asked_by.is_empty(), send),
            (policy.receives_messages(&agent.role), receive),
            (self.engine.catalog.meets_handles(&self.principal), open),
            (agent.grant().names(memory::READ), read),
            (agent.grant().names(memory::WRITE), write),
        ];
        tools.into_iter().filter_map(|(shown, tool)| shown.then_some(tool)).collect()
    }

    /// The text of the tool's result. No credential or envelope is ever in it.
    pub(super) async fn call_own_tool(&self, name: &str, args: Value) -> Result<String, Refusal> {
        let (engine, principal) = (&self.engine, &self.principal);
        match name.strip_prefix(PREFIX).unwrap_or_default() {
            "spawn" => {
                let spawned = engine.spawner.spawn(principal, parse(args), Custody::Host).await?;
                let request = spawned.request.map(|letter| letter.id);
                Ok(json!({ "id": spawned.principal.id, "request": request }).to_string())
            }
            "send" => {
                Ok(json!({ "id": engine.messages.send(principal, parse(args)).await?.id })
                    .to_string())
            }
            "receive" => {
                let wait = read_wait(parse::<Receive>(args)?.wait.as_ref())?.unwrap_or_default();
                match engine.messages.open_next(principal, wait).await? {
                    Some(received) => Ok(for_model(json!(received))),
                    None => Ok("No message is waiting.".into()),
                }
            }
            "open" => match parse(args)? {
                Open { handle: Some(handle), envelope: None } => {
                    Ok(engine.content.open_handle(principal, &handle).await?.text)
                }
                Open { handle: None, envelope: Some(envelope) } => {
                    Ok(for_model(json!(engine.messages.open(principal, envelope.trim()).await?)))
                }
                _ => Err(Refusal::malformed("give a `handle` or an `envelope`")),
            },
            "exec" => {
                let result =
                    engine.call_built_in(principal, Call { tool: EXEC.into(), args }).await?;
                Ok(as_text(result.get("text").unwrap_or(&result)).into_owned())
            }
            name @ ("memory_read" | "memory_write") => {
                let call = Call { tool: format!("leastwise.{name}"), args };
                engine.call_built_in(principal, call).await.map(for_model)
            }
            _ => Err(Refusal::new(Code::UnknownTool, "there is no such tool")),
        }
    }
}

/// JSON, with what a tainted agent wrote taken out of it and put after it, inside its label.
fn for_model(mut message: Value) -> String {
    let Some(fields) = message.as_object_mut() else { return message.to_string() };
    let text = fields.shift_remove("text");
    let key = if fields.contains_key("body") { "body" } else { "value" };
    match text
        .as_ref()
        .and_then(Value::as_str)
        .filter(|text| fields.get(key).is_some_and(|bare| as_text(bare) != **text))
    {
        Some(labelled) => {
            fields.shift_remove(key);
            format!("{message}\n{labelled}")
        }
        None => message.to_string(),
    }
}

fn parse<T: DeserializeOwned>(args: Value) -> Result<T, Refusal> {
    leastwise_core::request::parse(args)
        .map_err(|refusal| refusal.with_hint("the arguments don't fit the tool's schema"))
}

fn tool(name: &str, description: String, properties: Value, required: &[&str]) -> Value {
    let schema = json!({ "type": "object", "properties": properties, "required": required });
    json!({ "name": format!("{PREFIX}{name}"), "description": description, "inputSchema": schema })
}
