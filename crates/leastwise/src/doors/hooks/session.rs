//! From a client's events to the engine's calls, and back.

mod by_text;
mod holds;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use leastwise_core::calls::Call;
use leastwise_core::refusal::{Code, Refusal};
use leastwise_engine::agents::Principal;
use leastwise_engine::approvals::{self, Choice, Question};
use leastwise_engine::calls::{Admission, Client, Options, Stop};
use leastwise_engine::conversation::Ticket;
use leastwise_engine::execution::{CommandEnding, Terminal};
use leastwise_engine::shell::{AdmittedCommand, CommandRequest};
use leastwise_engine::{Engine, Started, ids};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::event::{Action, Event, Happening, Response};
use super::members::Members;
use super::{ClientName, Reply};
use crate::Error;
use crate::authoring::init::own_program;

/// A client sends no event after a call that its own rules stop, so the oldest are dropped.
const MAX_OPEN: usize = 128;
/// In each client's profile, it stands for the tools that the profile lacks.
const OTHER: &str = "other";

pub struct Session {
    pub engine: Arc<Engine>,
    client: ClientName,
    pub members: Members,
    /// This program and the keeper's socket, by which the client is to run a command.
    shell: [String; 2],
    open: Mutex<VecDeque<OpenCall>>,
    /// Whether a command that had not started was dropped from those.
    has_dropped: AtomicBool,
    holds: holds::Holds,
}

/// A call between the events before and after it.
struct OpenCall {
    id: String,
    /// For a command: what `leastwise shell` presents.
    ticket: Option<String>,
    caller: Arc<Principal>,
    action: Action,
    stage: Stage,
    /// When its call returned, for a command that is yet to start in the background.
    returned: Option<Instant>,
}

enum Stage {
    /// The client's dialog has this question. That the call goes ahead is the person's yes.
    Asked(Box<Question>),
    /// The client runs it, with these arguments. This is the id of its record.
    Allowed(String, Value),
    Admitted(Box<AdmittedCommand>),
    /// The keeper ran it, and recorded how that ended.
    Ran(String),
}

impl Session {
    pub fn new(
        engine: Arc<Engine>,
        client: ClientName,
        role: String,
        socket: PathBuf,
    ) -> Result<Self, Error> {
        let shell = [own_program()?, socket].map(|path| path.to_string_lossy().into_owned());
        let members = Members::new(engine.clone(), client.name(), role);
        Ok(Self {
            engine,
            client,
            members,
            shell,
            open: Mutex::default(),
            has_dropped: false.into(),
            holds: holds::Holds::default(),
        })
    }

    /// `by_text` if the client will hand over a command as it stands, with no ticket.
    pub async fn respond(&self, event: Event, by_text: bool) -> Response {
        self.try_respond(event, by_text)
            .await
            .unwrap_or_else(|refusal| Response::Deny(told(&refusal)))
    }

    async fn try_respond(&self, event: Event, by_text: bool) -> Result<Response, Refusal> {
        if matches!(event.what, Happening::Other) {
            return Ok(Response::Proceed);
        }
        let agent = self.members.of(&event).await?;
        if matches!(event.what, Happening::Prompt(_) | Happening::Stop(_) | Happening::CallsOver) {
            self.forget_waiting(&agent);
            self.holds.end_all(&agent.id);
        }
        match event.what {
            Happening::Prompt(text) if event.subagent.is_none() => {
                match self.engine.spawner.add_turn(&agent.run, text).await {
                    // It then vouches for nothing, and each call says why it is stopped.
                    Err(refusal) if [Code::TooLarge, Code::Conflict].contains(&refusal.code) => {}
                    added => drop(added?),
                }
            }
            Happening::Again { ref id, ref action } if self.is_allowed(id, action) => {}
            Happening::Before { ref id, ref action } | Happening::Again { ref id, ref action } => {
                if matches!(action, Action::Command { .. }) && !self.client.tells_of_failures() {
                    self.holds.overtake(&agent.id);
                }
                let hold = self.hold_for(action).await?;
                if matches!(event.what, Happening::Again { .. }) {
                    self.holds.end_call(id);
                }
                let response =
                    self.before(&event, agent.clone(), id, action.clone(), by_text).await?;
                if let Some(hold) = hold {
                    self.holds.keep(id, &agent.id, hold, event.has_dialog);
                }
                return Ok(response);
            }
            Happening::After { id, result } => {
                let response = self.after(&id, result).await;
                self.holds.end_call(&id);
                return response;
            }
            Happening::Stop(text) => {
                if let Some(parent) = agent.agent().ancestors.last() {
                    let parent = self.engine.agents.principal(parent).await?;
                    self.engine.inform(&parent, &agent, text).await?;
                }
            }
            Happening::Start | Happening::Prompt(_) | Happening::CallsOver | Happening::Other => {}
        }
        Ok(Response::Proceed)
    }

    async fn before(
        &self,
        event: &Event,
        caller: Arc<Principal>,
        id: &str,
        action: Action,
        by_text: bool,
    ) -> Result<Response, Refusal> {
        if let Action::Gateway(Call { tool, args }) = &action {
            let tickets = [Ticket::Id(id), Ticket::Call(tool, args)];
            self.engine.leave_tickets(self.client.name(), &caller, &tickets).await?;
            return Ok(Response::Proceed);
        }
        let has_dialog = event.has_dialog && self.engine.may_prompt(&caller);
        let wait = self.engine.policy().approvals.wait.filter(|_| !has_dialog);
        let options = Options { wait, while_watched: !has_dialog, ..Options::default() };
        let stage = match self.admit(&caller, &action, &options).await {
            Err(Stop { approval: Some(id), refusal }) if has_dialog => {
                let question =
                    approvals::pending(&self.engine.state, move |it| it != id).await?.pop();
                Stage::Asked(question.ok_or(refusal)?.into())
            }
            admitted => admitted.map_err(|stop| stop.refusal)?,
        };
        match &action {
            Action::Spawn { kind, .. } => {
                kind.iter().try_for_each(|it| self.engine.subagent_role(&caller, it).map(drop))?;
                self.members.expect(id, &caller, kind.clone());
                if kind.is_none() {
                    self.void_questions();
                }
            }
            Action::Message { call, to } => {
                for reader in self.members.recipients(&event.conversation, &caller, to).await? {
                    self.engine.inform(&reader, &caller, call.args.clone()).await?;
                }
            }
            _ => {}
        }
        if let (Action::Command { command, .. }, true) = (&action, by_text) {
            let response = match &stage {
                Stage::Asked(question) => Response::Ask { question: question.clone(), shell: None },
                _ => Response::Proceed,
            };
            let ticket = Some(by_text::ticket(command));
            let call = OpenCall { id: id.into(), ticket, caller, action, stage, returned: None };
            return self.keep_by_text(call).await.map(|()| response);
        }
        let is_ours =
            matches!(action, Action::Command { .. }) && !matches!(stage, Stage::Allowed(..));
        let ticket = is_ours.then(|| ids::fresh("sh"));
        let [program, socket] = self.shell.clone();
        let shell = ticket.clone().map(|ticket| vec![program, "shell".into(), socket, ticket]);
        let response = match (&stage, shell) {
            (Stage::Asked(question), shell) => Response::Ask { question: question.clone(), shell },
            (_, Some(shell)) => Response::Shell(shell),
            (Stage::Allowed(_, args), _) if args.is_object() => Response::Checked(args.clone()),
            _ => Response::Proceed,
        };
        self.keep(OpenCall { id: id.into(), ticket, caller, action, stage, returned: None });
        Ok(response)
    }

    async fn admit(
        &self,
        caller: &Arc<Principal>,
        action: &Action,
        options: &Options,
    ) -> Result<Stage, Stop> {
        let (call, is_known) = self.profiled(action);
        if let Action::Command { command, cwd, unconfined, .. } = action {
            let (command, cwd, unconfined) = (command.clone(), cwd.into(), *unconfined);
            let request = CommandRequest { call, command, cwd, unconfined };
            let admitted = self.engine.admit_command(caller, &request, options).await.outcome?;
            return Ok(match admitted.needs_terminal() {
                true => Stage::Admitted(admitted.into()),
                false => Stage::Allowed(admitted.id().into(), Value::Null),
            });
        }
        let Admission { id, outcome } =
            self.engine.start_call(caller, call, options, Client::default()).await;
        match outcome? {
            Started::ForHost(args) => {
                Ok(Stage::Allowed(id, if is_known { args } else { Value::Null }))
            }
            _ => Err(Refusal::new(
                Code::UnknownTool,
                "the policy's server for this client's own tools must have no `command` or `url`",
            )
            .into()),
        }
    }

    /// The call under the policy's name for its tool, and whether the profile has that tool.
    fn profiled(&self, action: &Action) -> (Call, bool) {
        let (Action::Tool(call)
        | Action::Gateway(call)
        | Action::Command { call, .. }
        | Action::Spawn { call, .. }
        | Action::Message { call, .. }) = action;
        let named = |tool: &str| format!("{}.{tool}", self.client.server());
        if call.tool != OTHER && self.engine.policy().tool(&named(&call.tool)).is_ok() {
            return (Call { tool: named(&call.tool), args: call.args.clone() }, true);
        }
        (Call { tool: named(OTHER), args: json!({ "tool": call.tool, "input": call.args }) }, false)
    }

    /// Takes the person's yes, and decides the call again. The dialog said what is remembered.
    async fn confirm(&self, call: &OpenCall, question: &Question) -> Result<Stage, Refusal> {
        let choice = Choice::Approve(question.remembered_by_dialog());
        // It may have been answered elsewhere meanwhile, and the decision then says how.
        drop(self.engine.answer_from_client(&call.caller, &question.id, choice).await);
        self.admit(&call.caller, &call.action, &Options::default()).await.map_err(|it| it.refusal)
    }

    async fn after(&self, id: &str, result: Result<Value, Value>) -> Result<Response, Refusal> {
        self.members.stop_expecting(id, result.is_err());
        if self.stays_waiting(id, result.is_ok()) {
            return Ok(Response::Proceed);
        }
        let Some(mut call) = self.take(|call| call.id == id) else { return Ok(Response::Proceed) };
        // A failure may be the person's no, and a command's yes comes with its ticket.
        if let (Stage::Asked(question), Ok(_), None) = (&call.stage, &result, &call.ticket) {
            call.stage = self.confirm(&call, question).await?;
        }
        match (call.stage, result) {
            (Stage::Allowed(record, _), result) => {
                let labelled = self.engine.calls.report(&call.caller, &record, result).await?;
                return Ok(match labelled.untrusted {
                    true => Response::Labelled(labelled.text),
                    false => Response::Proceed,
                });
            }
            (Stage::Ran(record), Ok(output) | Err(output)) => {
                let tool = self.profiled(&call.action).0.tool;
                self.engine.note_output(&call.caller, &tool, &record, &output);
            }
            // A command in the background may start after its call has returned.
            (stage, Ok(_)) => self.keep(OpenCall { stage, ..call }),
            (_, Err(_)) => {}
        }
        Ok(Response::Proceed)
    }

    /// Runs the command that has this ticket, once.
    pub async fn run(&self, ticket: &str, terminal: Terminal, stop: CancellationToken) -> Reply {
        let Some(call) = self.take(|call| call.ticket.as_deref() == Some(ticket)) else {
            return Reply::not_run(
                "Leastwise: this command was not admitted: no hook allowed it, or it has run \
                 already. Make the call again.",
            );
        };
        self.try_run(call, terminal, stop).await.unwrap_or_else(|it| Reply::not_run(told(&it)))
    }

    async fn try_run(
        &self,
        mut call: OpenCall,
        terminal: Terminal,
        stop: CancellationToken,
    ) -> Result<Reply, Refusal> {
        if let Stage::Asked(question) = &call.stage {
            call.stage = self.confirm(&call, question).await?;
        }
        let is_plain = matches!(&call.stage, Stage::Admitted(it) if !it.is_confined());
        if let Stage::Admitted(admitted) = &call.stage
            && !admitted.is_confined()
        {
            self.engine.check_start(admitted, &terminal)?;
            call.stage = Stage::Allowed(admitted.id().into(), Value::Null);
        }
        let (caller, ticket) = (call.caller.clone(), None);
        let Stage::Admitted(admitted) = call.stage else {
            let Action::Command { command, .. } = &call.action else { return Ok(Reply::default()) };
            let reply = Reply { unconfined: Some(command.clone()), is_plain, ..Reply::default() };
            self.keep(OpenCall { ticket, ..call });
            return Ok(reply);
        };
        self.keep(OpenCall { ticket, stage: Stage::Ran(admitted.id().into()), ..call });
        let CommandEnding { exit_code, cwd, notes } =
            self.engine.run_command(&caller, *admitted, terminal, stop).await?;
        let stderr = notes.iter().map(|note| format!("{note}\n")).collect();
        Ok(Reply { stderr, code: exit_code as u8, cwd, ..Reply::default() })
    }

    fn is_allowed(&self, id: &str, action: &Action) -> bool {
        self.open.lock().iter().any(|open| match (&open.stage, &open.action, action) {
            (Stage::Allowed(..), Action::Tool(first), Action::Tool(second)) => {
                open.id == id && first.tool == second.tool && first.args == second.args
            }
            _ => false,
        })
    }

    fn keep(&self, call: OpenCall) {
        self.keep_in(&mut self.open.lock(), call);
    }

    fn keep_in(&self, open: &mut VecDeque<OpenCall>, call: OpenCall) {
        if open.len() >= MAX_OPEN && open.pop_back().is_some_and(|it| it.ticket.is_some()) {
            self.has_dropped.store(true, Ordering::Relaxed);
        }
        open.push_front(call);
    }

    fn take(&self, is_it: impl Fn(&OpenCall) -> bool) -> Option<OpenCall> {
        let mut open = self.open.lock();
        let at = open.iter().position(is_it)?;
        open.remove(at)
    }
}

/// A conversation has no way to get a fresh agent but to start again. An expiry says so itself.
fn told(refusal: &Refusal) -> String {
    let is_over = [Code::Ended, Code::Revoked].contains(&refusal.code);
    let way_on = if is_over { " Ask the user to start a new conversation." } else { "" };
    refusal.told() + way_on
}
