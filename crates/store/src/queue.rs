//! Which of the waiting jobs a worker takes next. Jobs that share a name keep their order.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::job::{Company, Job};

#[derive(Clone, Copy, PartialEq)]
pub enum Batching {
    /// Each job stands alone, as reads do.
    None,
    /// There is one worker, and all jobs share its commits.
    All,
    /// Brief jobs share a commit. Any other goes only with jobs under the same names.
    ByName,
}

const MAX_BATCH: usize = 256;
/// PostgreSQL slows down past 64 savepoints in a transaction.
const MAX_BATCH_BY_NAME: usize = 48;
/// While no worker may wait for a job's names, it tries for them this often.
const RETRY: Duration = Duration::from_millis(25);

pub struct Queue {
    batching: Batching,
    jobs: VecDeque<Job>,
    /// The names that workers have taken jobs under.
    busy: HashSet<String>,
    /// How many more workers may wait for another process. The rest keep other runs going.
    may_wait: usize,
}

pub struct Batch {
    pub jobs: Vec<Job>,
    /// Sorted.
    pub names: Vec<String>,
    pub must_wait: bool,
}

impl Queue {
    pub fn new(batching: Batching, may_wait: usize) -> Self {
        Self { batching, jobs: VecDeque::new(), busy: HashSet::new(), may_wait }
    }

    pub fn push(&mut self, job: Job) {
        self.jobs.push_back(job);
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn has_work(&self, now: Instant) -> bool {
        let is_due = |job: &Job| job.rides_until.is_none_or(|until| until <= now);
        if self.batching != Batching::ByName {
            return self.jobs.iter().any(is_due);
        }
        self.free(now).any(|(_, job)| is_due(job))
    }

    /// The jobs that neither a worker nor a job that is stuck before them is in the way of.
    fn free(&self, now: Instant) -> impl Iterator<Item = (usize, &Job)> {
        let mut stuck = HashSet::<&str>::new();
        self.jobs.iter().enumerate().filter(move |(_, job)| {
            let names = || job.scope.names.iter().map(String::as_str);
            let is_stuck = self.may_wait == 0 && job.missed.is_some_and(|at| now < at + RETRY)
                || names().any(|name| self.busy.contains(name) || stuck.contains(name));
            stuck.extend(names().filter(|_| is_stuck));
            !is_stuck
        })
    }

    pub fn take(&mut self, now: Instant) -> Option<Batch> {
        if !self.has_work(now) {
            return None;
        }
        let jobs: Vec<Job> = match self.batching {
            Batching::None => self.jobs.pop_front().into_iter().collect(),
            Batching::All => self.jobs.drain(..self.jobs.len().min(MAX_BATCH)).collect(),
            Batching::ByName => {
                let chosen = self.choose(now).into_iter().enumerate();
                chosen.filter_map(|(gone, index)| self.jobs.remove(index - gone)).collect()
            }
        };
        let mut names = Vec::from_iter(jobs.iter().flat_map(|job| &job.scope.names));
        names.sort();
        names.dedup();
        let names = Vec::from_iter(names.into_iter().cloned());
        let must_wait = jobs.first().is_some_and(|job| self.would_wait(job));
        if self.batching == Batching::ByName {
            self.busy.extend(names.iter().cloned());
            self.may_wait -= usize::from(must_wait);
        }
        Some(Batch { jobs, names, must_wait })
    }

    fn would_wait(&self, job: &Job) -> bool {
        job.missed.is_some() && self.may_wait > 0
    }

    fn choose(&self, now: Instant) -> Vec<usize> {
        let (mut chosen, mut passed) = (Vec::new(), HashSet::<&String>::new());
        let mut leader = None::<&Job>;
        let mixes = |job: &Job| job.scope.company == Company::AnyBrief && !self.would_wait(job);
        for (index, job) in self.free(now) {
            let (first, names) = (*leader.get_or_insert(job), &job.scope.names);
            let fits = match mixes(first) {
                _ if [first, job].iter().any(|it| it.scope.company == Company::None) => {
                    chosen.is_empty()
                }
                true => mixes(job),
                false => names.iter().all(|name| first.scope.has(name)),
            };
            if fits
                && chosen.len() < MAX_BATCH_BY_NAME
                && !names.iter().any(|it| passed.contains(it))
            {
                chosen.push(index);
            } else {
                passed.extend(names);
            }
        }
        chosen
    }

    /// The jobs that are left in it go first again, and wait for their names this time.
    pub fn give_back(&mut self, Batch { jobs, names, must_wait }: Batch) {
        if self.batching == Batching::ByName {
            names.iter().for_each(|name| _ = self.busy.remove(name));
            self.may_wait += usize::from(must_wait);
        }
        for job in jobs.into_iter().rev() {
            self.jobs.push_front(Job { missed: Some(Instant::now()), ..job });
        }
    }
}
