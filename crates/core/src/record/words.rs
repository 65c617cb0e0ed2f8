//! The fixed words that records use.

use serde::de::IntoDeserializer;
use serde::de::value::Error;
use serde::{Deserialize, Serialize, Serializer};

use crate::authority::observed::Waived;
use crate::messages::envelope::MessageKind;
use crate::refusal::{Code, Refusal};

macro_rules! words {
    ($(
        $(#[$doc:meta])*
        $type:ident { $($(#[$meta:meta])* $word:ident $name:literal),* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $type {
            $($(#[$meta])* #[serde(rename = $name)] $word,)*
        }

        impl $type {
            pub fn name(self) -> &'static str {
                match self { $(Self::$word => $name,)* }
            }
        }
    )*};
}

words! {
    /// What was decided. Until something allows it, a thing is denied.
    #[derive(Default)]
    Verdict { Allow "allow", Ask "ask", #[default] Deny "deny" }

    /// How a result reaches its agent, if not as it is.
    Deliver { Handle "handle" }

    /// Whether the runtime confines the agent's own program.
    AgentMode { Cooperative "cooperative", Isolated "isolated" }

    /// What held a report that came in no envelope.
    Carrier { File "file", Mount "mount", Handle "handle", Memory "memory", Text "text" }

    /// What a person said to a question.
    AnswerStatus { Approved "approved", Refused "refused" }

    /// How long a yes is remembered.
    Remember { Run "run", Always "always" }

    /// Why agents are over.
    EndStatus { Ended "ended", Expired "expired", Revoked "revoked" }

    /// What an operator's credential is for.
    Duty { Host "host", Approver "approver" }
}

impl Verdict {
    /// A record's `would` and `refusal`.
    pub fn waived(waived: Option<&Waived>) -> (Option<Self>, Option<Refusal>) {
        waived.map(|it| (if it.asks { Self::Ask } else { Self::Deny }, it.refusal.clone())).unzip()
    }
}

/// How a call, a connection or the lease of a secret turned out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// The tool answered with an error.
    #[default]
    Error,
    /// A minted secret was revoked, or the agent was while its call ran.
    Revoked,
    /// The runtime got no answer.
    #[serde(untagged)]
    Failed(Code),
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Revoked => "revoked",
            Self::Failed(code) => code.name(),
        }
    }
}

impl From<Code> for Outcome {
    fn from(code: Code) -> Self {
        if code == Code::Revoked { Self::Revoked } else { Self::Failed(code) }
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What an agent took in, or was refused.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum Received {
    Message(MessageKind),
    /// A value of the run's shared memory.
    Memory,
    /// The id of a genuine message that was not let in.
    Refused(String),
}

impl Received {
    pub fn name(&self) -> &str {
        match self {
            Self::Message(kind) => kind.name(),
            Self::Memory => "memory",
            Self::Refused(id) => id,
        }
    }
}

impl From<String> for Received {
    fn from(word: String) -> Self {
        let kind: Result<MessageKind, Error> =
            MessageKind::deserialize(word.as_str().into_deserializer());
        match kind {
            Ok(kind) => Self::Message(kind),
            Err(_) if word == Self::Memory.name() => Self::Memory,
            Err(_) => Self::Refused(word),
        }
    }
}

impl Serialize for Received {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
