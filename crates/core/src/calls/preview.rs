//! Who would vouch for a call's values, for those who ask without making the call.

use std::collections::BTreeSet;

use super::vouching::Vouching;
use super::{Call, Context, Ledger};
use crate::authority::agent::Agent;
use crate::policy::rule::VouchSource;
use crate::route::Source;
use crate::trust::vouch::{Claim, Voucher};

#[derive(Debug, Default)]
pub struct Vouchers {
    pub values: Vec<(Claim, Voucher)>,
    /// What the caller's own rules for the call turn on.
    pub sources: BTreeSet<VouchSource>,
}

/// It permits nothing, and is empty for a call that can't be examined.
pub fn vouchers<L: Ledger>(
    mut call: Call,
    context: &Context,
    caller: &Agent,
    private: bool,
    ledger: &mut L,
) -> Result<Vouchers, L::Error> {
    let Ok(matched) = call.matched(context) else { return Ok(Vouchers::default()) };
    let own = matched.layers.iter().filter(|it| it.carried.layer.source() == Source::Own);
    let sources = own.flat_map(|it| &it.rules).flat_map(|rule| rule.vouch.clone()).collect();
    let mut vouching = Vouching::new((&call, &matched), caller, private, ledger);
    let mut values = Vec::new();
    for (at, claim) in matched.claims.iter().enumerate() {
        values.push((claim.clone(), vouching.by_anyone(at, claim, &sources)?));
    }
    Ok(Vouchers { values, sources })
}
