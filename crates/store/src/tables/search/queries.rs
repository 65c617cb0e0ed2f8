//! Reading the index. No query reads more as the record grows.

use std::ops::Range;

use leastwise_core::record::Record;
use serde::Deserialize;
use serde_json::json;

use super::Term;
use crate::backend::Sql;
use crate::{Result, Tx};

/// The part of a list that lies in a range of positions.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub count: u64,
    pub first: Option<i64>,
    pub last: Option<i64>,
}

macro_rules! spans_of {
    ($given:literal) => {
        concat!(
            "SELECT low, high,
                (SELECT ordinal FROM search_entries WHERE term = wanted AND n = high)
                - (SELECT ordinal FROM search_entries WHERE term = wanted AND n = low) + 1
            FROM (SELECT place, wanted,
                (SELECT n FROM search_entries WHERE term = wanted AND n >= $2 AND n < $3
                ORDER BY n LIMIT 1) AS low,
                (SELECT n FROM search_entries WHERE term = wanted AND n >= $2 AND n < $3
                ORDER BY n DESC LIMIT 1) AS high
                FROM (",
            $given,
            ") AS given ORDER BY place LIMIT 10000) AS ends ORDER BY place"
        )
    };
}

impl Tx<'_> {
    /// One for each term, in order.
    pub fn spans(&self, terms: &[Term], range: &Range<i64>) -> Result<Vec<Span>> {
        // The inner `LIMIT` keeps either engine from looking for each end twice.
        let sql = self.database.pick(&Sql {
            sqlite: spans_of!("SELECT key AS place, value AS wanted FROM json_each($1)"),
            postgres: spans_of!(
                "SELECT place, text::int8 AS wanted FROM json_array_elements_text($1::text::json)
                WITH ORDINALITY AS list (text, place)"
            ),
        });
        let keys = json!(Vec::from_iter(terms.iter().map(|term| term.key()))).to_string();
        self.database.rows(sql, (keys, range.start, range.end), |row| {
            let count = row.get::<Option<i64>>(2)?.map_or(0, |count| count.max(1).unsigned_abs());
            Ok(Span { count, first: row.get(0)?, last: row.get(1)? })
        })
    }

    /// The last positions of a list that lie in a range, newest first.
    pub fn positions(&self, term: Term, range: &Range<i64>, limit: usize) -> Result<Vec<i64>> {
        let sql = "SELECT n FROM search_entries WHERE term = $1 AND n >= $2 AND n < $3
            ORDER BY n DESC LIMIT $4";
        self.database
            .rows(sql, (term.key(), range.start, range.end, limit as i64), |row| row.get(0))
    }

    /// Those of these positions that a list holds, newest first.
    pub fn positions_among(&self, term: Term, among: &[i64]) -> Result<Vec<i64>> {
        let sql = self.database.pick(&Sql {
            sqlite: "SELECT n FROM json_each($2) CROSS JOIN search_entries
                ON term = $1 AND n = value ORDER BY n DESC",
            postgres: "SELECT n FROM search_entries WHERE term = $1
                AND n = ANY (ARRAY(SELECT json_array_elements_text($2::text::json)::int8))
                ORDER BY n DESC",
        });
        self.database.rows(sql, (term.key(), json!(among).to_string()), |row| row.get(0))
    }

    /// The records at these positions, newest first. Those that can't be read are left out.
    pub fn records_at(&self, positions: &[i64]) -> Result<Vec<(i64, Record)>> {
        let sql = self.database.pick(&Sql {
            sqlite: "SELECT n, body FROM records WHERE n IN (SELECT value FROM json_each($1))
                ORDER BY n DESC",
            postgres: "SELECT n, body FROM records
                WHERE n = ANY (ARRAY(SELECT json_array_elements_text($1::text::json)::int8))
                ORDER BY n DESC",
        });
        let rows = self.database.rows(sql, [json!(positions).to_string()], |row| {
            let (n, record) = (row.get(0)?, serde_json::from_str(&row.get::<String>(1)?));
            Ok(record.ok().map(|record| (n, record)))
        })?;
        Ok(rows.into_iter().flatten().collect())
    }

    /// That of the oldest record that isn't archived.
    pub fn first_position(&self) -> Result<i64> {
        let sql = "SELECT n FROM records ORDER BY n LIMIT 1";
        Ok(self.database.row(sql, (), |row| row.get(0))?.unwrap_or(0))
    }

    /// The position from which records have this time or a later one, in the order of text. It
    /// takes times to rise with positions, as they do within the skew of the writers' clocks.
    pub fn position_at(&self, time: &str) -> Result<i64> {
        #[derive(Deserialize)]
        struct Timed {
            time: String,
        }

        let sql = "SELECT body FROM records WHERE n >= $1 ORDER BY n LIMIT 1";
        let (mut low, mut high) = (0, self.last_position()?.saturating_add(1));
        while low < high {
            let middle = low + (high - low) / 2;
            let body = self.database.row(sql, [middle], |row| row.get::<String>(0))?;
            let found = body.and_then(|body| serde_json::from_str::<Timed>(&body).ok());
            match found.is_some_and(|found| found.time.as_str() >= time) {
                true => high = middle,
                false => low = middle + 1,
            }
        }
        Ok(low)
    }
}
