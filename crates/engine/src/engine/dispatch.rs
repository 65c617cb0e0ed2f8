//! The one path from a call's admission to its result, which every door takes.

use std::borrow::Borrow;
use std::sync::Arc;

use leastwise_core::calls::Call;
use leastwise_core::policy::sandbox::EXEC;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_store::ids;
use serde_json::{Value, json};

use super::Engine;
use crate::agents::Awaited;
use crate::agents::Principal;
use crate::approvals;
use crate::base::channel;
use crate::calls::{
    Admission, AdmittedCall, Client, Decision, Delivered, Exchange, Options, Stop, is_built_in,
};
use crate::upstream::Failure;

/// What has become of an allowed call.
pub enum Started {
    /// The runtime ran it itself.
    Done(Result<Value, Refusal>),
    /// The host is to run it, with these arguments, and report its result.
    ForHost(Value),
    /// It goes to its server as the door drives this.
    Upstream(Box<Exchange>),
}

impl Engine {
    /// Decides and records a call, and sets it going if it is allowed.
    pub async fn start_call(
        &self,
        principal: &Arc<Principal>,
        call: impl Borrow<Call>,
        options: &Options,
        client: Client,
    ) -> Admission<Started> {
        // Before its handles are filled in, since the agent didn't write what they stand for.
        principal.seen.lock().add_written(&call.borrow().args);
        let Admission { id, outcome } = self.calls.admit_within(principal, call, options).await;
        let outcome = match outcome {
            Ok(admitted) => Ok(self.dispatch(principal, admitted, client).await),
            Err(stop) => Err(stop),
        };
        Admission { id, outcome }
    }

    async fn dispatch(
        &self,
        principal: &Arc<Principal>,
        admitted: AdmittedCall,
        client: Client,
    ) -> Started {
        let AdmittedCall { permit, connection, guard } = admitted;
        match (connection, permit.call().tool.as_str()) {
            (Some(connection), _) => {
                let exchange = self.calls.exchange(principal, permit, connection, guard, client);
                Started::Upstream(Box::new(exchange))
            }
            (None, EXEC) => {
                Started::Done(Box::pin(self.execution.execute(principal, permit)).await)
            }
            (None, tool) if is_built_in(tool) => {
                Started::Done(Box::pin(self.messages.use_memory(principal, &permit)).await)
            }
            (None, _) => {
                self.execution.expect_writes(permit.call()).await;
                principal.expect(Awaited::new(&permit));
                Started::ForHost(permit.into_call().args)
            }
        }
    }

    /// Takes a call to its end, for a caller that has no MCP client behind it.
    pub async fn call(
        &self,
        principal: &Arc<Principal>,
        call: Result<Call, Refusal>,
        options: &Options,
    ) -> Decision {
        let Admission { id, outcome } = match call {
            Ok(call) => self.start_call(principal, call, options, Client::default()).await,
            Err(refusal) => Admission { id: ids::fresh("call"), outcome: Err(refusal.into()) },
        };
        let allowed = |result| Decision { result: Some(result), ..Decision::allowed(id.clone()) };
        let failed = |text: String| {
            allowed(json!({ "content": [{ "type": "text", "text": text }], "isError": true }))
        };
        match outcome {
            Err(stop) => Decision::stopped(id, stop),
            Ok(Started::Done(Err(refusal))) => Decision::stopped(id, refusal.into()),
            Ok(Started::Done(Ok(result))) => allowed(result),
            Ok(Started::ForHost(args)) => Decision { args: Some(args), ..Decision::allowed(id) },
            Ok(Started::Upstream(exchange)) => {
                match exchange.unattended().await.and_then(Delivered::into_value) {
                    Ok(result) => allowed(result),
                    Err(Failure::Answered(error)) => failed(error.message),
                    Err(Failure::Refused(refusal)) => {
                        failed(refusal.for_model()).explained(&refusal)
                    }
                }
            }
        }
    }

    /// Whether this agent's MCP client may put its questions to the person there.
    pub fn may_prompt(&self, principal: &Principal) -> bool {
        self.policy().approvals.prompt && principal.isolation().is_believed()
    }

    /// Takes the answer that an agent's MCP client brought back from its prompt.
    pub async fn answer_from_client(
        &self,
        principal: &Principal,
        id: &str,
        choice: approvals::Choice,
    ) -> Result<(), Refusal> {
        if !self.may_prompt(principal) {
            return Err(Refusal::new(Code::Forbidden, "this client may not answer questions"));
        }
        approvals::answer(&self.state, id, choice, channel::CLIENT_PROMPT).await
    }

    /// Takes a call of one of the runtime's own tools to its end.
    pub async fn call_built_in(
        &self,
        principal: &Arc<Principal>,
        call: Call,
    ) -> Result<Value, Refusal> {
        let options = Options { wait: self.policy().approvals.wait, ..Options::default() };
        match self.start_call(principal, call, &options, Client::default()).await.outcome {
            Ok(Started::Done(result)) => result,
            Ok(_) => Err(Refusal::new(Code::UnknownTool, "there is no such tool")),
            Err(Stop { refusal, .. }) => Err(refusal),
        }
    }
}
