//! Building an agent from its token, with the layers that the token only names.

use std::cell::Cell;
use std::sync::Arc;

use leastwise_core::authority::agent::{Agent, BuildContext};
use leastwise_core::authority::layer::Layer;
use leastwise_core::authority::sharing::{name_in, other_layer};
use leastwise_core::authority::token::Verified;
use leastwise_core::json::digest;
use leastwise_core::refusal::Refusal;
use serde_json::value::RawValue;

use super::Agents;

impl Agents {
    /// A layer is read from the store only if neither the policy nor this process has it. `held`
    /// are those that aren't stored yet.
    pub(crate) async fn build(
        &self,
        token: &Verified,
        mut held: Vec<Arc<Layer>>,
    ) -> Result<Agent, Refusal> {
        loop {
            let (built, lacking) = self.build_with(token, &held);
            let Some(name) = lacking else { return built };
            let text = self.layer_text(&name).await?.ok_or_else(other_layer)?;
            let layer = self.with_build_context(|context| (context.layer)(&text))?;
            held.push(Some(layer).filter(|it| it.digest() == name).ok_or_else(other_layer)?);
        }
    }

    /// With the digest of the layer for want of which it failed.
    fn build_with(
        &self,
        token: &Verified,
        held: &[Arc<Layer>],
    ) -> (Result<Agent, Refusal>, Option<String>) {
        let lacking = Cell::new(None);
        let built = self.with_build_context(|context| {
            let layer = |json: &RawValue| {
                let name = name_in(json);
                let given = held.iter().find(|layer| name == Some(layer.digest())).cloned();
                let found = given.map_or_else(|| (context.layer)(json), Ok);
                found.inspect_err(|_| lacking.set(name.map(String::from)))
            };
            Agent::new(token, &BuildContext { layer: &layer, ..*context })
        });
        (built, lacking.take())
    }

    /// The text of a layer that a token names.
    pub async fn layer_text(&self, name: &str) -> Result<Option<Box<RawValue>>, Refusal> {
        let wanted = name.to_owned();
        let text = self.state.store.read(move |tx| tx.layer(&wanted)).await?;
        Ok(text.filter(|text| digest(text) == name).and_then(|it| RawValue::from_string(it).ok()))
    }
}
