//! One entry of `allow`, `ask`, `delegates` or `narrow`, with its parameters bound.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::budget::Budget;
use super::{Effect, Tool};
use crate::constraint::selector::{Found, Selector};
use crate::constraint::{Constraint, Failure};

/// A rule stands alone: groups are expanded, and what its role overrides or denies is taken out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The list that it was written in. Within one, only the narrowest rules that match count.
    pub list: String,
    pub breadth: Breadth,
    pub tools: Tools,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ask: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<(Selector, Constraint)>,
    #[serde(default, rename = "where", skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<(String, Constraint)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_calls: Option<u64>,
    /// Names this rule's counters. It is the same in every layer that holds the rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<String>,
    /// They count for the run's user, over this many milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_user: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tainted: Option<Tainted>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_handle: bool,
    /// The sources that vouch under this rule, beside those that always do.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub vouch: BTreeSet<VouchSource>,
    /// By kind, the values that are the user's own. These vouch, and restrict nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub own: Vec<(String, Constraint)>,
}

/// A source of vouching that a rule has to turn on. Those that have a budget are tried last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VouchSource {
    /// Any target of a write that nobody else sees.
    Inward,
    /// A thing that the agent, or one above it, created.
    Made,
    /// The results of an agent of this role, once a message of its has been opened.
    Role(String),
    /// A link in the content that the run has read.
    Cited,
    /// A link on a site that the user named, which stands in one of that site's pages.
    Site,
}

impl VouchSource {
    /// The name of its budget, and how many links it vouches for in a run. The agent made up no
    /// part of them, but its choice among them can tell a little.
    pub(crate) fn budget(&self) -> Option<(&'static str, f64)> {
        match self {
            Self::Cited => Some(("cited", 50.0)),
            Self::Site => Some(("followed", 20.0)),
            _ => None,
        }
    }
}

/// How a rule named its tools, from the narrowest way to the broadest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Breadth {
    Tool,
    Group,
    Server,
}

/// What a rule does once its caller is tainted, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tainted {
    Allow,
    Vouched,
    Requested,
    Ask,
    Deny,
}

/// A set of tool names. `server.*` stands for all of a server's tools, known or not.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tools {
    pub names: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unless: BTreeSet<String>,
}

impl Tools {
    pub fn contains(&self, tool: &str) -> bool {
        self.names.contains(tool)
            || !self.unless.contains(tool)
                && wildcard(tool).is_some_and(|all| self.names.contains(&all))
    }

    /// Takes out one name, or with `server.*` everything of that server.
    pub(crate) fn remove(&mut self, tool: &str) {
        self.names.retain(|name| !bars(tool, name));
        if self.contains(tool) {
            self.unless.insert(tool.into());
        }
    }
}

/// The `server.*` that covers a tool. Features such as `server:resources` have none.
pub fn wildcard(tool: &str) -> Option<String> {
    let server = server_of(tool);
    tool.strip_prefix(server)?.starts_with('.').then(|| [server, ".*"].concat())
}

/// The server that a tool or feature belongs to.
pub fn server_of(tool: &str) -> &str {
    tool.split(['.', ':']).next().unwrap_or_default()
}

/// Whether an entry of `deny` bars a tool. Here `server.*` takes in the features too.
pub(crate) fn bars(entry: &str, tool: &str) -> bool {
    entry == tool || entry.strip_suffix(".*") == Some(server_of(tool))
}

/// A constraint, at one place in the arguments of a particular tool.
pub struct Placed<'a> {
    pub selector: &'a Selector,
    pub constraint: &'a Constraint,
    /// Which of the rule's constraints this is.
    pub index: usize,
    /// The argument names a second place, which most calls leave out.
    optional: bool,
}

/// The argument that kept a rule from matching.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub argument: String,
    pub failure: Failure,
}

impl Placed<'_> {
    fn check(&self, tool: &Tool, args: &Value) -> Result<(), Mismatch> {
        let Self { selector, constraint, optional, .. } = *self;
        let mismatch = |failure| Mismatch { argument: selector.to_string(), failure };
        for found in selector.select(args) {
            if optional && found == Found::Absent {
                continue;
            }
            constraint.check(found).map_err(mismatch)?;
            if tool.moves && found.value().is_some_and(|path| constraint.excepts_beneath(path)) {
                return Err(mismatch("is a folder that holds excepted paths"));
            }
        }
        Ok(())
    }
}

impl Rule {
    /// Checks the arguments against every constraint.
    pub fn check(&self, tool: &Tool, args: &Value) -> Result<(), Mismatch> {
        if let Some((kind, _)) = self.kinds.iter().find(|(kind, _)| !tool.has_kind(kind)) {
            return Err(Mismatch {
                argument: kind.clone(),
                failure: "is a kind that the tool lacks",
            });
        }
        self.placed(tool).iter().try_for_each(|placed| placed.check(tool, args))
    }

    /// Whether an amount that it keeps a total of fails its constraint.
    pub(crate) fn refuses_amount(&self, tool: &Tool, args: &Value) -> bool {
        self.budget.is_some()
            && self.placed(tool).iter().any(|placed| {
                placed.constraint.max_total.is_some() && placed.check(tool, args).is_err()
            })
    }

    /// What it does for a tainted caller, as one of a role's own rules.
    pub fn own_tainted(&self, name: &str, tool: &Tool) -> Tainted {
        self.tainted.unwrap_or(match tool.effect {
            // What is written to shared memory takes its writer's marks along.
            _ if name.starts_with("leastwise.") => Tainted::Allow,
            Some(Effect::Read) => Tainted::Allow,
            Some(Effect::Write) => Tainted::Vouched,
            Some(Effect::Critical) | None => Tainted::Ask,
        })
    }

    /// A rule that asks, or is wary of tainted callers, doesn't name its targets as safe.
    pub fn can_vouch(&self) -> bool {
        !self.ask && self.tainted.is_none_or(|tainted| tainted <= Tainted::Vouched)
    }

    /// Each of its budgets: the counter, what this call costs, and the limit.
    pub(crate) fn costs(&self, tool: &Tool, args: &Value) -> Vec<(Budget, f64, f64)> {
        let Some(name) = &self.budget else { return Vec::new() };
        let mut totals: BTreeMap<usize, (f64, f64)> = BTreeMap::new();
        for placed in self.placed(tool) {
            let Some(limit) = placed.constraint.max_total else { continue };
            let amounts = placed
                .selector
                .select(args)
                .into_iter()
                .filter_map(|found| crate::number::cost(found.value()?.as_number()?));
            totals.entry(placed.index).or_insert((0.0, limit)).0 += amounts.sum::<f64>();
        }
        let calls = self.max_calls.map(|limit| (self.counter(name, None), 1.0, limit as f64));
        let totals = totals
            .into_iter()
            .map(|(index, (amount, limit))| (self.counter(name, Some(index)), amount, limit));
        calls.into_iter().chain(totals).collect()
    }

    /// Where this rule's constraints fall on a tool: by name, by kind, and by `follows`.
    pub fn placed<'a>(&'a self, tool: &'a Tool) -> Vec<Placed<'a>> {
        let by_name = self.args.iter().enumerate();
        let mut placed: Vec<Placed> = by_name
            .map(|(index, (selector, constraint))| Placed {
                selector,
                constraint,
                index,
                optional: false,
            })
            .collect();
        for (index, (kind, constraint)) in (self.args.len()..).zip(&self.kinds) {
            for selector in tool.of_kind(kind) {
                let optional = tool.follows.iter().any(|(second, _)| second == selector);
                placed.push(Placed { selector, constraint, index, optional });
            }
        }
        for (second, first) in &tool.follows {
            if !placed.iter().any(|other| other.selector == second) {
                let on_first = placed.iter().filter(|other| other.selector == first);
                let followed: Vec<Placed> = on_first
                    .map(|other| Placed { selector: second, optional: true, ..*other })
                    .collect();
                placed.extend(followed);
            }
        }
        placed
    }
}
