//! Recording an allowed call, which is the only way to the proof that forwarding takes.

use leastwise_core::authority::agent::Agent;
use leastwise_core::calls::{Call, Delivery, Permit};
use leastwise_core::policy::budget::Budget;
use leastwise_core::policy::sandbox::MOUNT;
use leastwise_core::record::{self, Event};
use leastwise_core::trust::Marks;

use crate::{Result, Tx, ids};

/// Proof that a call was allowed and recorded. Only [`Tx::record_permit`] makes one, and a job's
/// output is released only after its commit. It owns the arguments that were checked.
pub struct RecordedPermit {
    id: String,
    call: Call,
    delivery: Delivery,
    marks: Marks,
}

impl RecordedPermit {
    /// The id of the call's record.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    /// The marks that were committed with it.
    pub fn marks(&self) -> Marks {
        self.marks
    }

    pub fn into_call(self) -> Call {
        self.call
    }
}

impl Tx<'_> {
    /// Charges a call's budgets, marks its caller, notes what it writes, and appends `event`. So
    /// the marks go in before any byte of the result can arrive. `had` are the caller's marks so
    /// far.
    pub fn record_permit(
        &mut self,
        permit: Permit,
        caller: &Agent,
        had: Marks,
        event: Event<record::Call>,
    ) -> Result<RecordedPermit> {
        for (Budget { name, per_user }, amount) in permit.charges() {
            let Some(window) = per_user else {
                self.charge(&caller.run, name, *amount)?;
                continue;
            };
            let now = ids::now();
            self.charge_user(&caller.run, name, *amount, now.saturating_add_unsigned(*window))?;
        }
        let (id, marks, delivery) = (event.id.clone(), permit.marks(), permit.delivery().clone());
        if !had.covers(marks) {
            self.mark(&caller.id, marks, &id)?;
        }
        self.learn_links(&caller.run, &id, permit.facts())?;
        let written = permit.written(caller, &id).into_iter();
        let written = Vec::from_iter(written.map(|(place, writers)| (place.to_owned(), writers)));
        let call = permit.into_call();
        for (place, writers) in &written {
            self.note_writers(&caller.run, place, writers, call.tool == MOUNT)?;
        }
        for place in delivery.places.names().filter(|_| call.tool == MOUNT) {
            self.note_mounted(&caller.run, &caller.id, place)?;
        }
        self.append(event)?;
        Ok(RecordedPermit { id, call, delivery, marks })
    }
}
