//! The record in the order in which it was written, a page at a time.

use leastwise_core::refusal::{Code, Refusal};
use leastwise_core::text::quote;
use leastwise_store::{RecordRow, Store, Tx};
use serde_json::Value;

use crate::Error;
use crate::base::state::State;
use crate::base::user::check_user;

const MAX_PAGE: u32 = 500;

/// The next `limit` records of one user's runs, from after the record `after`.
pub async fn page_of_user(
    state: &State,
    user: String,
    after: Option<String>,
    limit: u32,
) -> Result<Vec<Value>, Refusal> {
    check_user(&user)?;
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(Refusal::malformed(format!("`limit` must be from 1 to {MAX_PAGE}")));
    }
    let read = move |tx: &mut Tx| {
        let Some(position) = after.as_deref().map_or(Ok(Some(0)), |id| tx.position_of(id))? else {
            let reason = format!("there is no record {}", quote(&after.unwrap_or_default()));
            return Ok(Err(Refusal::new(Code::NotFound, reason)));
        };
        tx.page_of_user(position, (&user, None), limit).map(Ok)
    };
    let parse = |row: RecordRow| {
        serde_json::from_str(&row.body).map_err(|_| {
            let reason = format!("the record {} is unreadable", quote(&row.id));
            Refusal::new(Code::StoreUnavailable, reason).with_fix("run `leastwise audit verify`")
        })
    };
    state.store.read_in_order(read).await??.into_iter().map(parse).collect()
}

pub struct History {
    store: Store,
    run: Option<String>,
    user: Option<String>,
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
            position = store.read(move |tx| tx.position_of(&id)).await?.ok_or(unknown)?;
        }
        if let Some(id) = run.clone() {
            let unknown = Error::setup(format!("there is no run {}", quote(&id)));
            store.read(move |tx| tx.first_agents(&id)).await?.pop().ok_or(unknown)?;
        }
        Ok(Self { store, run, user: None, position })
    }

    /// Keeps only the records of this user's runs, if one is named.
    pub fn of_user(self, user: Option<String>) -> Result<Self, Refusal> {
        user.as_deref().map(check_user).transpose()?;
        Ok(Self { user, ..self })
    }

    /// Empty at the end, until more is written.
    pub async fn next_page(&mut self) -> Result<Vec<RecordRow>, Refusal> {
        let (position, run, user) = (self.position, self.run.clone(), self.user.clone());
        let read = move |tx: &mut Tx| match &user {
            Some(user) => tx.page_of_user(position, (user, run.as_deref()), MAX_PAGE),
            None => tx.page(position, run.as_deref()),
        };
        let page = self.store.read_in_order(read).await?;
        self.position = page.last().map_or(position, |row| row.n);
        Ok(page)
    }

    /// Of the last record that was given.
    pub fn position(&self) -> i64 {
        self.position
    }

    /// Of the last record in the store.
    pub async fn last_position(&self) -> Result<i64, Refusal> {
        self.store.read_in_order(|tx| tx.last_position()).await
    }
}
