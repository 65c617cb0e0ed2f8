//! Putting a refused message into words. Nothing here decides.

use super::types::MessageKind;
use crate::authority::agent::Agent;
use crate::policy::{Level, Policy};
use crate::refusal::{Code, Refusal};
use crate::route::Via;
use crate::text::quote;

/// Why an envelope was not sealed, or not opened.
pub(super) enum EnvelopeFault {
    TooLarge,
    /// More than its receiver would parse.
    WouldHold(serde_json::Error),
    NotAJws(&'static str),
    UnknownKey,
    Altered,
    BadClaims,
    OtherSender,
    OtherRun,
    OtherRecipient,
    SenderRevoked,
    SenderEnded,
}

impl From<EnvelopeFault> for Refusal {
    fn from(fault: EnvelopeFault) -> Self {
        use EnvelopeFault::*;
        match fault {
            TooLarge => Self::new(
                Code::TooLarge,
                "an envelope is at most 4 MiB, which holds a body of about 3 MiB",
            ),
            WouldHold(cause) => {
                Self::new(Code::TooLarge, format!("the envelope would hold {cause}"))
            }
            NotAJws(failure) => Self::new(Code::BadEnvelope, format!("the envelope {failure}")),
            UnknownKey => {
                Self::new(Code::Forged, "the envelope is signed by a key that no agent has")
            }
            Altered => Self::new(Code::BadSignature, "the envelope is not what its sender signed"),
            BadClaims => {
                Self::new(Code::BadEnvelope, "the envelope's claims are not those of version 1")
            }
            OtherSender => {
                Self::new(Code::Forged, "the envelope names another sender than its signer")
            }
            OtherRun => Self::new(Code::WrongRun, "the envelope belongs to another run"),
            OtherRecipient => {
                Self::new(Code::WrongRecipient, "the envelope is addressed to another agent")
            }
            SenderRevoked => {
                Self::new(Code::SenderRevoked, "the sender, or its root key, was revoked")
            }
            SenderEnded => Self::new(
                Code::SenderEnded,
                "the sender has ended, so its requests and notes can no longer be opened",
            ),
        }
    }
}

pub fn stale() -> Refusal {
    Refusal::new(Code::Stale, "the envelope has expired, or is dated in the future")
        .with_fix("send it again, or raise `messages.ttl`")
}

pub(super) fn leaves_run() -> Refusal {
    Refusal::new(Code::WrongRun, "a message can go only to an agent of the same run")
}

pub(super) fn no_task(name: &str) -> Refusal {
    Refusal::new(Code::NoEdge, format!("there is no task {}", quote(name)))
}

/// For a `task` or a `reply_to` that doesn't go with the kind.
pub(super) fn misshapen(kind: MessageKind) -> Refusal {
    match kind {
        MessageKind::Request => Refusal::malformed(
            "a request needs a `task` and takes no `reply_to`; for free text, use a note",
        ),
        MessageKind::Note | MessageKind::Report => {
            Refusal::malformed(format!("a {} takes neither `task` nor `reply_to`", kind.name()))
        }
        MessageKind::Reply => {
            Refusal::malformed("a reply needs `reply_to`, the id of the request that it answers")
        }
    }
}

pub(super) fn no_edge(policy: &Policy, from: &Agent, to: &Agent, by: Via) -> Refusal {
    let (what, key) = match by {
        Via::Note => ("a note", "notes"),
        Via::Report => ("a report", "reports"),
        Via::Request | Via::Spawn => ("a request", "requests"),
    };
    may_not_send(policy, from, to, what, key)
}

pub(super) fn no_task_edge(policy: &Policy, from: &Agent, to: &Agent, task: &str) -> Refusal {
    may_not_send(policy, from, to, &format!("the task {}", quote(task)), "requests")
}

fn may_not_send(policy: &Policy, from: &Agent, to: &Agent, what: &str, key: &str) -> Refusal {
    Refusal::new(Code::NoEdge, format!("{} may not send {what} to {}", from.role, to.role))
        .with_fix(format!("to permit it: add it to `{key}` of {}", policy.cite(&from.role)))
}

pub(super) fn goes_up() -> Refusal {
    Refusal::new(
        Code::LevelTooLow,
        "a request can't go to an agent whose `level` is higher than its sender's",
    )
}

pub(super) fn below_min_sender(to: &Agent, least: Level) -> Refusal {
    let reason = format!(
        "{} takes no message from an agent below the level {} (`min_sender`)",
        to.role,
        least.name()
    );
    Refusal::new(Code::LevelTooLow, reason)
}

pub(super) fn bad_body(failure: &str) -> Refusal {
    Refusal::new(Code::BadBody, format!("the body {failure}")).with_hint(format!("it {failure}"))
}

pub(super) fn no_open_request(named: Option<&str>) -> Refusal {
    let which = named.map_or("name that request with `reply_to`".into(), |id| {
        format!("{} is not one", quote(id))
    });
    let rule = "a reply must go to the sender of a request that this agent has opened and not \
                yet answered";
    Refusal::new(Code::NoOpenRequest, format!("{rule}; {which}"))
}
