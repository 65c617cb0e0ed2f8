//! Who may send what to whom: the policy's edges and levels, and the task's schema.

use serde_json::Value;

use super::envelope::{Body, Message, MessageKind};
use super::wording::{self, no_edge, no_task_edge};
use crate::authority::agent::Agent;
use crate::authority::observed::Waived;
use crate::policy::schema::Schema;
use crate::policy::{Outline, Policy};
use crate::refusal::Refusal;
use crate::route::Via;
use crate::trust::handle;

pub(crate) fn check(
    policy: &Policy,
    from: &Agent,
    to: &Agent,
    message: &Message,
) -> Result<Option<Waived>, Refusal> {
    if from.run != to.run {
        return Err(wording::leaves_run());
    }
    let task = |name: &str| policy.tasks.get(name).ok_or_else(|| wording::no_task(name));
    let checked = match (message.kind, message.task.as_deref(), &message.reply_to) {
        (MessageKind::Note, None, None) => check_any(policy, from, to, Via::Note),
        (MessageKind::Report, None, None) => check_any(policy, from, to, Via::Report),
        (MessageKind::Request, Some(name), None) => {
            let edge = policy.role(&from.role)?.requests.get(&to.role);
            if !edge.is_some_and(|(tasks, _)| tasks.contains(name)) {
                return Err(no_task_edge(policy, from, to, name));
            }
            check_any(policy, from, to, Via::Request)?;
            check_body(&task(name)?.inputs, &message.body)
        }
        // That it answers an open request is live state, which the store checks.
        (MessageKind::Reply, Some(name), Some(_)) => {
            task(name)?.reply.as_ref().map_or(Ok(()), |schema| check_body(schema, &message.body))
        }
        (kind, ..) => return Err(wording::misshapen(kind)),
    };
    waive(from, message.kind, checked)
}

/// In an observed run, free text goes without its edge. It still passes on its sender's limits.
pub fn waive(
    from: &Agent,
    kind: MessageKind,
    edge: Result<(), Refusal>,
) -> Result<Option<Waived>, Refusal> {
    match (kind, edge) {
        (MessageKind::Note | MessageKind::Report, Err(why)) => from.waive(false, why).map(Some),
        (_, edge) => edge.map(|()| None),
    }
}

/// Whether any note, any report, or else any request, may go this way.
pub fn check_any(policy: &Policy, from: &Agent, to: &Agent, by: Via) -> Result<(), Refusal> {
    let sender = policy.role(&from.role)?;
    let has_edge = match by {
        Via::Note => sender.notes.contains_key(&to.role),
        Via::Report => sender.reports.contains_key(&to.role),
        Via::Request | Via::Spawn => sender.requests.contains_key(&to.role),
    };
    if !has_edge {
        return Err(no_edge(policy, from, to, by));
    }
    if !matches!(by, Via::Note | Via::Report) && from.level < to.level {
        return Err(wording::goes_up());
    }
    check_min_sender(policy, from, to)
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

pub fn check_min_sender(policy: &Policy, from: &Agent, to: &Agent) -> Result<(), Refusal> {
    let least = policy.role(&to.role)?.min_sender;
    (from.level >= least).then_some(()).ok_or_else(|| wording::below_min_sender(to, least))
}

fn check_body(schema: &Schema, body: &Body) -> Result<(), Refusal> {
    let checked = match body {
        Body::Json(value) => schema.check(&with_bare_handles(value)),
        Body::Binary(_) if schema.json().get("contentEncoding").is_some() => {
            schema.check(&body.clone().into_value())
        }
        Body::Binary(_) => Err("is binary, and its schema has no `contentEncoding`".into()),
    };
    checked.map_err(|failure| wording::bad_body(&failure))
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
