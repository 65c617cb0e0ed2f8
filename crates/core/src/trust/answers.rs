//! Remembered answers: exactly what one covers.

use super::pages;
pub use super::types::{Covered, Offer};
use super::vouch::Claim;

impl Covered {
    pub(crate) fn of(tool: &str, claim: &Claim, is_fetch: bool) -> Option<Self> {
        let (tool, value) = (tool.to_owned(), claim.value.clone()?);
        let stays = is_fetch && claim.kind == "url" && !pages::forwards(&value);
        Some(match pages::site(&value).filter(|_| stays) {
            _ if claim.argument.is_none() => Self::Link { tool, link: value },
            Some(site) => Self::Site { site: site.into() },
            None => {
                Self::Target { tool, kind: claim.kind.clone(), value, within: claim.within.clone() }
            }
        })
    }
}
