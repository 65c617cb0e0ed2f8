//! Telling a client what changed upstream, where its agent may know.

use std::collections::HashMap;
use std::sync::Arc;

use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::Engine;
use leastwise_engine::agents::Principal;
use leastwise_engine::calls::Watch;
use leastwise_engine::upstream::{Change, Changed, Failure};
use parking_lot::Mutex;
use rmcp::model::{
    ResourceUpdatedNotification, ResourceUpdatedNotificationParam, ServerNotification,
};
use rmcp::service::SubscriptionContext;
use rmcp::{ErrorData, Peer, RoleServer};
use serde_json::Value;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio_util::sync::DropGuard;

use super::Gateway;

const MAX_WATCHED: usize = 256;

/// By URI, as the client spells it.
type Watched = Arc<Mutex<HashMap<String, Watch>>>;

/// What a client of the older era sets once for its whole session.
#[derive(Default)]
pub(super) struct Session {
    log_level: Mutex<Option<Value>>,
    watched: Watched,
    feeding: Mutex<Option<DropGuard>>,
}

impl Session {
    /// Until it sets a level, such a client hears everything.
    pub fn log_level(&self) -> Option<Value> {
        self.log_level.lock().clone().or(Some("debug".into()))
    }

    pub fn set_log_level(&self, level: Value) {
        *self.log_level.lock() = Some(level);
    }

    pub fn forget(&self, uri: &str) {
        self.watched.lock().remove(uri);
    }
}

struct Feed {
    engine: Arc<Engine>,
    changes: broadcast::Receiver<Change>,
    principal: Arc<Principal>,
    servers: Vec<String>,
    watched: Watched,
    /// Resources that the client is yet to be told of.
    updated: Vec<String>,
}

impl Gateway {
    pub(super) async fn watch(&self, uri: &str) -> Result<(), Failure> {
        self.watch_in(&self.session.watched, uri).await
    }

    async fn watch_in(&self, watched: &Watched, uri: &str) -> Result<(), Failure> {
        if watched.lock().len() >= MAX_WATCHED {
            return Err(Refusal::new(
                Code::LimitExceeded,
                format!("a client watches at most {MAX_WATCHED} resources"),
            )
            .into());
        }
        let watch = self.engine.calls.watch(&self.principal, uri).await?;
        watched.lock().insert(uri.into(), watch);
        Ok(())
    }

    pub(super) fn feed_session(&self, peer: Peer<RoleServer>) {
        let (mut feed, stop) =
            (self.feed(self.session.watched.clone()), self.principal.gone.child_token());
        *self.session.feeding.lock() = Some(stop.clone().drop_guard());
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            while let Some(notification) = feed.next().await {
                drop(peer.send_notification(notification).await);
            }
        }));
    }

    pub(super) async fn feed_subscription(
        &self,
        context: SubscriptionContext,
    ) -> Result<(), ErrorData> {
        let mut feed = self.feed(Watched::default());
        self.check_alive().await?;
        for uri in context.accepted().resource_subscriptions.iter().flatten() {
            self.watch_in(&feed.watched, uri)
                .await
                .map_err(|failure| super::error(failure, None))?;
        }
        let pass = async {
            while let Some(notification) = feed.next().await {
                // The sink turns away the kinds that the client didn't ask for.
                drop(context.sink().send(notification).await);
            }
        };
        tokio::select! {
            () = pass => {}
            () = context.cancelled() => {}
            () = self.leaving.cancelled() => {}
            () = self.principal.gone.cancelled() => {}
        }
        Ok(())
    }

    fn feed(&self, watched: Watched) -> Feed {
        let servers = self
            .engine
            .catalog
            .servers_of(&self.principal)
            .into_iter()
            .map(|(name, _)| name.clone())
            .collect();
        Feed {
            engine: self.engine.clone(),
            changes: self.engine.upstreams.changes(),
            principal: self.principal.clone(),
            servers,
            watched,
            updated: Vec::new(),
        }
    }
}

impl Feed {
    async fn next(&mut self) -> Option<ServerNotification> {
        loop {
            if let Some(uri) = self.updated.pop() {
                let params = ResourceUpdatedNotificationParam::new(uri);
                return Some(ResourceUpdatedNotification::new(params).into());
            }
            let Change { server, owner, what } = match self.changes.recv().await {
                Ok(change) => change,
                Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => return None,
            };
            if owner.is_some_and(|owner| owner != self.principal.id && owner != self.principal.run)
                || !self.servers.contains(&server)
            {
                continue;
            }
            let granted = |feature| self.principal.agent().may_try(&format!("{server}:{feature}"));
            return Some(match what {
                Changed::Tools => {
                    ServerNotification::ToolListChangedNotification(Default::default())
                }
                Changed::Prompts if granted("prompts") => {
                    ServerNotification::PromptListChangedNotification(Default::default())
                }
                Changed::Resources if granted("resources") => {
                    ServerNotification::ResourceListChangedNotification(Default::default())
                }
                Changed::Resource(uri) => {
                    let watched = self.watched_at(&server).await.into_iter();
                    self.updated
                        .extend(watched.filter(|(_, at)| *at == uri).map(|(shown, _)| shown));
                    continue;
                }
                Changed::Restarted => {
                    self.subscribe_again(&server).await;
                    continue;
                }
                _ => continue,
            });
        }
    }

    /// Each URI as the client and as the server spell it. What may no longer be read is forgotten.
    async fn watched_at(&self, server: &str) -> Vec<(String, String)> {
        if self.watched.lock().is_empty()
            || self.engine.agents.refresh(&self.principal).await.is_err()
        {
            return Vec::new();
        }
        let mut watched = self.watched.lock();
        watched.retain(|_, watch| self.engine.calls.may_watch(&self.principal, watch));
        let there = watched.iter().filter(|(_, watch)| watch.server == server);
        there.map(|(shown, watch)| (shown.clone(), watch.uri.clone())).collect()
    }

    async fn subscribe_again(&self, server: &str) {
        for (shown, _) in self.watched_at(server).await {
            let watched = self.watched.lock().get(&shown).map(|watch| watch.resource.clone());
            if let Some(resource) = watched
                && let Some(fresh) = self.engine.calls.watch_again(&self.principal, &resource).await
            {
                self.watched.lock().entry(shown).and_modify(|watch| watch.subscription = fresh);
            }
        }
    }
}
