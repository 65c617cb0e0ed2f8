//! Which agent a coding client's hook saw make a call.

use leastwise_core::Time;

use crate::{Result, Tx};

impl Tx<'_> {
    pub fn leave_ticket(&self, digest: &str, agent: &str, now: Time, expires: Time) -> Result<()> {
        self.database
            .execute("DELETE FROM tickets WHERE expires < ? OR digest = ?", (now, digest))?;
        self.database.execute("INSERT INTO tickets VALUES (?, ?, ?)", (digest, agent, expires))
    }

    pub fn ticket_holder(&self, digest: &str, now: Time) -> Result<Option<String>> {
        let sql = "SELECT agent FROM tickets WHERE digest = ? AND expires >= ?";
        self.database.row(sql, (digest, now), |row| row.get(0))
    }
}
