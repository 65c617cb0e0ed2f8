//! What a run knows of links, and of the values that its user picked.

use std::collections::BTreeSet;

use leastwise_core::json::digest_value;
use leastwise_core::trust::sources::Fact;
use serde_json::json;

use crate::backend::Sql;
use crate::{Result, Tx};

/// Past this, a run learns no more links. Nothing is dropped to make room, since one fact can
/// limit another.
const MAX_FACTS: i64 = 100_000;

const INSERT: Sql = Sql {
    sqlite: "INSERT INTO facts VALUES ($1, $3, $2) ON CONFLICT DO NOTHING",
    postgres: "INSERT INTO facts SELECT $1::text, unnest($3::text[]), $2::text
        ON CONFLICT DO NOTHING",
};

fn key(fact: &Fact) -> String {
    let letter = if matches!(fact, Fact::MadeUp(_) | Fact::MadeUpMany) { 'a' } else { 'b' };
    format!("{letter}{}", digest_value(json!(fact)))
}

impl Tx<'_> {
    /// Keeps what a call or its result shows. Once an agent has made up a link to a site, a result
    /// may only be echoing it, so no further link to that site counts as read.
    pub fn learn_links<'a>(
        &self,
        run: &str,
        record: &str,
        facts: impl IntoIterator<Item = &'a Fact>,
    ) -> Result<()> {
        let mut facts = Vec::from_iter(facts);
        if facts.is_empty() {
            return Ok(());
        }
        let count = "SELECT count(*) FROM facts WHERE run = $1";
        let room = MAX_FACTS - self.database.row(count, [run], |row| row.get(0))?.unwrap_or(0);
        let sql = "SELECT fact FROM facts WHERE run = $1 AND fact < 'b'";
        let made_up =
            BTreeSet::from_iter(self.database.rows(sql, [run], |it| it.get::<String>(0))?);
        let every_site = made_up.contains(&key(&Fact::MadeUpMany));
        facts.retain(|fact| match fact {
            Fact::Read(link) => !every_site && !made_up.contains(&key(&Fact::made_up(link))),
            _ => !made_up.contains(&key(fact)),
        });
        facts.truncate(room.try_into().unwrap_or_default());
        self.insert_facts(run, record, &facts)
    }

    pub fn insert_facts(&self, run: &str, record: &str, facts: &[&Fact]) -> Result<()> {
        let rows = facts.iter().map(|fact| vec![key(fact).into()]);
        self.database.execute_each(&INSERT, [run, record], rows)
    }

    /// The record by which a run came to know a fact.
    pub fn fact(&self, run: &str, fact: &Fact) -> Result<Option<String>> {
        let sql = "SELECT record FROM facts WHERE run = $1 AND fact = $2";
        self.database.row(sql, (run, key(fact)), |row| row.get(0))
    }
}
