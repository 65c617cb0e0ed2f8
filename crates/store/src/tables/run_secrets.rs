//! The secrets that the host gave each run. They come and go encrypted.

use crate::{Result, Tx};

impl Tx<'_> {
    pub fn run_secrets(&self, run: &str) -> Result<Option<String>> {
        self.database.row("SELECT sealed FROM run_secrets WHERE run = $1", [run], |row| row.get(0))
    }

    pub fn set_run_secrets(&self, run: &str, sealed: &str) -> Result<()> {
        let sql = "INSERT INTO run_secrets VALUES ($1, $2)
            ON CONFLICT (run) DO UPDATE SET sealed = excluded.sealed";
        self.database.execute(sql, [run, sealed])
    }

    /// A run is over once its first agent is.
    pub(super) fn erase_secrets_if_first(&self, agent: &str) -> Result<()> {
        let sql = "DELETE FROM run_secrets
            WHERE run IN (SELECT run FROM agents WHERE id = $1 AND parent IS NULL)";
        self.database.execute(sql, [agent])
    }
}
