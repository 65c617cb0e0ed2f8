//! Putting a cause into words: the layer, how it got here, and the way forward. Nothing here
//! decides.

use std::time::Duration;

use super::cause::{Cause, Doubt};
use super::limits::{self, Bound, Miss, Overrun};
use super::matching::LayerMatch;
use super::{Call, Ledger};
use crate::authority::agent::Agent;
use crate::authority::grant::{Carried, Strength};
use crate::policy::rule::Mismatch;
use crate::policy::sandbox::{CREDENTIAL, EGRESS, MOUNT, UNCONFINED, WIDEN};
use crate::policy::{Citation, Effect, Params, Tool};
use crate::refusal::{Code, Refusal};
use crate::route::{Source, Via};
use crate::text::{numeral, quote};
use crate::trust::vouch::Claim;

/// A question names what was read after these words. A reason doesn't, as it holds no agent's text.
pub const READ_UNTRUSTED: &str = "has read untrusted text";
pub const READ_PRIVATE: &str = "holds private data";

pub(super) fn refusal(cause: &Cause, carried: &Carried, tool: &str) -> Refusal {
    worded(cause, carried, tool, &Params::new())
}

/// Why a layer asks. A limit comes first, since it is why a smaller call would not have. If that is
/// a budget, the number is how much is used. Other agents may have spent it, so no reason holds it.
pub(super) fn question<L: Ledger>(
    cause: &Cause,
    layer: &LayerMatch,
    (call, tool): (&Call, &Tool),
    caller: &Agent,
    ledger: &mut L,
) -> Result<(Refusal, Option<f64>), L::Error> {
    let mut why = worded(cause, &layer.carried, &call.tool, &caller.params);
    let overrun = cause.wants_approval().then(|| limits::overrun(layer, tool, call, ledger));
    let Some(overrun) = overrun.transpose()?.flatten() else {
        // It would ask with no doubt at all, so the doubt mustn't pass for the reason.
        if matches!(cause, Cause::Doubted { .. }) && layer.rules.iter().all(|rule| rule.ask) {
            let always = worded(&Cause::AlwaysAsks, &layer.carried, &call.tool, &caller.params);
            why = Refusal { reason: format!("{}. Also, {}", always.reason, why.reason), ..always };
        }
        return Ok((why, None));
    };
    why.reason = over_limit(&overrun, &layer.carried);
    if let Cause::Doubted { doubt, unseen } = cause {
        let is_parameter =
            |claim: &Claim| claim.parameter(&caller.params).is_some_and(|(_, is_sure)| is_sure);
        let doubt = match doubt {
            // The rule with the limit may well vouch for it, so it is no second fault.
            Doubt::Unvouched(claim) if is_parameter(claim) => suspicion(*unseen),
            _ => doubted(doubt, &quote(&call.tool), *unseen, &caller.params),
        };
        why.reason += &format!(". Also, {doubt}");
        // Mending the doubt would leave the call over the limit.
        why.fix = None;
    }
    Ok(match overrun {
        Overrun::Budget { spent, .. } => (why, Some(spent)),
        Overrun::Bound(_) => (why, None),
    })
}

/// A question gives one layer's reason, and its fix is not enough where another layer asks too.
pub(super) fn one_of_several(why: Refusal, asks_anyway: bool) -> Refusal {
    let more = "; that alone won't do, since another rule of this agent asks too";
    Refusal { fix: why.fix.map(|fix| if asks_anyway { fix + more } else { fix }), ..why }
}

/// Why a layer that came with a report allows a call that its writer may not cause.
pub(super) fn exemption(layer: &LayerMatch) -> Option<&'static str> {
    match layer.carried.strength() {
        _ if layer.abstains => Some("it doesn't limit this kind of call"),
        Strength::Report if layer.rules.is_empty() => {
            Some("the call is outside it, but the user or a run's parameter named every target")
        }
        _ => None,
    }
}

fn over_limit(overrun: &Overrun, carried: &Carried) -> String {
    let allows = match carried.layer.source() {
        Source::Reach => format!("that {} may cause without asking", carried.layer.role()),
        _ => format!("that {} allows without asking", subject(carried)),
    };
    let over = match overrun {
        Overrun::Bound(Bound { argument, limit, is_max }) => {
            let side = if *is_max { "over the" } else { "under the minimum of" };
            format!("{} is {side} {} {allows}", quote(argument), numeral(limit))
        }
        Overrun::Budget { argument, limit, window, .. } => {
            let period = window
                .map_or("in one run".into(), |it| format!("for each user in any {}", span(it)));
            let budget = match argument.as_deref().map(quote) {
                Some(argument) => format!("{argument} would take the total over the {limit}"),
                None if *limit == 1.0 => "this call is over the 1 call".into(),
                None => format!("this call is over the {limit} calls"),
            };
            format!("{budget} {allows} {period}")
        }
    };
    format!("{}{over}", route(carried))
}

fn worded(cause: &Cause, carried: &Carried, tool: &str, params: &Params) -> Refusal {
    let (source, role) = (carried.layer.source(), carried.layer.role());
    let (code, tool) = (cause.code(source), quote(tool));
    let who = format!("{}{}", route(carried), subject(carried));
    let refusal = match cause {
        Cause::Barred(cited) => {
            Refusal::new(code, format!("{}{role} denies {tool}", route(carried)))
                .with_fix(format!("to permit it: remove it from `deny` of {cited}"))
        }
        Cause::NoRule(_, Some(miss)) if miss.is_uncountable => {
            let fix = "correct the call: `max_total` counts only a number that is not negative";
            unmatched(code, carried, &tool, Some(miss)).with_fix(fix)
        }
        Cause::NoRule(cited, miss) => unmatched(code, carried, &tool, miss.as_ref())
            .with_fix(way_in(carried, &tool, cited, miss.is_some())),
        Cause::Unreached(cited) => {
            let mut roles = Vec::from_iter(cited.iter().map(Citation::to_string));
            roles.dedup();
            let (roles, also) = (roles.join(" and "), one_worker_each(carried));
            unmatched(code, carried, &tool, None)
                .with_fix(format!("to permit it: add it to `delegates` of {roles}{also}"))
        }
        Cause::OverBudget { limit } => {
            let reason = format!(
                "{who} has a budget of {limit} in this run, which this call of {tool} would exceed"
            );
            Refusal::new(code, reason).with_fix("to permit more: raise `max_calls` or `max_total`")
        }
        Cause::OverUsersBudget { limit, window, wait } => {
            let room = wait
                .map_or("this call alone is more than the whole budget".into(), |wait| {
                    format!("there is room again in {}", span(wait))
                });
            let budget = format!("a budget of {limit} for each user in any {}", span(*window));
            Refusal::new(code, format!("{who} has {budget}, which this call would exceed; {room}"))
                .with_hint(room)
                .with_fix("to permit more: raise `max_calls` or `max_total`")
        }
        Cause::DeniedOnceTainted => {
            let reason = format!(
                "{who} denies {tool} once an agent has read untrusted text (tainted = \"deny\")"
            );
            Refusal::new(code, reason)
                .with_fix("give the call to an agent that has read no untrusted text")
        }
        Cause::AlwaysAsks => Refusal::new(code, format!("{who} lists this call under `ask`")),
        Cause::Doubted { doubt, unseen } => {
            let asker = if source == Source::Own { String::new() } else { format!("{who} asks: ") };
            let reason = format!("{asker}{}", doubted(doubt, &tool, *unseen, params));
            match doubt {
                Doubt::NoTarget => Refusal::new(code, reason).with_fix(
                    "to permit it: declare the tool's `targets` in its profile, or, if it has \
                     none, have a yes remembered for a call by an agent that holds no private \
                     data; a yes remembered for one that does lets private data out too",
                ),
                _ => Refusal::new(code, reason),
            }
        }
    };
    refusal.by(source, role, &carried.route)
}

/// Rounded up, so that whoever waits this long has waited enough.
fn span(time: Duration) -> String {
    let step = if time.as_secs() < 3600 { 1 } else { 60 };
    let mut seconds = time.as_millis().div_ceil(step * 1000).max(1) * step;
    let parts = [(86_400, 'd'), (3600, 'h'), (60, 'm'), (1, 's')].map(|(size, unit)| {
        let count = seconds / size;
        seconds %= size;
        (count > 0).then(|| format!("{count}{unit}"))
    });
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

/// `tool` is already quoted.
fn doubted(doubt: &Doubt, tool: &str, unseen: bool, params: &Params) -> String {
    let suspicion = suspicion(unseen);
    let lack = match doubt {
        Doubt::RuleAsks(Some(how), _) => how.clone(),
        Doubt::RuleAsks(None, effect) => {
            let what = match effect {
                None => "has no profile that says what it does",
                Some(Effect::Critical) => "is a critical tool",
                Some(_) => "has a rule with tainted = \"ask\"",
            };
            return format!("{tool} {what}, and {suspicion}");
        }
        Doubt::NoTarget => {
            "the call names no target (such as a recipient or a path) to check".into()
        }
        Doubt::Unvouched(claim) => match (&claim.argument, claim.parameter(params)) {
            (Some(argument), Some((name, true))) => format!(
                "the call's {} is the run's parameter {}, but no rule under `allow` that matches \
                 this call limits it to that value",
                quote(argument),
                quote(name)
            ),
            _ => unvouched("the user or another trusted source", claim),
        },
        Doubt::Unrequested(claim) => unvouched("the user, as its rule requires", claim),
        Doubt::Leak => format!("it {READ_PRIVATE}, which could leave with this call"),
    };
    format!("{suspicion}, and {lack}")
}

fn suspicion(unseen: bool) -> String {
    match unseen {
        true => "the gateway can't see what this conversation has read".into(),
        false => format!("this agent {READ_UNTRUSTED}"),
    }
}

fn unvouched(trusted: &str, claim: &Claim) -> String {
    let what = match &claim.argument {
        Some(argument) => format!("the call's {}", quote(argument)),
        None => "a link in the call's content".into(),
    };
    let why = if claim.runnable { ", a file that makes things run," } else { "" };
    format!("{what}{why} didn't come from {trusted}")
}

/// For a layer in which no rule matched. `tool` is already quoted.
fn unmatched(code: Code, carried: &Carried, tool: &str, miss: Option<&Miss>) -> Refusal {
    let (source, role) = (carried.layer.source(), carried.layer.role());
    let lack = match source {
        _ if carried.layer.is_nobodys() => "Leastwise assumes that none of them may cause".into(),
        Source::Own => format!("{role} may not use"),
        Source::Reach => format!("{role} may not cause"),
        Source::Narrow => format!("{} doesn't allow", subject(carried)),
    };
    let reason = format!("{}{lack} {tool}", route(carried));
    let Some(Miss { mismatch: Mismatch { argument, failure }, bound, .. }) = miss else {
        return Refusal::new(code, reason);
    };
    let limit = bound.as_ref().map(|it| format!(" of {}", numeral(&it.limit))).unwrap_or_default();
    let argument = quote(argument);
    // An agent wrote the narrowing, so its selector is not repeated to the model.
    let subject = if source == Source::Narrow { "it" } else { &argument };
    Refusal::new(code, format!("{reason} like this: {argument} {failure}{limit}"))
        .with_hint(format!("{subject} {failure}"))
}

/// With `has_rule`, a rule names the tool already, and one of its constraints failed.
fn way_in(carried: &Carried, tool: &str, cited: &Citation, has_rule: bool) -> String {
    let name = tool.trim_matches('`');
    let fix = match carried.layer.source() {
        _ if carried.layer.is_nobodys() => {
            return "to permit it: give the call to a fresh agent".into();
        }
        Source::Own if [MOUNT, EGRESS, CREDENTIAL].contains(&name) => {
            format!("add it to `sandbox` of {cited}")
        }
        Source::Own if [WIDEN, UNCONFINED].contains(&name) => format!("add it to `ask` of {cited}"),
        Source::Own if has_rule => format!("loosen the rule for it in {cited}"),
        Source::Reach if has_rule => format!("put a looser rule for it in `delegates` of {cited}"),
        Source::Own => format!("add it to `allow` of {cited}"),
        Source::Reach => format!("add it to `delegates` of {cited}"),
        // A narrowing that came with text is its writer's, and widening it would free that writer.
        Source::Narrow => match carried.strength() {
            Strength::Full => "spawn with a wider `narrow`".into(),
            Strength::Note => {
                "if that note only gave findings, use a `reports` edge in place of `notes`".into()
            }
            Strength::Report => "have the user name or pick the call's target, or give the call \
                to an agent that was spawned before that text was read"
                .into(),
        },
    };
    format!("to permit it: {fix}{}", one_worker_each(carried))
}

/// A layer that came with a request may be left from other work than the call at hand.
fn one_worker_each(carried: &Carried) -> &'static str {
    match carried.route.last() {
        Some(hop) if hop.by == Via::Request => {
            "; if one worker serves several requesters, it keeps the limits of them all, so use \
             one worker for each"
        }
        _ => "",
    }
}

/// A layer as the subject of a sentence, for a reader who doesn't know our word for it.
fn subject(carried: &Carried) -> String {
    let role = carried.layer.role();
    match carried.layer.source() {
        _ if carried.layer.is_nobodys() => "their reach (what they may cause)".into(),
        Source::Own => format!("the role {role}"),
        Source::Reach => format!("the reach of {role} (what it may cause)"),
        Source::Narrow => format!("the narrowing that {role} imposed (`narrow` in a spawn)"),
    }
}

/// Names a layer in a list of them.
pub(super) fn layer(carried: &Carried) -> String {
    let role = carried.layer.role();
    match carried.layer.source() {
        _ if carried.layer.is_nobodys() => format!("{}their reach", route(carried)),
        Source::Own => format!("the role {role}"),
        Source::Reach => format!("{}the reach of {role}", route(carried)),
        Source::Narrow => format!("{}the narrowing that {role} imposed", route(carried)),
    }
}

/// For example: `it took a request from analyst (ag_…), which was spawned by lead (ag_…); `.
fn route(carried: &Carried) -> String {
    let steps: Vec<String> = carried
        .route
        .iter()
        .rev()
        .map(|hop| {
            let how = match hop.by {
                Via::Spawn => "was spawned by",
                Via::Request => "took a request from",
                Via::Note => "read a note from",
                Via::Report if hop.agent.is_empty() => {
                    return "read text from more agents than can be told apart".into();
                }
                Via::Report => "read text from",
            };
            format!("{how} {} ({})", hop.role, hop.agent)
        })
        .collect();
    if steps.is_empty() {
        String::new()
    } else {
        format!("this agent {}; ", steps.join(", which "))
    }
}
