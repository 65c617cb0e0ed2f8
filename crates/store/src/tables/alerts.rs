//! The monitor's tallies and baseline, its alerts, and the webhook's outbox.

use leastwise_core::Time;

use crate::{Result, Tx};

/// A delivery that is due.
pub struct WebhookDelivery {
    pub id: String,
    pub tries: u32,
    pub body: String,
}

impl Tx<'_> {
    pub fn tally(&self, agent: &str) -> Result<Option<String>> {
        self.database.row("SELECT body FROM tallies WHERE agent = ?", [agent], |row| row.get(0))
    }

    /// That of any agent with this role in this run.
    pub fn tally_of_role(&self, run: &str, role: &str) -> Result<Option<String>> {
        self.database.row(
            "SELECT body FROM tallies WHERE run = ? AND role = ? LIMIT 1",
            [run, role],
            |row| row.get(0),
        )
    }

    pub fn put_tally(&self, agent: &str, run: &str, role: &str, body: &str) -> Result<()> {
        let sql = "INSERT INTO tallies VALUES (?, ?, ?, ?) ON CONFLICT (agent) DO UPDATE SET body
            = excluded.body";
        self.database.execute(sql, [agent, run, role, body])
    }

    pub fn peak(&self, role: &str, feature: &str) -> Result<Option<i64>> {
        self.database.row(
            "SELECT peak FROM baseline WHERE role = ? AND feature = ?",
            [role, feature],
            |row| row.get(0),
        )
    }

    pub fn put_peak(&self, role: &str, feature: &str, peak: i64) -> Result<()> {
        let sql = "INSERT INTO baseline VALUES (?, ?, ?) ON CONFLICT (role, feature) DO UPDATE
            SET peak = excluded.peak";
        self.database.execute(sql, (role, feature, peak))
    }

    pub fn alert(&self, id: &str) -> Result<Option<String>> {
        self.database.row("SELECT body FROM alerts WHERE id = ?", [id], |row| row.get(0))
    }

    pub fn open_alert(&self, topic: &str) -> Result<Option<String>> {
        self.database.row("SELECT body FROM alerts WHERE topic = ?", [topic], |row| row.get(0))
    }

    pub fn put_alert(
        &self,
        id: &str,
        topic: Option<&str>,
        run: Option<&str>,
        body: &str,
    ) -> Result<()> {
        let sql = "INSERT INTO alerts VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET topic =
            excluded.topic, body = excluded.body";
        self.database.execute(sql, (id, topic, run, body))
    }

    /// The newest alerts whose ids come before `before`.
    pub fn alerts(
        &self,
        run: Option<&str>,
        acknowledged_too: bool,
        before: &str,
        limit: u32,
    ) -> Result<Vec<String>> {
        let of_run = if run.is_some() { "run = ?" } else { "CAST(? AS TEXT) IS NULL" };
        let open = if acknowledged_too { "" } else { "AND topic IS NOT NULL" };
        let sql = format!(
            "SELECT body FROM alerts WHERE {of_run} {open} AND id < ? ORDER BY id DESC LIMIT ?"
        );
        self.database.rows(&sql, (run, before, limit), |row| row.get(0))
    }

    /// Live agents, open questions and open alerts.
    pub fn census(&self, now: Time) -> Result<[i64; 3]> {
        let sql = "SELECT (SELECT count(*) FROM agents WHERE status = 'active' AND expires > ?1),
            (SELECT count(*) FROM approvals WHERE status = 'pending' AND expires > ?1),
            (SELECT count(*) FROM alerts WHERE topic IS NOT NULL)";
        Ok(self
            .database
            .row(sql, [now], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?
            .unwrap_or_default())
    }

    pub fn enqueue(&self, id: &str, body: &str, now: Time) -> Result<()> {
        self.database.execute(
            "INSERT INTO outbox VALUES (?, ?, 0, ?) ON CONFLICT DO NOTHING",
            (id, now, body),
        )
    }

    pub fn deliveries_due(&self, now: Time) -> Result<Vec<WebhookDelivery>> {
        let sql = "SELECT id, tries, body FROM outbox WHERE due <= ? ORDER BY due LIMIT 16";
        self.database.rows(sql, [now], |row| {
            Ok(WebhookDelivery { id: row.get(0)?, tries: row.get(1)?, body: row.get(2)? })
        })
    }

    pub fn postpone(&self, id: &str, tries: u32, due: Time) -> Result<()> {
        self.database.execute("UPDATE outbox SET tries = ?, due = ? WHERE id = ?", (tries, due, id))
    }

    pub fn dequeue(&self, id: &str) -> Result<()> {
        self.database.execute("DELETE FROM outbox WHERE id = ?", [id])
    }
}
