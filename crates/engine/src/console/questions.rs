//! The calls that asked a person, and what became of each.

use leastwise_core::constraint::selector::Selector;
use leastwise_core::record::{Answer, Details, Outcome, Record, Run, Verdict};
use leastwise_core::refusal::Refusal;
use leastwise_store::{self as store, ApprovalRow, Status, Tx, ids};

use super::Console;
use crate::approvals::{self, Users};
use crate::audit::trace::result_id;

/// Beside a run's first request, a question shows this many of the last before its call.
pub const LAST_REQUESTS: usize = 3;

pub struct AskedCall {
    /// The question's.
    pub id: String,
    /// The record of the call that first asked.
    pub call: Option<Record>,
    pub user: Option<String>,
    /// Of the question, and of an approval with it.
    pub expires: String,
    pub answer: Option<Record>,
    pub forgotten: Option<Record>,
    pub fate: Fate,
    /// This process has had another policy since it was asked.
    pub is_outdated: bool,
}

/// What became of a question, or of the approval that answered it.
pub enum Fate {
    /// It can still be answered, or be used.
    Open,
    Expired,
    AgentOver(Status),
    /// The call that was let through, and how that turned out if it is over.
    WentAhead(String, Option<Outcome>),
    Unknown,
}

/// All that a person answers by.
pub struct WholeQuestion {
    pub asked: AskedCall,
    /// As JSON, unless it is too large or its run has been cleared.
    pub question: Option<String>,
    pub is_too_large: bool,
    /// What was said in the run before the call, oldest first.
    pub requests: Vec<Request>,
    /// How many more came after the first of those.
    pub requests_left_out: usize,
    /// The last that were said while it waited. The agent may have made the call again since.
    pub later_requests: Vec<Request>,
}

pub struct Request {
    /// None if it is too large.
    pub text: Option<String>,
    pub is_untrusted: bool,
}

impl AskedCall {
    pub fn answer(&self) -> Option<&Answer> {
        match &self.answer.as_ref()?.event.details {
            Details::Answer(answer) => Some(answer),
            _ => None,
        }
    }

    pub fn waits(&self) -> bool {
        self.answer.is_none() && matches!(self.fate, Fate::Open)
    }

    pub fn run(&self) -> Option<&str> {
        self.call.as_ref()?.event.run.as_deref()
    }
}

impl Console {
    /// The questions that wait, oldest first. Whoever looks at this is watching for questions.
    pub async fn queue(
        &self,
        users: &Users,
        after: String,
        limit: usize,
    ) -> Result<Vec<String>, Refusal> {
        // Or other users' calls would wait for a person who can't see them.
        if matches!(users, Users::All) {
            approvals::note_watching(&self.state);
        }
        let users = users.clone();
        self.state.store.read(move |tx| waiting_ids(tx, &users, &after, limit)).await
    }

    /// Those of these questions that exist, waiting or not. Each text has at most `max_bytes`.
    pub async fn questions(
        &self,
        users: &Users,
        ids: Vec<String>,
        max_bytes: usize,
    ) -> Result<Vec<WholeQuestion>, Refusal> {
        let (console, users) = (self.clone(), users.clone());
        let work = move |tx: &mut Tx| {
            let asked = console.asked_calls(tx, &users, ids)?;
            asked.into_iter().map(|asked| whole(tx, asked, max_bytes)).collect()
        };
        self.state.store.read(work).await
    }

    /// The questions that were answered, the last first, from after the one named.
    pub async fn history(
        &self,
        users: &Users,
        before: Option<String>,
        limit: usize,
    ) -> Result<Vec<AskedCall>, Refusal> {
        let (console, users) = (self.clone(), users.clone());
        let work = move |tx: &mut Tx| {
            let each = match &users {
                Users::All => vec![None],
                Users::Only(users) => users.iter().map(|user| Some(user.as_str())).collect(),
            };
            let mut answered = Vec::new();
            for user in each {
                answered.extend(tx.answered_before(user, before.as_deref(), limit)?);
            }
            answered.sort();
            console.asked_calls(tx, &users, answered.into_iter().rev().take(limit).map(|it| it.1))
        };
        self.state.store.read(work).await
    }

    /// Where a tool's targets stand among its arguments, if the policy knows the tool.
    pub fn targets_of(&self, tool: &str) -> Option<Vec<Selector>> {
        let (_, tool) = self.policies.current().tool(tool).ok()?;
        Some(tool.targets.iter().map(|(selector, _)| selector.clone()).collect())
    }

    fn asked_calls(
        &self,
        tx: &Tx,
        users: &Users,
        ids: impl IntoIterator<Item = String>,
    ) -> store::Result<Vec<AskedCall>> {
        ids.into_iter().filter_map(|id| self.asked_call(tx, users, id).transpose()).collect()
    }

    fn asked_call(&self, tx: &Tx, users: &Users, id: String) -> store::Result<Option<AskedCall>> {
        let (row, answer) = (tx.approval(&id)?, tx.record(&approvals::answer_id(&id))?);
        // An archive may have taken the question's record, and left its answer's.
        let asked = tx.record(&id)?.filter(|it| matches!(it.event.details, Details::Question(_)));
        let run = asked.as_ref().or(answer.as_ref()).and_then(|it| it.event.run.as_ref());
        let Some(run) = run.or(row.as_ref().map(|row| &row.run)) else { return Ok(None) };
        let user = tx.recorded_user(run)?;
        if !users.include(user.as_deref()) {
            return Ok(None);
        }
        let call = asked.as_ref().and_then(|asked| asked.event.cause.as_deref());
        Ok(Some(AskedCall {
            call: call.map_or(Ok(None), |call| tx.record(call))?,
            user,
            expires: row.as_ref().map(|row| ids::timestamp(row.expires)).unwrap_or_default(),
            forgotten: tx.record(&approvals::forget_id(&id))?,
            fate: fate(tx, &id, row.as_ref())?,
            is_outdated: row.zip(asked).is_some_and(|(row, it)| self.is_outdated(&row, &it.time)),
            answer,
            id,
        }))
    }

    /// Another process on the store can have a policy of its own, which need not be an older one.
    fn is_outdated(&self, ApprovalRow { policy, .. }: &ApprovalRow, asked: &str) -> bool {
        let is_older = self.policies.with_digest(policy).is_some()
            || asked < ids::timestamp(self.started).as_str();
        is_older && !policy.is_empty() && *policy != self.policies.current().digest
    }
}

pub(super) fn waiting_ids(
    tx: &Tx,
    users: &Users,
    after: &str,
    limit: usize,
) -> store::Result<Vec<String>> {
    if matches!(users, Users::All) {
        return tx.waiting_ids(ids::now(), after, limit);
    }
    let rows = approvals::open_rows(tx, users, |id| id <= after)?;
    Ok(rows.into_iter().map(|row| row.id).take(limit).collect())
}

fn fate(tx: &Tx, id: &str, row: Option<&ApprovalRow>) -> store::Result<Fate> {
    if let Some(call) = tx.used_by(id)? {
        let verdict = tx.record(&call)?.and_then(|call| call.event.details.verdict());
        let outcome = match tx.record(&result_id(&call))?.map(|result| result.event.details) {
            Some(Details::Result(result)) => Some(result.outcome),
            _ => None,
        };
        let is_allowed = verdict == Some(Verdict::Allow);
        return Ok(if is_allowed { Fate::WentAhead(call, outcome) } else { Fate::Unknown });
    }
    let now = ids::now();
    let Some(row) = row.filter(|row| now < row.expires) else { return Ok(Fate::Expired) };
    Ok(match tx.agent(&row.agent)?.map_or(Status::Ended, |agent| agent.status_at(now)) {
        Status::Active => Fate::Open,
        over => Fate::AgentOver(over),
    })
}

fn whole(tx: &Tx, asked: AskedCall, max_bytes: usize) -> store::Result<WholeQuestion> {
    let question = tx.question_within(&asked.id, max_bytes)?;
    let is_too_large = question.is_none() && tx.approval(&asked.id)?.is_some();
    let (mut before, mut since, mut requests_left_out) = (Vec::new(), Vec::new(), 0);
    if let Some((run, call)) = asked.run().zip(asked.call.as_ref()) {
        before = tx.turns_before(run, &call.event.id, LAST_REQUESTS)?;
        if let Some((last, _)) = before.get(LAST_REQUESTS) {
            requests_left_out = tx.count_turns_to(run, last)?.saturating_sub(before.len());
        }
        let waited = [call.event.id.as_str(), &approvals::answer_id(&asked.id)];
        since = tx.turns_between(run, waited, LAST_REQUESTS)?;
    }
    let read = |turns: Vec<(String, i64)>| -> store::Result<Vec<Request>> {
        let one = |(id, bytes): (String, i64)| match bytes as usize <= max_bytes {
            true => tx.record(&id).map(|turn| request(turn?.event.details)).transpose(),
            false => Some(Ok(Request { text: None, is_untrusted: false })),
        };
        turns.into_iter().filter_map(one).collect()
    };
    let (requests, later_requests) = (read(before)?, read(since)?);
    Ok(WholeQuestion { asked, question, is_too_large, requests, requests_left_out, later_requests })
}

fn request(details: Details) -> Option<Request> {
    let (text, is_trusted) = match details {
        Details::Run(Run { request, trusted, .. }) => (request?, trusted == Some(true)),
        Details::Turn(turn) => (turn.request, turn.trusted),
        _ => return None,
    };
    (!text.is_empty()).then_some(Request { text: Some(text), is_untrusted: !is_trusted })
}
