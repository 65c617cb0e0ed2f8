//! The rules, as a report shows them.

/// A kind of finding.
pub struct Rule {
    /// Stable: comments that suppress a finding name it.
    pub id: &'static str,
    pub severity: Severity,
    pub summary: &'static str,
    pub fix: &'static str,
}

/// The gravest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    High,
    Medium,
    Low,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Medium => "medium",
            Self::Low => "low",
        }
    }
}

/// Every rule.
pub const RULES: [&Rule; 8] =
    [&HOST, &UNCHECKED, &UNRECORDED, &READER, &COMMAND, &SENDER, &SHARED, &UNLABELLED];

pub const HOST: Rule = Rule {
    id: "host-execution",
    severity: Severity::High,
    summary: "Code that a model wrote runs on the host",
    fix: "run it with `sandbox.exec`, or in a container that holds no secrets",
};
pub const UNCHECKED: Rule = Rule {
    id: "unchecked-execution",
    severity: Severity::Medium,
    summary: "Code that a model wrote runs with no human check",
    fix: "turn on the framework's approval step, or list the tool under `ask` in a policy",
};
pub const UNRECORDED: Rule = Rule {
    id: "unrecorded-execution",
    severity: Severity::Low,
    summary: "Code that a model wrote runs with no record",
    fix: "turn on the framework's logging or tracing, or `protect` the team, which records it",
};
pub const READER: Rule = Rule {
    id: "reader-with-executor",
    severity: Severity::High,
    summary: "External content and a code executor are in one chat",
    fix: "read external content in an agent outside the chat, and pass on only typed values",
};
pub const COMMAND: Rule = Rule {
    id: "text-as-command",
    severity: Severity::Medium,
    summary: "Free text is taken as a command",
    fix: "have the one agent that may decide send a typed reply, and act on that in place of its \
         text",
};
pub const SENDER: Rule = Rule {
    id: "trusted-sender-name",
    severity: Severity::Medium,
    summary: "The name in a message decides what is allowed",
    fix: "send signed messages, and take the sender from the verified signature",
};
pub const SHARED: Rule = Rule {
    id: "shared-authority",
    severity: Severity::Medium,
    summary: "Every agent has the same tools or credential",
    fix: "give each agent only the tools that its job needs, and keep secrets in the runtime",
};
pub const UNLABELLED: Rule = Rule {
    id: "unlabelled-content",
    severity: Severity::Low,
    summary: "External content reaches a model with no label",
    fix: "wrap it in a label that says it is untrusted data, as `protect` and the gateway do",
};
