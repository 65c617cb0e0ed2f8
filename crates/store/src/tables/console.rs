//! The console's logins, and its queries. None reads more as the record grows.

use leastwise_core::Time;

use crate::backend::values::Row;
use crate::{Result, Tx};

/// What a secret is good for.
#[derive(Clone, Copy)]
pub enum ConsoleToken {
    Link,
    Session,
}

impl ConsoleToken {
    fn name(self) -> &'static str {
        match self {
            Self::Link => "link",
            Self::Session => "session",
        }
    }
}

/// What a link or a session was made for.
pub struct ConsoleLogin {
    pub origin: String,
    /// The name of an operator.
    pub approver: Option<String>,
}

fn read_login(row: &Row) -> Result<ConsoleLogin> {
    Ok(ConsoleLogin { origin: row.get(0)?, approver: row.get(1)? })
}

impl Tx<'_> {
    pub fn insert_pass(
        &self,
        kind: ConsoleToken,
        digest: &str,
        ConsoleLogin { origin, approver }: &ConsoleLogin,
        expires: Time,
    ) -> Result<()> {
        let sql = "INSERT INTO passes VALUES ($1, $2, $3, $4, $5)";
        let approver = approver.as_deref().unwrap_or_default();
        self.database.execute(sql, (digest, kind.name(), origin, expires, approver))
    }

    /// One that is current.
    pub fn pass(
        &self,
        kind: ConsoleToken,
        digest: &str,
        now: Time,
    ) -> Result<Option<ConsoleLogin>> {
        let sql = "SELECT origin, nullif(approver, '') FROM passes
            WHERE digest = $1 AND kind = $2 AND expires > $3";
        self.database.row(sql, (digest, kind.name(), now), read_login)
    }

    /// As [`Self::pass`], for only one of all who ask.
    pub fn spend_pass(
        &self,
        kind: ConsoleToken,
        digest: &str,
        now: Time,
    ) -> Result<Option<ConsoleLogin>> {
        let sql = "DELETE FROM passes WHERE digest = $1 AND kind = $2 AND expires > $3
            RETURNING origin, nullif(approver, '')";
        Ok(self.database.rows(sql, (digest, kind.name(), now), read_login)?.pop())
    }

    pub fn drop_passes_expired_by(&self, time: Time) -> Result<()> {
        self.database.execute("DELETE FROM passes WHERE expires <= $1", [time])
    }

    /// The newest runs whose ids come before `before`.
    pub fn recent_runs(&self, before: &str, limit: usize) -> Result<Vec<String>> {
        let sql =
            "SELECT run FROM agents WHERE parent IS NULL AND run < $1 ORDER BY run DESC LIMIT $2";
        self.database.rows(sql, (before, limit as i64), |row| row.get(0))
    }

    /// Live runs, the last to expire first, from after the run with this expiry and id.
    pub fn live_runs(
        &self,
        now: Time,
        (expires, run): (Time, &str),
        limit: usize,
    ) -> Result<Vec<String>> {
        let sql = "SELECT run FROM agents WHERE parent IS NULL AND status = 'active'
            AND expires > $1 AND expires <= $2 AND (expires < $3 OR run < $4) ORDER BY expires DESC,
            run DESC LIMIT $5";
        self.database.rows(sql, (now, expires, expires, run, limit as i64), |row| row.get(0))
    }

    /// A run's agents whose ids come after `after`, oldest first.
    pub fn agent_ids(&self, run: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT id FROM agents WHERE run = $1 AND id > $2 ORDER BY id LIMIT $3";
        self.database.rows(sql, (run, after, limit as i64), |row| row.get(0))
    }

    pub fn count_agents(&self, run: &str) -> Result<u64> {
        let sql = "SELECT count(*) FROM agents WHERE run = $1";
        Ok(self.database.row(sql, [run], |row| row.get::<u32>(0))?.map_or(0, u64::from))
    }

    /// The positions and bodies of a run's records before a position, newest first.
    pub fn records_before(
        &self,
        run: &str,
        before: i64,
        limit: usize,
    ) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT n, body FROM records WHERE run = $1 AND n < $2 ORDER BY n DESC LIMIT $3";
        self.database.rows(sql, (run, before, limit as i64), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The approvals that can still be answered, oldest first.
    pub fn waiting_ids(&self, now: Time, after: &str, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT id FROM approvals WHERE status = 'pending' AND expires > $1 AND id > $2
            AND EXISTS (
                SELECT 1 FROM agents WHERE agents.id = approvals.agent AND agents.status =
                'active' AND agents.expires > $3
            ) ORDER BY id || '' LIMIT $4";
        // Ordering by the bare id would invite a walk through every approval ever given.
        self.database.rows(sql, (now, after, now, limit as i64), |row| row.get(0))
    }

    pub fn question_within(&self, id: &str, bytes: usize) -> Result<Option<String>> {
        let sql = "SELECT question FROM approvals WHERE id = $1 AND octet_length(question) <=
            CAST($2 AS BIGINT)";
        self.database.row(sql, (id, bytes as i64), |row| row.get(0))
    }

    pub fn count_open_alerts(&self, limit: usize) -> Result<usize> {
        self.count_alert_keys("open ", limit)
    }
}
