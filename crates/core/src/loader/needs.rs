//! What all the roles beneath each role need of it, worked out for all roles at once.
//!
//! Walking each role's descendants takes time in the square of the roles. This says which few need
//! that walk, because it would have something to report.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use crate::policy::rule::{bars, server_of};
use crate::policy::{Policy, Role};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need<'a> {
    Tool(&'a str),
    Param(&'a str),
}

pub(super) struct Needs<'a> {
    all: Vec<Need<'a>>,
    /// By role, in the policy's order: positions in `all`.
    beneath: Vec<FixedBitSet>,
}

fn params<'a>(policy: &'a Policy, role: &'a Role) -> impl Iterator<Item = &'a String> {
    let in_rules = policy.reach_of(role).flat_map(|written| &written.params);
    in_rules.chain(role.mentions.iter().flat_map(|(_, params)| params))
}

impl<'a> Needs<'a> {
    pub fn of(policy: &'a Policy) -> Self {
        let (mut all, mut numbers) = (Vec::new(), BTreeMap::new());
        let mut number =
            |need| *numbers.entry(need).or_insert_with(|| (all.len(), all.push(need)).0);
        let mut own_needs = |role: &'a Role| -> FixedBitSet {
            let tools = role
                .own
                .iter()
                .flat_map(|written| &written.rule.tools.names)
                .map(|tool| Need::Tool(tool));
            tools
                .chain(params(policy, role).map(|name| Need::Param(name)))
                .map(&mut number)
                .collect()
        };
        let own: Vec<FixedBitSet> = policy.roles.values().map(&mut own_needs).collect();
        let positions: BTreeMap<&String, usize> = policy.roles.keys().zip(0..).collect();
        let deepest = policy.roles.values().map(|role| role.max_depth).max().unwrap_or(0);
        // After each round, a role's entry covers that many levels, or as many as it may have.
        let mut beneath = vec![FixedBitSet::new(); own.len()];
        for depth in 1..=deepest {
            let deeper = |(role, so_far): (&Role, &FixedBitSet)| {
                let children = role
                    .spawns
                    .keys()
                    .filter(|_| depth <= role.max_depth)
                    .filter_map(|name| positions.get(name));
                let mut needs = so_far.clone();
                children
                    .flat_map(|child| [own.get(*child), beneath.get(*child)])
                    .flatten()
                    .for_each(|more| needs.union_with(more));
                needs
            };
            beneath = policy.roles.values().zip(&beneath).map(deeper).collect();
        }
        Self { all, beneath }
    }

    pub fn are_met(&self, policy: &Policy, index: usize, role: &Role) -> bool {
        let has = |param: &str| role.entry.is_none() || role.params.contains_key(param);
        let is_met = |need: &Need| match *need {
            Need::Param(name) => has(name),
            Need::Tool(tool) => {
                let clashes = |entry: &String| {
                    bars(entry, tool) || tool.ends_with(".*") && server_of(entry) == server_of(tool)
                };
                !role.deny.iter().any(clashes)
                    && policy.reach_of(role).any(|written| written.rule.tools.contains(tool))
            }
        };
        let mut needs = self
            .beneath
            .get(index)
            .into_iter()
            .flat_map(FixedBitSet::ones)
            .filter_map(|number| self.all.get(number));
        needs.all(is_met) && params(policy, role).all(|name| has(name))
    }
}
