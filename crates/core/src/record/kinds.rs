//! The members of each kind of record, in the order in which they are written.
//!
//! A member is left out when it is `None`, null, or an empty list or set of marks.

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::layout::{Layout, Output, layouts};
use super::member::{Edit, Member, Object};
use super::words::{
    AgentMode, AnswerStatus, Carrier, Deliver, Duty, EndStatus, Outcome, Received, Remember,
    Verdict,
};
use crate::messages::envelope::MessageKind;
use crate::refusal::{Code, Refusal};
use crate::trust::Marks;
use crate::trust::writers::Writers;

layouts! {
    /// A host opened a run.
    struct Run {
        role: Option<String>,
        params: Value,
        request: Option<String>,
        /// Whether the request can vouch.
        trusted: Option<bool>,
        /// The policy's digest.
        policy: Option<String>,
        user: Option<String>,
    }

    /// The host said that the user picked these values, each a `kind` and a `value`.
    struct Vouch {
        values: Value,
    }

    /// The user said more.
    struct Turn {
        request: String,
        trusted: bool,
    }

    /// An agent was made, and has this record's id. Or that was refused.
    #[derive(Default)]
    struct Spawn {
        role: Option<String>,
        task: Option<String>,
        narrow: Value,
        decision: Option<Verdict>,
        /// What would have been decided, were the run not observed. `refusal` says why.
        would: Option<Verdict>,
        expires: Option<String>,
        mode: Option<AgentMode>,
        /// The id of its key, if the runtime doesn't hold that.
        own_key: Option<String>,
        @traceparent
        name: Option<String>,
        marks: Marks,
        refusal: Option<Refusal>,
    }

    /// A call was decided.
    #[derive(Default)]
    struct Call {
        role: Option<String>,
        /// In place of a role: the confined server that asked to connect.
        server: Option<String>,
        tool: String,
        args: Value,
        handles: Vec<String>,
        /// True if a secret was taken out of the call itself.
        redacted: Option<bool>,
        @traceparent
        /// The code that it would run.
        source: Option<String>,
        source_sha256: Option<String>,
        author: Option<String>,
        findings: Vec<Finding>,
        /// Those that it was judged with.
        marks: Marks,
        /// The user's last turn before the code.
        turn: Option<String>,
        planted: Vec<Planted>,
        /// The agents whose text its result holds.
        writers: Writers,
        decision: Verdict,
        /// What would have been decided, were the run not observed. `refusal` says why.
        would: Option<Verdict>,
        /// The question that it waits for, or whose answer let it through.
        approval: Option<String>,
        /// The questions whose remembered answers vouched for it.
        remembered: Vec<String>,
        result_marks: Marks,
        deliver: Option<Deliver>,
        refusal: Option<Refusal>,
    }

    /// How a call or the lease of a secret turned out.
    #[derive(Default)]
    struct CallResult {
        /// Where a connection went.
        address: Option<String>,
        /// The HTTP status that a credential's route got.
        status: Option<u16>,
        outcome: Outcome,
        flags: Vec<String>,
        handle: Option<String>,
        output: CodeOutput,
        reason: Option<String>,
        milliseconds: Option<u64>,
    }

    /// What code that ran gave. These stand among its result's members.
    #[derive(Default)]
    struct CodeOutput {
        exit_code: Option<i32>,
        stdout: Option<String>,
        stderr: Option<String>,
        limit: Option<String>,
        limits_by: Option<String>,
        withheld: Vec<Withheld>,
        /// In place of all the others, when they are too long together.
        clipped as "$clipped": Option<String>,
    }

    /// A message was sent, or that was refused.
    #[derive(Default)]
    struct Message {
        role: Option<String>,
        to: Option<String>,
        message: Option<MessageKind>,
        task: Option<String>,
        reply_to: Option<String>,
        body_sha256: Option<String>,
        decision: Verdict,
        /// What would have been decided, were the run not observed. `refusal` says why.
        would: Option<Verdict>,
        @traceparent
        envelope_sha256: Option<String>,
        bytes: Option<usize>,
        marks: Marks,
        refusal: Option<Refusal>,
    }

    /// An agent took in another's text, or was refused an envelope.
    #[derive(Default)]
    struct Receive {
        from: Option<String>,
        message: Option<Received>,
        via: Option<Carrier>,
        decision: Verdict,
        /// The call that read the memory.
        call: Option<String>,
        result_marks: Marks,
        layers_added: Option<usize>,
        flags: Vec<String>,
        refusal: Option<Refusal>,
    }

    /// An agent opened a handle.
    struct Open {
        handle: String,
        source: String,
        flags: Vec<String>,
        @traceparent
        result_marks: Marks,
    }

    /// An agent took in content that came by no call or message.
    struct External {
        source: String,
        content_sha256: String,
        flags: Vec<String>,
        @traceparent
        result_marks: Marks,
    }

    /// The host kept a text from an agent's model.
    struct Blanked {
        content_sha256: String,
        characters: u64,
        /// The agent that wrote it, if that is known.
        from: Option<String>,
        /// `unknown_origin`, or the code with which its delivery was refused.
        why: String,
    }

    /// An agent was marked for what it could now read.
    struct Mark {
        source: String,
        @traceparent
        result_marks: Marks,
    }

    /// An agent was shown an untrusted server's list of resources or prompts.
    struct List {
        source: String,
        @traceparent
        result_marks: Marks,
    }

    /// A call waits for a person.
    struct Question {
        call_sha256: String,
        expires: String,
    }

    /// A person answered a question.
    struct Answer {
        status: AnswerStatus,
        by: String,
        remember: Option<Remember>,
        /// What remembering covers, as the question showed it.
        covers: Value,
        /// Whether private data may go there.
        private: Option<bool>,
        /// In place of an answer of its own: the question whose remembered answer covers it.
        covered_by: Option<String>,
    }

    /// The answer to this question is no longer remembered.
    struct Forget {
        approval: String,
        by: String,
    }

    /// Agents ended, or were revoked.
    struct End {
        status: EndStatus,
        agents: Vec<String>,
        /// The operator, if it was one.
        by: Option<String>,
    }

    /// An isolated agent's program was started.
    struct Launch {
        command: Box<[String]>,
        limits_by: String,
    }

    /// An isolated agent's program ended, or could not start.
    #[derive(Default)]
    struct Exit {
        exit_code: Option<i32>,
        limit: Option<String>,
        code: Option<Code>,
        reason: Option<String>,
    }

    /// A shell's command made a file that makes things run, which was moved out of its way.
    struct SetAside {
        path: String,
        moved_to: Option<String>,
        /// In place of that: why it couldn't be moved.
        reason: Option<String>,
    }

    /// A credential's secret was fetched for an agent.
    struct Secret {
        credential: String,
    }

    /// A server offers another definition of a tool than the pinned one.
    struct ToolChanged {
        tool: String,
        definition_sha256: String,
    }

    /// A server offers the pinned definition again.
    struct ToolRestored {
        tool: String,
        definition_sha256: String,
    }

    /// An operator pinned the definition that is offered.
    struct ToolAccepted {
        tool: String,
        definition_sha256: String,
    }

    /// The policy was reloaded. Both members are digests.
    struct Reload {
        policy: String,
        was: String,
    }

    /// A root key was revoked, or another began to sign.
    struct Keys {
        revoked: Option<String>,
        signer: Option<String>,
    }

    /// An operator's credential was added or revoked.
    #[derive(Default)]
    struct Operator {
        added: Option<String>,
        duty: Option<Duty>,
        /// The only users whose questions it may answer.
        users: Vec<String>,
        revoked: Option<String>,
    }

    /// Someone signed in to the console.
    struct Login {
        by: String,
        origin: String,
    }

    /// Someone acknowledged an alert.
    struct Acknowledge {
        alert: String,
        by: String,
    }

    /// The records at these positions were moved to an archive.
    struct Archive {
        first: i64,
        last: i64,
    }
}

impl CodeOutput {
    /// Takes them from the result that `sandbox.exec` gives, once that is cut to size.
    pub fn of(result: &Value) -> Self {
        result.as_object().and_then(Layout::read).unwrap_or_default()
    }
}

/// What the review found in a call's code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub concern: String,
    pub line: usize,
    pub what: String,
}

/// A target that stands in untrusted text, and in nothing that asked for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Planted {
    pub argument: Option<String>,
    pub source: String,
}

/// A mount that a sandbox started without, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withheld {
    pub path: String,
    pub message: String,
}
