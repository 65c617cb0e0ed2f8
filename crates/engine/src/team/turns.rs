//! What the user says in a run.

use leastwise_core::record::{Details, Event, Run, Turn};
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_core::trust::Marks;
use leastwise_core::trust::inheritance;
use leastwise_store::{self as store, Mode, Scope, Status, Tx, ids};
use serde_json::json;

use super::Spawner;
use crate::base::redact::Redactor;

const MAX_TURN_BYTES: usize = 1 << 20;

impl Spawner {
    /// Adds the user's next message to a run. It can vouch, and it never clears a mark.
    pub async fn add_turn(&self, run: &str, request: String) -> Result<String, Refusal> {
        check_turn(&request)?;
        let wanted = run.to_owned();
        let find = move |tx: &mut Tx| Ok((tx.first_agents(&wanted)?.pop(), tx.record(&wanted)?));
        let (first, opening) = self.state.store.read(find).await?;
        let first = first.ok_or_else(|| {
            Refusal::new(Code::NotFound, format!("there is no run {}", quote(run)))
        })?;
        let principal = self.agents.principal(&first.id).await?;
        self.agents.learn_secrets(&principal).await;
        principal.note_asked(&json!(request));
        let began_trusted = opening.is_some_and(|it| {
            matches!(it.event.details, Details::Run(Run { trusted: Some(true), .. }))
        });
        let trusted =
            inheritance::trusts_turn(self.policies.current(), &principal.agent(), began_trusted)?;
        let id = ids::fresh("turn");
        let event = store::event(&id, Turn { request, trusted });
        let event = Event { run: Some(run.into()), cause: Some(run.into()), ..event };
        let redactor = principal.redactor().clone();
        let work = move |tx: &mut Tx| {
            if tx.agent(&first.id)?.is_none_or(|row| row.status_at(ids::now()) != Status::Active) {
                return Ok(Err(Refusal::new(Code::Conflict, "this run is over; open a new one")));
            }
            if !trusted {
                tx.mark(&first.id, Marks::TAINTED, &event.id)?;
            }
            // The user has heard of their own refusal, and may have changed their mind.
            tx.expire_told_refusals(&first.run, ids::now())?;
            record_turn(tx, &redactor, event, trusted).map(Ok)
        };
        self.state.store.write(Scope::run(run), Mode::Sync, work).await?.map(|()| id)
    }
}

pub(crate) fn check_turn(request: &str) -> Result<(), Refusal> {
    let too_large = || Refusal::new(Code::TooLarge, "the text of a request can be at most 1 MiB");
    (request.len() <= MAX_TURN_BYTES).then_some(()).ok_or_else(too_large)
}

/// Records a run's opening or a later turn.
pub(crate) fn record_turn(
    tx: &mut Tx,
    redactor: &Redactor,
    event: Event<impl Into<Details>>,
    trusted: bool,
) -> store::Result<()> {
    let event = event.finish();
    let text = event.details.request().filter(|_| trusted).map(|text| redactor.text(text));
    tx.insert_turn(event.run.as_deref().unwrap_or_default(), &event.id, text.as_deref())?;

    tx.append(event)
}
