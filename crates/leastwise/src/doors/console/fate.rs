//! What became of a call that asked, as it now stands.

use leastwise_core::record::{Answer, AnswerStatus, Details, Outcome};
use leastwise_engine::Status;
use leastwise_engine::approvals::wording;
use leastwise_engine::base::channel;
use leastwise_engine::console::{AskedCall, Fate};
use maud::{Markup, html};

use super::session::Operator;
use super::text;
use super::words::{moment, path, sentence};

/// The tone and the word.
pub fn word(asked: &AskedCall) -> (&'static str, &'static str) {
    match (asked.answer(), &asked.fate) {
        (None, Fate::Open) => ("warn", "waiting"),
        (None, Fate::AgentOver(_)) => ("plain", "withdrawn"),
        (None, _) => ("plain", "expired"),
        (Some(Answer { status: AnswerStatus::Refused, .. }), _) => ("bad", "refused"),
        (Some(Answer { covered_by: Some(_), .. }), _) => ("info", "covered"),
        (_, Fate::WentAhead(_, None | Some(Outcome::Ok))) => ("good", "went ahead"),
        (_, Fate::WentAhead(..)) => ("bad", "failed"),
        (Some(Answer { remember: None, .. }), Fate::Open) if asked.is_outdated => {
            ("plain", "can't pass")
        }
        (Some(Answer { remember: Some(_), .. }), _) => ("info", "remembered"),
        (_, Fate::Open | Fate::Unknown) => ("info", "approved"),
        (_, Fate::Expired | Fate::AgentOver(_)) => ("plain", "not used"),
    }
}

/// Who answered, when, and what followed.
pub fn told(asked: &AskedCall, operator: &Operator) -> Markup {
    let Some((answer, record)) = asked.answer().zip(asked.answer.as_ref()) else {
        return unanswered(asked);
    };
    let given = html! { (by(&answer.by)) " at " (moment(&record.time)) };
    html! {
        @match (answer.status, &answer.covered_by) {
            (AnswerStatus::Refused, _) => { "Refused " (given) ". The call did not go ahead." },
            (_, Some(other)) => {
                "It no longer waits: " a href=(path("approvals", other)) { "a remembered answer" }
                " covers it, given " (given) ". The call is decided afresh when it is made again."
            },
            _ => { "Approved " (given) ". " (approved(asked, answer, operator)) },
        }
        @if let Some(covers) = wording::recorded(answer) { " The yes was " (sentence(&covers)) "." }
        @if let Some(record) = &asked.forgotten
            && let Details::Forget(forgotten) = &record.event.details
        {
            " It was forgotten " (by(&forgotten.by)) " at " (moment(&record.time)) "."
        }
    }
}

fn unanswered(asked: &AskedCall) -> Markup {
    html! {
        @match asked.fate {
            Fate::Open if asked.is_outdated => strong.cut {
                "The policy has changed since this call asked. Approving it once won't let it "
                "pass under the new policy, which decides it afresh."
            },
            Fate::Open => { "It waits until " (moment(&asked.expires)) "." },
            Fate::AgentOver(status) => {
                "Nobody answered, and its agent " (over(status)) ". The call did not go ahead."
            },
            _ => "It expired before anyone answered. The call did not go ahead.",
        }
    }
}

fn approved(asked: &AskedCall, answer: &Answer, operator: &Operator) -> Markup {
    html! {
        @match &asked.fate {
            Fate::WentAhead(call, outcome) => {
                @if operator.is_limited() { "The call went ahead" }
                @else { a href=(path("records", call)) { "The call went ahead" } }
                @match outcome {
                    None => ", and no result is recorded yet.",
                    Some(Outcome::Ok) => ".",
                    Some(Outcome::Error) => ", and the tool answered with an error.",
                    Some(other) => { ", and failed: " code { (other.name()) } "." },
                }
            },
            Fate::Open if asked.is_outdated && answer.remember.is_some() => {
                "The policy has changed since the call asked, so it is decided afresh."
            },
            Fate::Open if asked.is_outdated => {
                "But the policy has changed since the call asked, so this answer can't let it "
                "pass. The new policy decides it afresh."
            },
            Fate::Open => {
                "It has not gone ahead yet. The agent can make the call until "
                (moment(&asked.expires)) "."
            },
            Fate::Expired | Fate::AgentOver(_) if answer.remember.is_some() => {
                "This very call was not made again. Others may have gone ahead on what was "
                "remembered."
            },
            Fate::Expired => "The approval expired before the agent used it.",
            Fate::AgentOver(status) => {
                "The call did not go ahead: its agent " (over(*status)) "."
            },
            Fate::Unknown => "Only its run's timeline can tell whether it went ahead.",
        }
    }
}

fn over(status: Status) -> &'static str {
    match status {
        Status::Revoked => "was revoked",
        Status::Expired => "has expired",
        _ => "has ended",
    }
}

/// An approver's name, or else the channel that was used.
pub fn by(who: &str) -> Markup {
    html! {
        @if who == channel::API { "through the API" }
        @else if channel::ALL.contains(&who) { "through the " (who) }
        @else { "by " b { (text::name(who, 64)) } }
    }
}
