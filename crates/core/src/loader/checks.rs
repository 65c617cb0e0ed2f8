//! Checks that need the whole policy: levels along edges, reach down the spawn tree, and names.

use std::collections::{BTreeMap, BTreeSet};

use super::needs::Needs;
use crate::policy::rule::{bars, server_of};
use crate::policy::{Location, Policy, Problem, Role, WrittenRule};
use crate::text::{quote, suggest};

/// Refuses a policy that can't work as written, and returns warnings about one that can.
pub(super) fn check(policy: &Policy) -> Result<Vec<Problem>, Problem> {
    let known = policy.servers.iter().filter(|(_, server)| !server.is_host());
    check_clashes(
        policy,
        known.flat_map(|(name, server)| {
            server.tools.keys().map(move |tool| (name.as_str(), tool.as_str()))
        }),
    )?;
    let mut warnings = Vec::new();
    let needs = Needs::of(policy);
    for (index, (name, role)) in policy.roles.iter().enumerate() {
        check_levels(policy, name, role)?;
        check_features(policy, role)?;
        warnings.extend(role.own.iter().filter_map(|written| stray_argument(policy, written)));
        if needs.are_met(policy, index, role) {
            continue;
        }
        let descendants = descendants(policy, name, role);
        check_reach(policy, name, role, &descendants, &mut warnings)?;
        if role.entry.is_some() {
            check_params(policy, name, role, &descendants)?;
        }
    }
    Ok(warnings)
}

/// Tools keep their names at the gateway, so no two servers may offer the same one.
pub fn check_clashes<'a>(
    policy: &Policy,
    tools: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<(), Problem> {
    let mut owners = BTreeMap::new();
    for (name, tool) in tools {
        let Some(server) = policy.servers.get(name) else { continue };
        let shown = format!("{}{tool}", server.prefix);
        if let Some(other) = owners.insert(shown.clone(), name).filter(|other| *other != name) {
            let message =
                format!("the servers `{other}` and `{name}` both have a tool {}", quote(&shown));
            return Err(server.location.problem(
                message,
                format!("give one of them a prefix, such as prefix = \"{name}_\""),
            ));
        }
    }
    Ok(())
}

fn check_levels(policy: &Policy, name: &str, role: &Role) -> Result<(), Problem> {
    let edges = |edges: Vec<(&String, &Location)>| -> Vec<(String, &Role, Location)> {
        edges
            .into_iter()
            .filter_map(|(to, location)| {
                Some((to.clone(), policy.roles.get(to)?, location.clone()))
            })
            .collect()
    };
    for (to, child, location) in edges(role.spawns.iter().collect()) {
        if child.level > role.max_grant {
            let message = format!(
                "`{name}` can't spawn `{to}`: the level {} is above its `max_grant`, {}, which is \
                 the highest level that it may spawn",
                child.level.name(),
                role.max_grant.name()
            );
            return Err(location.problem(
                message,
                format!(
                    "lower the `level` of roles.{to}, or raise the `level` and any `max_grant` of \
                     roles.{name}"
                ),
            ));
        }
    }
    let requests = edges(role.requests.iter().map(|(to, (_, location))| (to, location)).collect());
    if let Some((to, _, location)) =
        requests.iter().find(|(_, receiver, _)| receiver.level > role.level)
    {
        let message = format!("`{name}` can't send requests to `{to}`, whose level is higher");
        return Err(location.problem(
            message,
            "a request can go only to a role of the same or a lower `level`: use a reply, \
             `reports` or `notes`, or change a `level`",
        ));
    }
    let notes = edges(role.notes.iter().chain(&role.reports).collect());
    match requests.iter().chain(&notes).find(|(_, receiver, _)| receiver.min_sender > role.level) {
        Some((to, _, location)) => Err(location.problem(
            format!(
                "`{name}` is below the `min_sender` of `{to}`, so `{to}` would refuse all its \
                 messages"
            ),
            format!(
                "remove `{to}` here, raise the `level` of roles.{name}, or lower `min_sender` of \
                 roles.{to}"
            ),
        )),
        None => Ok(()),
    }
}

/// A shared server doesn't say on whose behalf it asks, so it could be answered by the wrong agent.
fn check_features(policy: &Policy, role: &Role) -> Result<(), Problem> {
    for written in role.own.iter().filter(|written| {
        written.name.ends_with(":sampling") || written.name.ends_with(":elicitation")
    }) {
        let server = server_of(&written.name);
        if policy.servers.get(server).is_some_and(|server| !server.per_agent) {
            let message = format!("{} needs a server that serves one agent", quote(&written.name));
            return Err(written
                .location
                .problem(message, format!("add per_agent = true to servers.{server}")));
        }
    }
    Ok(())
}

/// A rule may declare an argument of its own, but more often it has misspelt one.
fn stray_argument(policy: &Policy, written: &WrittenRule) -> Option<Problem> {
    let known = policy.tool(&written.name).ok()?.1.arguments();
    let mut named = written.rule.args.iter().filter_map(|(selector, _)| selector.argument());
    let stray = named.find(|argument| !known.is_empty() && !known.contains(argument))?;
    let message =
        format!("the profile of {} names no argument {}", quote(&written.name), quote(stray));
    Some(written.location.problem(message, suggest(stray, known)))
}

/// Every role that can come to stand beneath this one.
fn descendants<'a>(policy: &'a Policy, name: &'a str, role: &Role) -> BTreeMap<&'a str, &'a Role> {
    let mut depth_left = BTreeMap::new();
    let mut waiting = vec![(name, role.max_depth)];
    while let Some((parent, left)) = waiting.pop() {
        let children = policy
            .roles
            .get(parent)
            .filter(|_| left > 0)
            .into_iter()
            .flat_map(|parent| parent.spawns.keys());
        for (name, child) in children.filter_map(|name| policy.roles.get_key_value(name)) {
            let left = child.max_depth.min(left - 1);
            if depth_left.get(name.as_str()).is_none_or(|(before, _)| *before < left) {
                depth_left.insert(name.as_str(), (left, child));
                waiting.push((name, left));
            }
        }
    }
    depth_left.into_iter().map(|(name, (_, role))| (name, role)).collect()
}

/// Trust is not transitive: what a descendant uses must be in this role's reach by name.
fn check_reach(
    policy: &Policy,
    name: &str,
    role: &Role,
    descendants: &BTreeMap<&str, &Role>,
    warnings: &mut Vec<Problem>,
) -> Result<(), Problem> {
    let reach: Vec<_> = policy.reach_of(role).collect();
    let by_name: BTreeSet<&String> =
        reach.iter().flat_map(|written| &written.rule.tools.names).collect();
    let reaches = |tool: &String| {
        by_name.contains(tool) || reach.iter().any(|written| written.rule.tools.contains(tool))
    };
    for (other, descendant) in descendants {
        for written in &descendant.own {
            if let Some(entry) = role.deny.iter().find(|entry| {
                written.rule.tools.contains(entry)
                    || written.rule.tools.names.iter().any(|tool| bars(entry, tool))
            }) {
                let message = format!(
                    "`{other}` allows {}, but `{name}` denies it, so beneath `{name}` it is denied",
                    quote(entry)
                );
                warnings.push(written.location.problem(
                    message,
                    format!("remove it here or from `deny` of roles.{name} ({})", role.location),
                ));
            }
            let barred = |tool: &String| role.deny.iter().any(|entry| bars(entry, tool));
            if let Some(tool) =
                written.rule.tools.names.iter().find(|tool| !barred(tool) && !reaches(tool))
            {
                let message = format!(
                    "`{other}` can be spawned beneath `{name}`, whose reach lacks {}, so `{other}` \
                     could never use that tool there",
                    quote(tool)
                );
                let help = format!(
                    "a role's reach (what it may cause) covers its children's tools, but not their \
                     children's: add \"role:{other}\" or the tool to `delegates` of \
                     roles.{name} ({})",
                    role.location
                );
                return Err(written.location.problem(message, help));
            }
        }
    }
    Ok(())
}

fn check_params(
    policy: &Policy,
    name: &str,
    entry: &Role,
    descendants: &BTreeMap<&str, &Role>,
) -> Result<(), Problem> {
    let roles = || descendants.values().copied().chain([entry]);
    let in_rules = roles()
        .flat_map(|role| policy.reach_of(role))
        .map(|written| (&written.location, &written.params));
    let in_sandboxes =
        roles().flat_map(|role| &role.mentions).map(|(location, params)| (location, params));
    for (location, params) in in_rules.chain(in_sandboxes) {
        if let Some(param) = params.iter().find(|param| !entry.params.contains_key(*param)) {
            let message =
                format!("a run that starts at `{name}` has no parameter {}", quote(param));
            return Err(location.problem(
                message,
                format!("add it to `params` of roles.{name} ({})", entry.location),
            ));
        }
    }
    Ok(())
}
