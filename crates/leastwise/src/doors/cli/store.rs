//! `store move`.

use clap::Subcommand;
use leastwise_engine::base::state::State;

use super::{Locations, Outcome, say};
use crate::Error;

#[derive(Subcommand)]
pub enum Store {
    /// Move the SQLite data to the empty PostgreSQL database that --store names. The record still
    /// verifies afterwards
    Move,
}

impl Store {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let url = locations
            .store
            .clone()
            .ok_or_else(|| Error::setup("name the database with --store"))?;
        let folder = locations.folder()?;
        drop(State::open(folder.clone(), None)?);
        let moved = tokio::task::spawn_blocking(move || State::move_store(&folder, &url)).await;
        let rows = moved.map_err(|error| Error::setup(error.to_string()))??;
        say(format!("moved {rows} rows; give --store from now on, and restart whatever is running"))
            .map(|()| Outcome::Fine)
    }
}
