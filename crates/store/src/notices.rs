//! Telling those who wait, in this process and in others, that it is worth looking again.

use std::sync::Once;
use std::time::Duration;

use tokio::sync::broadcast;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Address, backend};

const RETRY: Duration = Duration::from_millis(500);

/// It proves nothing, and can come twice: whoever hears it reads the store.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// This agent has a new message, or one of its questions is no longer open.
    For(String),
    Ended(String),
    /// The webhook has something to deliver.
    Outbox,
    /// Any of the others may have gone unheard.
    Missed,
}

impl Notice {
    pub(crate) fn text(&self) -> String {
        match self {
            Self::For(agent) => format!("for {agent}"),
            Self::Ended(agent) => format!("ended {agent}"),
            Self::Outbox => "outbox".into(),
            Self::Missed => "missed".into(),
        }
    }

    pub(crate) fn parse(text: &str) -> Self {
        match text.split_once(' ') {
            Some(("for", agent)) => Self::For(agent.into()),
            Some(("ended", agent)) => Self::Ended(agent.into()),
            _ if text == "outbox" => Self::Outbox,
            _ => Self::Missed,
        }
    }
}

pub struct Notices(broadcast::Receiver<Notice>);

impl Notices {
    pub async fn next(&mut self) -> Notice {
        match self.0.recv().await {
            Ok(notice) => notice,
            Err(broadcast::error::RecvError::Lagged(_)) => Notice::Missed,
            Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
        }
    }
}

/// Those in this process who want to hear.
#[derive(Clone)]
pub(crate) struct Listeners(broadcast::Sender<Notice>);

impl Listeners {
    pub fn new() -> Self {
        Self(broadcast::Sender::new(1024))
    }

    pub fn tell(&self, notice: Notice) {
        drop(self.0.send(notice));
    }
}

/// Listens to other processes, from the first subscription until it is dropped.
pub(crate) struct Antenna {
    started: Once,
    running: DropGuard,
}

impl Antenna {
    pub fn new() -> Self {
        Self { started: Once::new(), running: CancellationToken::new().drop_guard() }
    }

    pub fn subscribe(&self, address: &Address, listeners: &Listeners) -> Notices {
        let notices = Notices(listeners.0.subscribe());
        self.started.call_once(|| {
            let (address, listeners) = (address.clone(), listeners.clone());
            let running = self.running.token().clone();
            let started = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let started = started.and_then(|runtime| {
                let work = move || {
                    runtime.block_on(running.run_until_cancelled(listen(&address, &listeners)))
                };
                std::thread::Builder::new().name("notices".into()).spawn(work)
            });
            if let Err(error) = started {
                tracing::error!(
                    "this process won't be notified of other processes' changes to the store: \
                     {error}"
                );
            }
        });
        notices
    }
}

/// While it can't listen, those who wait look for themselves at each try.
async fn listen(address: &Address, listeners: &Listeners) {
    loop {
        if let Err(fault) = backend::listen(address, listeners).await {
            tracing::debug!("can't listen to the store: {fault}");
        }
        listeners.tell(Notice::Missed);
        tokio::time::sleep(RETRY).await;
    }
}
