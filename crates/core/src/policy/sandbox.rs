//! The `sandbox` table of a role or a server: what confined code is given, and its limits.
//!
//! Mounts, egress and credentials are rights. Each becomes one of its role's own rules, so that it
//! reaches ancestors, narrowings and messages the way that a tool does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Credential;
use crate::constraint::host;
use crate::constraint::path::Except;

pub const EXEC: &str = "sandbox.exec";
pub const MOUNT: &str = "sandbox:mount";
pub const EGRESS: &str = "sandbox:egress";
pub const CREDENTIAL: &str = "sandbox:credential";

/// The rights of a coding client's shell, which a role lists in `allow` or `ask`.
pub const CONNECT: &str = "sandbox:connect";
pub const FETCH: &str = "sandbox:fetch";
pub const WIDEN: &str = "sandbox:widen";
pub const UNCONFINED: &str = "sandbox:unconfined";

/// After a role's name, it names the list of the rules that its table stands for.
pub(crate) const LIST_SUFFIX: &str = ".sandbox";

/// Of an execution whose role sets none. An isolated agent then has no timeout.
pub const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) const CONCERNS: [&str; 5] =
    ["writes", "network", "subprocesses", "credentials", "unreadable"];

#[derive(Clone, Debug)]
pub struct Sandbox {
    pub mounts: Vec<Mount>,
    pub egress: Vec<Egress>,
    pub credentials: BTreeSet<String>,
    pub env: Vec<(String, String)>,
    pub cwd: Option<String>,
    pub python: String,
    pub memory: u64,
    pub disk: u64,
    pub output: u64,
    pub processes: u64,
    pub subprocesses: bool,
    pub timeout: Option<Duration>,
    pub cpu: Option<Duration>,
    /// The limits that the table writes out.
    pub(crate) stated: Vec<&'static str>,
    /// By concern, where it is not [`Review::Report`].
    pub(crate) review: BTreeMap<&'static str, Review>,
}

#[derive(Clone, Debug)]
pub struct Mount {
    /// With every link resolved.
    pub path: String,
    /// As the policy spells it, if a link leads from there to `path`.
    pub alias: Option<String>,
    pub access: Access,
    pub except: Option<Except>,
    pub trusted: bool,
}

impl Mount {
    pub fn new(path: String, access: Access) -> Self {
        Self { path, alias: None, access, except: None, trusted: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Overlay,
    Write,
}

#[derive(Clone, Debug)]
pub struct Egress {
    /// As a `host` constraint has it.
    pub host: String,
    pub ports: Vec<u16>,
    pub trusted: bool,
}

/// What becomes of code in which the review finds something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Review {
    Off,
    Report,
    Refuse,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self {
            mounts: Vec::new(),
            egress: Vec::new(),
            credentials: BTreeSet::new(),
            env: Vec::new(),
            cwd: None,
            python: "python3".into(),
            memory: 1 << 30,
            disk: 256 << 20,
            output: 1 << 20,
            processes: 256,
            subprocesses: true,
            timeout: None,
            cpu: None,
            stated: Vec::new(),
            review: BTreeMap::new(),
        }
    }
}

impl Sandbox {
    /// Whether the policy sets this limit. A shell has wider ones where it doesn't.
    pub fn states(&self, limit: &str) -> bool {
        self.stated.contains(&limit)
    }

    pub fn review(&self, concern: &str) -> Review {
        self.review.get(concern).copied().unwrap_or(Review::Report)
    }

    pub fn refusals(&self) -> impl Iterator<Item = &str> {
        CONCERNS.into_iter().filter(|concern| self.review(concern) == Review::Refuse)
    }

    pub fn reviews_anything(&self) -> bool {
        CONCERNS.iter().any(|concern| self.review(concern) != Review::Off)
    }

    /// Whether untrusted bytes can come in by what it is given.
    pub fn taints(&self, credentials: &BTreeMap<String, Credential>) -> bool {
        let trusts = |name| credentials.get(name).is_some_and(|credential| credential.trusted);
        !(self.mounts.iter().all(|mount| mount.trusted)
            && self.egress.iter().all(|egress| egress.trusted)
            && self.credentials.iter().all(trusts))
    }

    pub fn lists(&self, name: &str, port: u16) -> bool {
        self.egress
            .iter()
            .any(|entry| host::covers(&entry.host, name) && entry.ports.contains(&port))
    }
}
