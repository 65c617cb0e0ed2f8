//! Named credentials of hosts and approvers, and the sessions of older MCP clients.

use crate::{Result, Tx};

/// Past this many, an agent's oldest session is closed. Some clients open one for each call.
pub const MAX_SESSIONS: u32 = 128;

impl Tx<'_> {
    /// Says whether the name was free. A name is never used twice, so that a record means one
    /// holder.
    pub fn add_operator(&self, name: &str, credential: &str, jws: &str) -> Result<bool> {
        let sql =
            "INSERT INTO operators VALUES ($1, $2, $3, 0) ON CONFLICT DO NOTHING RETURNING name";
        Ok(self.database.row(sql, [name, credential, jws], |_| Ok(()))?.is_some())
    }

    pub fn operator(&self, credential: &str) -> Result<Option<String>> {
        self.database.row(
            "SELECT jws FROM operators WHERE credential = $1 AND revoked = 0",
            [credential],
            |row| row.get(0),
        )
    }

    pub fn operator_named(&self, name: &str) -> Result<Option<String>> {
        let sql = "SELECT jws FROM operators WHERE name = $1 AND revoked = 0";
        self.database.row(sql, [name], |row| row.get(0))
    }

    /// Each one's name, its signed claims, and whether it was revoked.
    pub fn operators(&self) -> Result<Vec<(String, String, bool)>> {
        self.database.rows("SELECT name, jws, revoked FROM operators ORDER BY name", (), |row| {
            Ok((row.get(0)?, row.get(1)?, row.get(2)?))
        })
    }

    pub fn revoke_operator(&self, name: &str) -> Result<bool> {
        Ok(self
            .database
            .row("UPDATE operators SET revoked = 1 WHERE name = $1 RETURNING name", [name], |_| {
                Ok(())
            })?
            .is_some())
    }

    pub fn session(&self, agent: &str, id: &str) -> Result<Option<String>> {
        self.database.row(
            "SELECT state FROM sessions WHERE agent = $1 AND id = $2",
            [agent, id],
            |row| row.get(0),
        )
    }

    pub fn open_session(&self, agent: &str, id: &str, state: &str) -> Result<()> {
        let newest =
            self.database.row("SELECT max(n) FROM sessions WHERE agent = $1", [agent], |row| {
                row.get::<Option<i64>>(0)
            })?;
        let n = newest.flatten().unwrap_or(0) + 1;
        self.database.execute(
            "INSERT INTO sessions VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            (agent, id, n, state),
        )?;
        self.database.execute(
            "DELETE FROM sessions WHERE agent = $1 AND n <= $2",
            (agent, n - i64::from(MAX_SESSIONS)),
        )
    }

    pub fn close_session(&self, agent: &str, id: &str) -> Result<()> {
        self.database.execute("DELETE FROM sessions WHERE agent = $1 AND id = $2", [agent, id])
    }
}
