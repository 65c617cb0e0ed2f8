//! A coding client's shell commands, each in a sandbox that looks like the user's own shell.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use leastwise_core::refusal::Refusal;
use leastwise_store::RecordedPermit;
use tokio_util::sync::CancellationToken;

use super::Execution;
use crate::agents::Principal;
use crate::sandboxes::unavailable;

/// Where the client would have run the command.
pub struct Terminal {
    pub cwd: PathBuf,
    /// The client's, unfiltered.
    pub env: Vec<(String, String)>,
    pub streams: [OwnedFd; 3],
}

/// What one command gets beyond its role's sandbox.
#[derive(Default)]
pub struct Widening {
    /// Each as `host:port`.
    pub hosts: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// It may carry a credential.
    pub env: Vec<(String, String)>,
    /// No project, and nothing else that an agent wrote: for a plain fetch.
    pub bare: bool,
}

pub struct CommandEnding {
    pub exit_code: i32,
    /// Where the shell ended.
    pub cwd: Option<PathBuf>,
    /// For the model, in our own words: what was set aside, and which host was refused.
    pub notes: Vec<String>,
}

impl Execution {
    /// Whether a sandbox can be made here.
    pub async fn has_sandbox(&self) -> bool {
        self.sandboxes.launcher().is_ok()
    }

    /// Runs a command whose call was allowed.
    pub async fn run_shell(
        self: &Arc<Self>,
        _principal: &Arc<Principal>,
        _permit: &RecordedPermit,
        _command: &str,
        _widening: Widening,
        _terminal: Terminal,
        _stop: CancellationToken,
    ) -> Result<CommandEnding, Refusal> {
        Err(unavailable("the shell can't run in a sandbox yet"))
    }
}
