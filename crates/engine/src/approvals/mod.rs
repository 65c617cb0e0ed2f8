//! A person's side of approvals: seeing the open questions, and answering them.

mod arguments;
mod commands;
mod lines;
mod question;
mod readings;
mod remembered;
mod users;
mod watching;
pub mod wording;

use std::collections::BTreeSet;

use leastwise_core::record::{Answer, AnswerStatus, Event, Remember};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store as store;
use leastwise_store::{ApprovalRow, ApprovalStatus, Mode, Status, Tx, ids};
use serde_json::{Value, json};

use crate::base::state::State;
pub use arguments::{Change, Edit, Label, Shown, Stretch};
pub use question::{Provenance, Question};
pub use readings::Reading;
pub use remembered::{Rememberable, RememberedAnswer, forget, remembered, remembered_of};
pub use users::{Approver, Users};
pub use watching::{is_watched, note_watching};

/// How many questions one answer may be given to.
pub const MAX_TOGETHER: usize = 100;

/// What a person says to a question.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Refuse,
    Approve(Option<Remember>),
}

impl From<bool> for Choice {
    fn from(approve: bool) -> Self {
        if approve { Self::Approve(None) } else { Self::Refuse }
    }
}

/// The questions that wait for an answer, oldest first, but for those that `skip` names.
pub async fn pending(
    state: &State,
    skip: impl Fn(&str) -> bool + Send + 'static,
) -> Result<Vec<Question>, Refusal> {
    pending_of(state, Users::All, skip).await
}

/// The same, of some users' runs.
pub async fn pending_of(
    State { store, .. }: &State,
    users: Users,
    skip: impl Fn(&str) -> bool + Send + 'static,
) -> Result<Vec<Question>, Refusal> {
    store.run(Mode::Read, move |tx| open_questions(tx, &users, skip)).await
}

/// The questions of one run that wait, or whose answer still stands, each with its status.
pub async fn of_run(
    State { store, .. }: &State,
    run: String,
) -> Result<Vec<(Question, &'static str)>, Refusal> {
    let work = move |tx: &mut Tx| {
        let mut questions = Vec::new();
        for row in tx.standing_approvals(&run, ids::now())? {
            if row.status != ApprovalStatus::Pending || is_open(tx, &row)? {
                questions.extend(question(tx, &row.id)?.map(|it| (it, row.status.name())));
            }
        }
        Ok(questions)
    };
    store.run(Mode::Read, work).await
}

fn open_questions(
    tx: &Tx,
    users: &Users,
    skip: impl Fn(&str) -> bool,
) -> store::Result<Vec<Question>> {
    let mut rows = match users {
        Users::All => tx.pending_approvals(ids::now())?,
        Users::Only(users) => {
            let each = users.iter().map(|user| tx.pending_approvals_of(user, ids::now()));
            each.collect::<store::Result<Vec<_>>>()?.concat()
        }
    };
    rows.sort_by(|one, other| one.id.cmp(&other.id));
    let mut questions = Vec::new();
    for approval in rows.iter().filter(|it| !skip(&it.id)) {
        if is_open(tx, approval)? {
            questions.extend(question(tx, &approval.id)?);
        }
    }
    Ok(questions)
}

fn question(tx: &Tx, id: &str) -> store::Result<Option<Question>> {
    Ok(tx.question(id)?.and_then(|text| Question::parse(&text)))
}

/// Answers a question, once.
pub async fn answer(
    state: &State,
    id: &str,
    choice: impl Into<Choice>,
    by: impl Into<Approver>,
) -> Result<(), Refusal> {
    answer_together(state, vec![id.into()], choice.into(), by).await.map(drop)
}

/// Gives several questions one answer: all of them, or none. It returns the other questions that
/// no longer wait, since what was remembered covers them.
pub async fn answer_together(
    State { store, .. }: &State,
    mut ids: Vec<String>,
    choice: Choice,
    by: impl Into<Approver>,
) -> Result<Vec<String>, Refusal> {
    if !(1..=MAX_TOGETHER).contains(&ids.len()) {
        return Err(Refusal::malformed(format!(
            "answer from 1 to {MAX_TOGETHER} questions at once"
        )));
    }
    ids.sort();
    ids.dedup();
    let Approver { name: by, users } = by.into();
    let work = move |tx: &mut Tx| {
        let mut questions = Vec::new();
        for id in &ids {
            match answerable(tx, id, choice, &users)? {
                Ok(question) => questions.push(question),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        questions.iter().try_for_each(|question| give(tx, question, choice, &by))?;
        match choice {
            Choice::Approve(Some(_)) => close_covered(tx, &questions, &by).map(Ok),
            _ => Ok(Ok(Vec::new())),
        }
    };
    store.run(Mode::Sync, work).await?
}

fn user_of(tx: &Tx, run: &str) -> store::Result<Option<String>> {
    Ok(tx.run_expiry_and_user(run)?.and_then(|(_, user)| user))
}

fn answerable(
    tx: &Tx,
    id: &str,
    choice: Choice,
    users: &Users,
) -> store::Result<Result<Question, Refusal>> {
    let approval = match tx.approval(id)? {
        Some(row) if users.include(user_of(tx, &row.run)?.as_deref()) => Some(row),
        _ => None,
    };
    let Some((approval, question)) = approval.zip(question(tx, id)?) else {
        return Ok(Err(Refusal::new(
            Code::NotFound,
            format!("there is no approval {}", quote(id)),
        )));
    };
    if !is_open(tx, &approval)? {
        let reason = format!("{id} was answered already, has expired, or its agent is over");
        return Ok(Err(Refusal::new(Code::Conflict, reason)));
    }
    let Choice::Approve(Some(how)) = choice else { return Ok(Ok(question)) };
    Ok(remembered::check(&question, how).map(|()| question))
}

fn give(tx: &mut Tx, question: &Question, choice: Choice, by: &str) -> store::Result<()> {
    let Choice::Approve(remember) = choice else {
        return close(tx, question, ApprovalStatus::Refused, plain(AnswerStatus::Refused, by));
    };
    let mut answer = Answer { remember, ..plain(AnswerStatus::Approved, by) };
    if let Some((how, offer)) = remember.zip(question.remember.as_ref()) {
        remembered::keep(tx, question, offer, how, by)?;
        (answer.covers, answer.private) = (json!(offer.covers), offer.private.then_some(true));
    }
    close(tx, question, ApprovalStatus::Approved, answer)
}

/// Nobody approved these calls, so they get no approval to spend: each is decided afresh.
fn close_covered(tx: &mut Tx, answered: &[Question], by: &str) -> store::Result<Vec<String>> {
    let (mut closed, mut users) = (Vec::new(), BTreeSet::new());
    for question in answered {
        users.insert(user_of(tx, &question.run)?.unwrap_or_default());
    }
    for question in open_questions(tx, &Users::Only(users), |_| false)? {
        if let covered_by @ Some(_) = remembered::covering(tx, &question)? {
            let answer = Answer { covered_by, ..plain(AnswerStatus::Approved, by) };
            close(tx, &question, ApprovalStatus::Spent, answer)?;
            closed.push(question.id);
        }
    }
    Ok(closed)
}

fn plain(status: AnswerStatus, by: &str) -> Answer {
    let by = by.into();
    Answer { status, by, remember: None, covers: Value::Null, private: None, covered_by: None }
}

fn close(
    tx: &mut Tx,
    Question { id, run, .. }: &Question,
    status: ApprovalStatus,
    answer: Answer,
) -> store::Result<()> {
    tx.advance_approval(id, status)?;
    let event = store::event(&answer_id(id), answer);
    tx.append(Event { run: Some(run.clone()), cause: Some(id.clone()), ..event })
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
