//! The monitor's tallies and baseline, its alerts, and the webhook's outbox.

use leastwise_core::Time;

use crate::backend::Sql;
use crate::database::Bulk;
use crate::{Notice, Result, Tx};

static TALLIES: Bulk = Bulk {
    table: "tallies",
    sql: Sql {
        sqlite: "INSERT INTO tallies VALUES ($1, $2, $3, $4)
            ON CONFLICT (agent) DO UPDATE SET body = excluded.body",
        postgres: "INSERT INTO tallies SELECT DISTINCT ON (agent) agent, run, role, body
            FROM unnest($1::text[], $2::text[], $3::text[], $4::text[])
            WITH ORDINALITY AS given (agent, run, role, body, n) ORDER BY agent, n DESC
            ON CONFLICT (agent) DO UPDATE SET body = excluded.body",
    },
};

/// A delivery that is due.
pub struct WebhookDelivery {
    pub id: String,
    pub tries: u32,
    pub body: String,
}

impl Tx<'_> {
    pub fn tally(&self, run: &str, agent: &str) -> Result<Option<String>> {
        let sql = "SELECT body FROM tallies WHERE agent = $2 AND run = $1";
        Ok(self.database.cached("tallies", sql, [run, agent], |row| row.get(0))?.pop())
    }

    /// That of any agent with this role in this run.
    pub fn tally_of_role(&self, run: &str, role: &str) -> Result<Option<String>> {
        self.database.row(
            "SELECT body FROM tallies WHERE run = $1 AND role = $2 LIMIT 1",
            [run, role],
            |row| row.get(0),
        )
    }

    pub fn put_tally(&self, agent: &str, run: &str, role: &str, body: &str) {
        self.database.set_cached("tallies", [run, agent], body.to_owned().into());
        let row = [agent, run, role, body].map(|text| text.to_owned().into());
        self.database.insert_later(&TALLIES, row.into());
    }

    /// All runs share baselines, outlines and named layers. Those seldom change, and only under this
    /// one lock, so that two writers can't each hold a row that the other needs.
    pub fn hold_roles(&self) -> Result<()> {
        let sql = "SELECT pg_advisory_xact_lock(
            hashtextextended(current_schema() || ' all roles', 0))";
        self.database.lock(sql, ())
    }

    pub fn peak(&self, role: &str, feature: &str) -> Result<Option<i64>> {
        self.database.row(
            "SELECT peak FROM baseline WHERE role = $1 AND feature = $2",
            [role, feature],
            |row| row.get(0),
        )
    }

    pub fn put_peak(&self, role: &str, feature: &str, peak: i64) -> Result<()> {
        let sql = "INSERT INTO baseline VALUES ($1, $2, $3) ON CONFLICT (role, feature) DO UPDATE
            SET peak = excluded.peak";
        self.database.execute(sql, (role, feature, peak))
    }

    pub fn alert(&self, id: &str) -> Result<Option<String>> {
        self.database.row("SELECT body FROM alerts WHERE id = $1", [id], |row| row.get(0))
    }

    pub fn open_alert(&self, topic: &str) -> Result<Option<String>> {
        self.database.row("SELECT body FROM alerts WHERE topic = $1", [topic], |row| row.get(0))
    }

    pub fn put_alert(
        &self,
        (id, sort_key): (&str, &str),
        topic: Option<&str>,
        run: Option<&str>,
        body: &str,
    ) -> Result<()> {
        let sql = "INSERT INTO alerts VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE
            SET topic = excluded.topic, body = excluded.body, sort_key = excluded.sort_key";
        self.database.execute(sql, (id, topic, run, body, sort_key))
    }

    /// For a change that moves it in no index.
    pub fn rewrite_alert(&self, id: &str, body: &str) -> Result<()> {
        self.database.execute("UPDATE alerts SET body = $1 WHERE id = $2", [body, id])
    }

    /// Live agents, open questions and open alerts.
    pub fn census(&self, now: Time) -> Result<[i64; 3]> {
        let sql = "SELECT (SELECT count(*) FROM agents WHERE status = 'active' AND expires > $1),
            (SELECT count(*) FROM approvals WHERE status = 'pending' AND expires > $1),
            (SELECT count(*) FROM alerts WHERE sort_key > 'open ' AND sort_key < 'open ~')";
        Ok(self
            .database
            .row(sql, [now], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?
            .unwrap_or_default())
    }

    pub fn enqueue(&self, id: &str, body: &str, now: Time) -> Result<()> {
        self.database.announce(Notice::Outbox);
        self.database.execute(
            "INSERT INTO outbox VALUES ($1, $2, 0, $3) ON CONFLICT DO NOTHING",
            (id, now, body),
        )
    }

    pub fn next_delivery(&self) -> Result<Option<Time>> {
        self.database.row("SELECT due FROM outbox ORDER BY due LIMIT 1", (), |row| row.get(0))
    }

    pub fn deliveries_due(&self, now: Time) -> Result<Vec<WebhookDelivery>> {
        let sql = "SELECT id, tries, body FROM outbox WHERE due <= $1 ORDER BY due LIMIT 16";
        self.database.rows(sql, [now], |row| {
            Ok(WebhookDelivery { id: row.get(0)?, tries: row.get(1)?, body: row.get(2)? })
        })
    }

    pub fn postpone(&self, id: &str, tries: u32, due: Time) -> Result<()> {
        self.database
            .execute("UPDATE outbox SET tries = $1, due = $2 WHERE id = $3", (tries, due, id))
    }

    pub fn dequeue(&self, id: &str) -> Result<()> {
        self.database.execute("DELETE FROM outbox WHERE id = $1", [id])
    }
}
