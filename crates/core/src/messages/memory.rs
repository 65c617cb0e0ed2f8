//! A run's shared memory. Rules grant its keys, and a read is a note from whoever wrote the value.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::edge::check_min_sender;
use super::envelope::{MessageKind, Standing};
use super::influence::Influence;
use crate::authority::agent::{AcquiredLayers, Agent};
use crate::policy::Policy;
use crate::refusal::Refusal;
use crate::route::Via;
use crate::trust::Marks;
use crate::trust::handle::HandleOrigin;
use crate::trust::writers::Writers;

/// A value, with its writer as that was at the write.
#[derive(Debug, Serialize, Deserialize)]
pub struct MemoryEntry {
    pub writer: String,
    /// The call that wrote it.
    pub call: String,
    pub marks: Marks,
    pub later: AcquiredLayers,
    /// Those of the handles whose text went into the value.
    #[serde(default)]
    pub writers: Writers,
    pub value: Value,
}

impl MemoryEntry {
    /// `held` is of the handles whose text went into the value.
    pub fn new(writer: &Agent, marks: Marks, held: HandleOrigin, call: &str, value: Value) -> Self {
        let (later, marks, call) = (writer.later.clone(), marks | held.marks, call.into());
        Self { writer: writer.id.clone(), call, marks, later, writers: held.writers, value }
    }

    /// What a read does to its reader, and with `as_handle` what waits in the handle. `writer` is
    /// as it was at the write. A value that is shown is also a report from each of `writers`.
    pub fn read(
        &self,
        policy: &Policy,
        (writer, reader): (&Agent, &Agent),
        as_handle: bool,
    ) -> Result<(Influence, Option<HandleOrigin>), Refusal> {
        let marks = self.marks | self.writers.marks_for(&reader.id);
        // Its own value passes no layer back to an agent.
        let mut influence = Influence { marks, layers: Vec::new() };
        if writer.id != reader.id {
            check_min_sender(policy, writer, reader)?;
            influence = Influence::of_message(writer, marks, Via::Note, reader)?;
        }
        let waiting = HandleOrigin { marks: marks | Marks::TAINTED, writers: self.writers.clone() };
        Ok(if as_handle { (influence.unread(), Some(waiting)) } else { (influence, None) })
    }

    /// A value outlasts a writer that has finished, and not one that was revoked.
    pub fn check_writer(standing: Standing) -> Result<(), Refusal> {
        standing.check(MessageKind::Report)
    }
}
