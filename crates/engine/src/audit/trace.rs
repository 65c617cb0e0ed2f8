//! Following an action back to the user's request.

use std::collections::HashSet;

use leastwise_core::record::Record;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store::{self as store, Store, Tx};
use serde::Serialize;
use serde_json::{Map, Value};

use super::route;
use crate::base::state::State;

/// Far above any real chain. It stops a loop in an edited store.
const MAX_CAUSES: usize = 10_000;
pub const MAX_EFFECTS: usize = 5_000;
/// Effects are looked for among the run's next 20,000 records.
const MAX_PAGES: usize = 40;

#[derive(Serialize, schemars::JsonSchema)]
pub struct Trace {
    pub id: String,
    pub run: Option<String>,
    pub request: Option<Value>,
    /// The last thing that the user said before this, if it was a later turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Map<String, Value>>")]
    pub turn: Option<Record>,
    /// The record itself, then its cause, and so on back to the run.
    #[schemars(with = "Vec<Map<String, Value>>")]
    pub causes: Vec<Record>,
    /// For a refusal: the same, but through the agents whose limit or taint it is owed to. It is
    /// left out if `causes` goes through them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Option<Vec<Map<String, Value>>>")]
    pub route: Vec<Record>,
    /// How a call turned out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Map<String, Value>>")]
    pub result: Option<Record>,
}

/// The id of the record of how a call turned out.
pub fn result_id(call: &str) -> String {
    format!("{call}.result")
}

/// The id of the record that a message was opened.
pub fn receipt_id(message: &str) -> String {
    format!("{message}.opened")
}

pub async fn trace(state: &State, id: &str) -> Result<Trace, Refusal> {
    trace_in(&state.store, id).await
}

pub(crate) async fn trace_in(store: &Store, id: &str) -> Result<Trace, Refusal> {
    store.flush().await;
    let wanted = id.to_owned();
    let (route, causes, result, turn) = store
        .read(move |tx| {
            let causes = causes_from(tx, Some(&wanted))?;
            let run = causes.first().and_then(|record| record.event.run.as_deref());
            let turn = run
                .map(|run| tx.turn_before(run, &wanted))
                .transpose()?
                .flatten()
                .filter(|turn| Some(turn.as_str()) != run && *turn != wanted);
            let turn = turn.map(|turn| tx.record(&turn)).transpose()?.flatten();
            Ok((route::of(tx, &causes)?, causes, tx.record(&result_id(&wanted))?, turn))
        })
        .await?;
    let first = causes.last().ok_or_else(|| {
        Refusal::new(Code::NotFound, format!("no record has the id {}", quote(id)))
    })?;
    Ok(Trace {
        id: id.into(),
        run: first.event.run.clone(),
        request: first.event.details.request().map(Value::from),
        turn,
        causes,
        route,
        result,
    })
}

/// A record, then its cause, and so on.
pub(super) fn causes_from(tx: &Tx, id: Option<&str>) -> store::Result<Vec<Record>> {
    let (mut causes, mut next) = (Vec::new(), id.map_or(Ok(None), |id| tx.record(id))?);
    while let Some(record) = next.take().filter(|_| causes.len() < MAX_CAUSES) {
        next = record.event.cause.as_ref().map_or(Ok(None), |cause| tx.record(cause))?;
        causes.push(record);
    }
    Ok(causes)
}

/// What a record led to, directly or not, oldest first.
pub async fn effects(State { store, .. }: &State, trace: &Trace) -> Result<Vec<Record>, Refusal> {
    let (id, Some(run)) = (trace.id.clone(), trace.run.clone()) else {
        return Ok(Vec::from_iter(trace.result.clone()));
    };
    let work = move |tx: &mut Tx| {
        let (mut position, mut effects) = (tx.position_of(&id)?.unwrap_or(0), Vec::new());
        let mut reached = HashSet::from([id]);
        for _ in 0..MAX_PAGES {
            let page = tx.page(position, Some(&run))?;
            let Some(last) = page.last().filter(|_| effects.len() < MAX_EFFECTS) else { break };
            position = last.n;
            for record in
                page.iter().filter_map(|row| serde_json::from_str::<Record>(&row.body).ok())
            {
                if record.event.cause.as_ref().is_some_and(|cause| reached.contains(cause)) {
                    reached.insert(record.event.id.clone());
                    effects.push(record);
                }
            }
        }
        Ok(effects)
    };
    store.read(work).await
}
