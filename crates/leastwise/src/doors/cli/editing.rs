//! `schema` and `completions`, which set up an editor and a shell.

use std::io::Write;

use clap::CommandFactory;

use super::{Cli, Outcome, written};
use crate::Error;

pub(super) fn schema() -> Result<Outcome, Error> {
    let schema = include_bytes!("../../../policy.schema.json");
    written(std::io::stdout().write_all(schema)).map(|()| Outcome::Fine)
}

pub(super) fn completions(shell: clap_complete::Shell) -> Result<Outcome, Error> {
    // Into memory first, since the generator panics at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "leastwise", &mut script);
    written(std::io::stdout().write_all(&script)).map(|()| Outcome::Fine)
}
