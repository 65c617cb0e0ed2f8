//! A call that was allowed, until its result comes.

use leastwise_core::calls::Delivery;
use leastwise_core::policy::Tool;
use leastwise_core::trust::handle::HandleOrigin;
use leastwise_store::RecordedPermit;
use serde_json::Value;

/// A call whose result is still to come.
pub(crate) struct Awaited {
    pub id: String,
    pub tool: String,
    pub delivery: Delivery,
    /// Only where what its result vouches for may depend on them.
    pub args: Value,
}

impl Awaited {
    pub fn new(permit: &RecordedPermit) -> Self {
        let (call, delivery) = (permit.call(), permit.delivery().clone());
        let Tool { vouches, makes, fetches, .. } = &*delivery.tool;
        let is_needed = !vouches.is_empty() || makes.is_some() || *fetches;
        let args = if is_needed { call.args.clone() } else { Value::Null };
        Self { id: permit.id().into(), tool: call.tool.clone(), delivery, args }
    }

    /// What a handle to its result keeps.
    pub fn origin(&self) -> HandleOrigin {
        HandleOrigin { marks: self.delivery.marks, writers: self.delivery.writers.clone() }
    }
}
