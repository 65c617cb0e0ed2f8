//! Budgets that count for a user, over a window of time. Runs with no user count as one.

use leastwise_core::Time;

use crate::{Result, Scope, Tx, fault, ids};

macro_rules! select_charges {
    ($what:literal, $order:literal) => {
        concat!(
            "SELECT ",
            $what,
            " FROM charges WHERE end_user = (SELECT end_user FROM runs WHERE id = $1)
            AND budget = $2 AND expires > $3 ",
            $order
        )
    };
}

impl Tx<'_> {
    pub fn spent_by_user(&self, run: &str, budget: &str, now: Time) -> Result<f64> {
        let sql = select_charges!("sum(amount)", "");
        let sum = self.database.row(sql, (run, budget, now), |row| row.get::<Option<f64>>(0))?;
        Ok(sum.flatten().unwrap_or(0.0))
    }

    /// When each stops counting, and its amount, oldest first.
    pub fn charges_of_user(&self, run: &str, budget: &str, now: Time) -> Result<Vec<(Time, f64)>> {
        let sql = select_charges!("expires, amount", "ORDER BY expires");
        self.database.rows(sql, (run, budget, now), |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn charge_user(&self, run: &str, budget: &str, amount: f64, until: Time) -> Result<()> {
        if !self.database.in_scope(Scope::has_user) {
            return Err(fault("a job may not charge a user that it doesn't hold"));
        }
        let sql = "DELETE FROM charges WHERE end_user = (SELECT end_user FROM runs WHERE id = $1)
            AND budget = $2 AND expires <= $3";
        self.database.execute(sql, (run, budget, ids::now()))?;
        let sql =
            "INSERT INTO charges VALUES ((SELECT end_user FROM runs WHERE id = $1), $2, $3, $4)
            ON CONFLICT (end_user, budget, expires)
            DO UPDATE SET amount = charges.amount + excluded.amount";
        self.database.execute(sql, (run, budget, until, amount))
    }

    pub fn clear_charges(&self, now: Time) -> Result<()> {
        self.drop_expired("charges", now)
    }
}
