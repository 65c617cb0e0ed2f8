//! A tool that an older server runs only as a task. The gateway starts the task and waits for its
//! result, so that to the rules, the record and the client it is one call like any other.

use leastwise_core::raw::{Json, Raw};
use leastwise_core::refusal::Refusal;
use serde_json::{Value, json};

use super::Connection;
use super::flight::Flight;
use super::peer::Request;
use crate::base::mcp;

pub(super) enum Task {
    /// The answer should name one.
    Wanted,
    /// The answer is the result of this one.
    Running(String),
}

impl Connection {
    pub(super) fn needs_task(&self, definition: &Value) -> bool {
        let support = definition.pointer("/execution/taskSupport");
        !self.is_modern() && support.is_some_and(|it| it == "required")
    }

    pub(super) fn start_task(&self, mut request: Request) -> Result<Flight, Refusal> {
        request.params.insert("task".into(), json!({}));
        // The server is at work between the two requests too.
        self.peer.relay.flights.hide(request.purpose);
        let mut flight = self.peer.send(request, self.timeout)?;
        flight.task = Some(Task::Wanted);
        Ok(flight)
    }

    /// The request for the task's result, if `answer` only says that `flight` has started one.
    pub(crate) fn follow_task(
        &self,
        flight: &Flight,
        answer: &Json,
    ) -> Result<Option<Flight>, Refusal> {
        let Some(Task::Wanted) = flight.task else { return Ok(None) };
        let id = answer.raw().get("task").and_then(|task| task.get("taskId")).and_then(Raw::text);
        let follow = |id: String| {
            let request = Request::new("tasks/result", json!({ "taskId": id }), flight.purpose);
            let lost = |_| self.peer.relay.failed("has gone before its task ended");
            let mut next = self.peer.send(request, self.timeout).map_err(lost)?;
            next.task = Some(Task::Running(id));
            Ok::<_, Refusal>(next)
        };
        let next = id.map(String::from).map(follow).transpose()?;
        self.peer.relay.flights.unhide(flight.purpose);
        Ok(next)
    }
}

/// A request whose answer nobody awaits.
pub(super) fn cancellation(request: u64, task: &str) -> String {
    mcp::message(task.len(), |out| {
        out.add("id", request);
        out.add("method", Value::from("tasks/cancel"));
        out.add("params", json!({ "taskId": task }));
    })
}
