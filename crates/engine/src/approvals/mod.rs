//! A person's side of approvals: seeing the open questions, and answering them.

mod answering;
mod arguments;
mod commands;
mod lines;
mod question;
mod readings;
mod remembered;
mod users;
mod watching;
pub mod wording;

use leastwise_core::record::Remember;
use leastwise_core::refusal::Refusal;
use leastwise_store as store;
use leastwise_store::{ApprovalRow, ApprovalStatus, Status, Tx, ids};

use crate::base::state::State;
pub use answering::{answer, answer_together};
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
    store.read(move |tx| open_questions(tx, &users, skip)).await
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
    store.read(work).await
}

fn open_questions(
    tx: &Tx,
    users: &Users,
    skip: impl Fn(&str) -> bool,
) -> store::Result<Vec<Question>> {
    let rows = open_rows(tx, users, skip)?;
    rows.iter().filter_map(|approval| question(tx, &approval.id).transpose()).collect()
}

/// Oldest first.
pub(crate) fn open_rows(
    tx: &Tx,
    users: &Users,
    skip: impl Fn(&str) -> bool,
) -> store::Result<Vec<ApprovalRow>> {
    let mut rows = match users {
        Users::All => tx.pending_approvals(ids::now())?,
        Users::Only(users) => {
            let each = users.iter().map(|user| tx.pending_approvals_of(user, ids::now()));
            each.collect::<store::Result<Vec<_>>>()?.concat()
        }
    };
    rows.sort_by(|one, other| one.id.cmp(&other.id));
    let mut open = Vec::new();
    for approval in rows.into_iter().filter(|it| !skip(&it.id)) {
        if is_open(tx, &approval)? {
            open.push(approval);
        }
    }
    Ok(open)
}

fn question(tx: &Tx, id: &str) -> store::Result<Option<Question>> {
    Ok(tx.question(id)?.and_then(|text| Question::parse(&text)))
}

fn user_of(tx: &Tx, run: &str) -> store::Result<Option<String>> {
    Ok(tx.run_expiry_and_user(run)?.and_then(|(_, user)| user))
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

/// The id of the record of forgetting that answer.
pub fn forget_id(approval: &str) -> String {
    format!("{approval}.forget")
}
