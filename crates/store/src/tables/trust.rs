//! What each agent has been exposed to, what its results vouch for, and the handles that it holds.

use leastwise_core::json::digest;
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::Handle;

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
        let tainted = "UPDATE agents SET tainted = 1, tainted_by = ? WHERE id = ? AND tainted = 0";
        let private = "UPDATE agents SET private = 1, private_by = ? WHERE id = ? AND private = 0";
        let changes = marks.tainted.then_some(tainted).into_iter();
        (changes.chain(marks.private.then_some(private)))
            .try_for_each(|sql| self.database.execute(sql, [record, agent]))
    }

    /// The record that first gave an agent this one mark. None if it started with it, or lacks it.
    pub fn marked_by(&self, agent: &str, mark: Marks) -> Result<Option<String>> {
        let sql = match mark.tainted {
            true => "SELECT tainted_by FROM agents WHERE id = ? AND tainted_by IS NOT NULL",
            false => "SELECT private_by FROM agents WHERE id = ? AND private_by IS NOT NULL",
        };
        self.database.row(sql, [agent], |row| row.get(0))
    }

    /// Those of a run's last records that brought marks, newest first, with their positions.
    pub fn marking_records(&self, run: &str, among: usize) -> Result<Vec<(i64, String)>> {
        let sql = r#"SELECT n, body FROM
            (SELECT n, body FROM records WHERE run = ? ORDER BY n DESC LIMIT ?) AS recent
            WHERE body LIKE '%"result_marks":%' ORDER BY n DESC LIMIT 32"#;
        self.database.rows(sql, (run, among as i64), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn add_vouches(&self, agent: &str, call: &str, keys: &[String]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let newest = "SELECT age FROM vouches WHERE agent = ? ORDER BY age DESC LIMIT 1";
        let mut age: i64 = self.database.row(newest, [agent], |row| row.get(0))?.unwrap_or(0);
        for key in keys {
            let sql =
                "INSERT INTO vouches VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING age";
            age = self
                .database
                .row(sql, (agent, key, age + 1, call), |row| row.get(0))?
                .unwrap_or(age);
        }
        self.database.execute(
            "DELETE FROM vouches WHERE agent = ? AND age <= ?",
            (agent, age - MAX_VOUCHES as i64),
        )
    }

    /// The call whose result vouched for a value.
    pub fn vouching_call(&self, agent: &str, key: &str) -> Result<Option<String>> {
        self.database.row(
            "SELECT call FROM vouches WHERE agent = ? AND value = ?",
            [agent, key],
            |row| row.get(0),
        )
    }

    pub fn note_sender(&self, agent: &str, role: &str, sender: &str) -> Result<()> {
        let sql = "INSERT INTO senders VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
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
            WHERE senders.agent = ? AND role = ? AND value = ? LIMIT 1";
        self.database.row(sql, [agent, role, key], |row| row.get(0))
    }

    pub fn insert_handle(&self, id: &str, run: &str, handle: &Handle) -> Result<()> {
        let Handle { value, marks, source, writers } = handle;
        let (value, writers) = (value.to_string(), serde_json::to_string(writers).map_err(fault)?);
        let sql = "INSERT INTO handles VALUES (?, ?, ?, ?, ?, ?, ?)";
        self.database.execute(sql, (id, run, source, marks.tainted, marks.private, value, writers))
    }

    pub fn give_handle(&self, agent: &str, handle: &str) -> Result<()> {
        self.database
            .execute("INSERT INTO holdings VALUES (?, ?) ON CONFLICT DO NOTHING", [agent, handle])
    }

    /// A handle, if this agent was given it.
    pub fn held_handle(&self, agent: &str, id: &str) -> Result<Option<Handle>> {
        let sql = "SELECT value, tainted, private, source, writers FROM holdings JOIN handles ON
            id = handle WHERE agent = ? AND handle = ?";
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
