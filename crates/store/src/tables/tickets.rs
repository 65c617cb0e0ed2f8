//! Which agent a coding client's hook saw make a call.

use leastwise_core::Time;

use crate::{Result, Tx};

impl Tx<'_> {
    pub fn leave_ticket(&self, digest: &str, agent: &str, now: Time, expires: Time) -> Result<()> {
        self.drop_expired("tickets", now)?;
        let sql = "INSERT INTO tickets VALUES ($1, $2, $3)
            ON CONFLICT (digest) DO UPDATE SET agent = excluded.agent, expires = excluded.expires";
        self.database.execute(sql, (digest, agent, expires))
    }

    pub fn ticket_holder(&self, digest: &str, now: Time) -> Result<Option<String>> {
        let sql = "SELECT agent FROM tickets WHERE digest = $1 AND expires >= $2";
        self.database.row(sql, (digest, now), |row| row.get(0))
    }
}
