//! A person's answer: to one question or several, and to those that what it remembers covers.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use leastwise_core::record::{Answer, AnswerStatus, Event};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store::{self as store, ApprovalStatus, Mode, Scope, Tx};
use serde_json::{Value, json};

use super::{
    Approver, Choice, MAX_TOGETHER, Question, Remember, Users, answer_id, is_open, open_questions,
    question, remembered, user_of,
};
use crate::base::state::State;
use crate::monitor;

const MAX_TRIES: usize = 16;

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
    let answering = Arc::new(Answering { ids, choice, by, users });
    // Which runs it changes can only be known for sure once they are held.
    let first = answering.clone();
    let mut runs = store.read(move |tx| first.runs(tx)).await?;
    for _ in 0..MAX_TRIES {
        let (answering, scope) = (answering.clone(), Scope::default().and_runs(&runs));
        let scope = if runs.is_empty() { Scope::common() } else { scope };
        match store.write(scope.alone(), Mode::Sync, move |tx| answering.give(tx)).await? {
            ControlFlow::Break(outcome) => return outcome,
            ControlFlow::Continue(more) => runs.extend(more),
        }
    }
    let reason = "new questions that this answer would cover keep coming";
    Err(Refusal::new(Code::Conflict, reason).with_fix("answer again"))
}

struct Answering {
    ids: Vec<String>,
    choice: Choice,
    by: String,
    users: Users,
}

impl Answering {
    fn questions(&self, tx: &Tx) -> store::Result<Result<Vec<Question>, Refusal>> {
        self.ids.iter().map(|id| answerable(tx, id, self.choice, &self.users)).collect()
    }

    /// The open questions that the answer could cover, its own among them.
    fn in_reach(&self, tx: &Tx, answered: &[Question]) -> store::Result<Vec<Question>> {
        let Choice::Approve(Some(how)) = self.choice else { return Ok(Vec::new()) };
        let mut open = open_questions(tx, &Users::Only(users_of(tx, answered)?), |_| false)?;
        open.retain(|it| {
            let covers = |own: &Question| how == Remember::Always || own.run == it.run;
            it.remember.is_some() && answered.iter().any(|own| own.role == it.role && covers(own))
        });
        Ok(open)
    }

    fn runs(&self, tx: &Tx) -> store::Result<BTreeSet<String>> {
        let answered = self.questions(tx)?.unwrap_or_default();
        Ok(self.in_reach(tx, &answered)?.into_iter().chain(answered).map(|it| it.run).collect())
    }

    /// It changes nothing unless it holds every run that it must, and then it returns those.
    fn give(&self, tx: &mut Tx) -> store::Result<ControlFlow<Closed, BTreeSet<String>>> {
        let answered = match self.questions(tx)? {
            Ok(questions) => questions,
            Err(refusal) => return Ok(ControlFlow::Break(Err(refusal))),
        };
        if matches!(self.choice, Choice::Approve(Some(Remember::Always))) {
            users_of(tx, &answered)?.iter().try_for_each(|user| tx.hold_answers(user))?;
        }
        let in_reach = self.in_reach(tx, &answered)?;
        let runs = BTreeSet::from_iter(in_reach.iter().chain(&answered).map(|it| it.run.clone()));
        if !runs.iter().all(|run| tx.holds(run)) {
            return Ok(ControlFlow::Continue(runs));
        }
        answered.iter().try_for_each(|question| give(tx, question, self.choice, &self.by))?;
        let others = in_reach.into_iter().filter(|it| !self.ids.contains(&it.id));
        close_covered(tx, others, &self.by).map(|closed| ControlFlow::Break(Ok(closed)))
    }
}

type Closed = Result<Vec<String>, Refusal>;

fn users_of(tx: &Tx, questions: &[Question]) -> store::Result<BTreeSet<String>> {
    questions.iter().map(|it| Ok(user_of(tx, &it.run)?.unwrap_or_default())).collect()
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
        let reason = format!("{id} was answered already, has expired, or its agent has stopped");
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
fn close_covered(
    tx: &mut Tx,
    open: impl Iterator<Item = Question>,
    by: &str,
) -> store::Result<Vec<String>> {
    let mut closed = Vec::new();
    for question in open {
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
    tx.note_answered(id, run, store::ids::now())?;
    let event = store::event(&answer_id(id), answer);
    tx.append(Event { run: Some(run.clone()), cause: Some(id.clone()), ..event })?;
    monitor::follow_answer(tx, run, id)
}
