//! A piece of work for the store, and what it needs to itself.

use std::time::Instant;

use tokio::sync::oneshot;

use crate::{Fault, Result, Tx};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    #[doc(hidden)]
    Read,
    /// Survives the death of the process.
    Write,
    /// Survives the death of the machine.
    Sync,
}

/// What a job may change. While it runs, no job of any process works under one of these names.
#[derive(Clone, Default)]
pub struct Scope {
    pub(crate) names: Vec<String>,
    pub(crate) company: Company,
}

/// Which jobs may share a job's commit, where there are several lanes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Company {
    None,
    #[default]
    SameNames,
    AnyBrief,
}

/// The name for all that belongs to no run. No run's id has a space.
pub(crate) const COMMON: &str = "no run";
const USER: &str = "user ";

impl Scope {
    pub fn run(id: &str) -> Self {
        Self { names: vec![id.into()], ..Self::default() }
    }

    /// Keys, operators, pins, the webhook's outbox and the like.
    pub fn common() -> Self {
        Self::run(COMMON)
    }

    /// That of a record.
    pub fn of(run: Option<&str>) -> Self {
        Self::run(run.unwrap_or(COMMON))
    }

    pub fn and_runs<'a>(mut self, ids: impl IntoIterator<Item = &'a String>) -> Self {
        self.names.extend(ids.into_iter().cloned());
        self
    }

    /// Also the budgets of a user, or of the runs that have none.
    pub fn and_user(mut self, user: Option<&str>) -> Self {
        self.names.push(format!("{USER}{}", user.unwrap_or_default()));
        self
    }

    /// Also the right to give an agent this name, if it is to have one.
    pub fn and_name(mut self, name: Option<&str>) -> Self {
        self.names.extend(name.map(|name| format!("name {name}")));
        self
    }

    /// It seldom needs more than the cache, so other runs' jobs lose nothing by sharing its commit.
    pub fn brief(self) -> Self {
        Self { company: Company::AnyBrief, ..self }
    }

    /// It takes a lock that other jobs take shared. Two commits with both kinds would deadlock.
    pub fn alone(self) -> Self {
        Self { company: Company::None, ..self }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.iter().any(|it| it == name)
    }

    pub(crate) fn has_user(&self) -> bool {
        self.names.iter().any(|it| it.starts_with(USER))
    }

    /// Its run, if it has just one.
    pub(crate) fn only_run(&self) -> Option<&str> {
        let mut runs = self.names.iter().filter(|name| !name.contains(' '));
        runs.next().filter(|_| runs.next().is_none()).map(String::as_str)
    }
}

pub(crate) struct Job {
    pub mode: Mode,
    pub scope: Scope,
    /// Until then it starts no commit of its own.
    pub rides_until: Option<Instant>,
    /// When it last found one of its names held by another process.
    pub missed: Option<Instant>,
    /// For a read: it sees no record that another could still be put in front of.
    pub in_order: bool,
    pub task: Box<dyn Task>,
}

pub(crate) trait Task: Send {
    fn run(&mut self, tx: &mut Tx) -> Result<()>;
    /// Called once its work is committed or lost, and never before.
    fn finish(self: Box<Self>, committed: Result<()>);
}

impl Job {
    pub fn new<T, F>(mode: Mode, scope: Scope, work: F) -> (Self, oneshot::Receiver<Result<T>>)
    where
        T: Send + 'static,
        F: FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    {
        let (reply, output) = oneshot::channel();
        (Self::then(mode, scope, work, |outcome| drop(reply.send(outcome))), output)
    }

    pub fn then<T: Send + 'static>(
        mode: Mode,
        scope: Scope,
        work: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
        then: impl FnOnce(Result<T>) + Send + 'static,
    ) -> Self {
        let task = Box::new(Work { work: Some(work), output: None, then });
        Self { mode, scope, rides_until: None, missed: None, in_order: false, task }
    }
}

struct Work<F, T, R> {
    work: Option<F>,
    output: Option<T>,
    then: R,
}

impl<F, T, R> Task for Work<F, T, R>
where
    F: FnOnce(&mut Tx) -> Result<T> + Send,
    T: Send,
    R: FnOnce(Result<T>) + Send,
{
    fn run(&mut self, tx: &mut Tx) -> Result<()> {
        self.output = self.work.take().map(|work| work(tx)).transpose()?;
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { output, then, .. } = *self;
        then(committed.and_then(|()| output.ok_or_else(|| Fault("the job did not run".into()))));
    }
}
