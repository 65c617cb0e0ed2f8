//! The whole record's integrity: the store together with its archives, and checkpoints to export.

use std::path::PathBuf;

use leastwise_core::authority::token::Root;
use leastwise_core::record::{Anchor, Head};
use leastwise_core::refusal::Refusal;
use leastwise_store::Tx;

use super::{archive, verify};
use crate::Error;
use crate::base::state::State;

/// Also returns how many archived records were verified. `archives` come oldest first.
pub async fn verify_all(
    state: &State,
    roots: &[Root],
    exported: &[Head],
    archives: &[PathBuf],
    progress: fn(u64, u64),
) -> Result<(verify::Report, u64), Error> {
    let work = {
        let (roots, exported) = (roots.to_vec(), exported.to_vec());
        move |tx: &mut Tx| Ok((verify::verify(tx, &roots, &exported, progress)?, tx.anchor()?))
    };
    let (mut report, anchor) = state.store.read(work).await?;
    let mut in_files = 0;
    if let (None, Ok(anchor)) = (&report.finding, Anchor::verify(anchor.as_deref(), roots)) {
        match archive::verify(archives, &anchor, roots, exported)? {
            Ok(count) => in_files = count,
            Err(finding) => report.finding = Some(finding),
        }
    }
    Ok((report, in_files))
}

/// The signed end of every chain.
pub async fn checkpoints(state: &State) -> Result<Vec<String>, Refusal> {
    state.store.read(|tx| tx.latest_checkpoints()).await
}
