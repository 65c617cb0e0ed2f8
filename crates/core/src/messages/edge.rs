//! Who may send what to whom: the policy's edges and levels, and the task's schema.

use serde_json::Value;

use super::envelope::{Body, Message, MessageKind};
use crate::authority::agent::Agent;
use crate::policy::schema::Schema;
use crate::policy::{Outline, Policy};
use crate::refusal::{Code, Refusal};
use crate::route::Via;
use crate::text::quote;
use crate::trust::handle;

pub(crate) fn check(
    policy: &Policy,
    from: &Agent,
    to: &Agent,
    message: &Message,
) -> Result<(), Refusal> {
    if from.run != to.run {
        return Err(Refusal::new(Code::WrongRun, "a message stays within its run"));
    }
    let task = |name: &str| {
        policy
            .tasks
            .get(name)
            .ok_or_else(|| Refusal::new(Code::NoEdge, format!("there is no task {}", quote(name))))
    };
    match (message.kind, message.task.as_deref(), &message.reply_to) {
        (MessageKind::Note, None, None) => check_any(policy, from, to, Via::Note),
        (MessageKind::Report, None, None) => check_any(policy, from, to, Via::Report),
        (MessageKind::Request, Some(name), None) => {
            if !policy
                .role(&from.role)?
                .requests
                .get(&to.role)
                .is_some_and(|(tasks, _)| tasks.contains(name))
            {
                return Err(no_edge(
                    policy,
                    from,
                    to,
                    &format!("the task {}", quote(name)),
                    "requests",
                ));
            }
            check_any(policy, from, to, Via::Request)?;
            check_body(&task(name)?.inputs, &message.body)
        }
        // That it answers an open request is live state, which the store checks.
        (MessageKind::Reply, Some(name), Some(_)) => {
            task(name)?.reply.as_ref().map_or(Ok(()), |schema| check_body(schema, &message.body))
        }
        (MessageKind::Request, ..) => Err(Refusal::malformed(
            "a request names a `task`, and answers nothing: free text is never a task",
        )),
        (MessageKind::Note | MessageKind::Report, ..) => Err(Refusal::malformed(format!(
            "a {} has no `task` and no `reply_to`",
            message.kind.name()
        ))),
        (MessageKind::Reply, ..) => {
            Err(Refusal::malformed("a reply names the request that it answers"))
        }
    }
}

/// Whether any note, any report, or else any request, may go this way.
pub fn check_any(policy: &Policy, from: &Agent, to: &Agent, by: Via) -> Result<(), Refusal> {
    let sender = policy.role(&from.role)?;
    match by {
        Via::Note if !sender.notes.contains_key(&to.role) => {
            Err(no_edge(policy, from, to, "a note", "notes"))
        }
        Via::Report if !sender.reports.contains_key(&to.role) => {
            Err(no_edge(policy, from, to, "a report", "reports"))
        }
        Via::Note | Via::Report => check_min_sender(policy, from, to),
        _ if !sender.requests.contains_key(&to.role) => {
            Err(no_edge(policy, from, to, "a request", "requests"))
        }
        _ if from.level < to.level => {
            Err(Refusal::new(Code::LevelTooLow, "a request goes down or sideways, never up"))
        }
        _ => check_min_sender(policy, from, to),
    }
}

impl Outline {
    /// A reply needs no edge.
    pub fn sends(&self, kind: MessageKind, task: Option<&str>, to: &str) -> bool {
        match kind {
            MessageKind::Request => {
                self.requests.get(to).zip(task).is_some_and(|(all, t)| all.contains(t))
            }
            MessageKind::Note => self.notes.contains(to),
            MessageKind::Report => self.reports.contains(to),
            MessageKind::Reply => true,
        }
    }
}

fn no_edge(policy: &Policy, from: &Agent, to: &Agent, what: &str, key: &str) -> Refusal {
    Refusal::new(Code::NoEdge, format!("{} may not send {what} to {}", from.role, to.role))
        .with_fix(format!("to permit it: add it to `{key}` of {}", policy.cite(&from.role)))
}

pub fn check_min_sender(policy: &Policy, from: &Agent, to: &Agent) -> Result<(), Refusal> {
    let least = policy.role(&to.role)?.min_sender;
    let too_low = || {
        Refusal::new(
            Code::LevelTooLow,
            format!("{} takes nothing from below the level {}", to.role, least.name()),
        )
    };
    (from.level >= least).then_some(()).ok_or_else(too_low)
}

fn check_body(schema: &Schema, body: &Body) -> Result<(), Refusal> {
    let checked = match body {
        Body::Json(value) => schema.check(&with_bare_handles(value)),
        Body::Binary(_) if schema.json().get("contentEncoding").is_some() => {
            schema.check(&body.clone().into_value())
        }
        Body::Binary(_) => Err("is binary, and its schema has no `contentEncoding`".into()),
    };
    checked.map_err(|failure| {
        Refusal::new(Code::BadBody, format!("the body {failure}"))
            .with_hint(format!("it {failure}"))
    })
}

/// To a schema, a handle is a string.
fn with_bare_handles(value: &Value) -> Value {
    match (handle::id_of(value), value) {
        (Some(id), _) => id.into(),
        (None, Value::Array(items)) => items.iter().map(with_bare_handles).collect(),
        (None, Value::Object(fields)) => {
            fields.iter().map(|(key, item)| (key.clone(), with_bare_handles(item))).collect()
        }
        _ => value.clone(),
    }
}
