//! What a run keeps while it lasts: the user's turns and the budgets.

use leastwise_core::Time;

use crate::{Result, Tx};

/// Only the latest turns vouch, so that a long conversation doesn't slow each call.
const MAX_VOUCHING_TURNS: u32 = 200;
const MAX_VOUCHING_BYTES: usize = 1 << 20;

impl Tx<'_> {
    pub fn insert_run(&self, id: &str, expires: Time, user: Option<&str>) -> Result<()> {
        if let Some(user) = user {
            self.database.execute("INSERT INTO user_runs VALUES (?, ?)", [id, user])?;
        }
        let sql = "INSERT INTO runs (id, expires, end_user) VALUES (?, ?, ?)";
        self.database.execute(sql, (id, expires, user.unwrap_or_default()))
    }

    /// When a run expires, and its user if it names one.
    pub fn run_expiry_and_user(&self, run: &str) -> Result<Option<(Time, Option<String>)>> {
        let sql = "SELECT expires, nullif(end_user, '') FROM runs WHERE id = ?";
        self.database.row(sql, [run], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn note_midway(&self, run: &str) -> Result<()> {
        self.database.execute("UPDATE runs SET midway = 1 WHERE id = ?", [run])
    }

    pub fn is_midway(&self, run: &str) -> Result<bool> {
        let found =
            self.database.row("SELECT midway FROM runs WHERE id = ?", [run], |row| row.get(0));
        Ok(found?.unwrap_or(true))
    }

    /// `trusted` is the turn's text, if it may vouch.
    pub fn insert_turn(&self, run: &str, record: &str, trusted: Option<&str>) -> Result<()> {
        self.database.execute(
            "INSERT INTO turns VALUES ((SELECT coalesce(max(n), 0) + 1 FROM turns), ?, ?, ?)",
            (run, record, trusted),
        )
    }

    pub fn trusted_turns(&self, run: &str) -> Result<Vec<String>> {
        let sql = "SELECT text FROM (
                SELECT text, sum(octet_length(text)) OVER (ORDER BY n DESC) AS bytes
                FROM (SELECT n, text FROM turns WHERE run = ? AND text IS NOT NULL ORDER BY n
                DESC LIMIT ?) AS latest
        ) AS weighed WHERE bytes <= ?";
        self.database
            .rows(sql, (run, MAX_VOUCHING_TURNS, MAX_VOUCHING_BYTES as i64), |row| row.get(0))
    }

    /// The id of the record of the user's last turn before the record `before`.
    pub fn turn_before(&self, run: &str, before: &str) -> Result<Option<String>> {
        let sql = "SELECT record FROM turns JOIN records ON id = record
            WHERE turns.run = ? AND records.n <= (SELECT n FROM records WHERE id = ?) ORDER BY
            turns.n DESC LIMIT 1";
        self.database.row(sql, [run, before], |row| row.get(0))
    }

    pub fn last_turn(&self, run: &str) -> Result<Option<String>> {
        self.database.row(
            "SELECT record FROM turns WHERE run = ? ORDER BY n DESC LIMIT 1",
            [run],
            |row| row.get(0),
        )
    }

    pub fn spent(&self, run: &str, budget: &str) -> Result<f64> {
        let sql = "SELECT spent FROM budgets WHERE run = ? AND budget = ?";
        Ok(self.database.row(sql, [run, budget], |row| row.get(0))?.unwrap_or(0.0))
    }

    pub fn charge(&self, run: &str, budget: &str, amount: f64) -> Result<()> {
        let sql = "INSERT INTO budgets VALUES (?, ?, ?) ON CONFLICT (run, budget) DO UPDATE SET
            spent = budgets.spent + excluded.spent";
        self.database.execute(sql, (run, budget, amount))
    }

    pub fn runs_expired_by(&self, time: Time) -> Result<Vec<String>> {
        self.database
            .rows("SELECT id FROM runs WHERE expires < ? LIMIT 64", [time], |row| row.get(0))
    }

    /// Drops what only a live run needs. Nothing that limits an agent goes, in case the clock is
    /// wrong.
    pub fn clear_run(&self, run: &str) -> Result<()> {
        [
            "DELETE FROM vouches WHERE agent IN (SELECT id FROM agents WHERE run = ?)",
            "DELETE FROM holdings WHERE agent IN (SELECT id FROM agents WHERE run = ?)",
            "DELETE FROM sessions WHERE agent IN (SELECT id FROM agents WHERE run = ?)",
            "DELETE FROM senders WHERE agent IN (SELECT id FROM agents WHERE run = ?)",
            "DELETE FROM facts WHERE run = ?",
            "DELETE FROM journal WHERE run = ?",
            "DELETE FROM covered
                WHERE answer IN (SELECT id FROM answers WHERE run = ? AND standing = 0)",
            "DELETE FROM answers WHERE run = ? AND standing = 0",
            "DELETE FROM run_secrets WHERE run = ?",
            "DELETE FROM handles WHERE run = ?",
            "DELETE FROM approvals WHERE run = ?",
            "DELETE FROM inbox WHERE recipient IN (SELECT id FROM agents WHERE run = ?)",
            "DELETE FROM requests WHERE run = ?",
            "DELETE FROM memory WHERE run = ?",
            "DELETE FROM writers WHERE run = ?",
            "DELETE FROM mounted WHERE run = ?",
            "DELETE FROM tallies WHERE run = ?",
            "UPDATE turns SET text = NULL WHERE run = ?",
            "DELETE FROM runs WHERE id = ?",
        ]
        .into_iter()
        .try_for_each(|sql| self.database.execute(sql, [run]))
    }
}
