//! What a caller of the API or the library learns about a call.

use leastwise_core::refusal::Refusal;
use serde::Serialize;
use serde_json::Value;

use super::transaction::Stop;

/// What the runtime decided about a call, and what came of it.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Decision {
    /// The call's id in the record.
    pub id: String,
    /// Whether it was allowed.
    pub decision: Verdict,
    /// The stable name of what stopped the call, or of how its server failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'static str>,
    /// For the operator: the layer that decided, and the way forward.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// For the model: fixed text that repeats nothing untrusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// With `ask`: the id of the question that a person must answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// For a tool that the host runs: the arguments as they were checked. Run it with these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    /// For a tool that the runtime ran: its labelled MCP result, or a handle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

/// The three answers to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every layer allows it.
    Allow,
    /// A person must approve it.
    Ask,
    /// It must not happen.
    Deny,
}

impl Decision {
    pub(crate) fn allowed(id: String) -> Self {
        Self {
            id,
            decision: Verdict::Allow,
            code: None,
            reason: None,
            message: None,
            approval: None,
            args: None,
            result: None,
        }
    }

    pub(crate) fn stopped(id: String, stop: Stop) -> Self {
        Self { decision: stop.verdict(), approval: stop.approval, ..Self::allowed(id) }
            .explained(&stop.refusal)
    }

    pub(crate) fn explained(self, refusal: &Refusal) -> Self {
        Self {
            code: Some(refusal.code.name()),
            reason: Some(refusal.to_string()),
            message: Some(refusal.for_model()),
            ..self
        }
    }
}
