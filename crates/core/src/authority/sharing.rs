//! Large layers are made once and named by their digests, so that a spawn's cost doesn't grow with
//! the policy.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::value::{RawValue, to_raw_value};

use super::grant::Carried;
use super::layer::Layer;
use super::types::{Added, BuildContext, Layers, Link};
pub use super::wording::other_layer;
use crate::Disk;
use crate::json::digest;
use crate::policy::{Params, Policy};
use crate::refusal::Refusal;
use crate::route::Source;
use crate::signing::jws::Signatory;

/// A link spells out a layer of at most this size.
const MAX_SPELT_BYTES: usize = 4096;
const MAX_KEPT: usize = 256;

/// The layers that a policy's roles were last bound to, newest first.
#[derive(Debug, Default)]
pub(crate) struct BoundLayers(Mutex<VecDeque<Bound>>);

#[derive(Debug)]
struct Bound {
    run: String,
    params: Params,
    layer: Arc<Layer>,
}

impl BoundLayers {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Bound>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Policy {
    /// [`Self::layer`], unless that was made lately. A path that holds a parameter may lead
    /// elsewhere by the next run, so runs that have parameters are each bound afresh.
    pub(super) fn shared_layer(
        &self,
        source: Source,
        role: &str,
        (run, params): (&str, &Params),
        disk: &dyn Disk,
    ) -> Result<Arc<Layer>, Refusal> {
        let is_it = |it: &Bound| {
            (params.is_empty() || it.run == run)
                && (it.layer.source(), it.layer.role(), &it.params) == (source, role, params)
        };
        let mut kept = self.bound.lock();
        let bound = match kept.iter().position(is_it).and_then(|at| kept.remove(at)) {
            Some(bound) => bound,
            None => {
                drop(kept);
                let made = self.layer(source, role, params, disk)?;
                kept = self.bound.lock();
                let equal = kept.iter().find(|it| it.layer.digest == made.digest);
                let layer = equal.map_or_else(|| made.into(), |it| it.layer.clone());
                Bound { run: run.into(), params: params.clone(), layer }
            }
        };
        let layer = bound.layer.clone();
        kept.push_front(bound);
        kept.truncate(MAX_KEPT);
        Ok(layer)
    }
}

impl Layers {
    /// With the layers that it names, and so lacks the text of. An agent that signs for itself is
    /// shown all that it signs. A narrowing is one spawn's alone, so naming it would save nothing.
    pub(super) fn spell(
        [own, reach]: [&Arc<Layer>; 2],
        added: Vec<Carried>,
        signer: &Signatory,
    ) -> Result<(Self, Vec<Arc<Layer>>), Refusal> {
        let mut named = Vec::new();
        let mut spell = |layer: &Arc<Layer>| {
            if layer.json().get().len() <= MAX_SPELT_BYTES
                || layer.source() == Source::Narrow
                || matches!(signer, Signatory::Own { .. })
            {
                return Ok(layer.json().to_owned());
            }
            named.push(layer.clone());
            to_raw_value(&layer.digest).map_err(Refusal::malformed)
        };
        let (own, reach) = (spell(own)?, spell(reach)?);
        let added =
            added.into_iter().map(|it| Ok(Added { layer: spell(&it.layer)?, route: it.route }));
        let added = added.collect::<Result<_, Refusal>>()?;
        Ok((Self { own, reach, added }, named))
    }

    /// The first version of a link that can say this.
    pub(super) fn version(&self) -> u8 {
        let mut all =
            [&self.own, &self.reach].into_iter().chain(self.added.iter().map(|it| &it.layer));
        if all.any(|json| name_in(json).is_some()) { 2 } else { 1 }
    }
}

impl BuildContext<'_> {
    /// The layer that `json` should stand for. `link` is given if today's policy made it.
    pub(super) fn find(
        &self,
        json: &RawValue,
        link: Option<&Link>,
        run: (&str, &Params),
    ) -> Result<Arc<Layer>, Refusal> {
        let wanted = digest_of(json);
        let of_role = |source| self.policy.shared_layer(source, &link?.role, run, self.disk).ok();
        let mut bound = [Source::Own, Source::Reach].into_iter().filter_map(of_role);
        bound.find(|layer| layer.digest == wanted).map_or_else(|| (self.layer)(json), Ok)
    }
}

impl Layer {
    pub fn digest(&self) -> &str {
        &self.digest
    }
}

/// The digest that stands in a layer's place, if one does.
pub fn name_in(json: &RawValue) -> Option<&str> {
    json.get().strip_prefix('"')?.strip_suffix('"')
}

/// Of a layer that is named or spelt out.
pub fn digest_of(json: &RawValue) -> String {
    name_in(json).map_or_else(|| digest(json.get()), String::from)
}
