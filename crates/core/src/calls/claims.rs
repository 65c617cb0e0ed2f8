//! What in a call needs vouching for, and what the operator's constraints vouch for.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::Context;
use super::matching::LayerMatch;
use crate::constraint::selector::Found;
use crate::json;
use crate::policy::Tool;
use crate::trust::links;
use crate::trust::runnable::is_runnable;
use crate::trust::vouch::{Claim, spelling};

/// Past this many targets and links, a call is not vouched for.
const MAX_CLAIMS: usize = 1024;

pub(super) fn claims(
    context: &Context,
    tool: &Tool,
    args: &Value,
    layers: &[LayerMatch],
) -> Vec<Claim> {
    let Context { policy, disk, .. } = *context;
    let vouching = layers
        .iter()
        .flat_map(|layer| layer.rules.iter().filter(|rule| layer.carried.vouches_by(rule)));
    let placed: Vec<_> = vouching.flat_map(|rule| rule.placed(tool)).collect();
    let unvouched = |argument, kind: &str, value| {
        let in_prose = !policy.kinds(kind).any(|kind| kind.opaque);
        let ignore_case = kind == "address" || policy.kinds(kind).any(|kind| kind.ignore_case);
        let (by_operator, runnable) = (false, false);
        Claim { argument, kind: kind.into(), value, in_prose, ignore_case, by_operator, runnable }
    };
    let mut claims = Vec::new();
    for (selector, kind) in &tool.targets {
        let here = placed.iter().filter(|placed| placed.selector == selector);
        let constraints = Vec::from_iter(here.map(|placed| placed.constraint));
        let mut found = selector.select(args);
        found.retain(|found| *found != Found::Absent);
        // An empty list can mean "clear them all", and names nothing that anyone could vouch for.
        found.extend(selector.finds_empty(args).then_some(Found::Absent));
        for value in found.into_iter().take(MAX_CLAIMS + 1).map(Found::value) {
            let spelt = value.and_then(|value| spelling(kind, value));
            let mut claim = unvouched(Some(selector.to_string()), kind, spelt);
            if let Some(path) = value.and_then(Value::as_str) {
                let roots = constraints.iter().flat_map(|each| each.under.iter().flatten());
                let roots = Vec::from_iter(roots.filter(|root| Path::new(path).starts_with(root)));
                claim.runnable = match roots.is_empty() {
                    true => kind == "path" && is_runnable(path, "/", tool, policy, disk),
                    false => roots.iter().all(|root| is_runnable(path, root, tool, policy, disk)),
                };
                claim.by_operator = !roots.is_empty() && !claim.runnable;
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
    let mut found = BTreeSet::new();
    for value in rest.as_object_mut().into_iter().flat_map(|args| args.values_mut()) {
        json::edit_strings(value, &mut |text| {
            found.extend(links::find(text));
            None
        });
    }
    found
}
