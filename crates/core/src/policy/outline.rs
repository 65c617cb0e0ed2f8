//! What a role may do that no layer says: its edges and the layout of its mounts.
//!
//! An agent is bound by these as they were at its spawn, and as they are now. The store keeps each
//! policy's outlines, so that this holds across restarts and replicas.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::constraints::Binder;
use super::node::Document;
use super::sandbox::{Mount, Sandbox};
use super::{Params, Policy, refusal};
use crate::Disk;
use crate::envelope::Kind;
use crate::refusal::{Code, Refusal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    pub(super) spawns: BTreeSet<String>,
    pub(super) requests: BTreeMap<String, BTreeSet<String>>,
    pub(super) notes: BTreeSet<String>,
    pub(super) reports: BTreeSet<String>,
    /// As written, waiting for a run's parameters.
    pub(super) mounts: Value,
}

impl Outline {
    pub fn spawns(&self, role: &str) -> bool {
        self.spawns.contains(role)
    }

    /// A reply needs no edge.
    pub fn sends(&self, kind: Kind, task: Option<&str>, to: &str) -> bool {
        match kind {
            Kind::Request => {
                self.requests.get(to).zip(task).is_some_and(|(all, t)| all.contains(t))
            }
            Kind::Note => self.notes.contains(to),
            Kind::Report => self.reports.contains(to),
            Kind::Reply => true,
        }
    }

    pub fn mounts(
        &self,
        policy: &Policy,
        params: &Params,
        disk: &dyn Disk,
    ) -> Result<Vec<Mount>, Refusal> {
        let document = Document::from_json("sandbox", self.mounts.clone());
        let binder = Binder { params, disk, base: &policy.base };
        let bound = Sandbox::of_role(&document.root(), binder, &BTreeMap::new());
        bound
            .map(|(sandbox, _)| sandbox.mounts)
            .map_err(|problem| refusal(Code::BadParams, problem))
    }
}
