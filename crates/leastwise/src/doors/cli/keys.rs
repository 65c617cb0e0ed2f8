//! `keys`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use leastwise_engine::base::keys;
use leastwise_engine::base::keys::Source;
use leastwise_engine::base::state::State;
use leastwise_engine::{ids, key_changes};
use serde_json::json;

use super::{Locations, Outcome, say};
use crate::Error;

#[derive(Args)]
pub struct Keys {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON. With no subcommand, that is a JWKS of the valid keys
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Sign new runs with a new root key. In a new state folder, this sets the first key
    Rotate {
        /// How long the tokens that the old key signed stay valid
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = super::duration)]
        overlap: Duration,
        #[command(flatten)]
        kept: KeyLocation,
    },
    /// Revoke a root key, and with it every token that it signed, at once
    Revoke {
        /// The key's id, from `leastwise keys`
        #[arg(allow_hyphen_values = true)]
        id: String,
        #[command(flatten)]
        kept: KeyLocation,
    },
}

/// Where the new key is kept, if not in the state folder.
#[derive(Args)]
struct KeyLocation {
    /// Read the new key, Ed25519 in PEM, from this file at each start [default: make a key, and
    /// keep it in the state folder]
    #[arg(long, value_name = "PATH", conflicts_with = "command")]
    file: Option<PathBuf>,
    /// Get the new key by running this command at each start. Give this option last
    #[arg(long, value_name = "WORD", num_args = 1.., allow_hyphen_values = true)]
    command: Option<Vec<String>>,
}

impl KeyLocation {
    fn source(self) -> Result<Option<Source>, Error> {
        let absolute =
            |path: PathBuf| std::path::absolute(&path).map_err(|error| Error::file(&path, error));
        let mut command = self.command;
        if let Some(program) =
            command.iter_mut().flatten().next().filter(|program| program.contains('/'))
        {
            *program = absolute(program.as_str().into())?.to_string_lossy().into_owned();
        }
        Ok(self.file.map(absolute).transpose()?.map(Source::File).or(command.map(Source::Command)))
    }
}

impl Keys {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let folder = locations.folder()?;
        let Some(action) = self.action else {
            return list(&keys::Keys::roots(&folder)?, self.json).map(|()| Outcome::Fine);
        };
        let (revoked, signer) = match action {
            Action::Rotate { kept, .. } if !State::exists(&folder) => {
                let state =
                    State::create(folder.clone(), locations.store.as_deref(), kept.source()?)?;
                (None, Some(state.keys.current()?.signer.public().id()))
            }
            Action::Rotate { overlap, kept } => (
                None,
                Some(keys::Keys::rotate(
                    &folder,
                    kept.source()?.unwrap_or_else(Source::fresh),
                    overlap,
                )?),
            ),
            Action::Revoke { id, kept } => {
                let signer = keys::Keys::revoke(&folder, &id, kept.source()?)?;
                (Some(id), signer)
            }
        };
        match self.json {
            true => say(json!({ "revoked": revoked, "signer": signer }))?,
            false => [
                revoked.as_ref().map(|id| format!("revoked {id}")),
                signer.as_ref().map(|id| format!("now signing with {id}")),
            ]
            .into_iter()
            .flatten()
            .try_for_each(say)?,
        }
        // After the change, so that a store in trouble can't hold up a revocation.
        key_changes::record(&locations.open()?, revoked, signer).await?;
        Ok(Outcome::Fine)
    }
}

fn list(roots: &[leastwise_core::authority::token::Root], json: bool) -> Result<(), Error> {
    if json {
        return say(keys::jwks(roots));
    }
    roots.iter().rev().try_for_each(|root| {
        let status = match root.exp {
            _ if root.revoked => "revoked".into(),
            None => "signing".into(),
            Some(exp) if root.is_valid(ids::now()) => {
                format!("valid until {}", ids::timestamp(exp * 1000))
            }
            Some(_) => "retired".into(),
        };
        say(format!("{}  {status}", root.key.id()))
    })
}
