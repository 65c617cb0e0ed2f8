//! What a question offers to remember. It permits nothing: a later call is judged afresh.

use std::collections::BTreeSet;

use super::{Judge, LayerVerdict};
use crate::calls::Ledger;
use crate::calls::matching::LayerMatch;
use crate::trust::answers::Offer;
use crate::trust::vouch::Voucher;

/// A person can't weigh more values than this at once.
pub const MAX_COVERED: usize = 32;

impl<L: Ledger> Judge<'_, L> {
    /// The least answer that, if remembered, would let this call through every layer. So there is
    /// none where a rule asks whatever the values are. `vouchers` are those of the claims.
    pub fn offer(
        &mut self,
        layers: &[LayerMatch],
        vouchers: &[Voucher],
    ) -> Result<Option<Offer>, L::Error> {
        for (every_value, private) in [(false, false), (true, false), (true, true)] {
            let mut claims = Vec::from_iter((self.destinations() == [None]).then_some(None));
            self.vouching.supposed = Offer::default();
            for (at, (claim, by)) in self.claims.iter().zip(vouchers).enumerate() {
                let is_needed = *by == Voucher::Nobody
                    || private && claim.argument.is_some()
                    || every_value && self.vouching.by_user(at, claim)?.is_none();
                claims.extend(is_needed.then_some(Some(claim)));
            }
            let covers =
                BTreeSet::from_iter(claims.iter().flat_map(|it| self.vouching.covered(*it)));
            let run_only = claims.iter().flatten().any(|claim| claim.may_run());
            self.vouching.supposed = Offer { covers: Vec::from_iter(covers), private, run_only };
            self.charges.clear();
            let mut passes = self.vouching.supposed.covers.len() <= MAX_COVERED;
            for layer in layers {
                passes = passes && matches!(self.layer(layer)?, LayerVerdict::Allow);
            }
            if passes {
                return Ok(Some(self.vouching.supposed.clone()));
            }
        }
        Ok(None)
    }
}
