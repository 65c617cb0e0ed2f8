//! What a role may do that no layer says: its edges and the layout of its mounts.
//!
//! An agent is bound by these as they were at its spawn, and as they are now. The store keeps each
//! policy's outlines, so that this holds across restarts and replicas.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    pub(crate) spawns: BTreeSet<String>,
    pub(crate) requests: BTreeMap<String, BTreeSet<String>>,
    pub(crate) notes: BTreeSet<String>,
    pub(crate) reports: BTreeSet<String>,
    /// As written, waiting for a run's parameters.
    pub(crate) mounts: Value,
}

impl Outline {
    pub fn spawns(&self, role: &str) -> bool {
        self.spawns.contains(role)
    }
}
