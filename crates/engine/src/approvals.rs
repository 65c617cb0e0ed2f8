//! A person's side of approvals: seeing the open questions, and answering one.

use leastwise_core::record::{Answer, AnswerStatus, Event};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::{printable, quote};
use leastwise_store as store;
use leastwise_store::{ApprovalRow, ApprovalStatus, Mode, Status, Tx, ids};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::state::State;

/// All that a person is shown.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Question {
    pub id: String,
    pub run: String,
    pub agent: String,
    pub role: String,
    /// The call that first asked.
    pub call: String,
    pub tool: String,
    pub args: Value,
    /// The handles whose text stands in `args`. The agent has not seen it.
    pub handles: Vec<String>,
    pub reason: String,
    pub values: Vec<Provenance>,
    pub expires: String,
}

/// Where a target, or a link in the content, came from.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Provenance {
    /// A link has none.
    pub argument: Option<String>,
    pub value: Option<String>,
    pub vouched: bool,
    pub source: String,
}

impl Question {
    /// The question as lines of plain text. Nothing is left out or shortened.
    pub fn lines(&self) -> Vec<String> {
        let mut lines =
            vec![format!("{}  {}  by {} ({})", self.id, self.tool, self.role, self.agent)];
        let args = self.args.as_object().into_iter().flatten();
        lines.extend(args.map(|(name, value)| format!("    {} = {value}", json!(name))));
        lines.extend(self.handles.iter().map(|id| {
            format!("  its content holds the text of the handle {id}, which the agent passed on")
        }));
        lines.push(format!("  why: {}", self.reason));
        for Provenance { argument, value, vouched, source } in &self.values {
            let mark = if *vouched { "vouched" } else { "NOT VOUCHED" };
            lines.push(format!(
                "  {mark}: {} {}, {source}",
                argument.as_deref().unwrap_or("link"),
                json!(value)
            ));
        }
        lines.push(format!("  expires {}; details: leastwise trace {}", self.expires, self.call));
        lines.iter().map(|line| printable(line)).collect()
    }
}

/// The questions that wait for an answer, oldest first, but for those that `skip` names.
pub async fn pending(
    State { store, .. }: &State,
    skip: impl Fn(&str) -> bool + Send + 'static,
) -> Result<Vec<Question>, Refusal> {
    let work = move |tx: &mut Tx| {
        let mut questions = Vec::new();
        for approval in
            tx.pending_approvals(ids::now())?.iter().filter(|approval| !skip(&approval.id))
        {
            if is_open(tx, approval)? {
                questions.extend(
                    tx.question(&approval.id)?.and_then(|text| serde_json::from_str(&text).ok()),
                );
            }
        }
        Ok(questions)
    };
    store.run(Mode::Read, work).await
}

/// Answers a question, once. `by` names the approver, or else the channel.
pub async fn answer(
    State { store, .. }: &State,
    id: &str,
    approve: bool,
    by: &str,
) -> Result<(), Refusal> {
    let (id, by) = (id.to_owned(), by.to_owned());
    let work = move |tx: &mut Tx| {
        let Some(approval) = tx.approval(&id)? else {
            return Ok(Err(Refusal::new(
                Code::NotFound,
                format!("there is no approval {}", quote(&id)),
            )));
        };
        if !is_open(tx, &approval)? {
            return Ok(Err(Refusal::new(
                Code::Conflict,
                "this approval was answered already, has expired, or its agent is over",
            )));
        }
        let status = if approve { ApprovalStatus::Approved } else { ApprovalStatus::Refused };
        tx.advance_approval(&id, status)?;
        let status = if approve { AnswerStatus::Approved } else { AnswerStatus::Refused };
        let event = store::event(&answer_id(&id), Answer { status, by });
        tx.append(Event { run: Some(approval.run), cause: Some(id), ..event }).map(Ok)
    };
    store.run(Mode::Sync, work).await?
}

pub(crate) fn is_open(tx: &Tx, approval: &ApprovalRow) -> store::Result<bool> {
    let now = ids::now();
    let alive =
        tx.agent(&approval.agent)?.is_some_and(|agent| agent.status_at(now) == Status::Active);
    Ok(alive && approval.status == ApprovalStatus::Pending && now < approval.expires)
}

/// The id of the record that answers a question.
pub fn answer_id(approval: &str) -> String {
    format!("{approval}.answer")
}
