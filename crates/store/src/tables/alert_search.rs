//! Finding alerts by their `sort_key`, which ends with the id. Each query reads one range of one
//! index, so none reads more as the store grows.

use leastwise_core::Time;

use crate::backend::Sql;
use crate::{Result, Tx};

impl Tx<'_> {
    /// The last keys that begin with `start`, and whose rest comes before `before`.
    pub fn alert_keys(&self, start: &str, before: &str, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT sort_key FROM alerts WHERE sort_key > $1 AND sort_key < $2
            ORDER BY sort_key DESC LIMIT $3";
        self.database.rows(sql, (start, format!("{start}{before}"), limit as i64), |row| row.get(0))
    }

    /// How many keys begin with `start`, up to `limit`.
    pub fn count_alert_keys(&self, start: &str, limit: usize) -> Result<usize> {
        let sql = "SELECT count(*) FROM (SELECT 1 FROM alerts WHERE sort_key > $1 AND sort_key < $2
            ORDER BY sort_key DESC LIMIT $3) AS found";
        let params = (start, format!("{start}~"), limit as i64);
        Ok(self.database.row(sql, params, |row| row.get::<u32>(0))?.unwrap_or(0) as usize)
    }

    pub fn alert_keys_of_run(&self, run: &str) -> Result<Vec<String>> {
        self.database.rows("SELECT sort_key FROM alerts WHERE run = $1", [run], |row| row.get(0))
    }

    /// Those of the alerts that name a question which can still be answered.
    pub fn held_alert_keys(&self, run: Option<&str>, now: Time) -> Result<Vec<String>> {
        // Both forms make the open questions the outer loop.
        let alerts = self.database.pick(&Sql {
            sqlite: "CROSS JOIN alerts ON alerts.run = approvals.run",
            postgres: "CROSS JOIN LATERAL
                (SELECT sort_key, body FROM alerts WHERE run = approvals.run OFFSET 0) AS alerts",
        });
        let of_run = match run {
            Some(_) => "approvals.run = $1 AND approvals.status || '' = 'pending'",
            None => "CAST($1 AS TEXT) IS NULL AND approvals.status = 'pending'",
        };
        // An alert of version 1 names the call that asked, which is the question's cause.
        let find = self.database.pick(&Sql { sqlite: "instr", postgres: "strpos" });
        let sql = format!(
            r#"SELECT DISTINCT sort_key FROM approvals {alerts}
            WHERE {of_run} AND approvals.expires > $2
            AND (SELECT expires FROM agents WHERE id = approvals.agent AND status = 'active') > $2
            AND {find}(body, CASE WHEN body LIKE '%"notes":%' THEN '"' || approvals.id || '"' ELSE (
                SELECT substr(asked.body, {find}(asked.body, '"cause":"') + 9, 26)
                FROM records AS asked WHERE asked.id = approvals.id
            ) END) > 0"#
        );
        self.database.rows(&sql, (run, now), |row| row.get(0))
    }

    pub fn alerts_of_run(&self, run: &str) -> Result<Vec<String>> {
        self.database.rows("SELECT body FROM alerts WHERE run = $1", [run], |row| row.get(0))
    }

    /// Those of a run with a yes that no call has used yet.
    pub fn approved_alerts(&self, run: &str) -> Result<Vec<String>> {
        let sql = r#"SELECT body FROM alerts WHERE run = $1 AND body LIKE '%"unused":["%'"#;
        self.database.cached("alerts", sql, [run], |row| row.get(0))
    }
}
