//! Remembered answers: what a question offers, and keeping, listing and forgetting them.

use std::time::Duration;

use leastwise_core::policy::Policy;
use leastwise_core::record::{Event, Forget, Remember};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_core::trust::answers::{Covered, Offer};
use leastwise_store::{self as store, AnswerRow, Mode, Scope, Tx, ids};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Approver, Question, Users, wording};
use crate::base::state::State;

/// What remembering a yes would cover, for the role that asks.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Rememberable {
    /// Each is a `target`, a `link`, a `site` or a `tool`.
    #[schemars(with = "Vec<Value>")]
    pub covers: Vec<Covered>,
    /// Private data may go there.
    pub private: bool,
    /// How many seconds `always` lasts. None if it can be remembered only for the run.
    pub always_seconds: Option<u64>,
    /// The run's user, for whose runs `always` holds.
    pub user: Option<String>,
}

/// A yes that is remembered.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RememberedAnswer {
    /// The id of its question.
    pub id: String,
    /// `run` or `always`.
    #[schemars(with = "String")]
    pub remember: Remember,
    /// The run in which it was given.
    pub run: String,
    pub role: String,
    pub user: Option<String>,
    /// Each is a `target`, a `link`, a `site` or a `tool`.
    #[schemars(with = "Vec<Value>")]
    pub covers: Vec<Covered>,
    /// Private data may go there.
    pub private: bool,
    pub by: String,
    pub expires: String,
    /// All of this in plain sentences.
    #[serde(default)]
    pub summary: String,
}

impl Rememberable {
    pub(super) fn new(offer: Offer, user: Option<String>, policy: &Policy) -> Self {
        let Offer { covers, private, run_only } = offer;
        let seconds = policy.approvals.remember_for.as_secs().max(1);
        Self { covers, private, always_seconds: (!run_only).then_some(seconds), user }
    }
}

/// Whether a yes to this question can be remembered so.
pub(super) fn check(question: &Question, how: Remember) -> Result<(), Refusal> {
    let (why, fix) = match &question.remember {
        None => ("a call like this one asks every time", "approve it once"),
        Some(offer) if how == Remember::Always && offer.always_seconds.is_none() => {
            ("it covers a file that makes things run", "remember it for the run")
        }
        Some(_) => return Ok(()),
    };
    let always = if question.remember.is_some() { " always" } else { "" };
    let reason = format!("the answer to {} can't be remembered{always}: {why}", question.id);
    Err(Refusal::new(Code::NotRememberable, reason).with_fix(fix))
}

pub(super) fn keep(
    tx: &Tx,
    Question { id, run, role, .. }: &Question,
    Rememberable { covers, private, always_seconds, user }: &Rememberable,
    how: Remember,
    by: &str,
) -> store::Result<()> {
    let (now, lasts) = (ids::now(), always_seconds.filter(|_| how == Remember::Always));
    let expires = match lasts {
        Some(seconds) => now + Duration::from_secs(seconds).as_millis() as i64,
        None => tx.run_expiry_and_user(run)?.map_or(now, |(expires, _)| expires),
    };
    let runs = lasts.map_or(format!("the run {run}"), |_| wording::runs_of(user.as_deref()));
    let listed = RememberedAnswer {
        summary: format!("In {runs}, {}", wording::permission(role, covers, *private)),
        id: id.clone(),
        remember: how,
        run: run.clone(),
        role: role.clone(),
        user: user.clone(),
        covers: covers.clone(),
        private: *private,
        by: by.into(),
        expires: ids::timestamp(expires),
    };
    let offer = &Offer { covers: covers.clone(), private: *private, run_only: lasts.is_none() };
    let row = AnswerRow { id, run, role, standing: lasts.is_some(), expires, offer };
    tx.insert_answer(&row, &json!(listed).to_string())
}

/// The latest of the answers that, between them, cover all that a question offers to remember.
pub(super) fn covering(tx: &Tx, question: &Question) -> store::Result<Option<String>> {
    let Some(offer) = &question.remember else { return Ok(None) };
    let (needs, mut latest) = ((offer.private, offer.always_seconds.is_none()), None);
    for covered in &offer.covers {
        match tx.covering_answer((&question.run, &question.role), covered, needs, ids::now())? {
            None => return Ok(None),
            found => latest = latest.max(found),
        }
    }
    Ok(latest)
}

/// The answers that are remembered and haven't expired, oldest first.
pub async fn remembered(state: &State) -> Result<Vec<RememberedAnswer>, Refusal> {
    remembered_of(state, Users::All).await
}

/// The same, of some users' runs.
pub async fn remembered_of(
    State { store, .. }: &State,
    users: Users,
) -> Result<Vec<RememberedAnswer>, Refusal> {
    let work = move |tx: &mut Tx| match &users {
        Users::All => tx.answers(None, ids::now()),
        Users::Only(users) => {
            let each = users.iter().map(|user| tx.answers(Some(user), ids::now()));
            Ok(each.collect::<store::Result<Vec<_>>>()?.concat())
        }
    };
    let bodies = store.read(work).await?;
    let mut answers: Vec<RememberedAnswer> =
        bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect();
    answers.sort_by(|one, other| one.id.cmp(&other.id));
    Ok(answers)
}

/// Forgets the answer to the question `id`.
pub async fn forget(
    State { store, .. }: &State,
    id: &str,
    by: impl Into<Approver>,
) -> Result<(), Refusal> {
    let (id, Approver { name: by, users }) = (id.to_owned(), by.into());
    let reason = format!("no answer to {} is remembered", quote(&id));
    let (unknown, wanted) = (Refusal::new(Code::NotFound, reason), id.clone());
    let origin = store.read(move |tx| tx.origin_of_answer(&wanted)).await?;
    let Some((run, user)) = origin.filter(|(_, user)| users.include(user.as_deref())) else {
        return Err(unknown);
    };
    let work = move |tx: &mut Tx| {
        tx.hold_answers(&user.unwrap_or_default())?;
        let Some(run) = tx.forget_answer(&id, ids::now())? else { return Ok(Err(unknown)) };
        let event = store::event(&super::forget_id(&id), Forget { approval: id.clone(), by });
        tx.append(Event { run: Some(run), cause: Some(super::answer_id(&id)), ..event }).map(Ok)
    };
    store.write(Scope::run(&run).alone(), Mode::Sync, work).await?
}
