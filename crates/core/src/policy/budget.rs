//! Naming the counters of a rule's budgets.

use super::rule::Rule;

/// One counter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Budget {
    pub name: String,
    /// For how many milliseconds a charge counts for the run's user. None counts for the run.
    pub per_user: Option<u64>,
}

impl From<&str> for Budget {
    fn from(name: &str) -> Self {
        Self { name: name.into(), per_user: None }
    }
}

impl Rule {
    /// The counter of its calls, or of the total that its constraint at `index` keeps. A user's
    /// outlasts edits of the policy, so its name doesn't depend on the order of the constraints.
    pub(super) fn counter(&self, name: &str, index: Option<usize>) -> Budget {
        let by_name = self.args.iter().map(|(selector, _)| format!("args.{selector}"));
        let mut places = by_name.chain(self.kinds.iter().map(|(kind, _)| format!("where.{kind}")));
        let name = match (index, self.per_user) {
            (None, _) => name.into(),
            (Some(index), None) => format!("{name}.{index}"),
            (Some(index), Some(_)) => format!("{name}.{}", places.nth(index).unwrap_or_default()),
        };
        Budget { name, per_user: self.per_user }
    }
}
