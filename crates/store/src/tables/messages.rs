//! Open requests, spent nonces, inboxes and shared memory.

use leastwise_core::Time;
use leastwise_core::messages::reply::SentRequest;

use crate::backend::values::Row;
use crate::{Notice, Result, Tx};

/// A page of the inbox ends once it is this heavy.
const PAGE_BYTES: i64 = 8 << 20;

/// A message as it was signed.
#[derive(Clone, Debug, serde::Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Letter {
    /// The message's id.
    pub id: String,
    /// One opaque string, which can cross any channel.
    pub envelope: String,
}

impl Letter {
    #[doc(hidden)]
    pub fn new(id: String, envelope: String) -> Self {
        Self { id, envelope }
    }
}

macro_rules! select_requests {
    ($condition:literal) => {
        concat!(
            "SELECT id, sender, recipient, task, first, opened, reply FROM requests WHERE ",
            $condition
        )
    };
}

fn read(row: &Row) -> Result<SentRequest> {
    Ok(SentRequest {
        id: row.get(0)?,
        sender: row.get(1)?,
        recipient: row.get(2)?,
        task: row.get(3)?,
        first: row.get(4)?,
        opened: row.get(5)?,
        reply: row.get(6)?,
    })
}

impl Tx<'_> {
    pub fn insert_request(&self, run: &str, request: &SentRequest) -> Result<()> {
        let SentRequest { id, sender, recipient, task, first, opened, reply } = request;
        let sql = "INSERT INTO requests VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
        self.database.execute(sql, (id, run, sender, recipient, task, first, opened, reply))
    }

    pub fn request(&self, id: &str) -> Result<Option<SentRequest>> {
        self.database.row(select_requests!("id = $1"), [id], read)
    }

    /// Up to two of the requests that an agent owes a reply: enough to tell whether there is just
    /// one.
    pub fn unanswered(&self, recipient: &str) -> Result<Vec<SentRequest>> {
        self.database.rows(
            select_requests!("recipient = $1 AND reply IS NULL AND opened = 1 LIMIT 2"),
            [recipient],
            read,
        )
    }

    pub fn note_opened(&self, request: &str) -> Result<()> {
        self.database.execute("UPDATE requests SET opened = 1 WHERE id = $1", [request])
    }

    pub fn note_reply(&self, request: &str, reply: &str) -> Result<()> {
        self.database.execute("UPDATE requests SET reply = $1 WHERE id = $2", [reply, request])
    }

    /// Says whether the nonce was unspent. Those of stale envelopes go, which bounds the table.
    pub fn spend_nonce(&self, id: &str, expires: Time, now: Time) -> Result<bool> {
        self.drop_expired("nonces", now)?;
        Ok(self
            .database
            .row(
                "INSERT INTO nonces VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id",
                (id, expires),
                |_| Ok(()),
            )?
            .is_some())
    }

    pub fn post(
        &self,
        letter: &Letter,
        sender: &str,
        recipient: &str,
        expires: Time,
        now: Time,
    ) -> Result<()> {
        let stale = "DELETE FROM inbox WHERE recipient = $1 AND expires <= $2";
        self.database.execute(stale, (recipient, now))?;
        self.database.announce(Notice::For(recipient.into()));
        let sql = "INSERT INTO inbox (id, recipient, sender, expires, bytes, envelope)
            VALUES ($1, $2, $3, $4, $5, $6)";
        self.database.execute(
            sql,
            (
                &letter.id,
                recipient,
                sender,
                expires,
                letter.envelope.len() as i64,
                &letter.envelope,
            ),
        )
    }

    /// How many envelopes from one sender wait for one recipient, and what they weigh.
    pub fn backlog(&self, sender: &str, recipient: &str, now: Time) -> Result<(i64, i64)> {
        let sql = "SELECT count(*), CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM inbox WHERE
            sender = $1 AND recipient = $2 AND expires > $3";
        Ok(self
            .database
            .row(sql, (sender, recipient, now), |row| Ok((row.get(0)?, row.get(1)?)))?
            .unwrap_or_default())
    }

    /// The oldest fresh envelopes for an agent. They stay until they are opened.
    pub fn inbox(&self, recipient: &str, now: Time, limit: u32) -> Result<Vec<Letter>> {
        let sql = "SELECT id, envelope FROM inbox WHERE n IN (
                SELECT n FROM (
                    SELECT n, CAST(sum(bytes) OVER (ORDER BY n) AS BIGINT) - bytes AS ahead
                    FROM (SELECT n, bytes FROM inbox WHERE recipient = $1 AND expires > $2 ORDER BY
                    n LIMIT $3) AS oldest
            ) AS weighed WHERE ahead < $4
            ) ORDER BY n";
        self.database.rows(sql, (recipient, now, limit, PAGE_BYTES), |row| {
            Ok(Letter { id: row.get(0)?, envelope: row.get(1)? })
        })
    }

    pub fn discard(&self, recipient: &str, id: &str) -> Result<()> {
        self.database.execute("DELETE FROM inbox WHERE id = $1 AND recipient = $2", [id, recipient])
    }

    pub fn remember(&self, run: &str, key: &str, entry: &str) -> Result<()> {
        let sql =
            "INSERT INTO memory VALUES ($1, $2, $3) ON CONFLICT (run, key) DO UPDATE SET entry
            = excluded.entry";
        self.database.execute(sql, [run, key, entry])
    }

    pub fn recall(&self, run: &str, key: &str) -> Result<Option<String>> {
        self.database.row(
            "SELECT entry FROM memory WHERE run = $1 AND key = $2",
            [run, key],
            |row| row.get(0),
        )
    }

    /// How many keys a run's memory has beside this one.
    pub fn other_keys(&self, run: &str, key: &str) -> Result<u32> {
        Ok(self
            .database
            .row("SELECT count(*) FROM memory WHERE run = $1 AND key != $2", [run, key], |row| {
                row.get(0)
            })?
            .unwrap_or(0))
    }
}
