//! The gateway as an upstream's client: what it does with the server's notifications and requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rmcp::model::{
    ClientConfig, ClientJsonRpcMessage, ClientResult, CustomResult, ErrorCode, GetExtensions,
    GetMeta, ServerJsonRpcMessage, ServerNotification, ServerRequest,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleClient, Service};
use serde_json::{Value, json};
use tokio::sync::{broadcast, oneshot};

use super::flight::{Event, Flights, Ticket};
use crate::base::redact::Redactor;

/// Something changed at a server.
#[derive(Clone, Debug)]
pub struct Change {
    pub server: String,
    /// The agent, or else the run, that has this server to itself.
    pub owner: Option<String>,
    pub what: Changed,
}

#[derive(Clone, Debug)]
pub enum Changed {
    Tools,
    Prompts,
    Resources,
    Resource(String),
    /// It was started again, and has forgotten its subscriptions.
    Restarted,
}

pub struct Relay {
    pub server: String,
    pub owner: Option<String>,
    /// The run whose secrets the connection carries.
    pub run: Option<String>,
    /// For what the server says.
    pub redactor: Arc<Redactor>,
    pub config: ClientConfig,
    /// The answer to `roots/list`. It comes from the policy, never from an agent's client.
    pub roots: Value,
    pub flights: Arc<Flights>,
    pub tools_changed: AtomicBool,
    pub changes: broadcast::Sender<Change>,
}

impl Relay {
    fn hear(&self, notification: ServerNotification) {
        let what = match notification {
            ServerNotification::ProgressNotification(progress) => {
                return self
                    .flights
                    .progress(&progress.params.progress_token, json!(progress.params));
            }
            // A shared server's log could tell one agent what another did.
            ServerNotification::LoggingMessageNotification(log) if self.owner.is_some() => {
                return self
                    .flights
                    .to_only(Event::Notice("notifications/message", json!(log.params)));
            }
            ServerNotification::ToolListChangedNotification(_) => {
                self.tools_changed.store(true, Ordering::SeqCst);
                Changed::Tools
            }
            ServerNotification::PromptListChangedNotification(_) => Changed::Prompts,
            ServerNotification::ResourceListChangedNotification(_) => Changed::Resources,
            ServerNotification::ResourceUpdatedNotification(update) => {
                Changed::Resource(update.params.uri)
            }
            _ => return,
        };
        self.announce(what);
    }

    pub fn announce(&self, what: Changed) {
        drop(self.changes.send(Change {
            server: self.server.clone(),
            owner: self.owner.clone().or_else(|| self.run.clone()),
            what,
        }));
    }
}

/// Takes notifications off the transport in their order. `rmcp` would hand each to a task of its
/// own, and the last progress could arrive after the result.
pub struct Tap<T>(pub T, pub Arc<Relay>);

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tap<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        mut message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let ClientJsonRpcMessage::Request(request) = &mut message
            && let Some(ticket) = request.request.extensions_mut().remove::<Ticket>()
        {
            self.1.flights.register(
                ticket,
                request.id.clone(),
                request.request.get_meta().get_progress_token(),
            );
        }
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            match self.0.receive().await? {
                // `rmcp` itself ends the handling of a request that the server withdraws.
                ServerJsonRpcMessage::Notification(message)
                    if !matches!(
                        message.notification,
                        ServerNotification::CancelledNotification(_)
                    ) =>
                {
                    self.1.hear(message.notification)
                }
                message => return Some(message),
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.0.close()
    }
}

pub struct Responder(pub Arc<Relay>);

impl Service<RoleClient> for Responder {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        let answer = match request.method() {
            "ping" => Some(json!({})),
            "roots/list" if self.0.config.capabilities.roots.is_some() => {
                Some(self.0.roots.clone())
            }
            "sampling/createMessage" | "elicitation/create" if self.0.owner.is_some() => {
                let (reply, answer) = oneshot::channel();
                self.0.flights.to_newest(Event::Request(json!(request), reply));
                context.ct.run_until_cancelled(answer).await.and_then(Result::ok).flatten()
            }
            _ => None,
        };
        let refused = || {
            ErrorData::new(
                ErrorCode::METHOD_NOT_FOUND,
                "not granted, or not answered by the client",
                None,
            )
        };
        answer.map(|answer| ClientResult::CustomResult(CustomResult(answer))).ok_or_else(refused)
    }

    async fn handle_notification(
        &self,
        notification: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        self.0.hear(notification);
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        self.0.config.clone()
    }
}
