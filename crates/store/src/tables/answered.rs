//! The history of answers, and what the console shows beside a question.

use leastwise_core::Time;

use crate::backend::values::Row;
use crate::{Result, Tx, ids};

/// When a question was answered, and its id. The history is in this order.
pub type Answered = (String, String);

impl Tx<'_> {
    pub fn note_answered(&self, id: &str, run: &str, now: Time) -> Result<()> {
        let sql = "INSERT INTO answered VALUES
            ($1, coalesce((SELECT end_user FROM runs WHERE id = $2), ''), $3, NULL)";
        self.database.execute(sql, (id, run, ids::timestamp(now)))
    }

    pub fn note_used(&self, id: &str, call: &str) -> Result<()> {
        self.database.execute("UPDATE answered SET used_by = $2 WHERE id = $1", [id, call])
    }

    /// The call that spent an approval. It is empty if that is not known.
    pub fn used_by(&self, id: &str) -> Result<Option<String>> {
        let sql = "SELECT used_by FROM answered WHERE id = $1 AND used_by IS NOT NULL";
        self.database.row(sql, [id], |row| row.get(0))
    }

    /// Newest first, from after the answer to the question `before`: all, or one user's.
    pub fn answered_before(
        &self,
        user: Option<&str>,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Answered>> {
        let (id, limit) = (before.unwrap_or(ids::AFTER_ALL), limit as i64);
        let sql = "SELECT given FROM answered WHERE id = $1";
        let given = self.database.row(sql, [id], |row| row.get::<String>(0))?;
        let given = given.as_deref().unwrap_or(ids::AFTER_ALL);
        let of_all = "SELECT given, id FROM answered WHERE (given, id) < ($1, $2)
            ORDER BY given DESC, id DESC LIMIT $3";
        let of_one = "SELECT given, id FROM answered WHERE end_user = $4 AND (given, id) < ($1, $2)
            ORDER BY given DESC, id DESC LIMIT $3";
        let read = |row: &Row| Ok((row.get(0)?, row.get(1)?));
        match user {
            None => self.database.rows(of_all, (given, id, limit), read),
            Some(user) => self.database.rows(of_one, (given, id, limit, user), read),
        }
    }

    pub(super) fn drop_answered_without_record(&self) -> Result<()> {
        let sql = "DELETE FROM answered
            WHERE NOT EXISTS (SELECT 1 FROM records WHERE records.id = answered.id || '.answer')";
        self.database.execute(sql, ())
    }

    /// A run's user, for as long as its records are kept.
    pub fn recorded_user(&self, run: &str) -> Result<Option<String>> {
        self.database.row("SELECT end_user FROM user_runs WHERE run = $1", [run], |row| row.get(0))
    }

    /// The id and the size of the record of each turn before the record `before`, oldest first. Of
    /// many, these are the first and the last few.
    pub fn turns_before(&self, run: &str, before: &str, few: usize) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT id, CAST(octet_length(body) AS BIGINT) FROM records WHERE id IN (
                SELECT record FROM (
                    SELECT record FROM turns JOIN records ON id = record WHERE turns.run = $1
                    AND records.n <= (SELECT n FROM records WHERE id = $2)
                    ORDER BY turns.n DESC LIMIT $3
                ) AS latest UNION SELECT CAST($1 AS TEXT)
            ) ORDER BY n";
        self.database.rows(sql, (run, before, few as i64), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The same of the last few turns between two records, or else after the first of them.
    pub fn turns_between(
        &self,
        run: &str,
        [after, before]: [&str; 2],
        few: usize,
    ) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT id, CAST(octet_length(body) AS BIGINT) FROM turns
            JOIN records ON id = record WHERE turns.run = $1
            AND records.n > (SELECT n FROM records WHERE id = $2)
            AND records.n <= coalesce((SELECT n FROM records WHERE id = $3), records.n)
            ORDER BY turns.n DESC LIMIT $4";
        let read = |row: &Row| Ok((row.get(0)?, row.get(1)?));
        let turns = self.database.rows(sql, (run, after, before, few as i64), read)?;
        Ok(turns.into_iter().rev().collect())
    }

    /// How many turns of a run there are up to the one with this record.
    pub fn count_turns_to(&self, run: &str, record: &str) -> Result<usize> {
        let sql = "SELECT count(*) FROM turns
            WHERE run = $1 AND n <= (SELECT max(n) FROM turns WHERE run = $1 AND record = $2)";
        let count = self.database.row(sql, [run, record], |row| row.get::<i64>(0))?;
        Ok(count.unwrap_or(0) as usize)
    }
}
