//! Keeping the store small, and finding out whether it has room.

use leastwise_core::Time;

use crate::backend::Sql;
use crate::{Result, Tx};

impl Tx<'_> {
    /// These are rows of any run. On PostgreSQL those that another job has in hand are passed over,
    /// and so are those that a job under way may have found to be unexpired.
    pub(crate) fn drop_expired(&self, table: &str, now: Time) -> Result<()> {
        let condition = self.database.pick(&Sql {
            sqlite: "expires <= $1",
            postgres: "ctid = ANY (ARRAY(
                SELECT ctid FROM {table} WHERE expires <= $1::int8 - 60000 FOR UPDATE SKIP LOCKED))",
        });
        let condition = condition.replace("{table}", table);
        self.database.execute(&format!("DELETE FROM {table} WHERE {condition}"), [now])
    }

    /// Writes about this many bytes that no engine can compress.
    pub(crate) fn probe(&self, bytes: usize) -> Result<()> {
        let filler = String::from_iter((0..bytes).map(|_| rand::random_range('0'..='z')));
        let sql = "INSERT INTO probe VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET filler = $1";
        self.database.execute(sql, [filler])
    }
}
