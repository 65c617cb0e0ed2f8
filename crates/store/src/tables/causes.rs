//! What explains a record: who had written to its agent, and what came of a question.

use leastwise_core::record::Record;

use crate::{Result, Status, Tx};

impl Tx<'_> {
    /// The last record, up to a position, that `reader` took in one of two kinds of text from
    /// `writer`.
    pub fn last_receipt(
        &self,
        run: &str,
        (reader, writer): (&str, &str),
        [kind, other_kind]: [&str; 2],
        until: i64,
    ) -> Result<Option<Record>> {
        // The id picks the kind of record, since a call's arguments could imitate any member.
        let sql = "SELECT id FROM records WHERE run = $1 AND n > $2 AND n <= $3
            AND (id LIKE '%.opened' OR id LIKE 'report%')
            AND body LIKE $4 AND body LIKE $5 AND (body LIKE $6 OR body LIKE $7)
            ORDER BY run DESC, n DESC LIMIT 1";
        let params = (
            run,
            self.position_of(reader)?.unwrap_or(0),
            until,
            member("agent", reader),
            member("from", writer),
            member("message", kind),
            member("message", other_kind),
        );
        let id: Option<String> = self.database.row(sql, params, |row| row.get(0))?;
        id.map_or(Ok(None), |id| self.record(&id))
    }

    /// The allowed calls that name a question, among the `among` records of a run that follow one.
    pub fn calls_on(
        &self,
        run: &str,
        question: &str,
        (after, among): (&str, u32),
    ) -> Result<Vec<Record>> {
        let sql = "SELECT body FROM (
                SELECT body FROM records WHERE run = $1 AND n > $2 ORDER BY run, n LIMIT $3
            ) AS later WHERE body LIKE $4 AND body LIKE $5 LIMIT 8";
        let (question, allowed) = (member("approval", question), member("decision", "allow"));
        let params = (run, self.position_of(after)?.unwrap_or(0), among, question, allowed);
        let bodies = self.database.rows(sql, params, |row| row.get::<String>(0))?;
        Ok(bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect())
    }

    /// The agents that revoking this one would change, oldest first, as they stand at `now`.
    pub fn unrevoked_beneath(&self, id: &str, now: i64) -> Result<Vec<(String, Status)>> {
        let sql = "WITH RECURSIVE down (id, status, expires) AS (
                SELECT id, status, expires FROM agents WHERE id = $1 UNION
                SELECT agents.id, agents.status, agents.expires
                FROM agents JOIN down ON parent = down.id
            ) SELECT id, status, expires FROM down WHERE status != 'revoked' ORDER BY id";
        self.database.rows(sql, [id], |row| {
            Ok((row.get(0)?, Status::parse(&row.get::<String>(1)?).at(now, row.get(2)?)))
        })
    }
}

/// A pattern for JSON that has this member.
fn member(name: &str, value: &str) -> String {
    format!(r#"%"{name}":"{value}"%"#)
}
