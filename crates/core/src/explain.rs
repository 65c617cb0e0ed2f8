//! Putting a layer's refusal into words: the layer, how it got here, and the way forward.

use crate::grant::{Carried, Grant, Source, Via};
use crate::policy::Policy;
use crate::refusal::{Code, Refusal};
use crate::rule::Mismatch;
use crate::text::quote;

/// The refusal for a tool that some layer rules out whatever the arguments.
pub(crate) fn by_name(policy: &Policy, grant: &Grant, tool: &str) -> Option<Refusal> {
    let lacking: Vec<&Carried> =
        grant.layers().iter().filter(|carried| !carried.names(tool)).collect();
    if let Some(refusal) = lacking.iter().find_map(|carried| barred(policy, carried, tool)) {
        return Some(refusal);
    }
    let first = lacking.first()?;
    let is_reach = |carried: &&&Carried| carried.layer.source() == Source::Reach;
    // The longest route starts at whoever set the work going.
    let Some(origin) = lacking
        .iter()
        .filter(is_reach)
        .max_by_key(|carried| carried.route.len())
        .filter(|_| is_reach(&first))
    else {
        return Some(unmatched(policy, first, tool, None));
    };
    let mut roles: Vec<String> =
        lacking.iter().filter(is_reach).map(|carried| at(policy, carried.layer.role())).collect();
    roles.dedup();
    let mut fix = format!("to permit it: add it to `delegates` of {}", roles.join(" and "));
    fix += one_worker_each(origin);
    Some(unmatched(policy, origin, tool, None).with_fix(fix))
}

pub(crate) fn barred(policy: &Policy, carried: &Carried, tool: &str) -> Option<Refusal> {
    let role = carried.layer.role();
    carried.layer.denies(tool).then(|| {
        Refusal::new(Code::Barred, format!("{}{role} denies {}", route(carried), quote(tool)))
            .by(carried)
            .with_fix(format!("to permit it: remove it from `deny` of {}", at(policy, role)))
    })
}

/// The refusal from a layer in which no rule matched.
pub(crate) fn unmatched(
    policy: &Policy,
    carried: &Carried,
    tool: &str,
    mismatch: Option<Mismatch>,
) -> Refusal {
    let (role, tool) = (carried.layer.role(), quote(tool));
    if carried.layer.is_nobodys() {
        let reason = format!("{}none of them is taken to be able to cause {tool}", route(carried));
        return Refusal::new(Code::OutsideReach, reason)
            .by(carried)
            .with_fix("to permit it: give the call to a fresh agent");
    }
    let (code, verb, list) = match carried.layer.source() {
        Source::Own => (Code::NotAllowed, "use", "allow"),
        Source::Reach => (Code::OutsideReach, "cause", "delegates"),
        Source::Narrow => (Code::OutsideReach, "", ""),
    };
    let narrow = carried.layer.source() == Source::Narrow;
    let mut reason = route(carried);
    reason += &match narrow {
        true => format!("the narrowing that {role} imposed doesn't allow {tool}"),
        false => format!("{role} may not {verb} {tool}"),
    };
    let mut refusal = Refusal::new(code, reason);
    if let Some(Mismatch { argument, failure, .. }) = mismatch {
        let argument = quote(&argument);
        refusal.code = Code::Constraint;
        refusal.reason += &format!(" like this: {argument} {failure}");
        // An agent wrote the narrowing, so its selector is not repeated to the model.
        refusal.hint = Some(format!("{} {failure}", if narrow { "it" } else { &argument }));
    }
    let fix = match narrow {
        true => "spawn with a wider `narrow`".into(),
        false if carried.layer.source() == Source::Own && tool.starts_with("`sandbox:") => {
            format!("add it to `sandbox` of {}", at(policy, role))
        }
        false => format!("add it to `{list}` of {}", at(policy, role)),
    };
    refusal.by(carried).with_fix(format!("to permit it: {fix}{}", one_worker_each(carried)))
}

/// A layer that came with a request may be left from other work than the call at hand.
fn one_worker_each(carried: &Carried) -> &'static str {
    match carried.route.last() {
        Some(hop) if hop.by == Via::Request => {
            "; a worker keeps only what all its requesters may cause, so use one worker for each"
        }
        _ => "",
    }
}

/// Names a layer, as the subject of a sentence.
pub(crate) fn layer(carried: &Carried) -> String {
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

/// A role's name and place in the policy.
pub(crate) fn at(policy: &Policy, role: &str) -> String {
    let place = policy
        .roles
        .get(role)
        .map_or("no longer in the policy".into(), |role| role.place.to_string());
    format!("roles.{role} ({place})")
}
