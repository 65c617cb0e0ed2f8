//! Remembered answers.

use leastwise_core::Time;
use leastwise_core::json::digest_value;
use leastwise_core::trust::answers::{Covered, Offer};
use serde_json::json;

use crate::{Result, Tx};

pub struct AnswerRow<'a> {
    /// Of its question.
    pub id: &'a str,
    pub run: &'a str,
    pub role: &'a str,
    /// It holds in the later runs of this run's user.
    pub standing: bool,
    pub expires: Time,
    pub offer: &'a Offer,
}

fn digest(role: &str, covered: &Covered) -> String {
    digest_value(json!([role, covered]))
}

impl Tx<'_> {
    /// Waits for each call that has looked at a user's standing answers, and holds back others
    /// until the commit.
    pub fn hold_answers(&self, user: &str) -> Result<()> {
        let sql = "SELECT pg_advisory_xact_lock(
            hashtextextended(current_schema() || ' answers of ' || $1, 0))";
        self.database.lock(sql, [user])
    }

    pub fn clear_answers(&self, now: Time) -> Result<()> {
        let sql = "DELETE FROM covered WHERE answer IN (SELECT id FROM answers WHERE expires < $1)";
        self.database.execute(sql, [now])?;
        self.database.execute("DELETE FROM answers WHERE expires < $1", [now])
    }

    /// `body` is how it is listed.
    pub fn insert_answer(&self, answer: &AnswerRow, body: &str) -> Result<()> {
        let AnswerRow { id, run, role, standing, expires, offer } = *answer;
        let sql = "INSERT INTO answers VALUES ($1, $2, (SELECT end_user FROM runs WHERE id = $2),
            $3, $4, $5, $6)";
        self.database.execute(sql, (id, run, standing, offer.private, expires, body))?;
        offer.covers.iter().try_for_each(|covered| {
            let sql = "INSERT INTO covered VALUES ($1, $2) ON CONFLICT DO NOTHING";
            self.database.execute(sql, (digest(role, covered), id))
        })
    }

    /// An answer that covers this for a role: the run's own, or a standing one of its user's.
    pub fn covering_answer(
        &self,
        (run, role): (&str, &str),
        covered: &Covered,
        (private, run_only): (bool, bool),
        now: Time,
    ) -> Result<Option<String>> {
        if self.holds(run) {
            let sql = "SELECT pg_advisory_xact_lock_shared(
                hashtextextended(current_schema() || ' answers of ' || end_user, 0))
                FROM runs WHERE id = $1";
            self.database.lock(sql, [run])?;
        }
        let sql = "SELECT id FROM covered JOIN answers ON id = answer
            WHERE digest = $1 AND expires > $2 AND private >= $3 AND (
                standing = 0 AND run = $4
                OR standing > $5 AND end_user = (SELECT end_user FROM runs WHERE runs.id = $4)
            ) ORDER BY id DESC LIMIT 1";
        self.database.row(sql, (digest(role, covered), now, private, run, run_only), |it| it.get(0))
    }

    /// The bodies of those that haven't expired, oldest first: all, or one user's.
    pub fn answers(&self, user: Option<&str>, now: Time) -> Result<Vec<String>> {
        let sql =
            "SELECT body FROM answers WHERE expires > $1 AND end_user = coalesce($2, end_user)
            ORDER BY id";
        self.database.rows(sql, (now, user), |row| row.get(0))
    }

    /// The run in which it was given, and that run's user if it had one.
    pub fn origin_of_answer(&self, id: &str) -> Result<Option<(String, Option<String>)>> {
        let sql = "SELECT run, nullif(end_user, '') FROM answers WHERE id = $1";
        self.database.row(sql, [id], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The run in which it was given, if it was still remembered.
    pub fn forget_answer(&self, id: &str, now: Time) -> Result<Option<String>> {
        self.database.execute("DELETE FROM covered WHERE answer = $1", [id])?;
        let sql = "DELETE FROM answers WHERE id = $1 AND expires > $2 RETURNING run";
        self.database.row(sql, (id, now), |row| row.get(0))
    }
}
