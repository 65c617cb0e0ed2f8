//! Each conversation's journal.

use crate::backend::Sql;
use crate::{Result, Tx};

impl Tx<'_> {
    /// Entries count from 1, so this is also the number of the last.
    pub fn journal_length(&self, run: &str) -> Result<i64> {
        let sql = "SELECT n FROM journal WHERE run = $1 ORDER BY n DESC LIMIT 1";
        Ok(self.database.row(sql, [run], |row| row.get(0))?.unwrap_or(0))
    }

    pub fn extend_journal(&self, run: &str, length: i64, entries: &[String]) -> Result<()> {
        let sql = Sql {
            sqlite: "INSERT INTO journal VALUES ($1, $2, $3)",
            postgres: "INSERT INTO journal SELECT $1::text, * FROM unnest($2::int8[], $3::text[])",
        };
        let rows = (length + 1..).zip(entries).map(|(n, it)| vec![n.into(), it.clone().into()]);
        self.database.execute_each(&sql, [run], rows)
    }

    pub fn journal_after(&self, run: &str, after: i64, limit: u32) -> Result<Vec<String>> {
        let sql = "SELECT entry FROM journal WHERE run = $1 AND n > $2 ORDER BY n LIMIT $3";
        self.database.rows(sql, (run, after, limit), |row| row.get(0))
    }
}
