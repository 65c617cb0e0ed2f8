//! Telling a client what changed upstream, where its agent may know.

use std::collections::HashMap;
use std::sync::Arc;

use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::Engine;
use leastwise_engine::agents::Principal;
use leastwise_engine::base::mcp::{self, RpcError};
use leastwise_engine::calls::Watch;
use leastwise_engine::upstream::{Change, Changed};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::broadcast::{self, error::RecvError};

use super::message::Request;
use super::reply::Reply;
use super::session::{Outbox, Session};
use super::{Gateway, error};

const MAX_WATCHED: usize = 256;
const UPDATED: &str = "notifications/resources/updated";
/// Each list's notification, and the key by which a newer client asks for it.
const LISTS: [(&str, &str); 3] = [
    ("notifications/tools/list_changed", "toolsListChanged"),
    ("notifications/prompts/list_changed", "promptsListChanged"),
    ("notifications/resources/list_changed", "resourcesListChanged"),
];
const RESOURCES: &str = "resourceSubscriptions";

/// By URI, as the client spells it.
pub(super) type Watched = Arc<Mutex<HashMap<String, Watch>>>;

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
    pub(super) async fn watch(&self, watched: &Watched, uri: &str) -> Result<(), RpcError> {
        let refused = |refusal: Refusal| error(refusal.into(), None);
        if watched.lock().len() >= MAX_WATCHED {
            let reason = format!("a client can subscribe to at most {MAX_WATCHED} resources");
            return Err(refused(Refusal::new(Code::LimitExceeded, reason)));
        }
        let watch = self.engine.calls.watch(&self.principal, uri).await.map_err(refused)?;
        watched.lock().insert(uri.into(), watch);
        Ok(())
    }

    /// An older client is told of every change, for as long as its session lasts.
    pub(super) fn feed_session(&self, session: &Session, outbox: Outbox) {
        let (mut feed, gone) = (self.feed(session.watched.clone()), self.principal.gone.clone());
        let pass = gone.run_until_cancelled_owned(async move {
            while let Some((method, params)) = feed.next().await {
                outbox.send(mcp::notification(method, Value::from(params)));
            }
        });
        tokio::spawn(session.ended.clone().run_until_cancelled_owned(pass));
    }

    /// A newer client is told of the changes that it asks for, until either side ends the request.
    pub(super) async fn listen(
        &self,
        request: &mut Request,
        outbox: &Outbox,
    ) -> Result<Reply, RpcError> {
        let mut wanted = request.take_object("notifications")?.unwrap_or_default();
        wanted.retain(|key, it| match key.as_str() {
            RESOURCES => it.is_array(),
            key => *it == true && LISTS.iter().any(|(_, known)| *known == key),
        });
        let mut feed = self.feed(Watched::default());
        self.check_alive().await?;
        for uri in wanted.get(RESOURCES).and_then(Value::as_array).into_iter().flatten() {
            let uri = uri
                .as_str()
                .ok_or_else(|| RpcError::invalid_params("a resource's URI must be a string"))?;
            self.watch(&feed.watched, uri).await?;
        }
        let meta = json!({ mcp::SUBSCRIPTION_KEY: request.id });
        let accepted = json!({ "notifications": wanted, "_meta": meta });
        outbox.send(mcp::notification("notifications/subscriptions/acknowledged", accepted));
        let pass = async {
            while let Some((method, mut params)) = feed.next().await {
                let list = LISTS.iter().find(|(known, _)| *known == method);
                if list.is_none_or(|(_, key)| wanted.contains_key(*key)) {
                    params.insert("_meta".into(), meta.clone());
                    outbox.send(mcp::notification(method, Value::from(params)));
                }
            }
        };
        tokio::select! {
            () = pass => {}
            () = self.leaving.cancelled() => {}
            () = self.principal.gone.cancelled() => {}
        }
        Ok(Reply::own(json!({ "_meta": meta })))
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
    /// A notification's method and parameters.
    async fn next(&mut self) -> Option<(&'static str, Map<String, Value>)> {
        let [tools, prompts, resources] = LISTS.map(|(method, _)| (method, Map::new()));
        loop {
            if let Some(uri) = self.updated.pop() {
                return Some((UPDATED, Map::from_iter([("uri".into(), uri.into())])));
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
                Changed::Tools => tools,
                Changed::Prompts if granted("prompts") => prompts,
                Changed::Resources if granted("resources") => resources,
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
