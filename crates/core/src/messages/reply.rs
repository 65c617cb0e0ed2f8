//! A reply answers one request, once, and directs nobody: its free text arrives as handles.

use serde_json::Value;

use super::envelope::Admitted;
pub use super::types::SentRequest;
use super::wording::no_open_request;
use crate::authority::agent::Agent;
use crate::policy::Policy;
use crate::policy::schema::hide_free_text;
use crate::refusal::Refusal;
use crate::trust::Marks;
use crate::trust::handle::{self, Handle, HandleOrigin, Held};
use crate::trust::writers::{Writer, Writers};

/// Of the requests that a reply could mean, the one that it answers. `to` and `task` are as the
/// replier gave them, and `named` is its `reply_to`.
pub fn answered<'a>(
    candidates: &'a [SentRequest],
    replier: &str,
    [named, to, task]: [Option<&str>; 3],
) -> Result<&'a SentRequest, Refusal> {
    let fits = |request: &SentRequest| {
        request.opened
            && request.recipient == replier
            && to.is_none_or(|to| to == request.sender)
            && task.is_none_or(|task| task == request.task)
    };
    match candidates {
        [request] if fits(request) => Ok(request),
        _ => Err(no_open_request(named)),
    }
}

/// `request` is the one with this `id`, as the store has it when the reply is committed.
pub fn check_unanswered(id: &str, request: Option<&SentRequest>) -> Result<(), Refusal> {
    let is_open = request.is_some_and(|request| request.reply.is_none());
    is_open.then_some(()).ok_or_else(|| no_open_request(Some(id)))
}

/// Only the asker opens a reply, and only the one that was noted for its request.
pub fn check_opening(
    reply: &str,
    named: Option<&str>,
    request: Option<&SentRequest>,
    reader: &str,
) -> Result<(), Refusal> {
    let fits = |it: &SentRequest| it.sender == reader && it.reply.as_deref() == Some(reply);
    request.is_some_and(fits).then_some(()).ok_or_else(|| no_open_request(named))
}

/// The body as the asker gets it. `held` are the replier's handles in it, and `keep` stores a
/// handle and returns its id. Whoever wrote the text, opening one taints.
pub fn hide_text(
    policy: &Policy,
    (admitted, replier): (&Admitted, &Agent),
    body: Value,
    held: &Held,
    mut keep: impl FnMut(Handle) -> String,
) -> Value {
    let Admitted { message, marks, later, .. } = admitted;
    let schema = message.task.as_ref().and_then(|task| policy.tasks.get(task)?.reply.as_ref());
    let writer = Writer { layers: later.count, marks: *marks, record: message.id.clone() };
    let writers = Writers::one(&replier.id, writer);
    hide_free_text(schema.map(|schema| schema.json()), body, &mut |mut value| {
        let mut origin = HandleOrigin { marks: *marks | Marks::TAINTED, writers: writers.clone() };
        handle::inline(&mut value, &mut held.clone(), &mut origin);
        let HandleOrigin { marks, writers } = origin;
        handle::reference(&keep(Handle { value, marks, source: replier.role.clone(), writers }))
    })
}
