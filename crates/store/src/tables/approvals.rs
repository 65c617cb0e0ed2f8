//! Questions for a person, and their answers.

use leastwise_core::Time;

use crate::backend::values::Row;
use crate::{Notice, Result, Tx};

#[derive(Clone, Debug)]
pub struct ApprovalRow {
    pub id: String,
    pub run: String,
    pub agent: String,
    pub status: ApprovalStatus,
    pub expires: Time,
    /// The digest of the policy that asked. Empty if version 1 did.
    pub policy: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApprovalStatus {
    Pending,
    Approved,
    Refused,
    Spent,
}

impl ApprovalStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Refused => "refused",
            Self::Spent => "spent",
        }
    }

    fn parse(name: &str) -> Self {
        [Self::Pending, Self::Approved, Self::Spent]
            .into_iter()
            .find(|status| status.name() == name)
            .unwrap_or(Self::Refused)
    }
}

macro_rules! select_approvals {
    ($condition:literal) => {
        concat!("SELECT id, run, agent, status, expires, policy FROM approvals WHERE ", $condition)
    };
}

fn read(row: &Row) -> Result<ApprovalRow> {
    let status = ApprovalStatus::parse(&row.get::<String>(3)?);
    Ok(ApprovalRow {
        id: row.get(0)?,
        run: row.get(1)?,
        agent: row.get(2)?,
        status,
        expires: row.get(4)?,
        policy: row.get(5)?,
    })
}

impl Tx<'_> {
    pub fn insert_approval(
        &self,
        approval: &ApprovalRow,
        call_digest: &str,
        question: &str,
    ) -> Result<()> {
        let ApprovalRow { id, run, agent, status, expires, policy } = approval;
        let sql = "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6, $7, 0, $8)";
        let values = (id, run, agent, call_digest, status.name(), expires, question, policy);
        self.database.execute(sql, values)
    }

    pub fn approval(&self, id: &str) -> Result<Option<ApprovalRow>> {
        self.database.row(select_approvals!("id = $1"), [id], read)
    }

    /// The one approval of a call that is neither spent nor expired.
    pub fn approval_of(
        &self,
        run: &str,
        call_digest: &str,
        now: Time,
    ) -> Result<Option<ApprovalRow>> {
        self.database.row(
            select_approvals!("run = $1 AND expires > $2 AND call = $3 AND status != 'spent'"),
            (run, now, call_digest),
            read,
        )
    }

    /// Those of a run that are neither spent nor expired, oldest first.
    pub fn standing_approvals(&self, run: &str, now: Time) -> Result<Vec<ApprovalRow>> {
        self.database.rows(
            select_approvals!("run = $1 AND expires > $2 AND status != 'spent' ORDER BY id"),
            (run, now),
            read,
        )
    }

    pub fn pending_approvals(&self, now: Time) -> Result<Vec<ApprovalRow>> {
        self.database.rows(
            select_approvals!("status = 'pending' AND expires > $1 ORDER BY id"),
            [now],
            read,
        )
    }

    /// The same, of one user's runs. The empty name stands for the runs that have none.
    pub fn pending_approvals_of(&self, user: &str, now: Time) -> Result<Vec<ApprovalRow>> {
        let sql = select_approvals!(
            "status = 'pending' AND expires > $1
            AND (SELECT end_user FROM runs WHERE runs.id = approvals.run) = $2 ORDER BY id"
        );
        self.database.rows(sql, (now, user), read)
    }

    pub fn question(&self, id: &str) -> Result<Option<String>> {
        self.database.row("SELECT question FROM approvals WHERE id = $1", [id], |row| row.get(0))
    }

    /// The agent behind each open or refused question of a run, and the position of its record. A
    /// refusal counts until it expires, or each "no" would make room for another try.
    pub fn unwelcome_approvals(&self, run: &str, now: Time) -> Result<Vec<(String, i64)>> {
        let sql =
            "SELECT agent, coalesce((SELECT n FROM records WHERE records.id = approvals.id), 0)
            FROM approvals WHERE run = $1 AND expires > $2 AND status IN ('pending', 'refused')";
        self.database.rows(sql, (run, now), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Notes that the agent was told of this refusal.
    pub fn note_told(&self, id: &str) -> Result<()> {
        self.database.execute("UPDATE approvals SET told = 1 WHERE id = $1", [id])
    }

    pub fn expire_told_refusals(&self, run: &str, now: Time) -> Result<()> {
        let sql = "UPDATE approvals SET expires = $2 WHERE run = $1 AND expires > $2 AND told = 1";
        self.database.execute(sql, (run, now))
    }

    /// Expires an agent's open questions, but for the newest `keep`.
    pub fn expire_older_questions(
        &self,
        (run, agent): (&str, &str),
        keep: i64,
        now: Time,
    ) -> Result<()> {
        let sql = "UPDATE approvals SET expires = $3
            WHERE run = $1 AND agent = $2 AND expires > $3 AND status = 'pending' AND id NOT IN (
                SELECT kept.id FROM approvals AS kept JOIN records ON records.id = kept.id
                WHERE kept.run = $1 AND agent = $2 AND expires > $3 AND status = 'pending'
                ORDER BY n DESC LIMIT $4)";
        self.database.announce(Notice::For(agent.into()));
        self.database.execute(sql, (run, agent, now, keep))
    }

    pub fn advance_approval(&self, id: &str, status: ApprovalStatus) -> Result<()> {
        let sql = "UPDATE approvals SET status = $1 WHERE id = $2 RETURNING agent";
        let agent = self.database.row(sql, [status.name(), id], |row| row.get(0))?;
        agent.into_iter().for_each(|agent| self.database.announce(Notice::For(agent)));
        Ok(())
    }
}
