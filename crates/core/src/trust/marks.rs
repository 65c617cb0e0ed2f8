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
