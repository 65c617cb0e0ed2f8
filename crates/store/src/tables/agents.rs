//! Agents' rows: who is whose child, and who is still alive.

use leastwise_core::Time;
use leastwise_core::authority::agent::Agent;
use leastwise_core::authority::lifetime::Status;
use leastwise_core::messages::influence::Influence;
use leastwise_core::policy::Outline;
use leastwise_core::trust::Marks;
use leastwise_core::trust::writers::Writer;

use crate::backend::Sql;
use crate::backend::values::Row;
use crate::{Notice, Result, Tx, fault};

#[derive(Clone, Debug)]
pub struct AgentRow {
    pub id: String,
    pub run: String,
    pub parent: Option<String>,
    pub status: Status,
    pub expires: Time,
    pub marks: Marks,
    /// How many layers it has taken on since its token was signed.
    pub layers: u32,
    /// The record of what last directed it.
    pub cause: String,
}

impl AgentRow {
    /// This agent as it is now, as the writer of some text.
    pub fn as_writer(&self, record: &str) -> Writer {
        Writer { layers: self.layers, marks: self.marks, record: record.into() }
    }

    pub fn status_at(&self, now: Time) -> Status {
        self.status.at(now, self.expires)
    }
}

macro_rules! select_agents {
    ($condition:literal) => {
        concat!(
            "SELECT id, run, parent, status, expires, tainted, private, layers, cause FROM agents
             WHERE ",
            $condition
        )
    };
}

fn read(row: &Row) -> Result<AgentRow> {
    let status = Status::parse(&row.get::<String>(3)?);
    Ok(AgentRow {
        id: row.get(0)?,
        run: row.get(1)?,
        parent: row.get(2)?,
        status,
        expires: row.get(4)?,
        marks: Marks { tainted: row.get(5)?, private: row.get(6)? },
        layers: row.get(7)?,
        cause: row.get(8)?,
    })
}

impl Tx<'_> {
    pub fn insert_agent(
        &self,
        row: &AgentRow,
        name: Option<&str>,
        agent: &Agent,
        link: &str,
    ) -> Result<()> {
        let sql = "INSERT INTO agents (id, run, parent, name, credential, key, status, expires,
            tainted, private, layers, cause)
            VALUES ($1, $2, $3, $4, $5, $6, 'active', $7, $8, $9, 0, $10)";
        let AgentRow { id, run, parent, expires, marks, cause, .. } = row;
        self.database.execute(
            sql,
            (
                id,
                run,
                parent,
                name,
                &agent.credential_digest,
                agent.key.id(),
                expires,
                marks.tainted,
                marks.private,
                cause,
            ),
        )?;
        if agent.is_observed() {
            self.database.execute("UPDATE agents SET observed = 1 WHERE id = $1", [id])?;
        }
        self.database.execute("INSERT INTO links VALUES ($1, $2)", (id, link))
    }

    pub(crate) fn is_observed(&self, run: &str) -> Result<bool> {
        let sql = "SELECT observed FROM agents WHERE run = $1 LIMIT 1";
        Ok(self.database.row(sql, [run], |row| row.get(0))?.unwrap_or(false))
    }

    /// Keeps the outline of an agent's role, unless one is kept for its policy already.
    pub fn keep_outline(&self, agent: &Agent, outline: &Outline) -> Result<()> {
        if self.outline(agent)?.is_some() {
            return Ok(());
        }
        self.hold_roles()?;
        let body = serde_json::to_string(outline).map_err(fault)?;
        let sql = "INSERT INTO outlines VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.database.execute(sql, (&agent.born_under, &agent.role, body))
    }

    /// An agent's role, in the policy that it was spawned under.
    pub fn outline(&self, agent: &Agent) -> Result<Option<Outline>> {
        let sql = "SELECT body FROM outlines WHERE policy = $1 AND role = $2";
        self.database.row(sql, [&agent.born_under, &agent.role], |row| {
            serde_json::from_str(&row.get::<String>(0)?).map_err(fault)
        })
    }

    /// Keeps the text of a layer that a link names. It is large, so it is sent only if it is new.
    pub fn keep_layer(&self, digest: &str, text: &str) -> Result<()> {
        let sql = "SELECT digest FROM layers WHERE digest = $1";
        if self.database.row(sql, [digest], |row| row.get::<String>(0))?.is_some() {
            return Ok(());
        }
        self.hold_roles()?;
        self.database
            .execute("INSERT INTO layers VALUES ($1, $2) ON CONFLICT DO NOTHING", [digest, text])
    }

    /// It is only a claim until its digest is checked.
    pub fn layer(&self, digest: &str) -> Result<Option<String>> {
        self.database.row("SELECT body FROM layers WHERE digest = $1", [digest], |row| row.get(0))
    }

    /// Gives an agent the marks and layers of a text. `cause` is the record that it took it in.
    pub fn influence(&self, agent: &str, influence: &Influence, cause: &str) -> Result<()> {
        self.mark(agent, influence.marks, cause)?;
        self.direct(agent, cause, &influence.layers)
    }

    /// Notes what now directs an agent, and adds the layers that came with it.
    pub fn direct(&self, agent: &str, cause: &str, layers: &[String]) -> Result<()> {
        for (index, layer) in (0_u32..).zip(layers) {
            self.database.execute(
                "INSERT INTO carried SELECT id, layers + $1, $2 FROM agents WHERE id = $3",
                (index, layer, agent),
            )?;
        }
        self.database.execute(
            "UPDATE agents SET cause = $1, layers = layers + $2 WHERE id = $3",
            (cause, layers.len() as i64, agent),
        )
    }

    /// An agent's later layers, from number `from` up to `to`.
    pub fn carried(&self, agent: &str, from: u32, to: u32) -> Result<Vec<String>> {
        self.database.rows(
            "SELECT layer FROM carried WHERE agent = $1 AND n >= $2 AND n < $3 ORDER BY n",
            (agent, from, to),
            |row| row.get(0),
        )
    }

    /// Agents that bring their own key can share one. Of those, it is the `named` one.
    pub fn agent_by_key(&self, key_id: &str, named: &str) -> Result<Option<AgentRow>> {
        let row =
            self.database.row(select_agents!("id = $1 AND key = $2"), [named, key_id], read)?;
        row.map_or_else(
            || self.database.row(select_agents!("key = $1 LIMIT 1"), [key_id], read),
            |row| Ok(Some(row)),
        )
    }

    pub fn agents_of(&self, run: &str) -> Result<Vec<AgentRow>> {
        self.database.rows(
            select_agents!(
                "run = $1 ORDER BY (SELECT n FROM records WHERE records.id = agents.id), id"
            ),
            [run],
            read,
        )
    }

    pub fn agent(&self, id: &str) -> Result<Option<AgentRow>> {
        if let Some(run) = self.database.run() {
            let sql = select_agents!("id = $2 AND run = $1");
            if let Some(agent) = self.database.cached("agents", sql, [&run, id], read)?.pop() {
                return Ok(Some(agent));
            }
        }
        self.database.row(select_agents!("id = $1"), [id], read)
    }

    pub fn agent_by_credential(&self, digest: &str) -> Result<Option<AgentRow>> {
        self.database.row(select_agents!("credential = $1"), [digest], read)
    }

    pub fn agent_by_name(&self, name: &str) -> Result<Option<AgentRow>> {
        self.database.row(select_agents!("name = $1"), [name], read)
    }

    /// The agents of a run that have no parent.
    pub fn first_agents(&self, run: &str) -> Result<Vec<AgentRow>> {
        self.database.rows(select_agents!("run = $1 AND parent IS NULL"), [run], read)
    }

    /// Those of these agents that were ended or revoked.
    pub fn ended_among(&self, ids: &[String]) -> Result<Vec<AgentRow>> {
        let sql = self.database.pick(&Sql {
            sqlite: select_agents!(
                "id IN (SELECT value FROM json_each($1)) AND status != 'active'"
            ),
            postgres: select_agents!(
                "id = ANY (ARRAY(SELECT json_array_elements_text($1::text::json)))
                AND status != 'active'"
            ),
        });
        self.database.rows(sql, [serde_json::to_string(ids).map_err(fault)?], read)
    }

    /// An agent's token, root first. It is only a claim until it is verified.
    pub fn chain(&self, id: &str) -> Result<Vec<String>> {
        let sql = "WITH RECURSIVE up (id, height) AS (
                SELECT id, 0 FROM agents WHERE id = $1 UNION ALL
                SELECT parent, height + 1 FROM agents JOIN up USING (id) WHERE parent IS NOT NULL
                AND height < 64
            ) SELECT jws FROM up JOIN links ON agent = id ORDER BY height DESC";
        self.database.rows(sql, [id], |row| row.get(0))
    }

    /// The ids from the run's first agent down to this one.
    pub fn lineage(&self, id: &str) -> Result<Vec<String>> {
        let sql = "WITH RECURSIVE up (id, height) AS (
                SELECT id, 0 FROM agents WHERE id = $1 UNION ALL
                SELECT parent, height + 1 FROM agents JOIN up USING (id)
                WHERE parent IS NOT NULL AND height < 64
            ) SELECT id FROM up ORDER BY height DESC";
        self.database.rows(sql, [id], |row| row.get(0))
    }

    pub fn live_children(&self, parent: &str, now: Time) -> Result<u64> {
        let sql =
            "SELECT count(*) FROM agents WHERE parent = $1 AND status = 'active' AND expires > $2";
        Ok(self.database.row(sql, (parent, now), |row| row.get::<u32>(0))?.map_or(0, u64::from))
    }

    /// Ends an agent and all beneath it, and returns the ids that changed. The caller appends the
    /// record of it next. Revoking also reaches ended agents, whose messages could still open.
    pub fn end_subtree(&self, id: &str, status: Status) -> Result<Vec<String>> {
        self.erase_secrets_if_first(id)?;
        let sql = "WITH RECURSIVE down (id) AS (
                SELECT id FROM agents WHERE id = $1 UNION SELECT agents.id FROM agents JOIN down
                ON parent = down.id
            ) UPDATE agents SET status = $2
            WHERE id IN (SELECT id FROM down) AND status NOT IN ($2, 'revoked') RETURNING id";
        let ended: Vec<String> = self.database.rows(sql, [id, status.name()], |row| row.get(0))?;
        ended.iter().for_each(|id| self.database.announce(Notice::Ended(id.clone())));
        Ok(ended)
    }
}
