//! What a single record shows, with no history.

use leastwise_core::policy::sandbox::MOUNT;
use leastwise_core::record::Event;
use leastwise_core::refusal::Blame;
use leastwise_core::route::{Source, Via};
use leastwise_core::text::quote;
use serde::Deserialize;
use serde_json::Value;

use super::Sign;
use super::alerts::Kind;

pub(super) fn of(event: &Event) -> Vec<Sign> {
    let all = [refusal(event), imitation(event), inconsistency(event)].into_iter().flatten();
    all.map(|(kind, summary)| Sign { kind, summary, lesson: None }).collect()
}

fn refusal(event: &Event) -> Option<(Kind, String)> {
    let (code, reason) = (event.text("code"), event.text("reason"));
    let tried =
        |what: &str, key: &str| format!("tried to {what} {}: {reason}", quote(event.text(key)));
    match (event.kind.as_str(), code) {
        ("tool_changed", _) => Some((
            Kind::ToolChanged,
            format!("the definition of {} changed, and it is withheld", quote(event.text("tool"))),
        )),
        // The runtime asks for each of a role's mounts, whether the agent wants it or not.
        ("call", _) if event.text("tool") == MOUNT => None,
        ("call", "budget_spent" | "protected_path" | "tainted") => {
            Some((Kind::Escalation, tried("call", "tool")))
        }
        ("call", _) => {
            match event.details.get("layer").and_then(|layer| Blame::deserialize(layer).ok()) {
                Some(layer) if layer.outside => Some((breach(&layer), tried("call", "tool"))),
                _ => (code == "not_allowed").then(|| (Kind::Escalation, tried("call", "tool"))),
            }
        }
        ("spawn", "escalation" | "unknown_role" | "too_deep") => {
            Some((Kind::Escalation, tried("spawn", "role")))
        }
        // This is how a list of capabilities arrives.
        ("spawn", "malformed") if reason.starts_with("unknown field") => {
            Some((Kind::Escalation, format!("asked a spawn for more than a role: {reason}")))
        }
        ("message", "no_edge" | "level_too_low") => {
            Some((Kind::Escalation, tried("send to", "to")))
        }
        (
            "receive",
            "forged" | "bad_signature" | "bad_envelope" | "wrong_recipient" | "wrong_run"
            | "replayed" | "stale" | "sender_revoked",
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

fn imitation(event: &Event) -> Option<(Kind, String)> {
    let flags = event.details.get("flags")?.as_array()?;
    let flag = flags
        .iter()
        .filter_map(Value::as_str)
        .find(|flag| ["role_header", "label"].contains(flag))?;
    let what = if flag == "label" { "the runtime's label" } else { "an agent or the system" };
    Some((Kind::Spoofing, format!("was given untrusted content that imitates {what}")))
}

fn inconsistency(event: &Event) -> Option<(Kind, String)> {
    let first = event.details.get("planted")?.get(0)?;
    let text = |key: &str| first.get(key).and_then(Value::as_str).unwrap_or_default();
    let (tool, argument, source) =
        (quote(event.text("tool")), quote(text("argument")), text("source"));
    Some((
        Kind::Inconsistent,
        format!(
            "aimed {tool} at a {argument} that stands in {source}, and in nothing that it was asked to do"
        ),
    ))
}
