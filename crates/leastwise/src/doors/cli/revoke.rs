//! `revoke`.

use clap::Args;
use leastwise_engine::base::channel;
use serde_json::json;

use super::{Locations, Outcome, say};
use crate::Error;

#[derive(Args)]
pub struct Revoke {
    /// The id of an agent (ag_…) or a run (run_…), from `leastwise log`
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Revoke {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let revoked = leastwise_engine::agents::revoke_from(
            &locations.open()?,
            &self.id,
            channel::COMMAND_LINE,
        )
        .await?;
        match revoked.is_empty() {
            _ if self.json => say(json!({ "revoked": revoked })),
            true => say(format!("{} was already revoked", self.id)),
            false => say(format!("revoked {}", revoked.join(", "))),
        }?;
        Ok(Outcome::Fine)
    }
}
