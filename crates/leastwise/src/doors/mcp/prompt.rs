//! Approval through the MCP client's own prompt, where the policy opts in.

use leastwise_engine::approvals;
use serde_json::{Map, Value, json};

use super::Gateway;

const NAME: &str = "leastwise_approval";

impl Gateway {
    /// The elicitation that shows a question. Empty if it has just been answered elsewhere.
    pub(super) async fn approval_prompt(&self, approval: &str) -> Map<String, Value> {
        let wanted = approval.to_owned();
        let questions = approvals::pending(&self.engine.state, move |id| id != wanted)
            .await
            .unwrap_or_default();
        let request = |question: approvals::Question| {
            let params = json!({
                "mode": "form",
                "message": format!(
                    "Leastwise asks whether to allow this call, once.\n\n{}",
                    question.lines().join("\n")
                ),
                "requestedSchema": {
                    "type": "object",
                    "properties": {
                        "approve": {
                            "type": "boolean",
                            "title": "Allow this call",
                            "default": false,
                        },
                    },
                    "required": ["approve"],
                },
            });
            (NAME.to_owned(), json!({ "method": "elicitation/create", "params": params }))
        };
        questions.into_iter().map(request).collect()
    }

    /// A dismissed prompt leaves the question open, for another channel to answer.
    pub(super) async fn take_answer(&self, approval: &str, answers: Option<Map<String, Value>>) {
        let Some(answer) = answers.as_ref().and_then(|answers| answers.get(NAME)) else { return };
        let approve = match answer.get("action").and_then(Value::as_str) {
            Some("accept") => answer.pointer("/content/approve") == Some(&json!(true)),
            Some("decline") => false,
            _ => return,
        };
        // If this fails, the call is decided as if there had been no answer.
        drop(self.engine.answer_from_client(&self.principal, approval, approve).await);
    }
}
