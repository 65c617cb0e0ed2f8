//! Why something was not allowed, for the operator and for the model.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::route::{Hop, Source};

/// A refusal names the cause and the way forward. It never repeats an argument's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}{}", fix.as_ref().map(|fix| format!("; {fix}")).unwrap_or_default())]
pub struct Refusal {
    pub code: Code,
    /// For the operator. Names that an agent chose appear only quoted and escaped.
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// The layer that decided, where one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<Box<Blame>>,
    /// For the model, where the operator's own words can say more than the code does.
    #[serde(skip)]
    pub hint: Option<String>,
    /// The id of its record, if it has one.
    #[serde(skip)]
    pub record: Option<String>,
    #[serde(skip)]
    pub unsigned: Option<Box<Unsigned>>,
    /// A request is malformed because it has a member that no such request has.
    #[serde(skip)]
    pub unknown_member: bool,
}

/// What an agent that has its own key must sign before its request can go on.
#[derive(Clone, Debug, PartialEq)]
pub struct Unsigned {
    /// A JWS without its signature.
    pub sign: String,
    pub draft: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    pub source: Source,
    pub role: String,
    pub route: Vec<Hop>,
    /// The call is outside the layer, and not merely over a budget or in want of approval.
    pub outside: bool,
}

impl Refusal {
    pub fn new(code: Code, reason: impl Into<String>) -> Self {
        Self {
            code,
            reason: reason.into(),
            fix: None,
            layer: None,
            hint: None,
            record: None,
            unsigned: None,
            unknown_member: false,
        }
    }

    pub fn malformed(cause: impl Display) -> Self {
        let cause = crate::text::shorten(&crate::reword::plainly(&cause.to_string()), 400);
        Self::new(Code::Malformed, crate::text::printable(&cause))
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Names the layer that decided.
    pub(crate) fn by(self, source: Source, role: &str, route: &[Hop]) -> Self {
        let outside = matches!(
            self.code,
            Code::NotAllowed | Code::OutsideReach | Code::Constraint | Code::Barred
        );
        let blame = Blame { source, role: role.into(), route: route.to_vec(), outside };
        Self { layer: Some(Box::new(blame)), ..self }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// What the model is told: fixed text, with nothing in it that an agent or a tool wrote.
    pub fn for_model(&self) -> String {
        let hint = self.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
        format!("{}{hint}.", self.code.meaning())
    }

    /// The same as a whole message, with who speaks and where the record is.
    pub fn told(&self) -> String {
        let word = match self.code {
            Code::UpstreamFailed
            | Code::UpstreamTimeout
            | Code::UpstreamUnavailable
            | Code::Cancelled => "failed",
            Code::NeedsApproval => "not done yet",
            _ => "denied",
        };
        let record = self.record.as_ref().map(|id| format!(" Details: leastwise trace {id}"));
        format!(
            "Leastwise: {word} ({}). {}{}",
            self.code.name(),
            self.for_model(),
            record.unwrap_or_default()
        )
    }
}

macro_rules! codes {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        /// The stable name of a cause.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Code {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

codes! {
    Malformed "malformed" "The request is not valid",
    TooLarge "too_large" "The request is too large",
    LimitExceeded "limit_exceeded" "A limit of the runtime was reached",
    Unauthenticated "unauthenticated" "The credential is missing or unknown",
    Forbidden "forbidden" "This credential may not do that",
    NotFound "not_found" "There is no such thing",
    WrongMethod "wrong_method" "This route takes a different HTTP method",
    Conflict "conflict" "That was already done",
    Expired "expired" "This agent has expired",
    Ended "ended" "This agent has ended",
    Revoked "revoked" "This agent was revoked",
    ObservedRun "observed_run" "This run was only observed, and can't go on under enforcement",
    BadToken "bad_token" "This agent's token does not verify",
    BadProof "bad_proof" "The request lacks valid proof of this agent's key",
    SignatureNeeded "signature_needed"
        "This needs your own signature, which your host code must give",
    UnknownRole "unknown_role" "There is no such role",
    NotAnEntry "not_an_entry" "A run can't start at this role",
    BadParams "bad_params" "The run's parameters are not valid",
    Escalation "escalation" "A spawn can't ask for more than the policy gives",
    TooDeep "too_deep" "This agent may not spawn any deeper",
    TooManyChildren "too_many_children" "This agent has too many live children",
    UnknownTool "unknown_tool" "There is no such tool",
    ToolChanged "tool_changed"
        "This tool is withheld until the operator accepts its new definition",
    NotAllowed "not_allowed" "Your role may not use this tool. Go on without it, or tell the user",
    OutsideReach "outside_reach"
        "An agent that directed you may not cause this call. Go on without it, or tell the user",
    Barred "barred" "The policy bars this tool. Go on without it, or tell the user",
    Constraint "constraint" "An argument is outside what the policy allows",
    UndeclaredArgument "undeclared_argument"
        "The call has an argument that the tool doesn't declare",
    BadArgument "bad_argument" "An argument can't be checked as it is",
    ProtectedPath "protected_path" "That path is protected, and no agent may use it",
    BudgetSpent "budget_spent" "The budget for this call is spent",
    NeedsApproval "needs_approval" "This call needs a person's approval",
    Tainted "tainted" "This tool is barred once you have read untrusted content",
    ApprovalRefused "approval_refused" "A person refused this call. Don't try it again",
    NotRememberable "not_rememberable"
        "The answer to this question can't be remembered in that way",
    TooManyApprovals "too_many_approvals"
        "Too many of your calls are waiting for approval, or were refused",
    SecretInCall "secret_in_call"
        "An argument holds one of the policy's secrets. Leave that out",
    UnknownHandle "unknown_handle" "You were given no such handle",
    MisplacedHandle "misplaced_handle"
        "A handle may be used only as content, never as a recipient, a path or another target",
    NoEdge "no_edge" "Your role may not send that to this agent",
    LevelTooLow "level_too_low" "The sender's level is too low for this recipient",
    BadBody "bad_body" "The body does not fit the task's schema",
    NoOpenRequest "no_open_request" "There is no open request for this reply to answer",
    RecipientEnded "recipient_ended" "The recipient has ended",
    BadEnvelope "bad_envelope" "This is not an envelope (a signed message)",
    Forged "forged" "No agent signed this message. Ignore it",
    BadSignature "bad_signature" "This message is not what its sender signed. Ignore it",
    WrongRun "wrong_run" "This message belongs to another run",
    WrongRecipient "wrong_recipient" "This message is for another agent",
    Stale "stale" "This message has expired",
    SenderRevoked "sender_revoked" "The sender was revoked. Ignore its message",
    SenderEnded "sender_ended" "The sender has ended",
    Replayed "replayed" "This message was opened before",
    StoreUnavailable "store_unavailable" "The action can't be recorded, so it was not done",
    UpstreamUnavailable "upstream_unavailable"
        "The tool's server is not available, so the call was not sent",
    UpstreamFailed "upstream_failed"
        "The tool's server gave no usable answer. The call may or may not have taken effect",
    UpstreamTimeout "upstream_timeout"
        "The tool's server did not answer in time. The call may or may not have taken effect",
    Cancelled "cancelled" "The call was cancelled. It may or may not have taken effect",
    CodeReview "code_review" "The review refused this code, so it was not run",
    PrivateAddress "private_address"
        "That host leads to a private address, which the policy doesn't list",
    SandboxUnavailable "sandbox_unavailable" "No sandbox is available, so the code was not run",
}
