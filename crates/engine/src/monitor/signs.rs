//! What a single record shows, with no history.

use leastwise_core::policy::sandbox::MOUNT;
use leastwise_core::record::{Details, Event, Planted};
use leastwise_core::refusal::{Blame, Code, Refusal};
use leastwise_core::route::{Source, Via};
use leastwise_core::text::quote;

use super::Sign;
use super::alerts::Kind;

pub(super) fn of(Event { details, .. }: &Event) -> Vec<Sign> {
    let all = [change(details), refusal(details), imitation(details), inconsistency(details)];
    all.into_iter().flatten().map(|(kind, summary)| Sign { kind, summary, lesson: None }).collect()
}

fn change(details: &Details) -> Option<(Kind, String)> {
    let Details::ToolChanged(pin) = details else { return None };
    let summary = format!("the definition of {} changed, and it is withheld", quote(&pin.tool));
    Some((Kind::ToolChanged, summary))
}

fn refusal(details: &Details) -> Option<(Kind, String)> {
    let Refusal { code, reason, layer, unknown_member, .. } = details.refusal()?;
    let tried = |what: &str, name: Option<&str>| {
        format!("tried to {what} {}: {reason}", quote(name.unwrap_or_default()))
    };
    match (details, code) {
        // The runtime asks for each of a role's mounts, whether the agent wants it or not.
        (Details::Call(call), _) if call.tool == MOUNT => None,
        (Details::Call(_), Code::BudgetSpent | Code::ProtectedPath | Code::Tainted) => {
            Some((Kind::Escalation, tried("call", details.tool())))
        }
        (Details::Call(_), _) => {
            let breached = layer.as_deref().filter(|layer| layer.outside).map(breach);
            let kind = breached.or((*code == Code::NotAllowed).then_some(Kind::Escalation))?;
            Some((kind, tried("call", details.tool())))
        }
        (Details::Spawn(_), Code::Escalation | Code::UnknownRole | Code::TooDeep) => {
            Some((Kind::Escalation, tried("spawn", details.role())))
        }
        // This is how a list of capabilities arrives.
        (Details::Spawn(_), Code::Malformed) if *unknown_member => {
            Some((Kind::Escalation, format!("asked a spawn for more than a role: {reason}")))
        }
        (Details::Message(sent), Code::NoEdge | Code::LevelTooLow) => {
            Some((Kind::Escalation, tried("send to", sent.to.as_deref())))
        }
        (
            Details::Receive(_),
            Code::Forged
            | Code::BadSignature
            | Code::BadEnvelope
            | Code::WrongRecipient
            | Code::WrongRun
            | Code::Replayed
            | Code::Stale
            | Code::SenderRevoked,
        ) => Some((Kind::Spoofing, format!("was given a false message: {reason}"))),
        _ => None,
    }
}

/// An agent that oversteps its role or its parent's narrowing escalates. One whose role allows the
/// call, and whose chain doesn't, is being used to launder.
fn breach(layer: &Blame) -> Kind {
    let by_message = layer.route.iter().any(|hop| hop.by != Via::Spawn);
    if layer.source == Source::Reach || by_message { Kind::Laundering } else { Kind::Escalation }
}

fn imitation(details: &Details) -> Option<(Kind, String)> {
    let flag = details.flags().iter().find(|flag| *flag == "role_header" || *flag == "label")?;
    let what = if flag == "label" { "the runtime's label" } else { "an agent or the system" };
    Some((Kind::Spoofing, format!("was given untrusted content that imitates {what}")))
}

fn inconsistency(details: &Details) -> Option<(Kind, String)> {
    let Details::Call(call) = details else { return None };
    let Planted { argument, source } = call.planted.first()?;
    let (tool, argument) = (quote(&call.tool), quote(argument.as_deref().unwrap_or_default()));
    Some((
        Kind::Inconsistent,
        format!(
            "aimed {tool} at a {argument} that stands in {source}, \
             and in nothing that it was asked to do"
        ),
    ))
}
