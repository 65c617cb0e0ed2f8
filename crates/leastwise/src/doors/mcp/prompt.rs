//! Approval through the MCP client's own prompt, where the policy opts in.

use leastwise_core::record::Remember;
use leastwise_engine::approvals::{self, Choice, Question};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Gateway;

const NAME: &str = "leastwise_approval";
const ONCE: &str = "once";

impl Gateway {
    /// The elicitation that shows a question. Empty if it has just been answered elsewhere.
    pub(super) async fn approval_prompt(&self, approval: &str) -> Map<String, Value> {
        let wanted = approval.to_owned();
        let questions = approvals::pending(&self.engine.state, move |id| id != wanted)
            .await
            .unwrap_or_default();
        let request = |question: Question| {
            // A dialog folds after a few lines, so the ids come last.
            let lines = question.lines();
            let lines = lines.iter().map(|line| line.strip_prefix("  ").unwrap_or(line));
            let message = Vec::from_iter(lines).join("\n");
            let params = json!({
                "mode": "form",
                "message": format!("Leastwise: {message}\n{}", question.heading()),
                "requestedSchema": form(&question),
            });
            (NAME.to_owned(), json!({ "method": "elicitation/create", "params": params }))
        };
        questions.into_iter().map(request).collect()
    }

    /// A dismissed prompt leaves the question open, for another channel to answer.
    pub(super) async fn take_answer(&self, approval: &str, answers: Option<Map<String, Value>>) {
        let Some(answer) = answers.as_ref().and_then(|answers| answers.get(NAME)) else { return };
        let Some(choice) = choice(answer) else { return };
        // If this fails, the call is decided as if there had been no answer.
        drop(self.engine.answer_from_client(&self.principal, approval, choice).await);
    }
}

fn form(question: &Question) -> Value {
    let mut fields = Map::new();
    let approve = json!({ "type": "boolean", "title": "Allow this call", "default": false });
    fields.insert("approve".into(), approve);
    if !question.ways_to_remember().is_empty() {
        let ways = question.ways_to_remember().iter().map(|how| how.name());
        let remember = json!({
            "type": "string",
            "title": "Allow once, or remember the answer",
            "description": question.remembering,
            "enum": Vec::from_iter([ONCE].into_iter().chain(ways)),
            "default": ONCE,
        });
        fields.insert("remember".into(), remember);
    }
    json!({ "type": "object", "properties": fields, "required": ["approve"] })
}

fn choice(answer: &Value) -> Option<Choice> {
    let is_yes = answer.pointer("/content/approve") == Some(&json!(true));
    match answer.get("action")?.as_str()? {
        "accept" if is_yes => match answer.pointer("/content/remember") {
            Some(how) if !how.is_null() && how != ONCE => {
                Remember::deserialize(how).ok().map(|how| Choice::Approve(Some(how)))
            }
            _ => Some(Choice::Approve(None)),
        },
        "accept" | "decline" => Some(Choice::Refuse),
        _ => None,
    }
}
