//! What examining a call takes and finds. Nothing here decides.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::matching::LayerMatch;
use super::{Call, Examined};
use crate::Disk;
use crate::authority::grant::Grant;
use crate::policy::rule::VouchSource;
use crate::policy::{Policy, Tool};
use crate::refusal::Refusal;
use crate::trust::handle::{HandleOrigin, Held};
use crate::trust::vouch::Claim;
use crate::trust::writers::Places;
use crate::trust::{Marks, sources};

/// What a call is examined against.
pub struct Context<'a> {
    pub policy: &'a Policy,
    pub grant: &'a Grant,
    pub disk: &'a dyn Disk,
    /// The upstream's pinned schema for the tool, or why the tool can't be used now.
    pub schema: Result<Option<&'a Value>, Refusal>,
    pub handles: &'a Held,
    /// Protected beside the policy's own list. Keys can be rotated at any time.
    pub key_files: &'a [String],
}

#[derive(Debug)]
pub(super) struct Matched {
    pub tool: Arc<Tool>,
    pub layers: Vec<LayerMatch>,
    pub claims: Vec<Claim>,
    /// Of the handles that the call held, if it held any.
    pub handles: Option<HandleOrigin>,
    pub places: Places,
    /// What its result brings by itself.
    pub marks: Marks,
    /// How the call would run code that an agent could have written, if it would.
    pub runs_code: Option<String>,
    pub is_fetch: bool,
    pub links_written: sources::LinksWritten,
    /// The sources that the policy turns on. A narrowing can name any number of other roles.
    pub sources: BTreeSet<VouchSource>,
}

impl Examined {
    /// The call as it would be forwarded.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Whether a budget that counts for the run's user could decide it.
    pub fn counts_for_user(&self) -> bool {
        let layers = self.outcome.iter().flat_map(|matched| &matched.layers);
        layers.flat_map(|layer| &layer.rules).any(|rule| rule.per_user.is_some())
    }

    /// The targets of an effect that no constraint of the operator's vouches for.
    pub fn open_targets(&self) -> impl Iterator<Item = &Claim> {
        let effect = self.outcome.iter().filter(|matched| !matched.tool.is_read());
        effect
            .flat_map(|matched| &matched.claims)
            .filter(|claim| claim.argument.is_some() && !claim.by_operator)
    }
}
