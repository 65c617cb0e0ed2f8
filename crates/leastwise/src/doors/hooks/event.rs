//! What any client's hooks tell, and what can be said back.

use leastwise_core::calls::Call;
use leastwise_engine::approvals::Question;
use serde_json::Value;

pub struct Event {
    /// The client's id for the conversation, which is the same after a resume and in subagents.
    pub conversation: String,
    pub subagent: Option<Subagent>,
    /// Whether a person answers the client's own dialog.
    pub has_dialog: bool,
    pub what: Happening,
}

pub struct Subagent {
    pub id: String,
    pub kind: String,
    /// The id of the subagent that started it, or of the conversation, where the client says.
    pub parent: Option<String>,
}

pub enum Happening {
    /// A conversation or a subagent starts or resumes.
    Start,
    /// The user typed this. Nothing else may be passed off as it, since it vouches.
    Prompt(String),
    /// `id` is the same before and after a call.
    Before {
        id: String,
        action: Action,
    },
    /// The client announces the call `id` a second time. It is decided again if it has changed.
    Again {
        id: String,
        action: Action,
    },
    After {
        id: String,
        result: Result<Value, Value>,
    },
    /// This agent has no call under way, not even one that the client stopped without a word.
    CallsOver,
    /// A subagent has an answer for its parent.
    Stop(Value),
    Other,
}

/// In each `Call`, the tool has the name that the client's profile gives it, with no server.
#[derive(Clone)]
pub enum Action {
    Tool(Call),
    Command {
        call: Call,
        command: String,
        cwd: String,
        unconfined: bool,
    },
    /// It starts a subagent of this type. With none, it might start one of any.
    Spawn {
        call: Call,
        kind: Option<String>,
    },
    /// It passes text to the subagent with this id. If there is no such one, it could reach any.
    Message {
        call: Call,
        to: String,
    },
    /// A tool of the gateway's, by its name there. The gateway decides it.
    Gateway(Call),
}

pub enum Response {
    /// No objection. The client's own rules still apply.
    Proceed,
    /// A tool may run, with these arguments: its paths are as they were checked.
    Checked(Value),
    /// A command may run, by these words.
    Shell(Vec<String>),
    /// The person at the client is to be asked. After a yes, a command runs by the words `shell`.
    Ask { question: Box<Question>, shell: Option<Vec<String>> },
    /// For the model.
    Deny(String),
    /// A result as text in its label, for a client that can show that in its place.
    Labelled(String),
}
