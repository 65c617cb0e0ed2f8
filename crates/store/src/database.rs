//! One transaction's way to its connection. It answers from the cache where it can, gathers rows
//! to insert them together, and keeps each job's work apart so that one can fail alone.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::types::Value;

use crate::backend::values::{Params, Row};
use crate::backend::{Backend, Sql, failed};
use crate::cache::{self, RunCache};
use crate::job::Scope;
use crate::notices::Notice;
use crate::{Fault, Result};

/// A statement whose rows wait until another statement or the commit needs them.
pub(crate) struct Bulk {
    pub table: &'static str,
    pub sql: Sql,
}

pub struct Database<'a> {
    backend: &'a dyn Backend,
    /// It holds several jobs, so each needs a savepoint.
    is_shared: bool,
    state: RefCell<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub caches: HashMap<String, RunCache>,
    pub notices: Vec<Notice>,
    waiting: Vec<(&'static Bulk, Vec<Value>)>,
    job: JobState,
    /// How many jobs have started.
    started: usize,
}

#[derive(Default)]
struct JobState {
    scope: Scope,
    /// How many of the waiting rows, and of the notices, are earlier jobs'.
    earlier: (usize, usize),
    /// Its number names its savepoint, so that going back to it can undo no other job.
    number: usize,
    has_savepoint: bool,
    has_written: bool,
    /// A statement failed, even if the job went on.
    failure: Option<Fault>,
    /// The failure was not this job's own.
    is_fatal: bool,
}

impl State {
    fn cache(&mut self) -> Option<&mut RunCache> {
        self.caches.get_mut(self.job.scope.only_run()?)
    }
}

impl<'a> Database<'a> {
    pub(crate) fn new(
        backend: &'a dyn Backend,
        caches: HashMap<String, RunCache>,
        is_shared: bool,
    ) -> Self {
        Self { backend, is_shared, state: RefCell::new(State { caches, ..State::default() }) }
    }

    pub(crate) fn start_job(&self, scope: Scope) {
        let state = &mut *self.state.borrow_mut();
        let earlier = (state.waiting.len(), state.notices.len());
        state.started += 1;
        state.job = JobState { scope, earlier, number: state.started, ..JobState::default() };
    }

    /// The outer failure is the whole transaction's. With the inner one, the job has been undone.
    pub(crate) fn end_job(&self, outcome: Result<()>) -> Result<Result<()>> {
        let state = &mut *self.state.borrow_mut();
        let job = std::mem::take(&mut state.job);
        let mut outcome = outcome.and(job.failure.map_or(Ok(()), Err));
        if job.has_savepoint && job.has_written {
            outcome = outcome.and_then(|()| self.backend.settle());
        }
        match outcome {
            Ok(()) if job.has_savepoint => {
                self.backend.execute(&format!("RELEASE job{}", job.number), &[]).map(Ok)
            }
            Ok(()) => Ok(Ok(())),
            Err(fault) if job.is_fatal || !self.is_shared => Err(fault),
            Err(fault) => {
                if job.has_savepoint {
                    self.backend.undo(&format!("job{}", job.number)).map_err(|_| fault.clone())?;
                }
                state.waiting.truncate(job.earlier.0);
                state.notices.truncate(job.earlier.1);
                job.scope.names.iter().for_each(|name| drop(state.caches.remove(name)));
                Ok(Err(fault))
            }
        }
    }

    pub(crate) fn commit(self) -> Result<State> {
        let mut state = self.state.into_inner();
        insert(self.backend, std::mem::take(&mut state.waiting))?;
        if !state.notices.is_empty() {
            self.backend.announce(&state.notices)?;
        }
        self.backend.commit().map(|()| state)
    }

    /// Every statement but a waiting one goes through here.
    fn send<T>(&self, sql: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let State { caches, waiting, job, .. } = &mut *self.state.borrow_mut();
        let send = || {
            if self.is_shared && !job.has_savepoint {
                job.is_fatal = true;
                insert(self.backend, waiting.drain(..std::mem::take(&mut job.earlier.0)))?;
                self.backend.execute(&format!("SAVEPOINT job{}", job.number), &[])?;
                (job.has_savepoint, job.is_fatal) = (true, false);
            }
            job.has_written |= !waiting.is_empty();
            insert(self.backend, waiting.drain(..))?;
            if !sql.starts_with("SELECT") {
                job.has_written = true;
                for name in &job.scope.names {
                    caches.get_mut(name).into_iter().for_each(|cache| cache.forget(sql));
                }
            }
            step()
        };
        let sent = send();
        sent.inspect_err(|fault| job.failure = Some(fault.clone()))
    }

    pub(crate) fn pick(&self, sql: &Sql) -> &'static str {
        self.backend.pick(sql)
    }

    pub(crate) fn counts_records(&self) -> bool {
        self.backend.counts_records()
    }

    pub(crate) fn in_scope(&self, holds: impl FnOnce(&Scope) -> bool) -> bool {
        holds(&self.state.borrow().job.scope)
    }

    /// The run that the job works in, if it has just one.
    pub(crate) fn run(&self) -> Option<String> {
        self.state.borrow().job.scope.only_run().map(String::from)
    }

    pub(crate) fn announce(&self, notice: Notice) {
        self.state.borrow_mut().notices.push(notice);
    }

    pub fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.send(sql, || self.backend.execute(sql, &params.values()))
    }

    /// Takes a lock that lasts to the commit. SQLite's one writer needs none.
    pub(crate) fn lock(&self, postgres: &'static str, params: impl Params) -> Result<()> {
        match self.pick(&Sql { sqlite: "", postgres }) {
            "" => Ok(()),
            sql => self.execute(sql, params),
        }
    }

    /// As [`Backend::execute_each`].
    pub(crate) fn execute_each(
        &self,
        sql: &Sql,
        params: impl Params,
        rows: impl IntoIterator<Item = Vec<Value>>,
    ) -> Result<()> {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() {
            return Ok(());
        }
        self.send(sql.sqlite, || self.backend.execute_each(sql, &params.values(), rows))
    }

    /// The caller keeps the table's cache true, with [`Self::set_cached`].
    pub(crate) fn insert_later(&self, bulk: &'static Bulk, row: Vec<Value>) {
        self.state.borrow_mut().waiting.push((bulk, row));
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let rows = self.send(sql, || self.backend.query(sql, &params.values()))?;
        rows.iter().map(read).collect::<Result<_>>().map_err(failed(sql))
    }

    /// For a query that finds at most one.
    pub fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let rows = self.send(sql, || self.backend.query(sql, &params.values()))?;
        rows.first().map(read).transpose().map_err(failed(sql))
    }

    /// For the one such query of a table. It reads nothing but that table's rows of the run that
    /// its first parameter names.
    pub(crate) fn cached<T>(
        &self,
        table: &'static str,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let rows = self.cached_rows(table, sql, params)?;
        rows.iter().map(read).collect::<Result<_>>().map_err(failed(sql))
    }

    fn cached_rows(
        &self,
        table: &'static str,
        sql: &str,
        params: impl Params,
    ) -> Result<Arc<[Row]>> {
        let params = params.values();
        let run = params.first().and_then(|run| run.as_str().ok());
        let key = self.in_scope(|scope| scope.only_run() == run).then(|| cache::key(&params));
        let find = |key: &Vec<u8>| self.state.borrow_mut().cache()?.get(table, key);
        if let Some(rows) = key.as_ref().and_then(find) {
            return Ok(rows);
        }
        let rows: Arc<[Row]> = self.send(sql, || self.backend.query(sql, &params))?.into();
        if let Some((key, cache)) = key.zip(self.state.borrow_mut().cache()) {
            cache.put(table, key, rows.clone());
        }
        Ok(rows)
    }

    /// Says what [`Self::cached`] would now find.
    pub(crate) fn set_cached(&self, table: &'static str, params: impl Params, value: Value) {
        let (params, caches) = (params.values(), &mut self.state.borrow_mut().caches);
        if let Some(cache) = params.first().and_then(|run| caches.get_mut(run.as_str().ok()?)) {
            cache.put(table, cache::key(&params), Arc::new([Row(vec![value])]));
        }
    }
}

/// Each table's rows keep their order.
fn insert(
    backend: &dyn Backend,
    waiting: impl IntoIterator<Item = (&'static Bulk, Vec<Value>)>,
) -> Result<()> {
    let mut tables: Vec<(&Bulk, Vec<Vec<Value>>)> = Vec::new();
    for (bulk, row) in waiting {
        match tables.iter_mut().find(|(known, _)| known.table == bulk.table) {
            Some((_, rows)) => rows.push(row),
            None => tables.push((bulk, vec![row])),
        }
    }
    tables.into_iter().try_for_each(|(bulk, rows)| backend.execute_each(&bulk.sql, &[], rows))
}
