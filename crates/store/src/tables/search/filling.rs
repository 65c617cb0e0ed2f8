//! Adding records to the index, and taking out those that are archived.

use std::collections::BTreeSet;

use leastwise_core::record::Event;

use super::terms::{keys_of, word_keys_of};
use crate::backend::Sql;
use crate::job::COMMON;
use crate::{RecordRow, Result, Tx, fault};

/// A step ends once it has so many. On SQLite, calls wait while it is written.
const MAX_ENTRIES: usize = 2500;
/// The most pages that a step reads, and their length. A few long requests can fill a step.
const PAGES: (usize, i64) = (20, 25);

/// The entries for the next few records. A read works them out, so that the write is short.
pub struct IndexStep {
    /// How far the index went when this was read.
    after: i64,
    first: i64,
    last: i64,
    entries: BTreeSet<(i64, i64)>,
    /// No record came after it.
    pub is_last: bool,
}

impl Tx<'_> {
    /// The index has every record up to this position.
    pub fn indexed_position(&self) -> Result<i64> {
        let sql = "SELECT n FROM search_progress WHERE id = 1";
        Ok(self.database.row(sql, (), |row| row.get(0))?.unwrap_or(0))
    }

    /// It needs a read in order, or a record that is still being committed would be passed over.
    pub fn next_index_step(&self) -> Result<Option<IndexStep>> {
        let after = self.indexed_position()?;
        let (mut entries, mut first, mut last) = (BTreeSet::new(), None, after);
        'step: for _ in 0..PAGES.0 {
            let rows = self.rows_between(last, self.horizon, PAGES.1)?;
            if rows.is_empty() {
                break;
            }
            for row in rows {
                (first, last) = (first.or(Some(row.n)), row.n);
                entries.extend(self.entries_of(row)?);
                if entries.len() >= MAX_ENTRIES {
                    break 'step;
                }
            }
        }
        let is_last = last >= self.last_position()?;
        Ok(first.map(|first| IndexStep { after, first, last, entries, is_last }))
    }

    /// The words of any turn lead to its run's opening.
    fn entries_of(&self, row: RecordRow) -> Result<Vec<(i64, i64)>> {
        let Ok(event) = serde_json::from_str::<Event>(&row.body) else { return Ok(Vec::new()) };
        let mut entries = Vec::from_iter(keys_of(&event).into_iter().map(|key| (key, row.n)));
        let words = word_keys_of(&event);
        if let Some(run) = row.run.filter(|_| !words.is_empty())
            && let Some(opening) = self.position_of(&run)?
        {
            entries.extend(words.into_iter().map(|key| (key, opening)));
        }
        Ok(entries)
    }

    /// It does nothing, and says so, if another process has indexed or archived these records
    /// since they were read. Both hold the common scope.
    pub fn take_index_step(&self, step: IndexStep) -> Result<bool> {
        if !self.holds(COMMON) {
            return Err(fault("a job may not index without the common scope"));
        }
        if self.indexed_position()? != step.after || self.first_position()? > step.first {
            return Ok(false);
        }
        let sql = Sql {
            sqlite: "INSERT INTO search_entries VALUES ($1, $2, 1 + coalesce(
                (SELECT ordinal FROM search_entries WHERE term = $1 ORDER BY n DESC LIMIT 1), 0))
                ON CONFLICT DO NOTHING",
            postgres: "INSERT INTO search_entries
                SELECT term, n, row_number() OVER (PARTITION BY term ORDER BY n) + coalesce(
                (SELECT ordinal FROM search_entries WHERE term = given.term ORDER BY n DESC LIMIT 1)
                , 0) FROM unnest($1::int8[], $2::int8[]) AS given (term, n) ON CONFLICT DO NOTHING",
        };
        let rows = step.entries.into_iter().map(|(key, n)| vec![key.into(), n.into()]);
        self.database.execute_each(&sql, (), rows)?;
        let sql =
            "INSERT INTO search_progress VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET n = $1";
        self.database.execute(sql, [step.last]).map(|()| true)
    }

    /// Takes out the records up to `last`, which must still be there to say what their terms are.
    pub(crate) fn drop_from_index(&self, last: i64) -> Result<()> {
        let (indexed, mut after, mut keys) = (self.indexed_position()?, 0, BTreeSet::new());
        loop {
            let rows = self.page_between(after, last.min(indexed))?;
            let Some(end) = rows.last() else { break };
            after = end.n;
            for event in rows.iter().filter_map(|row| serde_json::from_str(&row.body).ok()) {
                keys.extend(keys_of(&event).into_iter().chain(word_keys_of(&event)));
            }
        }
        let sql = Sql {
            sqlite: "DELETE FROM search_entries WHERE term = $2 AND n <= $1",
            postgres: "DELETE FROM search_entries WHERE term = ANY ($2::int8[]) AND n <= $1",
        };
        self.database.execute_each(&sql, [last], keys.into_iter().map(|key| vec![key.into()]))
    }
}
