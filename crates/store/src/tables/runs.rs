//! What a run keeps while it lasts: the user's turns and the budgets.

use leastwise_core::Time;

use crate::backend::Sql;
use crate::database::Bulk;
use crate::{Result, Tx};

static BUDGETS: Bulk = Bulk {
    table: "budgets",
    sql: Sql {
        sqlite: "INSERT INTO budgets VALUES ($1, $2, $3)
            ON CONFLICT (run, budget) DO UPDATE SET spent = excluded.spent",
        postgres: "INSERT INTO budgets SELECT DISTINCT ON (run, budget) run, budget, spent
            FROM unnest($1::text[], $2::text[], $3::float8[])
            WITH ORDINALITY AS given (run, budget, spent, n) ORDER BY run, budget, n DESC
            ON CONFLICT (run, budget) DO UPDATE SET spent = excluded.spent",
    },
};

/// Only the latest turns vouch, so that a long conversation doesn't slow each call.
const MAX_VOUCHING_TURNS: u32 = 200;
const MAX_VOUCHING_BYTES: usize = 1 << 20;

impl Tx<'_> {
    pub fn insert_run(&self, id: &str, expires: Time, user: Option<&str>) -> Result<()> {
        if let Some(user) = user {
            self.database.execute("INSERT INTO user_runs VALUES ($1, $2)", [id, user])?;
        }
        let sql = "INSERT INTO runs (id, expires, end_user) VALUES ($1, $2, $3)";
        self.database.execute(sql, (id, expires, user.unwrap_or_default()))
    }

    /// When a run expires, and its user if it names one.
    pub fn run_expiry_and_user(&self, run: &str) -> Result<Option<(Time, Option<String>)>> {
        let sql = "SELECT expires, nullif(end_user, '') FROM runs WHERE id = $1";
        self.database.row(sql, [run], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn note_midway(&self, run: &str) -> Result<()> {
        self.database.execute("UPDATE runs SET midway = 1 WHERE id = $1", [run])
    }

    pub fn is_midway(&self, run: &str) -> Result<bool> {
        let sql = "SELECT midway FROM runs WHERE id = $1";
        Ok(self.database.cached("runs", sql, [run], |row| row.get(0))?.pop().unwrap_or(true))
    }

    /// `trusted` is the turn's text, if it may vouch.
    pub fn insert_turn(&self, run: &str, record: &str, trusted: Option<&str>) -> Result<()> {
        self.database.execute(
            "INSERT INTO turns (run, record, text) VALUES ($1, $2, $3)",
            (run, record, trusted),
        )
    }

    pub fn trusted_turns(&self, run: &str) -> Result<Vec<String>> {
        let sql = "SELECT text FROM (
                SELECT text, sum(octet_length(text)) OVER (ORDER BY n DESC) AS bytes
                FROM (SELECT n, text FROM turns WHERE run = $1 AND text IS NOT NULL ORDER BY n
                DESC LIMIT $2) AS latest
        ) AS weighed WHERE bytes <= $3";
        let params = (run, MAX_VOUCHING_TURNS, MAX_VOUCHING_BYTES as i64);
        self.database.cached("turns", sql, params, |row| row.get(0))
    }

    /// The id of the record of the user's last turn before the record `before`.
    pub fn turn_before(&self, run: &str, before: &str) -> Result<Option<String>> {
        let sql = "SELECT record FROM turns JOIN records ON id = record
            WHERE turns.run = $1 AND records.n <= (SELECT n FROM records WHERE id = $2) ORDER BY
            turns.n DESC LIMIT 1";
        self.database.row(sql, [run, before], |row| row.get(0))
    }

    pub fn last_turn(&self, run: &str) -> Result<Option<String>> {
        self.database.row(
            "SELECT record FROM turns WHERE run = $1 ORDER BY n DESC LIMIT 1",
            [run],
            |row| row.get(0),
        )
    }

    pub fn spent(&self, run: &str, budget: &str) -> Result<f64> {
        let sql = "SELECT spent FROM budgets WHERE run = $1 AND budget = $2";
        let mut spent = self.database.cached("budgets", sql, [run, budget], |row| row.get(0))?;
        Ok(spent.pop().unwrap_or(0.0))
    }

    pub(crate) fn charge(&self, run: &str, budget: &str, amount: f64) -> Result<()> {
        let spent = self.spent(run, budget)? + amount;
        self.database.set_cached("budgets", [run, budget], spent.into());
        let row = vec![run.to_owned().into(), budget.to_owned().into(), spent.into()];
        self.database.insert_later(&BUDGETS, row);
        Ok(())
    }

    pub fn runs_expired_by(&self, time: Time) -> Result<Vec<String>> {
        self.database
            .rows("SELECT id FROM runs WHERE expires < $1 LIMIT 64", [time], |row| row.get(0))
    }

    /// Drops what only a live run needs. Nothing that limits an agent goes, in case the clock is
    /// wrong.
    pub fn clear_run(&self, run: &str) -> Result<()> {
        [
            "DELETE FROM vouches WHERE agent IN (SELECT id FROM agents WHERE run = $1)",
            "DELETE FROM holdings WHERE agent IN (SELECT id FROM agents WHERE run = $1)",
            "DELETE FROM sessions WHERE agent IN (SELECT id FROM agents WHERE run = $1)",
            "DELETE FROM senders WHERE agent IN (SELECT id FROM agents WHERE run = $1)",
            "DELETE FROM facts WHERE run = $1",
            "DELETE FROM journal WHERE run = $1",
            "DELETE FROM covered
                WHERE answer IN (SELECT id FROM answers WHERE run = $1 AND standing = 0)",
            "DELETE FROM answers WHERE run = $1 AND standing = 0",
            "DELETE FROM run_secrets WHERE run = $1",
            "DELETE FROM handles WHERE run = $1",
            "DELETE FROM approvals WHERE run = $1",
            "DELETE FROM inbox WHERE recipient IN (SELECT id FROM agents WHERE run = $1)",
            "DELETE FROM requests WHERE run = $1",
            "DELETE FROM memory WHERE run = $1",
            "DELETE FROM writers WHERE run = $1",
            "DELETE FROM mounted WHERE run = $1",
            "DELETE FROM tallies WHERE run = $1",
            "UPDATE turns SET text = NULL WHERE run = $1",
            "DELETE FROM runs WHERE id = $1",
        ]
        .into_iter()
        .try_for_each(|sql| self.database.execute(sql, [run]))
    }
}
