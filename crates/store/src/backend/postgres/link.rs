//! A connection to PostgreSQL, which sends statements together to spare round trips.

use std::cell::{Cell as Flag, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use futures::future::{poll_fn, try_join_all};
use tokio::task::JoinHandle;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Notification, Statement};

use super::cell::Cell;
use super::url::Target;
use crate::backend::values::Row;
use crate::{Fault, Result, fault};

/// For a server that has stopped answering. The limits inside it are shorter, and so come first.
const PATIENCE: Duration = Duration::from_secs(15);
const CONNECT_WAIT: Duration = Duration::from_secs(5);
const MAX_QUEUED: usize = 512;

/// A plan is made once. One that is made while a table is small must not scan it once it is large.
const SETTINGS: &str = "SET enable_seqscan = off; SET jit = off; SET lock_timeout = '10s';
    SET plan_cache_mode = force_generic_plan;
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE \
        'on' END, false)";

pub type Parameter = Box<dyn ToSql + Sync>;

pub struct Link {
    client: Client,
    task: JoinHandle<()>,
    statements: RefCell<HashMap<String, Statement>>,
    /// Statements that go with the next query.
    queued: RefCell<Vec<(Statement, Vec<Parameter>)>>,
    /// It once failed to answer, and isn't waited for again.
    is_silent: Flag<bool>,
}

impl Link {
    pub async fn connect(
        target: &Target,
        notified: impl Fn(Notification) + Send + 'static,
    ) -> Result<Self> {
        let mut config = target.config.clone();
        let each = config.get_connect_timeout().copied().unwrap_or(CONNECT_WAIT);
        let limit = each.saturating_mul(config.get_hosts().len().max(1) as u32);
        let connecting = config.connect_timeout(each).connect(target.tls.clone());
        let connected = tokio::time::timeout(limit, connecting).await.map_err(|_| silence())?;
        let (client, mut connection) = connected.map_err(explain)?;
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await
            {
                if let AsyncMessage::Notification(notification) = message {
                    notified(notification);
                }
            }
        });
        let (statements, queued, is_silent) = Default::default();
        let link = Self { client, task, statements, queued, is_silent };
        link.wait(CONNECT_WAIT, link.client.batch_execute(SETTINGS)).await.map(|()| link)
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed() || self.task.is_finished()
    }

    pub async fn closed(&mut self) {
        drop((&mut self.task).await);
    }

    async fn wait<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        if !self.is_silent.get()
            && let Ok(outcome) = tokio::time::timeout(limit, work).await
        {
            return outcome.map_err(explain);
        }
        self.is_silent.set(true);
        Err(silence())
    }

    pub async fn simple(&self, sql: &str) -> Result<()> {
        self.wait(PATIENCE, self.client.batch_execute(sql)).await
    }

    /// For work whose time grows with the store.
    pub async fn patiently(&self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(explain)
    }

    pub async fn enqueue(&self, sql: &str, params: Vec<Parameter>) -> Result<()> {
        let known = self.statements.borrow().get(sql).cloned();
        let statement = match known {
            Some(statement) => statement,
            None => {
                // Preparing can fail too, and must not do so ahead of a savepoint that is queued.
                self.flush().await?;
                let statement = self.wait(PATIENCE, self.client.prepare(sql)).await?;
                self.statements.borrow_mut().insert(sql.into(), statement.clone());
                statement
            }
        };
        if self.queued.borrow().len() >= MAX_QUEUED {
            self.flush().await?;
        }
        self.queued.borrow_mut().push((statement, params));
        Ok(())
    }

    /// Sends all that is queued at once, in order, and returns the rows of the last.
    pub async fn flush(&self) -> Result<Vec<Row>> {
        let queued = self.queued.take();
        let send = async |(statement, params): &(Statement, Vec<Parameter>)| {
            self.client.query(statement, &Vec::from_iter(params.iter().map(|it| &**it))).await
        };
        // A longer list would not be started in its order.
        let mut rows = Vec::new();
        for some in queued.chunks(30) {
            let answers = self.wait(PATIENCE, try_join_all(some.iter().map(send))).await;
            rows = answers?.pop().unwrap_or_default();
        }
        let read = |row: &tokio_postgres::Row| {
            let cell = |(index, column): (usize, &tokio_postgres::Column)| {
                let cell = row.try_get::<_, Cell>(index).map_err(|_| {
                    let (name, kind) = (column.name(), column.type_());
                    fault(format!("can't read the column `{name}`, of the type {kind}"))
                });
                Ok(cell?.0)
            };
            row.columns().iter().enumerate().map(cell).collect::<Result<_>>()
        };
        rows.iter().map(|row| read(row).map(Row)).collect()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn silence() -> Fault {
    fault("PostgreSQL did not answer in time")
}

fn explain(error: tokio_postgres::Error) -> Fault {
    // Not its detail, which can quote a row.
    let cause = error.as_db_error().map(|inner| inner.message().into());
    let cause = cause.or(std::error::Error::source(&error).map(ToString::to_string));
    Fault(format!("{error}: {}", cause.unwrap_or_default()))
}
