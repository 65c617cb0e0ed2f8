//! What a decision asks of the store.

use std::time::Duration;

use super::Call;
use crate::trust::answers::Covered;
use crate::trust::sources::Fact;
use crate::trust::writers::Writers;

/// The live state around a call, read in the transaction that will record the verdict. The
/// provided methods describe a run in which nothing of the kind has happened.
pub trait Ledger {
    type Error;

    /// How much of a budget the run has used.
    fn spent(&mut self, budget: &str) -> Result<f64, Self::Error>;

    /// How much of a budget the run's user has used within its window, in any run.
    fn spent_by_user(&mut self, _budget: &str) -> Result<f64, Self::Error> {
        Ok(0.0)
    }

    /// The charges that make up that sum, oldest first, each with how long it still counts.
    fn charges_of_user(&mut self, _budget: &str) -> Result<Vec<(Duration, f64)>, Self::Error> {
        Ok(Vec::new())
    }

    /// What the user said in this run, if the entry role trusts it.
    fn requests(&mut self) -> Result<Vec<String>, Self::Error>;

    /// The call of this agent's whose result vouched for this value.
    fn vouched(
        &mut self,
        agent: &str,
        kind: &str,
        value: &str,
    ) -> Result<Option<String>, Self::Error>;

    /// The same, of any agent of this role whose message the agent has opened.
    fn vouched_by_sender(
        &mut self,
        _agent: &str,
        _role: &str,
        _kind: &str,
        _value: &str,
    ) -> Result<Option<String>, Self::Error> {
        Ok(None)
    }

    /// The record by which the run came to know this.
    fn knows(&mut self, _: &Fact) -> Result<Option<String>, Self::Error> {
        Ok(None)
    }

    /// The question whose remembered answer covers this for the caller's role, in this run or for
    /// its user. With `private` it must let private data go, and with `run_only` be the run's own.
    fn remembered(
        &mut self,
        _: &Covered,
        _private: bool,
        _run_only: bool,
    ) -> Result<Option<String>, Self::Error> {
        Ok(None)
    }

    /// Who wrote this place in this run, or one above or beneath it.
    fn writers(&mut self, place: &str) -> Result<Writers, Self::Error>;

    /// Whether the run joined a conversation whose earlier part the runtime never saw.
    fn joined_midway(&mut self) -> Result<bool, Self::Error>;

    /// Spends a person's approval of exactly this call, and returns its id.
    fn spend_approval(&mut self, call: &Call) -> Result<Option<String>, Self::Error>;
}
