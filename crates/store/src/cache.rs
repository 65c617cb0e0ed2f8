//! What a process has read of each run. It counts only at the version that the process left.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::types::{Value, ValueRef};

use crate::backend::Held;
use crate::backend::values::Row;

const MAX_RUNS: usize = 4096;
/// For one table of one run.
const MAX_ANSWERS: usize = 256;
const MAX_RUN_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Caches(Mutex<HashMap<String, RunCache>>);

#[derive(Default)]
pub struct RunCache {
    version: i64,
    /// About how much it holds.
    bytes: usize,
    /// Each table has one cached query.
    tables: Vec<(&'static str, Answers)>,
}

/// By the query's parameters.
type Answers = HashMap<Vec<u8>, Arc<[Row]>>;

impl Caches {
    /// They are out while their runs are held, so those of a failed commit never come back.
    pub fn take(&self, held: &[Held]) -> HashMap<String, RunCache> {
        let mut all = self.0.lock();
        let take = |Held { name, versions }: &Held| {
            let (kept, (found, version)) = (all.remove(name), (*versions)?);
            let kept = kept.filter(|cache| cache.version == found).unwrap_or_default();
            Some((name.clone(), RunCache { version, ..kept }))
        };
        held.iter().filter_map(take).collect()
    }

    pub fn put_back(&self, caches: HashMap<String, RunCache>) {
        let mut all = self.0.lock();
        if all.len() > MAX_RUNS {
            all.retain(|_, _| rand::random());
        }
        all.extend(caches.into_iter().filter(|(_, cache)| !cache.tables.is_empty()));
    }
}

pub fn key(params: &[ValueRef]) -> Vec<u8> {
    let mut key = Vec::with_capacity(128);
    for param in params {
        match param {
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => key.extend(*bytes),
            other => key.extend(format!("{other:?}").bytes()),
        }
        // No text has this byte.
        key.push(0xff);
    }
    key
}

fn weight(key: &[u8], rows: &[Row]) -> usize {
    let values = rows.iter().flat_map(|row| &row.0);
    let text = |value: &Value| if let Value::Text(text) = value { text.len() } else { 0 };
    key.len() + values.map(|value| 32 + text(value)).sum::<usize>()
}

impl RunCache {
    pub fn get(&self, table: &str, key: &[u8]) -> Option<Arc<[Row]>> {
        self.tables.iter().find(|(name, _)| *name == table)?.1.get(key).cloned()
    }

    pub fn put(&mut self, table: &'static str, key: Vec<u8>, rows: Arc<[Row]>) {
        let bytes = weight(&key, &rows);
        let answers = self.tables.iter_mut().find(|(name, _)| *name == table).map(|it| &mut it.1);
        let count = answers.as_ref().map_or(0, |answers| answers.len());
        if let Some(old) = answers.and_then(|answers| answers.remove(&key)) {
            self.bytes = self.bytes.saturating_sub(weight(&key, &old));
        }
        if bytes > MAX_RUN_BYTES / 2 {
            return;
        }
        if self.bytes + bytes > MAX_RUN_BYTES || count >= MAX_ANSWERS {
            self.clear();
        }
        self.bytes += bytes;
        match self.tables.iter_mut().find(|(name, _)| *name == table) {
            Some((_, answers)) => drop(answers.insert(key, rows)),
            None => self.tables.push((table, HashMap::from([(key, rows)]))),
        }
    }

    /// Forgets each table that a statement names.
    pub fn forget(&mut self, sql: &str) {
        for (_, answers) in self.tables.extract_if(.., |(table, _)| sql.contains(*table)) {
            let bytes: usize = answers.iter().map(|(key, rows)| weight(key, rows)).sum();
            self.bytes = self.bytes.saturating_sub(bytes);
        }
    }

    pub fn clear(&mut self) {
        (self.bytes, self.tables) = Default::default();
    }
}
