//! The hosts that a command was refused. A client can show a question only before a command runs,
//! so these are put when the same command comes again.

use std::sync::Arc;

use leastwise_core::calls::Call;
use leastwise_core::json::digest;
use leastwise_core::policy::sandbox::CONNECT;
use leastwise_core::record::{Details, Record, Verdict};
use leastwise_core::refusal::Refusal;
use leastwise_store::{ApprovalStatus, RecordedPermit, Tx};

use crate::Engine;
use crate::agents::{Principal, RefusedHost};
use crate::calls::{Options, Stop};

/// For each agent.
const MAX_KEPT: usize = 32;

impl Engine {
    /// Notes the questions about hosts that the agent met while a command ran.
    pub(super) async fn note_refused_hosts(
        &self,
        principal: &Principal,
        command: &str,
        call: &str,
    ) -> Result<(), Refusal> {
        let (agent, run) = (principal.id.clone(), principal.run.clone());
        let (call, command) = (call.to_owned(), digest(command));
        let find = move |tx: &mut Tx| {
            let mut found = Vec::new();
            for row in tx.page(tx.position_of(&call)?.unwrap_or(i64::MAX), Some(&run))? {
                let Ok(Record { event, .. }) = serde_json::from_str(&row.body) else { continue };
                if let Details::Call(call) = event.details
                    && (call.tool == CONNECT && call.decision == Verdict::Ask)
                    && event.agent.as_ref() == Some(&agent)
                    && let Some(question) = call.approval
                {
                    let command = command.clone();
                    found.push(RefusedHost { command, args: call.args, question, was_put: false });
                }
            }
            Ok(found)
        };
        let found = self.state.store.read(find).await?;
        let mut kept = principal.refused_hosts.lock();
        for host in found {
            if !kept.iter().any(|it| it.command == host.command && it.question == host.question) {
                kept.truncate(MAX_KEPT - 1);
                kept.insert(0, host);
            }
        }
        Ok(())
    }

    /// Each open question is put once. A command that can do without a host, as one that only
    /// reports its use there, must not wait for ever on a person who is away.
    pub(super) async fn admit_refused_hosts(
        &self,
        principal: &Arc<Principal>,
        command: &str,
        options: &Options,
    ) -> Result<Vec<RecordedPermit>, Stop> {
        let (mut hosts, command) = (principal.refused_hosts.lock().clone(), digest(command));
        hosts.retain(|host| host.command == command);
        let mut due = Vec::new();
        for host in hosts {
            let id = host.question.clone();
            let row = self.state.store.read(move |tx| tx.approval(&id)).await?;
            match row.map(|row| row.status) {
                // First, so that no yes is spent on a command that another question then stops.
                Some(ApprovalStatus::Pending) if !host.was_put => due.insert(0, host),
                Some(ApprovalStatus::Approved) => due.push(host),
                _ => {}
            }
        }
        let mut permits = Vec::new();
        for RefusedHost { args, question, .. } in due {
            let is_it = |it: &&mut RefusedHost| it.command == command && it.question == question;
            principal
                .refused_hosts
                .lock()
                .iter_mut()
                .filter(is_it)
                .for_each(|it| it.was_put = true);
            let call = Call { tool: CONNECT.into(), args };
            match self.calls.admit_within(principal, call, options).await.outcome {
                Ok(admitted) => permits.push(admitted.permit),
                Err(stop) if stop.approval.is_some() => return Err(stop),
                Err(_) => {}
            }
        }
        Ok(permits)
    }
}
