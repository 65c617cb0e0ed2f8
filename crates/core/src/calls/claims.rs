//! What in a call needs vouching for, and what the operator's constraints vouch for.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::matching::LayerMatch;
use super::{Call, Context};
use crate::constraint::Constraint;
use crate::constraint::selector::Found;
use crate::json;
use crate::policy::Tool;
use crate::trust::runnable::{is_named, is_runnable};
use crate::trust::vouch::{Claim, spelling};
use crate::trust::{links, sources};

/// Past this many targets and links, a call is not vouched for.
const MAX_CLAIMS: usize = 1024;

pub(super) fn claims(
    context: &Context,
    tool: &Tool,
    Call { tool: name, args }: &Call,
    layers: &[LayerMatch],
) -> Vec<Claim> {
    let Context { policy, disk, .. } = *context;
    let vouching = layers
        .iter()
        .flat_map(|layer| layer.rules.iter().filter(|rule| layer.carried.vouches_by(rule)));
    let placed: Vec<_> = vouching.clone().flat_map(|rule| rule.placed(tool)).collect();
    let own: Vec<_> = vouching.flat_map(|rule| &rule.own).collect();
    let unvouched = |argument, kind: &str, value| {
        let in_prose = !policy.kinds(kind).any(|kind| kind.opaque);
        let ignore_case = kind == "address" || policy.kinds(kind).any(|kind| kind.ignore_case);
        Claim { argument, kind: kind.into(), value, in_prose, ignore_case, ..Claim::default() }
    };
    let mut claims = Vec::new();
    for (selector, kind) in &tool.targets {
        let here = placed.iter().filter(|placed| placed.selector == selector);
        let within = sources::within(policy, name, kind, args);
        let mut found = selector.select(args);
        found.retain(|found| *found != Found::Absent);
        // An empty list can mean "clear them all", and names nothing that anyone could vouch for.
        found.extend(selector.finds_empty(args).then_some(Found::Absent));
        for value in found.into_iter().take(MAX_CLAIMS + 1).map(Found::value) {
            let spelt = value.and_then(|value| spelling(kind, value));
            let mut claim = unvouched(Some(selector.to_string()), kind, spelt);
            claim.unreadable = value.is_some() && claim.value.is_none();
            claim.within.clone_from(&within);
            let holds = |each: &&Constraint| {
                value.is_some_and(|it| {
                    each.check(Found::Value(it)).is_ok()
                        && !(tool.moves && each.excepts_beneath(it))
                })
            };
            let own = own.iter().filter(|(of, _)| of == kind).map(|(_, each)| each).filter(holds);
            let constraints = Vec::from_iter(here.clone().map(|it| it.constraint).chain(own));
            if let Some(path) = value.and_then(Value::as_str) {
                let roots = constraints.iter().flat_map(|each| each.under.iter().flatten());
                let roots = Vec::from_iter(roots.filter(|root| Path::new(path).starts_with(root)));
                claim.runnable = match roots.is_empty() {
                    true => kind == "path" && is_runnable(path, "/", tool, policy, disk),
                    false => roots.iter().all(|root| is_runnable(path, root, tool, policy, disk)),
                };
                let is_prefixed = constraints.iter().any(|each| each.prefix.is_some());
                claim.by_operator =
                    !claim.runnable && (!roots.is_empty() || is_prefixed && !is_named(path, ""));
            }
            claim.by_operator |=
                value.is_some() && constraints.iter().any(|each| each.names_values());
            claims.push(claim);
        }
    }
    if tool.is_outward() {
        let links = content_links(tool, args).into_iter().take(MAX_CLAIMS + 1);
        claims.extend(links.map(|link| unvouched(None, "url", Some(link))));
    }
    if claims.len() > MAX_CLAIMS {
        // The stand-in for the rest is a target, so that no rule takes them as vouched for.
        let rest = claims.split_off(MAX_CLAIMS);
        let argument = rest.iter().find_map(|claim| claim.argument.clone());
        claims.push(Claim { runnable: argument.is_some(), ..unvouched(argument, "url", None) });
    }
    claims
}

/// Links anywhere but in the arguments that name things, so that `other` is no way around.
fn content_links(tool: &Tool, args: &Value) -> BTreeSet<String> {
    let mut rest = args.clone();
    for (selector, _) in
        tool.targets.iter().chain(tool.kinds.iter().filter(|(_, kind)| kind != "url"))
    {
        selector.clear(&mut rest);
    }
    // The agent makes up the name of an extra argument too.
    let names = args.as_object().filter(|_| tool.extra_arguments).into_iter().flatten();
    let mut found = BTreeSet::from_iter(names.flat_map(|(name, _)| links::in_content(name)));
    for value in rest.as_object_mut().into_iter().flat_map(|args| args.values_mut()) {
        json::edit_strings(value, &mut |text| {
            found.extend(links::in_content(text));
            None
        });
    }
    found
}
