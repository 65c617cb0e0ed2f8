//! Each conversation's journal.

use crate::{Result, Tx};

impl Tx<'_> {
    /// Entries count from 1, so this is also the number of the last.
    pub fn journal_length(&self, run: &str) -> Result<i64> {
        let sql = "SELECT n FROM journal WHERE run = ? ORDER BY n DESC LIMIT 1";
        Ok(self.database.row(sql, [run], |row| row.get(0))?.unwrap_or(0))
    }

    pub fn extend_journal(&self, run: &str, length: i64, entries: &[String]) -> Result<()> {
        (length + 1..).zip(entries).try_for_each(|(n, entry)| {
            self.database.execute("INSERT INTO journal VALUES (?, ?, ?)", (run, n, entry))
        })
    }

    pub fn journal_after(&self, run: &str, after: i64, limit: u32) -> Result<Vec<String>> {
        let sql = "SELECT entry FROM journal WHERE run = ? AND n > ? ORDER BY n LIMIT ?";
        self.database.rows(sql, (run, after, limit), |row| row.get(0))
    }
}
