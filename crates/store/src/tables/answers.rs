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
    /// `body` is how it is listed.
    pub fn insert_answer(&self, answer: &AnswerRow, body: &str, now: Time) -> Result<()> {
        let AnswerRow { id, run, role, standing, expires, offer } = *answer;
        let expired =
            "DELETE FROM covered WHERE answer IN (SELECT id FROM answers WHERE expires < ?)";
        self.database.execute(expired, [now])?;
        self.database.execute("DELETE FROM answers WHERE expires < ?", [now])?;
        let sql = "INSERT INTO answers VALUES (?1, ?2, (SELECT end_user FROM runs WHERE id = ?2),
            ?3, ?4, ?5, ?6)";
        self.database.execute(sql, (id, run, standing, offer.private, expires, body))?;
        offer.covers.iter().try_for_each(|covered| {
            let sql = "INSERT INTO covered VALUES (?, ?) ON CONFLICT DO NOTHING";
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
        let sql = "SELECT id FROM covered JOIN answers ON id = answer
            WHERE digest = ?1 AND expires > ?2 AND private >= ?3 AND (
                standing = 0 AND run = ?4
                OR standing > ?5 AND end_user = (SELECT end_user FROM runs WHERE runs.id = ?4)
            ) ORDER BY id DESC LIMIT 1";
        self.database.row(sql, (digest(role, covered), now, private, run, run_only), |it| it.get(0))
    }

    /// The bodies of those that haven't expired, oldest first: all, or one user's.
    pub fn answers(&self, user: Option<&str>, now: Time) -> Result<Vec<String>> {
        let sql = "SELECT body FROM answers WHERE expires > ? AND end_user = coalesce(?, end_user)
            ORDER BY id";
        self.database.rows(sql, (now, user), |row| row.get(0))
    }

    /// The user in whose run it was given, if that had one.
    pub fn user_of_answer(&self, id: &str) -> Result<Option<String>> {
        let sql = "SELECT end_user FROM answers WHERE id = ? AND end_user != ''";
        self.database.row(sql, [id], |row| row.get(0))
    }

    /// The run in which it was given, if it was still remembered.
    pub fn forget_answer(&self, id: &str, now: Time) -> Result<Option<String>> {
        self.database.execute("DELETE FROM covered WHERE answer = ?", [id])?;
        let sql = "DELETE FROM answers WHERE id = ? AND expires > ? RETURNING run";
        self.database.row(sql, (id, now), |row| row.get(0))
    }
}
