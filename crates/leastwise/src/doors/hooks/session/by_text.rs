//! Commands that the client hands over itself, with only their text to tell whose they are.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use leastwise_core::calls::Call;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::agents::Principal;
use leastwise_engine::calls::Options;
use leastwise_engine::execution::Terminal;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::super::Reply;
use super::super::event::{Action, Event, Happening};
use super::{OpenCall, Session, Stage, told};

/// Another agent's command of the same text gets this many pauses in which to start.
const PAUSES: usize = 40;
const PAUSE: Duration = Duration::from_millis(50);
/// How long after its call has returned a command may still start.
const LATEST_START: Duration = Duration::from_secs(30);
/// The profile's tool for a command that no hook announced.
const SHELL_TOOL: &str = "Bash";

pub(super) fn ticket(command: &str) -> String {
    format!("text {command}")
}

impl OpenCall {
    fn waits_by_text(&self) -> bool {
        self.ticket.as_deref().is_some_and(|it| it.starts_with(&ticket("")))
            && self.returned.is_none_or(|it| it.elapsed() < LATEST_START)
    }

    /// Whether it would be harmless for one to run in the other's place.
    fn is_like(&self, other: &Self) -> bool {
        self.caller.id == other.caller.id
            && match (&self.stage, &other.stage) {
                (Stage::Asked(one), Stage::Asked(another)) => one.id == another.id,
                (one, another) => std::mem::discriminant(one) == std::mem::discriminant(another),
            }
    }
}

impl Session {
    /// Calls that wait with one text are all alike. So no command gets another agent's sandbox,
    /// and none is taken for the yes to another's question.
    pub(super) async fn keep_by_text(&self, call: OpenCall) -> Result<(), Refusal> {
        for _ in 0..PAUSES {
            {
                let mut open = self.open.lock();
                open.retain(|it| it.returned.is_none() || it.waits_by_text());
                if open.iter().all(|it| it.ticket != call.ticket || it.is_like(&call)) {
                    self.keep_in(&mut open, call);
                    return Ok(());
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
        Err(Refusal::new(Code::Conflict, "another call with the same command has not started yet")
            .with_hint("add a comment to the command, so that it differs, and run it again"))
    }

    /// No event tells of a command that the person or the client's own rules stopped.
    pub(super) fn forget_waiting(&self, agent: &Principal) {
        let is_stopped = |it: &OpenCall| it.waits_by_text() && it.returned.is_none();
        self.open.lock().retain(|it| it.caller.id != agent.id || !is_stopped(it));
    }

    /// A skill's command comes with no hook, and can be spelt as one that was asked about.
    /// So no text is a yes to these any more. They stay, to tell whose a command may be.
    pub(super) fn void_questions(&self) {
        for call in self.open.lock().iter_mut() {
            let is_unanswered = matches!(call.stage, Stage::Asked(_)) && call.returned.is_none();
            if is_unanswered && call.waits_by_text() {
                // No program's argument holds this character.
                call.ticket = Some(ticket("\0"));
            }
        }
    }

    /// Its call has ended, but it may start in the background, or in the place of one like it.
    pub(super) fn stays_waiting(&self, id: &str, has_succeeded: bool) -> bool {
        let mut open = self.open.lock();
        let call = open.iter_mut().find(|it| it.id == id && it.waits_by_text());
        call.map(|it| it.returned = has_succeeded.then(Instant::now)).is_some()
    }

    pub async fn run_by_text(
        &self,
        conversation: String,
        command: String,
        terminal: Terminal,
        stop: CancellationToken,
    ) -> Reply {
        let ticket = Some(ticket(&command));
        let run = async {
            let call = match self.take(|call| call.ticket == ticket && call.waits_by_text()) {
                Some(call) => call,
                None => self.admit_unannounced(conversation, command, &terminal).await?,
            };
            self.try_run(call, terminal, stop).await
        };
        run.await.unwrap_or_else(|refusal| Reply::not_run(told(&refusal)))
    }

    /// The user typed it after `!`, a skill holds it, or another hook rewrote it.
    async fn admit_unannounced(
        &self,
        conversation: String,
        command: String,
        terminal: &Terminal,
    ) -> Result<OpenCall, Refusal> {
        let event =
            Event { conversation, subagent: None, has_dialog: false, what: Happening::Other };
        let caller = match self.possible_caller()? {
            Some(caller) => caller,
            None => self.members.of(&event).await?,
        };
        let call = Call { tool: SHELL_TOOL.into(), args: json!({ "command": command }) };
        let cwd = terminal.cwd.to_string_lossy().into_owned();
        let action = Action::Command { call, command, cwd, unconfined: false };
        let options = Options { while_watched: true, ..Options::default() };
        let stage = self.admit(&caller, &action, &options).await.map_err(|stop| stop.refusal)?;
        Ok(OpenCall { id: String::new(), ticket: None, caller, action, stage, returned: None })
    }

    /// The one agent with an open call that could have led to such a command, if there is any.
    fn possible_caller(&self) -> Result<Option<Arc<Principal>>, Refusal> {
        let open = self.open.lock();
        let could = |it: &&OpenCall| {
            it.waits_by_text() || matches!(it.action, Action::Spawn { kind: None, .. })
        };
        let mut callers = open.iter().filter(could).map(|it| &it.caller);
        let first = callers.next();
        let is_unclear = first.is_some_and(|first| callers.any(|it| it.id != first.id));
        match is_unclear || self.has_dropped.load(Ordering::Relaxed) {
            true => Err(Refusal::new(
                Code::Conflict,
                "Leastwise can't tell which agent started this command",
            )
            .with_hint(
                "Leastwise can't tell which agent started this command; run it again with the \
                 shell tool",
            )),
            false => Ok(first.cloned()),
        }
    }
}
