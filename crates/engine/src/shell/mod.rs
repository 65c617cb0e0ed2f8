//! A coding client's shell command: which calls it is decided as, and running it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use leastwise_core::calls::Call;
use leastwise_core::policy::sandbox::UNCONFINED;
use leastwise_core::record::Outcome;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::{Mode, RecordedPermit, Tx};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::Engine;
use crate::agents::{Awaited, Principal};
use crate::calls::{Admission, Options, Receipt, Within};
use crate::execution::{CommandEnding, Terminal, Widening};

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
    confined: bool,
}

impl AdmittedCommand {
    /// If it isn't, the client runs it as it stands, and reports its result under [`Self::id`].
    pub fn is_confined(&self) -> bool {
        self.confined
    }

    /// The record of the client's tool call.
    pub fn id(&self) -> &str {
        self.permit.id()
    }
}

impl Engine {
    /// Decides and records the client's tool call, and whatever right the command needs. After a
    /// yes to its question, the same request passes.
    pub async fn admit_command(
        &self,
        principal: &Arc<Principal>,
        request: &CommandRequest,
        options: &Options,
    ) -> Admission<AdmittedCommand> {
        principal.seen.lock().add_written(&request.call.args);
        let Admission { id, outcome } =
            self.calls.admit_within(principal, request.call.clone(), options).await;
        let admit = async {
            let permit = outcome?.permit;
            let confined = !request.unconfined && self.execution.has_sandbox().await;
            if !confined {
                let within = Within { cause: Some(id.clone()), marks: permit.delivery().marks };
                let options = Options { within: Some(within), ..options.clone() };
                let folder = request.cwd.to_string_lossy();
                let args = json!({ "command": request.command, "folder": folder });
                let call = Call { tool: UNCONFINED.into(), args };
                self.calls.admit_within(principal, call, &options).await.outcome?;
                principal.expect(Awaited::new(&permit));
            }
            Ok(AdmittedCommand { permit, command: request.command.clone(), confined })
        };
        let outcome = admit.await;
        Admission { id, outcome }
    }

    /// Runs a confined command, and records its result.
    pub async fn run_command(
        &self,
        principal: &Arc<Principal>,
        admitted: AdmittedCommand,
        terminal: Terminal,
        stop: CancellationToken,
    ) -> Result<CommandEnding, Refusal> {
        let AdmittedCommand { permit, command, confined } = admitted;
        if !confined {
            return Err(Refusal::new(
                Code::Conflict,
                "an unconfined command is the client's to run",
            ));
        }
        let (started, widening) = (Instant::now(), Widening::default());
        let ending =
            self.execution.run_shell(principal, &permit, &command, widening, terminal, stop).await;
        let mut receipt = Receipt::of(match &ending {
            Ok(ending) if ending.exit_code == 0 => Outcome::Ok,
            Ok(_) => Outcome::Error,
            Err(refusal) => refusal.code.into(),
        });
        receipt.record.reason = ending.as_ref().err().map(Refusal::to_string);
        receipt.record.milliseconds = Some(started.elapsed().as_millis() as u64);
        let principal = principal.clone();
        let work = move |tx: &mut Tx| receipt.write(tx, &principal, permit.id());
        self.state.store.run(Mode::Write, work).await.and(ending)
    }
}
