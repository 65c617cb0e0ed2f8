//! Settings for the whole policy.

use std::collections::BTreeMap;
use std::time::Duration;

use url::Url;

use super::Setting;

#[derive(Debug)]
pub struct Approvals {
    /// How long after it was asked a question, or its answer, lasts, if the policy says.
    pub ttl: Option<Duration>,
    /// How many open or lately refused questions one run may have.
    pub max_pending: u64,
    /// How long a call over MCP waits for an answer before it returns.
    pub wait: Option<Duration>,
    /// Whether an MCP client's own prompt may answer.
    pub prompt: bool,
    /// How long an answer stands that is remembered beyond its run.
    pub remember_for: Duration,
}

impl Approvals {
    /// In a conversation, the person may be away for days.
    pub fn life(&self, in_conversation: bool) -> Duration {
        self.ttl.unwrap_or(Duration::from_secs(if in_conversation { 7 * 86_400 } else { 900 }))
    }
}

#[derive(Debug)]
pub struct Alerts {
    /// By kind of alert.
    pub revoke: BTreeMap<String, Revoke>,
    /// A role's baseline is complete once this many runs in a row have shown nothing new.
    pub learn: u64,
    pub webhook: Option<Webhook>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revoke {
    Agent,
    Run,
}

#[derive(Clone, Debug)]
pub struct Webhook {
    pub url: Url,
    pub secret: Setting,
}

/// What to do with text that the screen flags.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ScreenMode {
    #[default]
    Flag,
    /// Also replace the offending part.
    Defuse,
}
