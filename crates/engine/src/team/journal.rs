//! A conversation's journal: what its host must know of it in any process. The runtime keeps the
//! entries in one order, and decides nothing by them.

use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store::{Mode, Scope, Tx};
use serde::Serialize;

use super::Spawner;

const MAX_ENTRY_BYTES: usize = 4096;
const MAX_AT_ONCE: u32 = 4096;
const MAX_ENTRIES: i64 = 1_000_000;

#[derive(Serialize, schemars::JsonSchema)]
pub struct JournalPage {
    /// The next entries after those that the caller has, its own new ones among them.
    entries: Vec<String>,
    /// How many the journal holds.
    length: i64,
}

impl Spawner {
    /// Adds entries, if there are any, and reads on from the first `after`.
    pub async fn journal(
        &self,
        run: &str,
        after: u32,
        new: Vec<String>,
    ) -> Result<JournalPage, Refusal> {
        if new.len() > MAX_AT_ONCE as usize || new.iter().any(|it| it.len() > MAX_ENTRY_BYTES) {
            let reason = format!(
                "add at most {MAX_AT_ONCE} entries to the journal at once, of at most \
                 {MAX_ENTRY_BYTES} bytes each"
            );
            return Err(Refusal::new(Code::TooLarge, reason));
        }
        if new.iter().any(|entry| entry.contains('\0')) {
            return Err(Refusal::malformed("a journal entry may not hold a NUL character"));
        }
        let (scope, adds, run) = (Scope::run(run), !new.is_empty(), run.to_owned());
        let work = move |tx: &mut Tx| {
            if tx.run_expiry_and_user(&run)?.is_none() {
                let reason = format!("there is no run {}, or it has expired", quote(&run));
                return Ok(Err(Refusal::new(Code::NotFound, reason)));
            }
            let before = tx.journal_length(&run)?;
            let length = before + new.len() as i64;
            if length > MAX_ENTRIES {
                let reason =
                    format!("a conversation's journal holds at most {MAX_ENTRIES} entries");
                let full = Refusal::new(Code::LimitExceeded, reason);
                return Ok(Err(full.with_fix("start another conversation")));
            }
            tx.extend_journal(&run, before, &new)?;
            Ok(Ok(JournalPage {
                entries: tx.journal_after(&run, after.into(), MAX_AT_ONCE)?,
                length,
            }))
        };
        match adds {
            // A text whose entry a crash lost would no longer carry its writer.
            true => self.state.store.write(scope, Mode::Sync, work).await?,
            false => self.state.store.read(work).await?,
        }
    }
}
