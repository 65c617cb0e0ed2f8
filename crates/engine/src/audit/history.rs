//! The record in the order in which it was written, a page at a time.

use leastwise_core::refusal::Refusal;
use leastwise_core::text::quote;
use leastwise_store::{Mode, RecordRow, Store};

use crate::Error;
use crate::base::state::State;

pub struct History {
    store: Store,
    run: Option<String>,
    position: i64,
}

impl History {
    /// From after the record `after`, of one run or of all. It fails if either is unknown.
    pub async fn open(
        state: &State,
        after: Option<String>,
        run: Option<String>,
    ) -> Result<Self, Error> {
        let (store, mut position) = (state.store.clone(), 0);
        if let Some(id) = after {
            let unknown = Error::setup(format!("there is no record {}", quote(&id)));
            position =
                store.run(Mode::Read, move |tx| tx.position_of(&id)).await?.ok_or(unknown)?;
        }
        if let Some(id) = run.clone() {
            let unknown = Error::setup(format!("there is no run {}", quote(&id)));
            store.run(Mode::Read, move |tx| tx.first_agents(&id)).await?.pop().ok_or(unknown)?;
        }
        Ok(Self { store, run, position })
    }

    /// Empty at the end, until more is written.
    pub async fn next_page(&mut self) -> Result<Vec<RecordRow>, Refusal> {
        let (position, run) = (self.position, self.run.clone());
        let page = self.store.run(Mode::Read, move |tx| tx.page(position, run.as_deref())).await?;
        self.position = page.last().map_or(position, |row| row.n);
        Ok(page)
    }

    /// Of the last record that was given.
    pub fn position(&self) -> i64 {
        self.position
    }

    /// Of the last record in the store.
    pub async fn last_position(&self) -> Result<i64, Refusal> {
        self.store.run(Mode::Read, |tx| tx.last_position()).await
    }
}
