//! Dropping records that were archived, and the anchors that stand in for them.

use leastwise_core::Time;

use crate::{Result, Tx};

impl Tx<'_> {
    pub fn anchor(&self) -> Result<Option<String>> {
        self.database.row("SELECT jws FROM anchors ORDER BY n DESC LIMIT 1", (), |row| row.get(0))
    }

    pub fn is_live(&self, run: &str, now: Time) -> Result<bool> {
        let sql =
            "SELECT 1 FROM agents WHERE run = $1 AND status = 'active' AND expires > $2 LIMIT 1";
        Ok(self.database.row(sql, (run, now), |_| Ok(()))?.is_some())
    }

    /// Also drops all else of the runs that then have no record left.
    pub fn drop_records(&self, last: i64, anchor: &str) -> Result<()> {
        self.database.execute("INSERT INTO anchors VALUES ($1, $2)", (last, anchor))?;
        let sql = "SELECT DISTINCT run FROM records AS old WHERE n <= $1 AND run IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM records WHERE run = old.run AND n > $1)";
        for run in self.database.rows(sql, [last], |row| row.get::<String>(0))? {
            self.clear_run(&run)?;
            for sql in [
                "DELETE FROM links WHERE agent IN (SELECT id FROM agents WHERE run = $1)",
                "DELETE FROM carried WHERE agent IN (SELECT id FROM agents WHERE run = $1)",
                "DELETE FROM agents WHERE run = $1",
                "DELETE FROM budgets WHERE run = $1",
                "DELETE FROM user_runs WHERE run = $1",
                "DELETE FROM turns WHERE run = $1",
                "DELETE FROM alerts WHERE run = $1 AND topic IS NULL",
            ] {
                self.database.execute(sql, [&run])?;
            }
        }
        self.drop_from_index(last)?;
        self.database.execute("DELETE FROM records WHERE n <= $1", [last])?;
        self.drop_answered_without_record()
    }
}
