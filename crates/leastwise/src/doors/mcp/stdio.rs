//! The gateway on standard input and output, for one agent.

use std::io;
use std::sync::Arc;

use leastwise_core::json;
use leastwise_core::refusal::Refusal;
use leastwise_engine::agents::Principal;
use leastwise_engine::base::lines;
use leastwise_engine::base::lines::Line;
use leastwise_engine::{Engine, MAX_REQUEST_BYTES};
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer, ServiceExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Gateway, Parked};
use crate::Error;

/// Serves until the client closes its end.
pub async fn serve(
    engine: &Arc<Engine>,
    principal: &Arc<Principal>,
    client: Option<&'static str>,
) -> Result<(), Error> {
    let (output, written) = lines::Writer::start(tokio::io::stdout());
    let gateway =
        Gateway { client, ..Gateway::new(engine.clone(), principal.clone(), Parked::default()) };
    let transport = Stdio {
        input: lines::read(tokio::io::stdin(), MAX_REQUEST_BYTES),
        output,
        leaving: gateway.leaving.clone(),
    };
    let served = match gateway.serve(transport).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|error| error.to_string()),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => {
            Err(Refusal::malformed(engine.state.redactor.text(&error.to_string())).reason)
        }
    };
    drop(written.await);
    served.map_err(|cause| Error::setup(format!("the client's handshake failed: {cause}")))
}

struct Stdio {
    input: mpsc::Receiver<Line>,
    output: lines::Writer,
    leaving: CancellationToken,
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.output.write(&message))
    }

    /// A line that can't be read is answered with an error, and the next one is read.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            let Some(line) = self.input.recv().await else {
                self.leaving.cancel();
                return None;
            };
            let (line, error) = match line {
                Line::Oversized(ends) => {
                    (ends, ErrorData::invalid_request("the message is larger than 16 MiB", None))
                }
                Line::Whole(line) => match json::parse(&line).map(serde_json::from_value) {
                    Ok(Ok(message)) => return Some(message),
                    Ok(Err(_)) => {
                        (line, ErrorData::invalid_request("this is not one JSON-RPC message", None))
                    }
                    Err(error) => {
                        (line, ErrorData::parse_error(Refusal::malformed(error).reason, None))
                    }
                },
            };
            self.output.write(&ServerJsonRpcMessage::error(error, lines::id_of(&line))).ok()?;
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
