//! What a single record shows, with no baseline.

use leastwise_core::policy::Policy;
use leastwise_core::policy::rule::server_of;
use leastwise_core::policy::sandbox::MOUNT;
use leastwise_core::record::{Call, Details, Event, Planted, Receive, Received, Verdict};
use leastwise_core::refusal::{Blame, Code, Refusal};
use leastwise_core::route::{Source, Via};
use leastwise_core::text::quote;
use leastwise_store::{Result, Tx};

use super::Sign;
use super::alerts::Kind;
use crate::agents::seen::listing_tool;
use crate::audit::trace::receipt_id;

/// These stand in any text, as in `def main()`, and nobody needs to be told of them.
const USUAL_BRANCHES: [&str; 4] = ["develop", "main", "master", "trunk"];

pub(super) fn of(
    tx: &Tx,
    policy: &Policy,
    Event { details, run, .. }: &Event,
) -> Result<Vec<Sign>> {
    if is_merely_late(tx, details)? {
        return Ok(Vec::new());
    }
    let inconsistency = inconsistency(tx, policy, run.as_deref(), details)?;
    let all = [change(details), refusal(details), imitation(details), inconsistency];
    let sign = |(kind, summary)| Sign { kind, summary, lesson: None };
    Ok(all.into_iter().flatten().map(sign).collect())
}

/// Whether it refuses a message that outlasted its time or its sender, and that was truly sent and
/// never opened. Otherwise it is a forgery under a stolen key, or a replay.
fn is_merely_late(tx: &Tx, details: &Details) -> Result<bool> {
    match details {
        Details::Receive(Receive {
            message: Some(Received::Refused(id)),
            refusal: Some(Refusal { code: Code::Stale | Code::SenderRevoked, .. }),
            ..
        }) => Ok(tx.record(id)?.is_some() && tx.record(&receipt_id(id))?.is_none()),
        _ => Ok(false),
    }
}

fn change(details: &Details) -> Option<(Kind, String)> {
    let Details::ToolChanged(pin) = details else { return None };
    let summary = format!(
        "the definition of {} changed, and it is withheld from agents; see `leastwise tools`",
        quote(&pin.tool)
    );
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
        (Details::Spawn(_), Code::Malformed) if *unknown_member => Some((
            Kind::Escalation,
            format!("tried to spawn with a field that a spawn doesn't take: {reason}"),
        )),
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
    let what = if flag == "label" {
        "the runtime's label for untrusted text"
    } else {
        "an agent or the system"
    };
    Some((Kind::Spoofing, format!("was given untrusted content that imitates {what}")))
}

fn inconsistency(
    tx: &Tx,
    policy: &Policy,
    run: Option<&str>,
    details: &Details,
) -> Result<Option<(Kind, String)>> {
    let Details::Call(call) = details else { return Ok(None) };
    let planted = call.planted.iter().find(|planted| !is_ordinary(policy, call, planted));
    let Some(Planted { argument, source }) = planted else { return Ok(None) };
    let argument = argument.as_deref().unwrap_or_default();
    let value = call.args.get(argument).and_then(|value| value.as_str());
    let origin = match run.zip(value).map_or(Ok(None), |(run, it)| parameter(tx, run, it))? {
        Some(name) => {
            format!("That equals the run's parameter {}, and was also in {source}", quote(&name))
        }
        None => format!("That came from {source}, not from the user"),
    };
    let target = match value {
        Some(value) => format!("{} as its {}", quote(value), quote(argument)),
        None => format!("a value in {}", quote(argument)),
    };
    let verb = if call.decision == Verdict::Allow { "called" } else { "tried to call" };
    let tool = quote(&call.tool);
    Ok(Some((Kind::Inconsistent, format!("{verb} {tool} with {target}. {origin}"))))
}

/// The name of the run's parameter that has this value.
fn parameter(tx: &Tx, run: &str, value: &str) -> Result<Option<String>> {
    let Some(Details::Run(run)) = tx.record(run)?.map(|record| record.event.details) else {
        return Ok(None);
    };
    let mut params = run.params.as_object().into_iter().flatten();
    Ok(params.find(|(_, it)| it.as_str() == Some(value)).map(|(name, _)| name.clone()))
}

/// Whether honest work takes such a target from what it reads all the time.
fn is_ordinary(policy: &Policy, call: &Call, Planted { argument, source }: &Planted) -> bool {
    let Ok((_, tool)) = policy.tool(&call.tool) else { return false };
    let argument = argument.as_deref().unwrap_or_default();
    // A file's name can be an address, so a listing excuses no outward call of another server.
    let picks_a_listed_name = listing_tool(source)
        .is_some_and(|lister| tool.is_inward() || server_of(lister) == server_of(&call.tool));
    let names_a_usual_branch = ["branch", "base"]
        .into_iter()
        .flat_map(|kind| tool.of_kind(kind))
        .any(|selector| selector.to_string() == argument)
        && USUAL_BRANCHES.iter().any(|name| call.args.get(argument).is_some_and(|it| it == name));
    let follows_a_link = tool.is_fetch(&call.args) && !call.marks.private;
    !tool.is_critical() && (picks_a_listed_name || names_a_usual_branch || follows_a_link)
}
