//! Budgets that count for a user, over a window of time. Runs with no user count as one.

use leastwise_core::Time;

use crate::{Result, Tx};

macro_rules! select_charges {
    ($what:literal, $order:literal) => {
        concat!(
            "SELECT ",
            $what,
            " FROM charges WHERE end_user = (SELECT end_user FROM runs WHERE id = ?)
            AND budget = ? AND expires > ? ",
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
        let sql = "INSERT INTO charges VALUES ((SELECT end_user FROM runs WHERE id = ?), ?, ?, ?)
            ON CONFLICT (end_user, budget, expires)
            DO UPDATE SET amount = charges.amount + excluded.amount";
        self.database.execute(sql, (run, budget, until, amount))
    }

    pub fn clear_charges(&self, now: Time) -> Result<()> {
        self.database.execute("DELETE FROM charges WHERE expires <= ?", [now])
    }
}
