//! Retention: moving the oldest records to a file, and verifying such a file.
//!
//! An archive is JSON Lines: a header with the anchor that it starts from, the records as they were
//! stored, and the anchor that it ends at. The store keeps that last anchor in their place.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use leastwise_core::Time;
use leastwise_core::authority::token::Root;
use leastwise_core::record::{self, Anchor, Head, Record};
use leastwise_core::text::quote;
use leastwise_store as store;
use leastwise_store::{Mode, RecordRow, Scope, Tx, fault, ids};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::verify;
use super::verify::Finding;
use crate::Error;
use crate::base::disk::private;
use crate::base::state::State;

/// The records go in steps of this many, so that calls are never kept waiting for long.
const STEP: i64 = 20_000;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    Record(RecordRow),
    Header { leastwise_archive: u8, from: Option<String> },
    End { to: String },
}

/// The ends of the chains, as records are added in order.
struct Heads(i64, HashMap<String, Head>);

impl Heads {
    fn at(anchor: Anchor) -> Self {
        Self(anchor.n, anchor.heads.into_iter().map(|head| (head.writer.clone(), head)).collect())
    }

    /// Says whether it is the record that belongs here.
    fn add(&mut self, row: &RecordRow) -> bool {
        let Ok(Record { writer, seq, event, .. }) = serde_json::from_str(&row.body) else {
            return false;
        };
        let head = self.1.entry(writer.clone()).or_insert_with(|| Head::start(&writer));
        head.advance(&row.body);
        std::mem::replace(&mut self.0, row.n) < row.n
            && (head.seq, &head.hash, &event.id, &event.run) == (seq, &row.hash, &row.id, &row.run)
    }

    fn anchor(&self) -> Anchor {
        Anchor::new(self.0, self.1.values().cloned().collect())
    }
}

/// Archives the records from before `cutoff`, up to the first of a run that is still live, and
/// returns how many. Nothing is dropped before the file is on disk.
pub async fn archive(
    state: &State,
    cutoff: Time,
    path: &Path,
    progress: fn(u64, u64),
) -> Result<u64, Error> {
    if path.exists() {
        return Err(Error::file(path, "it exists already; name a new file"));
    }
    let (keys, target) = (
        state.keys.current()?,
        std::path::absolute(path).map_err(|error| Error::file(path, error))?,
    );
    let copy = move |tx: &mut Tx| {
        // A new anchor would sign whatever had been done to the records before it.
        if let Some(finding) = verify::verify(tx, &keys.roots, &[], progress)?.finding {
            return Ok(Err(Error::setup(format!(
                "nothing was archived, since the record doesn't verify: {}",
                finding.message
            ))));
        }
        let from = tx.anchor()?;
        let mut heads = Heads::at(Anchor::verify(from.as_deref(), &keys.roots).map_err(fault)?);
        let (first, before, mut anchors) = (heads.0, heads.anchor().count(), Vec::new());
        let written = private::create_with(&target, |file| {
            let mut out = BufWriter::new(file);
            let mut write = |line: Line| writeln!(out, "{}", json!(line));
            write(Line::Header { leastwise_archive: 2, from: from.clone() })?;
            loop {
                let rows = old_rows(tx, heads.0, cutoff).map_err(io::Error::other)?;
                if rows.is_empty() || heads.0 - anchors.last().map_or(first, |(n, _)| *n) >= STEP {
                    anchors.push((heads.0, heads.anchor().sign(&keys.signer)?));
                }
                if let Some((_, to)) = anchors.last().filter(|_| rows.is_empty()) {
                    return write(Line::End { to: to.clone() }).and_then(|()| out.flush());
                }
                for row in rows {
                    heads.add(&row);
                    write(Line::Record(row))?;
                }
                progress(
                    heads.0.abs_diff(first),
                    tx.last_position().map_err(io::Error::other)?.abs_diff(first),
                );
            }
        });
        Ok(written.map(|()| (from, first, anchors, heads.anchor().count() - before)))
    };
    let (mut from, first, anchors, count) = state.store.read_in_order(copy).await??;
    let last = anchors.last().map_or(first, |(n, _)| *n);
    if last == first {
        return std::fs::remove_file(path).map(|()| 0).map_err(|error| Error::file(path, error));
    }
    // First, so that the store is never empty, and positions go on from where they were.
    let event = store::event(&ids::fresh("archive"), record::Archive { first: first + 1, last });
    state.store.record(event).await?;
    for (n, anchor) in anchors.into_iter().collect::<std::collections::BTreeMap<_, _>>() {
        let expected = from.replace(anchor.clone());
        let drop_step = move |tx: &mut Tx| {
            (tx.anchor()? == expected).then(|| tx.drop_records(n, &anchor)).transpose()
        };
        state.store.write(Scope::common(), Mode::Sync, drop_step).await?.ok_or_else(|| {
            Error::setup("another process is archiving this store; wait for it to finish")
        })?;
    }
    Ok(count)
}

/// The next page, as far as it may be archived.
fn old_rows(tx: &Tx, after: i64, cutoff: Time) -> store::Result<Vec<RecordRow>> {
    let (cutoff, now, mut rows) = (ids::timestamp(cutoff), ids::now(), Vec::<RecordRow>::new());
    for row in tx.page(after, None)? {
        let is_old =
            serde_json::from_str::<Record>(&row.body).is_ok_and(|record| record.time < cutoff);
        let unchecked =
            row.run.as_ref().filter(|_| rows.last().is_none_or(|last| last.run != row.run));
        if !is_old || unchecked.map(|run| tx.is_live(run, now)).transpose()? == Some(true) {
            break;
        }
        rows.push(row);
    }
    Ok(rows)
}

/// Checks archives, oldest first, and that they lead up to the store's anchor. Returns how many
/// records they hold.
pub fn verify(
    files: &[PathBuf],
    stored: &Anchor,
    roots: &[Root],
    exported: &[Head],
) -> Result<Result<u64, Finding>, Error> {
    let (mut reached, mut count) = (None::<Mark>, 0);
    for path in files {
        let file = File::open(path).map_err(|error| Error::file(path, error))?;
        let (from, to) = match verify_file(BufReader::new(file), stored, roots, exported) {
            Ok(span) => span,
            Err(message) => {
                return Ok(Err(Finding::edited(format!("{}: {message}", path.display()))));
            }
        };
        if let Some((reached, _)) = reached.filter(|reached| from > *reached) {
            return Ok(Err(missing(reached, from.0)));
        }
        count += to.1.saturating_sub(from.max(reached.unwrap_or_default()).1);
        reached = reached.max(Some(to));
    }
    Ok(reached
        .filter(|(reached, _)| *reached < stored.n)
        .map_or(Ok(count), |(reached, _)| Err(missing(reached, stored.n))))
}

/// A position, and how many records there are up to it.
type Mark = (i64, u64);

fn missing(after: i64, last: i64) -> Finding {
    let message = format!(
        "records {} to {last} are missing: give every later archive, oldest first",
        after + 1
    );
    Finding { kind: "removed", record: None, message }
}

/// Returns where it starts and ends.
fn verify_file(
    file: impl BufRead,
    stored: &Anchor,
    roots: &[Root],
    exported: &[Head],
) -> Result<(Mark, Mark), String> {
    let parse = |line: io::Result<String>| {
        serde_json::from_str::<Line>(line.ok()?.trim_start_matches('\u{feff}')).ok()
    };
    let mut lines = file
        .lines()
        .filter(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
        .map(parse);
    let anchor = |jws: Option<&str>| {
        Anchor::verify(jws, roots).map_err(|failure| {
            format!("its anchor (the signed summary of the records before a given one) {failure}")
        })
    };
    let Some(Some(Line::Header { leastwise_archive: 1 | 2, from })) = lines.next() else {
        return Err("this file is not a Leastwise archive of version 1 or 2".into());
    };
    let mut heads = Heads::at(anchor(from.as_deref())?);
    let first = (heads.0, heads.anchor().count());
    while let Some(line) = lines.next() {
        match line {
            Some(Line::Record(row)) if heads.add(&row) => {
                let differs = |known: &Head| {
                    heads
                        .1
                        .get(&known.writer)
                        .is_some_and(|head| head.seq == known.seq && head != known)
                };
                if exported.iter().any(differs) || heads.0 == stored.n && heads.anchor() != *stored
                {
                    return Err(format!(
                        "up to record {}, this archive differs from a checkpoint or from this \
                         store",
                        row.n
                    ));
                }
            }
            Some(Line::Record(row)) => {
                return Err(format!(
                    "record {} ({}) was edited, or is out of place",
                    row.n,
                    quote(&row.id)
                ));
            }
            Some(Line::End { to })
                if anchor(Some(&to))? == heads.anchor() && lines.next().is_none() =>
            {
                return Ok((first, (heads.0, heads.anchor().count())));
            }
            _ => {
                return Err(format!(
                    "it was edited at or before the line after record {}",
                    heads.0
                ));
            }
        }
    }
    Err(format!("it was cut after record {}", heads.0))
}
