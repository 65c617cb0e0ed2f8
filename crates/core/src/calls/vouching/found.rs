//! What a decision found, for its record.

use std::collections::BTreeSet;

use super::Vouching;

impl<L> Vouching<'_, L> {
    /// The values for which a voucher was found.
    pub fn vouched(&self) -> BTreeSet<String> {
        let found = self.known.iter().filter(|(_, voucher)| voucher.is_some());
        found.filter_map(|((at, _), _)| self.matched.claims.get(*at)?.value.clone()).collect()
    }

    /// The questions whose remembered answers were found.
    pub fn remembered(&self) -> BTreeSet<String> {
        self.answers.values().flatten().cloned().collect()
    }
}
