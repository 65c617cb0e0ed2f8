//! Deciding a command's calls: the client's own tool first, and then the rights that it needs.

use std::sync::Arc;

use leastwise_store::RecordedPermit;

use super::plan::Plan;
use super::{AdmittedCommand, CommandRequest};
use crate::Engine;
use crate::agents::{Awaited, Principal};
use crate::calls::{Admission, Options, Receipt, Stop, Within};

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
            let within = Within { cause: Some(id.clone()), marks: permit.delivery().marks };
            let options = Options { within: Some(within), ..options.clone() };
            let (plan, rights) = match self.admit_rights(principal, request, &options).await {
                Ok(admitted) => admitted,
                Err(stop) => {
                    // Or the record would show an allowed command, and not that it never ran.
                    let mut receipt = Receipt::of(stop.refusal.code.into());
                    receipt.record.reason = Some(stop.refusal.to_string());
                    self.keep_receipt(principal, &permit, receipt).await?;
                    return Err(stop);
                }
            };
            let admitted =
                AdmittedCommand { permit, command: request.command.clone(), plan, rights };
            if !admitted.is_confined() {
                principal.expect(Awaited::new(&admitted.permit));
            }
            Ok(admitted)
        };
        let outcome = admit.await;
        Admission { id, outcome }
    }

    async fn admit_rights(
        &self,
        principal: &Arc<Principal>,
        request: &CommandRequest,
        options: &Options,
    ) -> Result<(Plan, Vec<RecordedPermit>), Stop> {
        let (plan, mut rights) = (self.plan(principal, request).await?, Vec::new());
        if matches!(plan, Plan::Ordinary { .. }) {
            rights = self.admit_refused_hosts(principal, &request.command, options).await?;
        }
        for call in plan.calls(request) {
            rights.push(self.calls.admit_within(principal, call, options).await.outcome?.permit);
        }
        Ok((plan, rights))
    }
}
