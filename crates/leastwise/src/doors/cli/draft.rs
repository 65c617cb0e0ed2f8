//! `draft`, which the Python client's `draft` runs.

use std::io::{Read, Write};

use leastwise_engine::base::disk;

use super::{Locations, Outcome, written};
use crate::Error;
use crate::authoring::outline::Outline;

const MAX_OUTLINE_BYTES: u64 = 16 << 20;

pub(super) fn run(locations: &Locations) -> Result<Outcome, Error> {
    let input = std::io::BufReader::new(std::io::stdin().take(MAX_OUTLINE_BYTES));
    let outline: Outline = serde_json::from_reader(input).map_err(|error| {
        Error::setup(format!(
            "standard input is not an app's outline, in at most 16 MiB of JSON: {error}"
        ))
    })?;
    let text = outline.draft(&disk::resolve(&locations.policy)?)?;
    written(std::io::stdout().write_all(text.as_bytes())).map(|()| Outcome::Fine)
}
