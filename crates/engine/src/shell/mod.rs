//! A coding client's shell command: which calls it is decided as, and running it.
//!
//! Reading the command only chooses the calls. Each is then decided like any other.

mod admission;
mod git;
mod logins;
mod outside;
mod plan;
mod read_only;
mod relay;
mod retries;
mod running;
mod ssh;
mod widening;

use std::path::PathBuf;

use leastwise_core::calls::Call;
use leastwise_store::RecordedPermit;

use plan::Plan;

pub struct CommandRequest {
    /// The client's own tool, with its input.
    pub call: Call,
    pub command: String,
    pub cwd: PathBuf,
    /// The client's own flag for leaving its sandbox.
    pub unconfined: bool,
}

/// A command whose calls were all allowed and recorded.
pub struct AdmittedCommand {
    permit: RecordedPermit,
    command: String,
    plan: Plan,
    /// Of the calls that its plan needed.
    rights: Vec<RecordedPermit>,
}

impl AdmittedCommand {
    /// If it isn't, the door runs it as it stands, and reports its result under
    /// [`Self::id`].
    pub fn is_confined(&self) -> bool {
        !matches!(self.plan, Plan::Unconfined | Plan::ReadOnly(_))
    }

    /// Whether the door must see it start: to run it, or else for [`crate::Engine::check_start`].
    pub fn needs_terminal(&self) -> bool {
        !matches!(self.plan, Plan::Unconfined)
    }

    /// The record of the client's tool call.
    pub fn id(&self) -> &str {
        self.permit.id()
    }
}
