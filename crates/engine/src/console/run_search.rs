//! Finding runs by the words of their requests, their role, their user and when they started.

use std::ops::Range;

use leastwise_core::refusal::Refusal;
use leastwise_store as store;
use leastwise_store::{Term, Tx, ids};

use super::Console;
use super::views::{RunSummary, summarise};

/// One page of a search for words looks at so many runs that have the rarest of them.
const MAX_CANDIDATES: usize = 500;
const MAX_WORDS: usize = 32;
const MAX_ALERTS: usize = 4;

pub struct RunFilter {
    /// The user said each word of this, in the request or in a later turn.
    pub text: Option<String>,
    pub role: Option<String>,
    pub user: Option<String>,
    /// The start of a time in RFC 3339, such as `2030-01-31T09`. Both ends are included.
    pub since: Option<String>,
    pub until: Option<String>,
}

/// One page of what a search found.
#[derive(Default)]
pub struct FoundRuns {
    /// Newest first.
    pub runs: Vec<RunSummary>,
    pub total: u64,
    /// The count stopped before the oldest runs, so more may match.
    pub is_partial: bool,
    /// The next page starts before this position.
    pub next: Option<i64>,
}

struct Matches {
    positions: Vec<i64>,
    /// Runs before this position were not looked at.
    stopped_at: Option<i64>,
}

impl Console {
    /// Up to `limit` runs that were opened before the position `before`.
    pub async fn find_runs(
        &self,
        filter: RunFilter,
        before: i64,
        limit: usize,
    ) -> Result<FoundRuns, Refusal> {
        let words = store::words(filter.text.as_deref().unwrap_or_default());
        if words.len() > MAX_WORDS {
            return Err(Refusal::malformed(format!("a search has at most {MAX_WORDS} words")));
        }
        if filter.text.is_some() && words.is_empty() {
            return Ok(FoundRuns::default());
        }
        let work = move |tx: &mut Tx| {
            let runs = Term::Runs { role: filter.role.as_deref(), user: filter.user.as_deref() };
            let terms = Vec::from_iter(words.iter().map(|word| Term::Word(word)).chain([runs]));
            find(tx, &terms, filter.range(tx)?, before, limit)
        };
        self.state.store.read(work).await
    }
}

impl RunFilter {
    fn range(&self, tx: &Tx) -> store::Result<Range<i64>> {
        let start = self.since.as_deref().map_or(Ok(0), |time| tx.position_at(time))?;
        // No character of a time sorts after the tilde.
        let end = self.until.as_ref().map(|time| tx.position_at(&format!("{time}~")));
        Ok(start..end.transpose()?.unwrap_or(i64::MAX))
    }
}

fn find(
    tx: &Tx,
    terms: &[Term],
    range: Range<i64>,
    before: i64,
    limit: usize,
) -> store::Result<FoundRuns> {
    let mut lists = Vec::from_iter(terms.iter().copied().zip(tx.spans(terms, &range)?));
    lists.sort_by_key(|(_, span)| span.count);
    let terms = Vec::from_iter(lists.iter().map(|(term, _)| *term));
    let rest = range.start..range.end.min(before);
    let (total, is_partial, mut page) = match lists.as_slice() {
        [(_, span)] => (span.count, false, intersect(tx, &terms, &rest, limit + 1)?),
        _ => {
            let newest = intersect(tx, &terms, &range, MAX_CANDIDATES)?;
            let (total, is_partial) = (newest.positions.len() as u64, newest.stopped_at.is_some());
            let later = (rest != range).then(|| intersect(tx, &terms, &rest, MAX_CANDIDATES));
            (total, is_partial, later.transpose()?.unwrap_or(newest))
        }
    };
    let has_more = page.positions.len() > limit;
    page.positions.truncate(limit);
    let next = page.positions.last().copied().filter(|_| has_more).or(page.stopped_at);
    let (openings, now) = (tx.records_at(&page.positions)?, ids::now());
    let runs = openings.into_iter().map(|(_, it)| summarise(tx, it.event.id, MAX_ALERTS, now));
    Ok(FoundRuns { runs: runs.collect::<store::Result<_>>()?, total, is_partial, next })
}

/// Those of the first list's newest `candidates` that every other list has too.
fn intersect(
    tx: &Tx,
    terms: &[Term],
    range: &Range<i64>,
    candidates: usize,
) -> store::Result<Matches> {
    let first = terms.first().map(|term| tx.positions(*term, range, candidates + 1));
    let mut positions = first.transpose()?.unwrap_or_default();
    let has_more = positions.len() > candidates;
    positions.truncate(candidates);
    let stopped_at = positions.last().copied().filter(|_| has_more);
    for term in terms.iter().skip(1) {
        if !positions.is_empty() {
            positions = tx.positions_among(*term, &positions)?;
        }
    }
    Ok(Matches { positions, stopped_at })
}
