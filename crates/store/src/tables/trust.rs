//! What each agent has been exposed to, what its results vouch for, and the handles that it holds.

use std::collections::HashSet;

use leastwise_core::json::digest;
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::Handle;

use crate::backend::Sql;
use crate::{Result, Tx, fault};

/// Past this many vouched values, an agent's oldest are forgotten.
pub const MAX_VOUCHES: usize = 50_000;

/// The form in which a vouched value is kept. The value itself never reaches the store.
pub fn vouch_key(kind: &str, value: &str) -> String {
    digest(format!("{kind} {value}"))
}

impl Tx<'_> {
    /// `record` is that of what brings the marks.
    pub fn mark(&self, agent: &str, marks: Marks, record: &str) -> Result<()> {
        let tainted =
            "UPDATE agents SET tainted = 1, tainted_by = $1 WHERE id = $2 AND tainted = 0";
        let private =
            "UPDATE agents SET private = 1, private_by = $1 WHERE id = $2 AND private = 0";
        let changes = marks.tainted.then_some(tainted).into_iter();
        (changes.chain(marks.private.then_some(private)))
            .try_for_each(|sql| self.database.execute(sql, [record, agent]))
    }

    /// The record that first gave an agent this one mark. None if it started with it, or lacks it.
    pub fn marked_by(&self, agent: &str, mark: Marks) -> Result<Option<String>> {
        let sql = match mark.tainted {
            true => "SELECT tainted_by FROM agents WHERE id = $1 AND tainted_by IS NOT NULL",
            false => "SELECT private_by FROM agents WHERE id = $1 AND private_by IS NOT NULL",
        };
        self.database.row(sql, [agent], |row| row.get(0))
    }

    /// Those of a run's last records that brought marks, newest first, with their positions.
    pub fn marking_records(&self, run: &str, among: usize) -> Result<Vec<(i64, String)>> {
        let sql = r#"SELECT n, body FROM
            (SELECT n, body FROM records WHERE run = $1 ORDER BY n DESC LIMIT $2) AS recent
            WHERE body LIKE '%"result_marks":%' ORDER BY n DESC LIMIT 32"#;
        self.database.rows(sql, (run, among as i64), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn add_vouches(&self, agent: &str, call: &str, keys: &[String]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let sql = Sql {
            sqlite: "INSERT INTO vouches VALUES ($1, $3,
                coalesce((SELECT max(age) FROM vouches WHERE agent = $1), 0) + 1, $2)
                ON CONFLICT DO NOTHING",
            postgres: "INSERT INTO vouches SELECT $1::text, key, row_number() OVER (ORDER BY n)
                + coalesce((SELECT max(age) FROM vouches WHERE agent = $1), 0), $2::text
                FROM unnest($3::text[]) WITH ORDINALITY AS given (key, n)
                WHERE (SELECT age FROM vouches WHERE agent = $1 AND value = key) IS NULL",
        };
        let mut seen = HashSet::new();
        let rows = keys.iter().filter(|key| seen.insert(*key)).map(|key| vec![key.clone().into()]);
        self.database.execute_each(&sql, [agent, call], rows)?;
        let sql = "DELETE FROM vouches
            WHERE agent = $1 AND age <= (SELECT max(age) FROM vouches WHERE agent = $1) - $2";
        self.database.execute(sql, (agent, MAX_VOUCHES as i64))
    }

    /// The call whose result vouched for a value.
    pub fn vouching_call(&self, agent: &str, key: &str) -> Result<Option<String>> {
        self.database.row(
            "SELECT call FROM vouches WHERE agent = $1 AND value = $2",
            [agent, key],
            |row| row.get(0),
        )
    }

    pub fn note_sender(&self, agent: &str, role: &str, sender: &str) -> Result<()> {
        let sql = "INSERT INTO senders VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.database.execute(sql, [agent, role, sender])
    }

    /// The same as [`Self::vouching_call`], among an agent's senders of one role.
    pub fn senders_vouching_call(
        &self,
        agent: &str,
        role: &str,
        key: &str,
    ) -> Result<Option<String>> {
        let sql = "SELECT call FROM senders JOIN vouches ON vouches.agent = sender
            WHERE senders.agent = $1 AND role = $2 AND value = $3 LIMIT 1";
        self.database.row(sql, [agent, role, key], |row| row.get(0))
    }

    pub fn insert_handle(&self, id: &str, run: &str, handle: &Handle) -> Result<()> {
        let Handle { value, marks, source, writers } = handle;
        let (value, writers) = (value.to_string(), serde_json::to_string(writers).map_err(fault)?);
        let sql = "INSERT INTO handles VALUES ($1, $2, $3, $4, $5, $6, $7)";
        self.database.execute(sql, (id, run, source, marks.tainted, marks.private, value, writers))
    }

    pub fn give_handle(&self, agent: &str, handle: &str) -> Result<()> {
        self.database
            .execute("INSERT INTO holdings VALUES ($1, $2) ON CONFLICT DO NOTHING", [agent, handle])
    }

    /// A handle, if this agent was given it.
    pub fn held_handle(&self, agent: &str, id: &str) -> Result<Option<Handle>> {
        let sql = "SELECT value, tainted, private, source, writers FROM holdings JOIN handles ON
            id = handle WHERE agent = $1 AND handle = $2";
        let handle = self.database.row(sql, [agent, id], |row| {
            let (marks, source) =
                (Marks { tainted: row.get(1)?, private: row.get(2)? }, row.get(3)?);
            let value = serde_json::from_str(&row.get::<String>(0)?).ok();
            let both = value.zip(serde_json::from_str(&row.get::<String>(4)?).ok());
            Ok(both.map(|(value, writers)| Handle { value, marks, source, writers }))
        });
        Ok(handle?.flatten())
    }
}
