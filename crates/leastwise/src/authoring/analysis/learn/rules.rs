//! Tightening a role's `allow` and `ask` to the calls that it made.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use leastwise_core::constraint::selector::{Found, Selector};
use leastwise_core::policy::rule::{Breadth, server_of};
use leastwise_core::policy::{Policy, Role, Tool, WrittenRule};
use leastwise_core::route::Source;
use leastwise_core::text::printable;
use leastwise_engine::base::disk::LocalDisk;
use serde_json::Value as Json;
use toml_edit::{InlineTable, TableLike, Value};

use super::usage::{RecordedCall, Usage};
use super::{Proposal, array, rewrite};
use crate::authoring::analysis::cover::needs_vouching;

/// With more different values than this, the next run is likely to bring another.
const MAX_VALUES: usize = 8;

/// The calls that one rule served, by tool.
type Served<'a> = BTreeMap<&'a str, Vec<&'a RecordedCall>>;

pub(super) fn tighten(
    policy: &Policy,
    name: &str,
    role: &Role,
    table: &mut dyn TableLike,
    usage: &Usage,
    proposal: &mut Proposal,
) {
    let served = attribute(policy, name, role, usage);
    let rules = || role.own.iter().zip(&served);
    // Taking a rule apart would multiply its budget, or set it beside one that held it back.
    let stays_whole = |written: &WrittenRule, served: &Served| {
        let is_shared = |tool: &&str| {
            role.own.iter().filter(|other| other.rule.tools.contains(tool)).count() > 1
        };
        usage.is_needed(policy, name, written)
            || written.rule.breadth > Breadth::Tool
                && !written.rule.args.is_empty()
                && !served.is_empty()
            || written.rule.budget.is_some() && served.len() > 1
            // What one run used says nothing of a user's needs, and an edit would reset the counts.
            || written.rule.per_user.is_some() && !served.is_empty()
            || written.rule.breadth > Breadth::Tool && served.keys().any(is_shared)
    };
    let holds_back = |narrow: &WrittenRule| {
        let overlaps = |broad: &WrittenRule| {
            broad.rule.breadth > narrow.rule.breadth
                && server_of(&broad.name) == server_of(&narrow.name)
        };
        rules().any(|(broad, served)| overlaps(broad) && stays_whole(broad, served))
    };
    let mut in_order = rules();
    for key in ["allow", "ask"] {
        let Some(list) = array(table, key) else { continue };
        rewrite(list, |item| {
            let Some((written, served)) = in_order.next() else {
                return vec![(item.clone(), None)];
            };
            let idle =
                written.rule.tools.names.iter().filter(|tool| !served.contains_key(tool.as_str()));
            let under = if key == "ask" { ", under `ask`" } else { "" };
            let idle = idle.map(|tool| tool.replace(".*", ".* (any other tool)"));
            proposal.unused.extend(idle.map(|tool| format!("{name}: {tool}{under}")));
            let only_tainted = |calls: &[&RecordedCall]| calls.iter().all(|call| call.tainted);
            proposal.tainted_only.extend(
                served
                    .iter()
                    .filter(|(_, calls)| only_tainted(calls))
                    .map(|(tool, _)| format!("{name}: {tool}")),
            );
            if stays_whole(written, served) || holds_back(written) {
                return vec![(item.clone(), None)];
            }
            let for_tool = |(tool, calls): (&&str, &Vec<&RecordedCall>)| {
                (
                    narrowed(policy, item, written, tool, calls, usage),
                    only_tainted(calls).then_some("only tainted agents did this"),
                )
            };
            served.iter().map(for_tool).collect()
        });
    }
    // What is left came from the `sandbox` table, which is the user's to edit.
    let idle = in_order.filter(|(_, served)| served.is_empty());
    proposal.unused.extend(
        idle.map(|(written, _)| format!("{name}: {} at {}", written.name, written.location)),
    );
}

/// For each of the role's own rules, in order.
fn attribute<'a>(policy: &Policy, name: &str, role: &Role, usage: &'a Usage) -> Vec<Served<'a>> {
    let (mut served, mut layers) = (vec![Served::new(); role.own.len()], HashMap::new());
    for call in usage.calls.get(name).into_iter().flatten() {
        let bind =
            || policy.layer(Source::Own, name, usage.params.get(&call.run)?, &LocalDisk).ok();
        let (Some(layer), Ok((_, tool))) =
            (layers.entry(&call.run).or_insert_with(bind), policy.tool(&call.tool))
        else {
            continue;
        };
        let naming =
            || layer.rules().iter().enumerate().filter(|(_, rule)| rule.tools.contains(&call.tool));
        let matching: BTreeSet<usize> = naming()
            .filter(|(_, rule)| rule.check(tool, &call.args).is_ok())
            .map(|(index, _)| index)
            .collect();
        // The record clips long values, so a call that was allowed may match no rule now.
        for (index, _) in
            naming().filter(|(index, _)| matching.is_empty() || matching.contains(index))
        {
            served
                .get_mut(index)
                .into_iter()
                .for_each(|served| served.entry(&call.tool).or_default().push(call));
        }
    }
    served
}

fn narrowed(
    policy: &Policy,
    item: &Value,
    written: &WrittenRule,
    name: &str,
    calls: &[&RecordedCall],
    usage: &Usage,
) -> Value {
    let mut rule = item.as_inline_table().cloned().unwrap_or_default();
    rule.insert("tool", name.into());
    if let Ok((_, tool)) = policy.tool(name) {
        rule = for_tool(item, name, tool);
        let placed = written.rule.placed(tool);
        for (selector, kind) in tool
            .targets
            .iter()
            .chain(&tool.kinds)
            .filter(|(selector, _)| placed.iter().all(|other| other.selector != selector))
        {
            // A target that the policy names is vouched for, which would spare it an approval.
            let would_vouch = is_target(tool, selector) && needs_vouching(policy, name, tool);
            if let Some(constraint) = seen(policy, (selector, kind), calls, usage, would_vouch) {
                let args =
                    rule.entry("args").or_insert(InlineTable::new().into()).as_inline_table_mut();
                args.into_iter().for_each(|args| {
                    (args.insert(selector.to_string(), constraint.clone()), args.fmt()).1
                });
            }
        }
    }
    let mut by_run: HashMap<&String, i64> = HashMap::new();
    calls.iter().for_each(|call| *by_run.entry(&call.run).or_default() += 1);
    let most = by_run.into_values().max().unwrap_or(1);
    rule.insert(
        "max_calls",
        written.rule.max_calls.map_or(most, |limit| most.min(limit as i64)).into(),
    );
    rule.fmt();
    rule.into()
}

/// A rule for just one of its tools. A `vouch` or an `own` that is of no use to that one wouldn't
/// load.
pub(super) fn for_tool(item: &Value, name: &str, tool: &Tool) -> InlineTable {
    let mut rule = item.as_inline_table().cloned().unwrap_or_default();
    rule.insert("tool", name.into());
    let serves = |source: &Value| match source.as_str() {
        Some("site") => tool.fetches,
        Some("inward") => tool.is_inward() && !tool.is_read(),
        _ => true,
    };
    rule.retain(|key, value| match (key, value) {
        ("vouch", Value::Array(sources)) => {
            sources.retain(serves);
            sources.fmt();
            !sources.is_empty()
        }
        ("vouch", source) => serves(source),
        ("own", Value::InlineTable(own)) => {
            own.retain(|kind, _| tool.targets.iter().any(|(_, other)| other == kind));
            own.fmt();
            !own.is_empty()
        }
        _ => true,
    });
    rule
}

/// An agent chose this text, and it must not become syntax, or hide anything from its reader.
pub(super) fn is_plain(text: &str) -> bool {
    text.len() < 200
        && printable(text) == text
        && !text.contains("${")
        && !text.contains("[redacted]")
}

fn is_target(tool: &Tool, selector: &Selector) -> bool {
    tool.targets.iter().any(|(target, _)| target == selector)
}

/// A constraint that all the recorded values pass, if they have enough in common.
fn seen(
    policy: &Policy,
    (selector, kind): (&Selector, &str),
    calls: &[&RecordedCall],
    usage: &Usage,
    would_vouch: bool,
) -> Option<Value> {
    let found: Vec<(&RecordedCall, Found)> = calls
        .iter()
        .flat_map(|call| selector.select(&call.args).into_iter().map(move |found| (*call, found)))
        .collect();
    let is_whole = calls.iter().all(|call| call.args.get("$clipped").is_none())
        && found.iter().all(|(_, found)| *found != Found::Misshapen);
    let values: Vec<(&RecordedCall, &Json)> =
        found.iter().filter_map(|(call, found)| Some((*call, found.value()?))).collect();
    let (first, _) = values.first().filter(|_| is_whole)?;
    let param_of = |call: &RecordedCall, name: &str| {
        usage.params.get(&call.run).and_then(|params| params.get(name))
    };
    let param = |fits: &dyn Fn(&Json, &Json) -> bool| {
        // A rule that mentions a parameter loads only where every entry has it.
        let entries = || {
            policy
                .roles
                .iter()
                .filter(|(name, role)| role.entry.is_some() && usage.roles.contains(*name))
        };
        let mut names = usage
            .params
            .get(&first.run)?
            .keys()
            .filter(|name| entries().all(|(_, role)| role.params.contains_key(*name)));
        names
            .find(|name| {
                values.iter().all(|(call, value)| {
                    param_of(call, name).is_some_and(|bound| fits(value, bound))
                })
            })
            .map(|name| format!("${{{name}}}"))
    };
    let is_under = |path: &Json, folder: &Json| {
        kind == "path"
            && path.as_str().zip(folder.as_str()).is_some_and(|(path, folder)| {
                folder.starts_with('/') && std::path::Path::new(path).starts_with(folder)
            })
    };
    let texts: Option<BTreeSet<&str>> =
        values.iter().map(|(_, value)| value.as_str().filter(|text| is_plain(text))).collect();
    let numbers: Option<BTreeSet<i64>> = values.iter().map(|(_, value)| value.as_i64()).collect();

    let mut constraint = InlineTable::new();
    match (
        param(&PartialEq::eq),
        param(&is_under),
        texts.filter(|all| all.len() <= MAX_VALUES),
        numbers,
    ) {
        (Some(name), ..) if !would_vouch => constraint.insert("one_of", Value::from_iter([name])),
        (_, Some(name), ..) if !would_vouch => constraint.insert("under", name.into()),
        // It differs with the run, and only a constraint that vouches could follow that.
        (Some(_), ..) | (_, Some(_), ..) => return None,
        (.., Some(texts), _) if !would_vouch => {
            constraint.insert("one_of", Value::from_iter(texts))
        }
        (.., Some(texts), _) => constraint.insert(
            "pattern",
            Vec::from_iter(texts.into_iter().map(regex::escape)).join("|").into(),
        ),
        (.., Some(numbers)) => constraint
            .insert("min", (*numbers.first()?).into())
            .or(constraint.insert("max", (*numbers.last()?).into())),
        _ => return None,
    };
    if values.len() < found.len() {
        constraint.insert("optional", true.into());
    }
    Some(constraint.into())
}
