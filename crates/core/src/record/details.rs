//! The kinds of record.

use serde::Deserialize;
use serde::ser::SerializeMap;
use serde_json::Value;

use super::kinds::{
    Acknowledge, Answer, Archive, Blanked, Call, CallResult, End, Exit, External, Forget, Keys,
    Launch, List, Login, Mark, Message, Open, Operator, Question, Receive, Reload, Run, Secret,
    SetAside, Spawn, ToolAccepted, ToolChanged, ToolRestored, Turn, Vouch,
};
use super::layout::{Layout, Output};
use super::member::{Edit, Member, Object};
use super::words::{Received, Verdict};
use crate::messages::envelope::MessageKind;
use crate::refusal::{Code, Refusal};
use crate::trust::Marks;

macro_rules! kinds {
    ($($name:literal => $variant:ident($members:ty),)*) => {
        /// A record's kind, with the members that belong to it.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Details {
            $($variant($members),)*
            /// A kind that this version doesn't know, or a member that it can't read. Nothing is
            /// decided from it, and it is shown and exported whole.
            Unknown { kind: String, members: Object },
        }

        $(impl From<$members> for Details {
            fn from(members: $members) -> Self {
                Self::$variant(members)
            }
        })*

        impl Details {
            pub fn kind(&self) -> &str {
                match self {
                    $(Self::$variant(_) => $name,)*
                    Self::Unknown { kind, .. } => kind,
                }
            }

            pub(super) fn read(kind: &str, members: &Object) -> Self {
                let known = match kind {
                    $($name => Layout::read(members).map(Self::$variant),)*
                    _ => None,
                };
                let unknown = || Self::Unknown { kind: kind.into(), members: members.clone() };
                known.unwrap_or_else(unknown)
            }

            /// Writes the members, and not the kind.
            pub(super) fn write<M: SerializeMap>(
                &self,
                traceparent: Option<&str>,
                map: &mut M,
            ) -> Result<(), M::Error> {
                let mut out = Output { map, traceparent, is_refused: self.refusal().is_some() };
                match self {
                    $(Self::$variant(members) => Layout::write(members, &mut out),)*
                    Self::Unknown { members, .. } => {
                        members.iter().try_for_each(|(name, it)| out.map.serialize_entry(name, it))
                    }
                }
            }

            pub(super) fn edit_strings(&mut self, edit: Edit) {
                match self {
                    $(Self::$variant(members) => Layout::edit_strings(members, edit),)*
                    Self::Unknown { members, .. } => {
                        members.values_mut().for_each(|value| value.edit_strings(edit));
                    }
                }
            }
        }
    };
}

kinds! {
    "run" => Run(Run),
    "turn" => Turn(Turn),
    "vouch" => Vouch(Vouch),
    "spawn" => Spawn(Spawn),
    "call" => Call(Call),
    "result" => Result(CallResult),
    "message" => Message(Message),
    "receive" => Receive(Receive),
    "open" => Open(Open),
    "external" => External(External),
    "withheld" => Blanked(Blanked),
    "mark" => Mark(Mark),
    "list" => List(List),
    "question" => Question(Question),
    "answer" => Answer(Answer),
    "forget" => Forget(Forget),
    "end" => End(End),
    "launch" => Launch(Launch),
    "exit" => Exit(Exit),
    "set_aside" => SetAside(SetAside),
    "secret" => Secret(Secret),
    "tool_changed" => ToolChanged(ToolChanged),
    "tool_restored" => ToolRestored(ToolRestored),
    "tool_accepted" => ToolAccepted(ToolAccepted),
    "policy" => Policy(Reload),
    "keys" => Keys(Keys),
    "operator" => Operator(Operator),
    "login" => Login(Login),
    "acknowledge" => Acknowledge(Acknowledge),
    "archive" => Archive(Archive),
}

/// What several kinds have in common.
impl Details {
    /// Also of a record that is not understood, so that a search for denials misses none.
    pub fn verdict(&self) -> Option<Verdict> {
        match self {
            Self::Spawn(Spawn { decision, .. }) => *decision,
            Self::Call(Call { decision, .. })
            | Self::Message(Message { decision, .. })
            | Self::Receive(Receive { decision, .. }) => Some(*decision),
            Self::Unknown { members, .. } => Verdict::deserialize(members.get("decision")?).ok(),
            _ => None,
        }
    }

    /// What would have been decided, of a thing that went ahead because its run is observed.
    pub fn would(&self) -> Option<Verdict> {
        match self {
            Self::Spawn(Spawn { would, .. })
            | Self::Call(Call { would, .. })
            | Self::Message(Message { would, .. }) => *would,
            _ => None,
        }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Spawn(Spawn { refusal, .. })
            | Self::Call(Call { refusal, .. })
            | Self::Message(Message { refusal, .. })
            | Self::Receive(Receive { refusal, .. }) => refusal.as_ref(),
            _ => None,
        }
    }

    /// A refusal's reason, or why a call or a launch failed.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Result(CallResult { reason, .. }) | Self::Exit(Exit { reason, .. }) => {
                reason.as_deref()
            }
            _ => self.refusal().map(|refusal| refusal.reason.as_str()),
        }
    }

    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Exit(exit) => exit.code,
            _ => self.refusal().map(|refusal| refusal.code),
        }
    }

    /// The role that acted. For a run or a spawn, the role that was asked for.
    pub fn role(&self) -> Option<&str> {
        match self {
            Self::Run(Run { role, .. })
            | Self::Spawn(Spawn { role, .. })
            | Self::Call(Call { role, .. })
            | Self::Message(Message { role, .. }) => role.as_deref(),
            _ => None,
        }
    }

    /// Also of a record that is not understood, so that a search for a tool misses none.
    pub fn tool(&self) -> Option<&str> {
        match self {
            Self::Call(Call { tool, .. })
            | Self::ToolChanged(ToolChanged { tool, .. })
            | Self::ToolRestored(ToolRestored { tool, .. })
            | Self::ToolAccepted(ToolAccepted { tool, .. }) => Some(tool),
            Self::Unknown { members, .. } => members.get("tool").and_then(Value::as_str),
            _ => None,
        }
    }

    /// What the user said.
    pub fn request(&self) -> Option<&str> {
        match self {
            Self::Run(run) => run.request.as_deref(),
            Self::Turn(turn) => Some(&turn.request),
            _ => None,
        }
    }

    /// The kind of the message that was sent or taken in.
    pub fn message_kind(&self) -> Option<MessageKind> {
        match self {
            Self::Message(sent) => sent.message,
            Self::Receive(Receive { message: Some(Received::Message(kind)), .. }) => Some(*kind),
            _ => None,
        }
    }

    /// The marks that what it brought gave to its agent.
    pub fn result_marks(&self) -> Marks {
        match self {
            Self::Call(Call { result_marks, .. })
            | Self::Receive(Receive { result_marks, .. })
            | Self::Open(Open { result_marks, .. })
            | Self::External(External { result_marks, .. })
            | Self::Mark(Mark { result_marks, .. })
            | Self::List(List { result_marks, .. }) => *result_marks,
            _ => Marks::default(),
        }
    }

    /// What the screen found in the content that it brought.
    pub fn flags(&self) -> &[String] {
        match self {
            Self::Result(CallResult { flags, .. })
            | Self::Receive(Receive { flags, .. })
            | Self::Open(Open { flags, .. })
            | Self::External(External { flags, .. }) => flags,
            _ => &[],
        }
    }
}
