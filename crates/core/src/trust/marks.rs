//! Marks: what an agent has been exposed to.

use serde::{Deserialize, Serialize};

/// What an agent, or the text behind a handle, has been exposed to. A mark is never cleared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// It was given untrusted bytes.
    pub tainted: bool,
    /// It read data that a profile marks private.
    pub private: bool,
}

impl Marks {
    pub const TAINTED: Self = Self { tainted: true, private: false };

    /// Whether it has every mark that `other` has.
    pub fn covers(self, other: Self) -> bool {
        self | other == self
    }

    /// For the record: nothing, or the marks that are set.
    pub fn names(self) -> Option<Vec<&'static str>> {
        let names = [self.tainted.then_some("tainted"), self.private.then_some("private")];
        (self != Self::default()).then(|| names.into_iter().flatten().collect())
    }
}

impl std::ops::BitOr for Marks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { tainted: self.tainted || other.tainted, private: self.private || other.private }
    }
}

/// How a sandbox's output reaches its agent. Each way has a workspace of its own, or a file could
/// carry what stands behind a handle to an agent that hasn't its marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Secrecy {
    Open,
    Handle { private: bool },
}

impl Secrecy {
    pub fn of(as_handle: bool, marks: Marks) -> Self {
        if as_handle { Self::Handle { private: marks.private } } else { Self::Open }
    }

    /// What the code leaves in a `write` mount, its agent can read without opening the handle.
    pub fn marks_for(self, writes: bool) -> Option<Marks> {
        let private = writes && self == Self::Handle { private: true };
        private.then_some(Marks { private, tainted: false })
    }
}
