//! The only way round a verdict: the operator had the agent's run observed from its start.

use super::agent::Agent;
use super::wording;
use crate::policy::Role;
use crate::refusal::Refusal;

/// A verdict that is recorded and not enforced. Only [`Agent::waive`] makes one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Waived {
    /// It would have asked, and not denied.
    pub asks: bool,
    pub refusal: Refusal,
}

impl Agent {
    pub fn is_observed(&self) -> bool {
        self.observed
    }

    pub(crate) fn waive(&self, asks: bool, refusal: Refusal) -> Result<Waived, Refusal> {
        if self.observed { Ok(Waived { asks, refusal }) } else { Err(refusal) }
    }

    /// Waives a missing edge in `spawns`, unless the spawn would launch a program.
    pub fn waive_spawn(
        &self,
        role: &Role,
        edge: Result<(), Refusal>,
    ) -> Result<Option<Waived>, Refusal> {
        match edge {
            Err(refusal) if !role.has_command() => self.waive(false, refusal).map(Some),
            edge => edge.map(|()| None),
        }
    }

    /// A run's mode never changes, and a process that enforces lets nothing pass.
    pub fn check_mode(&self, process_observes: bool) -> Result<(), Refusal> {
        if self.observed && !process_observes { Err(wording::observed_run()) } else { Ok(()) }
    }
}
