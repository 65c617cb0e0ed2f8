//! `log` and `export`.

use std::collections::VecDeque;
use std::io::{BufWriter, Write};
use std::time::Duration;

use clap::Args;
use leastwise_core::record::{Record, Verdict};
use leastwise_core::text::{printable, quote};
use leastwise_engine::audit::history::History;
use leastwise_engine::ids;

use super::{Locations, Outcome, progress, say, written};
use crate::Error;
use crate::doors::summary::summary;

const POLL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Log {
    /// Only this run's records
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only the records of this user's runs
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only what this agent did, and its spawn
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Only records of this kind, such as call, spawn or message
    #[arg(long)]
    kind: Option<String>,
    /// Only records with this verdict
    #[arg(long, value_parser = ["allow", "ask", "deny"])]
    decision: Option<String>,
    /// Only what went ahead because its run was observed, and would otherwise have had this verdict
    #[arg(long, value_parser = ["ask", "deny"])]
    would: Option<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "SERVER.TOOL")]
    tool: Option<String>,
    /// Only records newer than this, such as 30m or 2h
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    since: Option<Duration>,
    /// Start after the record with this id. To get the next page, give the last id of this one
    #[arg(long, value_name = "ID")]
    after: Option<String>,
    /// Print only the first N records
    #[arg(long, value_name = "N", conflicts_with = "last")]
    limit: Option<usize>,
    /// Print only the last N records
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Go on printing records as they come
    #[arg(long, short)]
    follow: bool,
    /// Print each record whole, as one line of JSON
    #[arg(long)]
    json: bool,
}

impl Log {
    pub(super) async fn run(mut self, locations: &Locations) -> Result<Outcome, Error> {
        let mut history = History::open(&locations.open()?, self.after.clone(), self.run.clone())
            .await?
            .of_user(self.user.clone())?;
        let earliest =
            self.since.map(|since| ids::timestamp(ids::now() - since.as_millis() as i64));
        let (mut outcome, mut left, mut held) =
            (Outcome::Fine, self.limit.unwrap_or(usize::MAX), VecDeque::new());
        while left > 0 {
            let page = history.next_page().await?;
            let caught_up = page.is_empty();
            for row in page {
                let Ok(record) = serde_json::from_str::<Record>(&row.body) else {
                    tracing::warn!(
                        "record {} ({}) is unreadable; run `leastwise audit verify`",
                        row.n,
                        quote(&row.id)
                    );
                    outcome = Outcome::Findings;
                    continue;
                };
                if left > 0
                    && self.wants(&record)
                    && earliest.as_ref().is_none_or(|earliest| record.time >= *earliest)
                {
                    held.push_back(if self.json {
                        row.body
                    } else {
                        format!("{}  {}  {}", record.time, row.id, summary(&record.event))
                    });
                    left -= 1;
                }
                held.drain(..held.len().saturating_sub(self.last.unwrap_or(usize::MAX)));
            }
            self.last.take_if(|_| caught_up);
            if self.last.is_none() {
                held.drain(..).try_for_each(say)?;
            }
            match (caught_up, self.follow) {
                (true, true) => tokio::time::sleep(POLL).await,
                (true, false) => break,
                (false, _) => {}
            }
        }
        Ok(outcome)
    }

    fn wants(&self, Record { event, .. }: &Record) -> bool {
        let details = &event.details;
        let fits = |wanted: &Option<String>, actual: &str| {
            wanted.as_ref().is_none_or(|wanted| wanted == actual)
        };
        (fits(&self.agent, event.agent.as_deref().unwrap_or_default())
            || fits(&self.agent, &event.id))
            && fits(&self.kind, details.kind())
            && fits(&self.decision, details.verdict().map_or("", Verdict::name))
            && fits(&self.would, details.would().map_or("", Verdict::name))
            && fits(&self.tool, details.tool().unwrap_or_default())
    }
}

#[derive(Args)]
pub struct Export {
    /// Start after this record, to go on from an earlier export. Without this, all are printed
    #[arg(long, value_name = "ID")]
    after: Option<String>,
}

impl Export {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let mut history = History::open(&locations.open()?, self.after, None).await?;
        let (last, mut done) = (history.last_position().await?, 0);
        while history.position() < last {
            let page = history.next_page().await?;
            if page.is_empty() {
                break;
            }
            let mut out = BufWriter::new(std::io::stdout().lock());
            written(
                page.iter()
                    .try_for_each(|row| writeln!(out, "{}", printable(&row.body)))
                    .and_then(|()| out.flush()),
            )?;
            done += page.len() as u64;
            progress(done, done + (last - history.position()).max(0) as u64);
        }
        Ok(Outcome::Fine)
    }
}
