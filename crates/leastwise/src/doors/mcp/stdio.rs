//! The gateway on standard input and output, for one agent.

use std::sync::Arc;
use std::time::Duration;

use leastwise_engine::agents::Principal;
use leastwise_engine::base::lines::{self, Line};
use leastwise_engine::base::mcp::{self, RpcError};
use leastwise_engine::{Engine, MAX_REQUEST_BYTES};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::message::{Message, Request};
use super::session::{Outbox, Session};
use super::{Gateway, Requester};

/// How long requests under way may take to finish once the client has closed its end.
const DRAIN: Duration = Duration::from_secs(5);
const NO_ROOM: &str = "the request was carried out, but its answer is lost: the client would have \
                       over 128 MiB of answers still to read";

struct Connection {
    gateway: Gateway,
    session: Arc<Session>,
    outbox: Outbox,
    requests: TaskTracker,
    is_fed: bool,
}

/// Serves until the client closes its end.
pub async fn serve(engine: &Arc<Engine>, principal: &Arc<Principal>, client: Option<&'static str>) {
    let (output, mut written) = lines::Writer::start(tokio::io::stdout());
    let mut input = lines::Reader::new(tokio::io::stdin(), MAX_REQUEST_BYTES);
    let mut connection = Connection {
        gateway: Gateway::new(engine, principal, client),
        session: Session::new(CancellationToken::new()),
        outbox: Outbox::Lines(output.clone()),
        requests: TaskTracker::new(),
        is_fed: false,
    };
    let _end_on_drop = connection.session.ended.clone().drop_guard();
    let serve = async {
        while let Some(line) = input.message().await {
            connection.take(line);
        }
        connection.gateway.leaving.cancel();
        connection.requests.close();
        drop(tokio::time::timeout(DRAIN, connection.requests.wait()).await);
        output.close();
    };
    tokio::select! {
        () = serve => drop(written.await),
        _ = &mut written => {}
    }
}

impl Connection {
    /// A line that can't be read is answered with an error, and the next one is read.
    fn take(&mut self, line: Line) {
        let (bytes, message) = match &line {
            Line::Whole(bytes) => (bytes, Message::read(bytes)),
            Line::Oversized(ends) => (
                ends,
                Err(RpcError::new(mcp::INVALID_REQUEST, "the message is larger than 16 MiB")),
            ),
        };
        match message {
            Ok(Message::Request(request)) => self.start(request),
            Ok(Message::Notification { method, params }) => {
                if method == "notifications/initialized"
                    && !std::mem::replace(&mut self.is_fed, true)
                {
                    self.gateway.feed_session(&self.session, self.outbox.clone());
                }
                self.session.take_notification(&method, &params);
            }
            Ok(Message::Response { id, result }) => self.session.take_response(&id, result),
            Err(error) => _ = self.outbox.send(error.response(&lines::id_of(bytes).into())),
        }
    }

    fn start(&self, request: Request) {
        let session = (!request.is_modern()).then(|| self.session.clone());
        if session.is_none()
            && let Err(error) = request.check_modern()
        {
            self.outbox.send(error.response(&request.id));
            return;
        }
        if request.method == "initialize" {
            self.session.take_greeting(&request.params);
        }
        let (gateway, outbox) = (self.gateway.clone(), self.outbox.clone());
        let running = self.session.begin(&request.id);
        self.requests.spawn(async move {
            let id = request.id.clone();
            let answer =
                gateway.answer(request, Requester { session, outbox: outbox.clone() }, None);
            if let Some(answer) = running.cancelled.run_until_cancelled(answer).await
                && !outbox.send(answer.text)
            {
                outbox.send(RpcError::new(mcp::INTERNAL_ERROR, NO_ROOM).response(&id));
            }
        });
    }
}
