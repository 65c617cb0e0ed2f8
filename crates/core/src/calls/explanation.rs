//! A verdict taken apart, for `explain`.

use super::judge::{Judge, LayerVerdict};
use super::matching::LayerMatch;
use super::{Call, Context, Ledger, wording};
use crate::authority::agent::Agent;
use crate::trust::Marks;

pub struct LayerWord {
    pub layer: String,
    pub verdict: LayerVerdict,
    /// Why it allows a call that its rules don't.
    pub exemption: Option<&'static str>,
}

/// Each layer's own word on a call, where [`decide`](super::decide) stops at the first that denies.
/// It permits nothing.
pub fn layer_by_layer<L: Ledger>(
    mut call: Call,
    context: &Context,
    caller: &Agent,
    marks: Marks,
    ledger: &mut L,
) -> Result<Vec<LayerWord>, L::Error> {
    let Ok(matched) = call.matched(context) else { return Ok(Vec::new()) };
    let mut judge = Judge::new(&call, &matched, caller, marks, ledger)?;
    let word = |layer: &LayerMatch| {
        let verdict = match judge.layer(layer)? {
            LayerVerdict::Allow => LayerVerdict::Allow,
            LayerVerdict::Ask(cause) => {
                let (asked, ledger) = ((&call, &*matched.tool), &mut *judge.vouching.ledger);
                LayerVerdict::Ask(wording::question(&cause, layer, asked, caller, ledger)?.0)
            }
            LayerVerdict::Deny(cause) => {
                LayerVerdict::Deny(wording::refusal(&cause, &layer.carried, &call.tool))
            }
        };
        let exemption =
            wording::exemption(layer).filter(|_| matches!(verdict, LayerVerdict::Allow));
        Ok(LayerWord { layer: wording::layer(&layer.carried), verdict, exemption })
    };
    matched.layers.iter().map(word).collect()
}
