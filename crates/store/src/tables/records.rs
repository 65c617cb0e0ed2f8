//! Appending to the record, and reading it back.

use leastwise_core::record::{Details, Event, Record};
use leastwise_core::signing::jws::Key;
use leastwise_core::text::printable;
use serde::{Deserialize, Serialize};

use crate::backend::Sql;
use crate::backend::values::Row;
use crate::database::Bulk;
use crate::job::COMMON;
use crate::{Result, Tx, fault, ids, traceparent};

/// How many records share one stored checkpoint.
const STRETCH: u64 = 256;

static RECORDS: Bulk = Bulk {
    table: "records",
    sql: Sql {
        sqlite: "INSERT INTO records (id, run, body, hash) VALUES ($1, $2, $3, $4)",
        postgres: "INSERT INTO records (id, run, body, hash)
            SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[])",
    },
};

static CHECKPOINTS: Bulk = Bulk {
    table: "checkpoints",
    sql: Sql {
        sqlite: "INSERT INTO checkpoints VALUES ($1, $2, $3)
            ON CONFLICT (writer, stretch) DO UPDATE SET jws = excluded.jws",
        postgres: "INSERT INTO checkpoints SELECT * FROM unnest($1::text[], $2::int8[], $3::text[])
            ON CONFLICT (writer, stretch) DO UPDATE SET jws = excluded.jws",
    },
};

/// A record as it is stored, not yet parsed or verified.
#[derive(Serialize, Deserialize)]
pub struct RecordRow {
    pub n: i64,
    pub id: String,
    pub run: Option<String>,
    pub body: String,
    pub hash: String,
}

fn read(row: &Row) -> Result<RecordRow> {
    Ok(RecordRow {
        n: row.get(0)?,
        id: row.get(1)?,
        run: row.get(2)?,
        body: row.get(3)?,
        hash: row.get(4)?,
    })
}

/// An event of the request that is being served, which belongs to no run.
pub fn event<D: Into<Details>>(id: &str, details: D) -> Event<D> {
    Event::new(id, traceparent::current(), details)
}

impl Tx<'_> {
    pub fn append(&mut self, event: Event<impl Into<Details>>) -> Result<()> {
        let mut event = event.finish();
        if let (None, Some(run)) = (event.observed, &event.run) {
            event.observed = Some(self.is_observed(run)?);
        }
        // Or its position could be out of step with what it records.
        if !self.holds(event.run.as_deref().unwrap_or(COMMON)) {
            return Err(fault("a job may not record for a run that it doesn't hold"));
        }
        self.keyholder.redact(&mut event);
        let head = self.head.as_mut().ok_or_else(|| fault("a read records nothing"))?;
        let record = Record {
            v: 1,
            writer: head.writer.clone(),
            seq: head.seq + 1,
            time: ids::timestamp(ids::now()),
            event,
        };
        // The same JSON, and what the chain covers can then be printed as it is.
        let body = printable(&serde_json::to_string(&record).map_err(fault)?);
        head.advance(&body);
        let Event { id, run, .. } = &record.event;
        let row =
            vec![id.clone().into(), run.clone().into(), body.into(), head.hash.clone().into()];
        self.database.insert_later(&RECORDS, row);
        self.appended.push(record);
        Ok(())
    }

    pub(crate) fn checkpoint(&self, root: &Key) -> Result<()> {
        let head = self.head.as_ref().ok_or_else(|| fault("a read signs nothing"))?;
        let (stretch, jws) = ((head.seq / STRETCH) as i64, head.sign(root).map_err(fault)?);
        let row = vec![head.writer.clone().into(), stretch.into(), jws.into()];
        self.database.insert_later(&CHECKPOINTS, row);
        Ok(())
    }

    /// Whether positions follow one another without a gap. They always rise.
    pub fn counts_records(&self) -> bool {
        self.database.counts_records()
    }

    /// A record that doesn't parse is as good as missing. `audit verify` names it.
    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        let body: Option<String> =
            self.database.row("SELECT body FROM records WHERE id = $1", [id], |row| row.get(0))?;
        Ok(body.and_then(|body| serde_json::from_str(&body).ok()))
    }

    /// The newest record of the runs that have an agent whose name starts so.
    pub fn last_record_by_name(&self, start: &str) -> Result<Option<Record>> {
        let sql =
            "SELECT body FROM records WHERE run IN (SELECT run FROM agents WHERE name LIKE $1)
                   ORDER BY n DESC LIMIT 1";
        let body: Option<String> =
            self.database.row(sql, [format!("{start}%").as_str()], |row| row.get(0))?;
        Ok(body.and_then(|body| serde_json::from_str(&body).ok()))
    }

    pub fn position_of(&self, id: &str) -> Result<Option<i64>> {
        self.database.row("SELECT n FROM records WHERE id = $1", [id], |row| row.get(0))
    }

    pub fn last_position(&self) -> Result<i64> {
        let sql = "SELECT n FROM records WHERE n <= $1 ORDER BY n DESC LIMIT 1";
        Ok(self.database.row(sql, [self.horizon], |row| row.get(0))?.unwrap_or(0))
    }

    /// The next page of records after position `after`, of one run or of all.
    pub fn page(&self, after: i64, run: Option<&str>) -> Result<Vec<RecordRow>> {
        let Some(run) = run else { return self.page_between(after, self.horizon) };
        let sql = "SELECT n, id, run, body, hash FROM records WHERE run = $1 AND n > $2
            ORDER BY run, n LIMIT 500";
        self.database.rows(sql, (run, after), read)
    }

    /// The same, of all runs, up to the last that this read sees. Stored checkpoints go that far.
    pub fn page_to_the_end(&self, after: i64) -> Result<Vec<RecordRow>> {
        self.page_between(after, i64::MAX)
    }

    pub(crate) fn page_between(&self, after: i64, last: i64) -> Result<Vec<RecordRow>> {
        self.rows_between(after, last, 500)
    }

    pub(super) fn rows_between(&self, after: i64, last: i64, limit: i64) -> Result<Vec<RecordRow>> {
        let sql = "SELECT n, id, run, body, hash FROM records WHERE n > $1 AND n <= $2
            ORDER BY n LIMIT $3";
        self.database.rows(sql, [after, last, limit], read)
    }

    /// A page of the runs of one user, or of one of those.
    pub fn page_of_user(
        &self,
        after: i64,
        (user, run): (&str, Option<&str>),
        limit: u32,
    ) -> Result<Vec<RecordRow>> {
        let sql = "SELECT n, id, run, body, hash FROM records WHERE n IN (
            SELECT n FROM user_runs JOIN records ON records.run = user_runs.run
            WHERE n > $1 AND n <= $5 AND end_user = $2
            AND user_runs.run = coalesce($3, user_runs.run)
            ORDER BY n LIMIT $4) ORDER BY n";
        self.database.rows(sql, (after, user, run, limit, self.horizon), read)
    }

    /// The stored checkpoint of the stretch that holds a writer's record `seq`.
    pub fn checkpoint_near(&self, writer: &str, seq: u64) -> Result<Option<String>> {
        let sql = "SELECT jws FROM checkpoints WHERE writer = $1 AND stretch = $2";
        self.database.row(sql, (writer, (seq / STRETCH) as i64), |row| row.get(0))
    }

    /// Any one, by which to tell whose store this is.
    pub fn some_checkpoint(&self) -> Result<Option<String>> {
        self.database.row(
            "SELECT jws FROM checkpoints ORDER BY writer DESC, stretch DESC LIMIT 1",
            (),
            |row| row.get(0),
        )
    }

    /// Each writer's newest checkpoint.
    pub fn latest_checkpoints(&self) -> Result<Vec<String>> {
        let sql = "SELECT jws FROM checkpoints WHERE (writer, stretch) IN (SELECT writer,
            max(stretch) FROM checkpoints GROUP BY writer)";
        self.database.rows(sql, (), |row| row.get(0))
    }
}
