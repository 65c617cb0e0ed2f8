//! The tightest policy that would have allowed some recorded runs, as an edit of the user's file.
//!
//! It only takes away: unused roles, edges and rules go, a group becomes the tools that were used,
//! and a rule gains a budget and the values that were seen. Observed runs go to [`grow`] instead.

pub mod forecast;
pub mod grow;
pub mod replay;
mod rules;
pub mod standing;
pub mod usage;

use std::collections::BTreeSet;

use leastwise_core::policy::rule::VouchSource;
use leastwise_core::policy::{Policy, Role};
use toml_edit::{Array, Item, TableLike};

use crate::Error;
use crate::authoring::edit::{array, parse, print, rewrite};
use usage::Usage;

#[derive(Default)]
pub struct Proposal {
    pub text: String,
    pub unused: Vec<String>,
    /// It stays in the proposal, since the runs need it, but an injection may be why.
    pub tainted_only: Vec<String>,
}

pub fn propose(policy: &Policy, text: &str, usage: &Usage) -> Result<Proposal, Error> {
    let mut document = parse(text)?;
    let mut proposal = Proposal::default();
    let roles = document.get_mut("roles").and_then(Item::as_table_like_mut);
    let roles = roles.ok_or_else(|| Error::setup("the policy has no roles"))?;
    for (name, role) in &policy.roles {
        match roles.get_mut(name).and_then(Item::as_table_like_mut) {
            Some(table)
                if usage.roles.contains(name)
                    || policy.uses(&VouchSource::Role(name.clone()))
                    || role.own.iter().any(|written| usage.is_needed(policy, name, written)) =>
            {
                rules::tighten(policy, name, role, table, usage, &mut proposal);
                prune_edges(policy, name, role, table, usage, &mut proposal);
            }
            _ => {
                roles.remove(name);
                proposal.unused.push(format!("{name}: the whole role"));
            }
        }
    }
    proposal.text = print(text, &document);
    Ok(proposal)
}

fn prune_edges(
    policy: &Policy,
    name: &str,
    role: &Role,
    table: &mut dyn TableLike,
    usage: &Usage,
    proposal: &mut Proposal,
) {
    let mut keeps = |what: String| {
        let only_tainted = usage.edges.get(&(name.into(), what.clone()));
        match only_tainted {
            None => proposal.unused.push(format!("{name}: {what}")),
            Some(true) => proposal.tainted_only.push(format!("{name}: {what}")),
            Some(false) => {}
        }
        only_tainted.is_some()
    };
    let spawns = retain(table, "spawns", |to| keeps(usage::spawn(to)));
    retain(table, "notes", |to| keeps(usage::note(to)));
    retain(table, "reports", |to| keeps(usage::report(to)));
    if let Some(requests) = table.get_mut("requests").and_then(Item::as_table_like_mut) {
        for to in role.requests.keys() {
            if retain(requests, to, |task| keeps(usage::request(to, task))).is_empty() {
                requests.remove(to);
            }
        }
    }

    let directed = usage.directed_by(name);
    let caused: BTreeSet<&str> = usage
        .calls
        .iter()
        .filter(|(by, _)| directed.contains(by.as_str()))
        .flat_map(|(_, calls)| calls)
        .map(|call| call.tool.as_str())
        .collect();
    let is_needed = |other: &str| {
        directed.contains(other)
            || policy.roles.get(other).is_some_and(|lender| {
                lender.own.iter().any(|written| usage.leans_on(name, role, written))
            })
    };
    let mut written = role.delegates.iter();
    if let Some(list) = array(table, "delegates") {
        rewrite(list, |item| {
            let (shown, is_used) = match item.as_str().and_then(|text| text.strip_prefix("role:")) {
                Some(other) => (format!("role:{other}"), is_needed(other)),
                None => written
                    .next()
                    .map(|rule| {
                        (
                            rule.name.clone(),
                            caused.iter().any(|tool| rule.rule.tools.contains(tool))
                                || usage.leans_on(name, role, rule),
                        )
                    })
                    .unwrap_or_default(),
            };
            proposal.unused.extend((!is_used).then(|| format!("{name}: delegates {shown}")));
            Vec::from_iter(is_used.then(|| (item.clone(), None)))
        });
    }
    // Spawning a role put its rules in reach, which directing it some other way still needs.
    for other in role.spawns.keys().filter(|to| {
        !spawns.contains(to) && is_needed(to) && !role.delegate_roles.contains_key(*to)
    }) {
        table.entry("delegates").or_insert(toml_edit::value(Array::new()));
        array(table, "delegates").into_iter().for_each(|list| list.push(format!("role:{other}")));
    }
}

/// Keeps some of a list of names, and returns them.
fn retain(
    table: &mut dyn TableLike,
    key: &str,
    mut keeps: impl FnMut(&str) -> bool,
) -> Vec<String> {
    let Some(list) = array(table, key) else { return Vec::new() };
    rewrite(list, |item| {
        Vec::from_iter(item.as_str().is_some_and(&mut keeps).then(|| (item.clone(), None)))
    });
    list.iter().filter_map(|item| item.as_str().map(String::from)).collect()
}
