//! Verifying the record: every chain, against stored and exported checkpoints.

use std::collections::HashMap;

use leastwise_core::authority::token::Root;
use leastwise_core::record::{Anchor, Head, Record};
use leastwise_core::text::quote;
use leastwise_store::{RecordRow, Result, Tx};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    pub records: u64,
    pub writers: usize,
    /// How many came before these, and are in archives.
    pub archived: u64,
    /// The first thing found wrong. What follows it can't be judged.
    pub finding: Option<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    /// `edited`, `removed`, `reordered`, `cut` or `unsigned`.
    pub kind: &'static str,
    /// The record at which it shows.
    pub record: Option<String>,
    pub message: String,
}

struct Chain {
    head: Head,
    last_id: String,
    /// The first record that no checkpoint has covered yet.
    unsigned_from: Option<String>,
    /// The stored checkpoint that lies ahead.
    ahead: Option<(String, Head)>,
}

struct Audit<'a> {
    tx: &'a Tx<'a>,
    roots: &'a [Root],
    exported: &'a [Head],
    chains: HashMap<String, Chain>,
}

/// `progress` hears how many records are done, and of how many.
pub fn verify(
    tx: &Tx,
    roots: &[Root],
    exported: &[Head],
    mut progress: impl FnMut(u64, u64),
) -> Result<Report> {
    let mut report = Report::default();
    let anchor = match Anchor::verify(tx.anchor()?.as_deref(), roots) {
        Ok(anchor) => anchor,
        Err(failure) => {
            return Ok(Report {
                finding: Some(Finding::edited(format!(
                    "the anchor (the signed summary of the archived records) {failure}"
                ))),
                ..report
            });
        }
    };
    let (mut position, last) = (anchor.n, tx.last_position()?);
    let start = anchor.n;
    report.archived = anchor.count();
    let chains =
        anchor.heads.into_iter().map(|head| (head.writer.clone(), Chain::at(head))).collect();
    let mut audit = Audit { tx, roots, exported, chains };
    'records: loop {
        let page = tx.page_to_the_end(if report.records == 0 { i64::MIN } else { position })?;
        if page.is_empty() {
            report.finding = audit.check_ends()?;
            break;
        }
        for row in page {
            report.finding = audit.check(&row, position)?;
            if report.finding.is_some() {
                break 'records;
            }
            position = row.n;
            report.records += 1;
        }
        progress(position.abs_diff(start), last.abs_diff(start));
    }
    Ok(Report { writers: audit.chains.len(), ..report })
}

impl Finding {
    pub fn edited(message: String) -> Self {
        Self { kind: "edited", record: None, message }
    }
}

impl Chain {
    fn at(head: Head) -> Self {
        Self { head, last_id: String::new(), unsigned_from: None, ahead: None }
    }
}

impl Audit<'_> {
    fn check(&mut self, row: &RecordRow, previous: i64) -> Result<Option<Finding>> {
        let name = format!("record {} ({})", row.n, quote(&row.id));
        let found = |kind, message: String| {
            Ok(Some(Finding { kind, record: Some(row.id.clone()), message }))
        };
        let Ok(record) = serde_json::from_str::<Record>(&row.body) else {
            return found("edited", format!("{name} was edited: it no longer parses"));
        };
        let fresh = || Chain::at(Head::start(&record.writer));
        let chain = self.chains.entry(record.writer.clone()).or_insert_with(fresh);
        chain.head.advance(&row.body);
        let follows = row.n == previous + 1 || row.n > previous && !self.tx.counts_records();
        if record.seq != chain.head.seq || !follows {
            let misplaced =
                record.seq < chain.head.seq || comes_later(self.tx, row.n, &chain.head)?;
            return match (misplaced, follows) {
                (true, _) => found(
                    "reordered",
                    format!("{name} is out of order: the records were reordered"),
                ),
                (false, false) => found(
                    "removed",
                    format!("record {} was removed, just before {name}", previous + 1),
                ),
                (false, true) => found(
                    "removed",
                    format!("entry {} of its chain was removed before {name}", chain.head.seq),
                ),
            };
        }
        if chain.head.hash != row.hash || record.event.id != row.id || record.event.run != row.run {
            return found("edited", format!("{name} was edited"));
        }
        chain.last_id.clone_from(&row.id);
        let from = quote(chain.unsigned_from.get_or_insert_with(|| row.id.clone()));
        if let Some(jws) = self.tx.checkpoint_near(&record.writer, record.seq)?
            && chain.ahead.as_ref().is_none_or(|(known, _)| *known != jws)
        {
            match Head::verify(&jws, self.roots) {
                Ok(head) => chain.ahead = Some((jws, head)),
                Err(failure) => {
                    return found("edited", format!("the checkpoint over {name} {failure}"));
                }
            }
        }
        let signed = chain.ahead.iter().map(|(_, head)| head).chain(self.exported);
        for head in signed.filter(|head| head.seq == record.seq && head.writer == record.writer) {
            if *head != chain.head {
                return found(
                    "edited",
                    format!(
                        "a record from {from} up to {name} was edited, and the hashes made anew"
                    ),
                );
            }
            chain.unsigned_from = None;
        }
        Ok(None)
    }

    /// Every commit signs its last record, so each chain must end at its newest checkpoint.
    fn check_ends(&self) -> Result<Option<Finding>> {
        let mut heads = self.exported.to_vec();
        for jws in self.tx.latest_checkpoints()? {
            match Head::verify(&jws, self.roots) {
                Ok(head) => heads.push(head),
                Err(failure) => {
                    return Ok(Some(Finding::edited(format!("a checkpoint {failure}"))));
                }
            }
        }
        let cut = heads.iter().find_map(|head| {
            let chain = self.chains.get(&head.writer);
            let missing = head
                .seq
                .checked_sub(chain.map_or(0, |chain| chain.head.seq))
                .filter(|missing| *missing > 0)?;
            let record = chain.map(|chain| chain.last_id.clone());
            let after = record.as_deref().map_or("its start".into(), quote);
            let message = format!(
                "the tail of the chain {} was cut: {missing} signed record(s) \
                were removed after {after}",
                head.writer
            );
            Some(Finding { kind: "cut", record, message })
        });
        let unsigned =
            self.chains.values().filter_map(|chain| chain.unsigned_from.clone()).min().map(|id| {
                let message = format!(
                    "no checkpoint signs the records from {} on: they were added, \
                or the tail was cut",
                    quote(&id)
                );
                Finding { kind: "unsigned", record: Some(id), message }
            });
        Ok(cut.or(unsigned))
    }
}

/// Whether the record that belongs at this head stands somewhere after `position`.
fn comes_later(tx: &Tx, mut position: i64, head: &Head) -> Result<bool> {
    loop {
        let page = tx.page_to_the_end(position)?;
        let Some(last) = page.last() else { return Ok(false) };
        position = last.n;
        let mut records =
            page.iter().filter_map(|row| serde_json::from_str::<Record>(&row.body).ok());
        if records.any(|record| record.seq == head.seq && record.writer == head.writer) {
            return Ok(true);
        }
    }
}
