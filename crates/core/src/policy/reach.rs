//! A role's reach: one hop, since trust is not transitive.

use std::collections::BTreeSet;

use super::{Policy, Role, WrittenRule};

impl Policy {
    /// A role's own rules, its `delegates`, and the own rules of the roles that it spawns.
    pub fn reach_of<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = &'a WrittenRule> {
        let others: BTreeSet<&String> =
            role.spawns.keys().chain(role.delegate_roles.keys()).collect();
        let theirs =
            others.into_iter().filter_map(|name| self.roles.get(name)).flat_map(|other| &other.own);
        role.own.iter().chain(&role.delegates).chain(theirs)
    }
}
