//! `audit verify`, `audit checkpoint` and `audit archive`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Subcommand;
use leastwise_core::authority::token::Root;
use leastwise_core::record::Head;
use leastwise_engine::audit::{archive, integrity};
use leastwise_engine::base::keys::Keys;
use leastwise_engine::base::state::State;
use leastwise_engine::ids;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Locations, Outcome, progress, say};
use crate::Error;

#[derive(Subcommand)]
pub enum Audit {
    /// Check the record for tampering, and name the first entry that was edited, removed or moved
    Verify {
        /// A file from `audit checkpoint`. Without one, removal of the newest entries can go
        /// unnoticed
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
        /// An archive to verify as well. Repeat it for each, oldest first
        #[arg(long = "archive", value_name = "FILE")]
        archives: Vec<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a signed note of where the record ends now, to keep elsewhere for `verify`
    Checkpoint,
    /// Move old records to a file. `verify` can still check both the file and the rest
    Archive {
        /// Move records older than this, such as 90d. The first record of a run that is still
        /// active stays, and so do all later records
        #[arg(long, value_name = "DURATION", value_parser = super::duration)]
        older_than: Duration,
        /// The archive file to create
        file: PathBuf,
    },
}

#[derive(Serialize, Deserialize)]
struct CheckpointFile {
    version: u8,
    checkpoints: Vec<String>,
}

impl Audit {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let state = locations.open()?;
        match self {
            Self::Verify { checkpoint, archives, json } => {
                return verify(&state, checkpoint, &archives, json).await;
            }
            Self::Checkpoint => {
                let checkpoints = integrity::checkpoints(&state).await?;
                say(json!(CheckpointFile { version: 1, checkpoints }))
            }
            Self::Archive { older_than, file } => {
                let before = ids::now() - older_than.as_millis() as i64;
                match archive::archive(&state, before, &file, progress).await? {
                    0 => say("nothing was archived: no record is that old, or the oldest belongs \
                        to a run that is still active"),
                    count => say(format!("archived {count} records in {}", file.display())),
                }
            }
        }
        .map(|()| Outcome::Fine)
    }
}

async fn verify(
    state: &State,
    checkpoint: Option<PathBuf>,
    archives: &[PathBuf],
    json: bool,
) -> Result<Outcome, Error> {
    let roots = Keys::roots(&state.folder)?;
    let exported =
        checkpoint.map(|file| read_export(&file, &roots)).transpose()?.unwrap_or_default();
    let (found, in_files) =
        integrity::verify_all(state, &roots, &exported, archives, progress).await?;
    let (records, writers, archived) = (found.records, found.writers, found.archived);
    let finding = &found.finding;
    match finding {
        _ if json => say(json!({
            "ok": finding.is_none(),
            "records": records,
            "writers": writers,
            "archived": archived,
            "archived_verified": in_files,
            "finding": finding,
        })),
        Some(finding) => say(&finding.message),
        None if archived == 0 => {
            say(format!("ok: {records} records in {writers} chain(s), all signed"))
        }
        None => say(format!(
            "ok: {records} records in {writers} chain(s), all signed, and {in_files} of the \
             {archived} that are archived were checked too"
        )),
    }?;
    Ok(if finding.is_some() { Outcome::Findings } else { Outcome::Fine })
}

fn read_export(file: &Path, roots: &[Root]) -> Result<Vec<Head>, Error> {
    let text = std::fs::read_to_string(file).map_err(|error| Error::file(file, error))?;
    let export = serde_json::from_str::<CheckpointFile>(text.trim_start_matches('\u{feff}'))
        .ok()
        .filter(|export| export.version == 1);
    let export = export.ok_or_else(|| {
        Error::file(file, "this is not the output of `leastwise audit checkpoint`")
    })?;
    let heads = export.checkpoints.iter().map(|jws| Head::verify(jws, roots));
    heads
        .collect::<Result<_, _>>()
        .map_err(|failure| Error::file(file, format!("a checkpoint {failure}")))
}
