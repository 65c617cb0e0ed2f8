//! How each type of member is written, read and redacted.
//!
//! A kind's struct can hold only a [`Member`], and each member hands over all its strings. So no
//! new member can escape redaction.

use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::kinds::{CodeOutput, Finding, Planted, Withheld};
use super::layout::{Layout, Output};
use super::words::{
    AgentMode, AnswerStatus, Carrier, Deliver, Duty, EndStatus, Outcome, Received, Remember,
    Verdict,
};
use crate::json;
use crate::messages::envelope::MessageKind;
use crate::refusal::{Blame, Code, Refusal};
use crate::trust::Marks;
use crate::trust::writers::Writers;

/// A JSON object, in the order in which it was written.
pub type Object = Map<String, Value>;

/// Gives the text to put in place of a string, if that has to change.
pub type Edit<'a> = &'a mut dyn FnMut(&str) -> Option<String>;

pub(super) trait Member: Sized {
    /// Writes nothing for a member that is absent.
    fn write<M: SerializeMap>(&self, name: &str, out: &mut M) -> Result<(), M::Error>;

    /// None if it has another type, or if it is needed and missing.
    fn read(name: &str, object: &Object) -> Option<Self>;

    fn edit_strings(&mut self, edit: Edit);
}

/// A value that stands in a record as serde writes it.
trait Plain: Serialize + DeserializeOwned {
    fn edit(&mut self, edit: Edit);
}

impl<T: Plain> Member for T {
    fn write<M: SerializeMap>(&self, name: &str, out: &mut M) -> Result<(), M::Error> {
        out.serialize_entry(name, self)
    }

    fn read(name: &str, object: &Object) -> Option<Self> {
        T::deserialize(object.get(name)?).ok()
    }

    fn edit_strings(&mut self, edit: Edit) {
        self.edit(edit);
    }
}

impl<T: Plain> Member for Option<T> {
    fn write<M: SerializeMap>(&self, name: &str, out: &mut M) -> Result<(), M::Error> {
        self.iter().try_for_each(|value| value.write(name, out))
    }

    fn read(name: &str, object: &Object) -> Option<Self> {
        or_default(name, object)
    }

    fn edit_strings(&mut self, edit: Edit) {
        self.iter_mut().for_each(|value| value.edit(edit));
    }
}

/// Absent when it is empty.
impl<T: Plain> Member for Vec<T> {
    fn write<M: SerializeMap>(&self, name: &str, out: &mut M) -> Result<(), M::Error> {
        if self.is_empty() { Ok(()) } else { out.serialize_entry(name, self) }
    }

    fn read(name: &str, object: &Object) -> Option<Self> {
        or_default(name, object)
    }

    fn edit_strings(&mut self, edit: Edit) {
        self.iter_mut().for_each(|item| item.edit(edit));
    }
}

/// Whatever an agent or a host gave. Absent when it is null.
impl Member for Value {
    fn write<M: SerializeMap>(&self, name: &str, out: &mut M) -> Result<(), M::Error> {
        if self.is_null() { Ok(()) } else { out.serialize_entry(name, self) }
    }

    fn read(name: &str, object: &Object) -> Option<Self> {
        Some(object.get(name).cloned().unwrap_or_default())
    }

    fn edit_strings(&mut self, mut edit: Edit) {
        json::edit_strings(self, &mut edit);
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mark {
    Tainted,
    Private,
}

/// The names of those that are set. A name that this version doesn't know is an error, so that a
/// mark is never dropped.
impl Member for Marks {
    fn write<M: SerializeMap>(&self, name: &str, out: &mut M) -> Result<(), M::Error> {
        let set: &[Mark] = match *self {
            Self { tainted: false, private: false } => return Ok(()),
            Self { tainted: true, private: false } => &[Mark::Tainted],
            Self { tainted: false, private: true } => &[Mark::Private],
            Self { tainted: true, private: true } => &[Mark::Tainted, Mark::Private],
        };
        out.serialize_entry(name, set)
    }

    fn read(name: &str, object: &Object) -> Option<Self> {
        let set: Vec<Mark> = or_default(name, object)?;
        Some(Self { tainted: set.contains(&Mark::Tainted), private: set.contains(&Mark::Private) })
    }

    fn edit_strings(&mut self, _: Edit) {}
}

impl Member for Writers {
    fn write<M: SerializeMap>(&self, name: &str, out: &mut M) -> Result<(), M::Error> {
        if self.is_empty() { Ok(()) } else { out.serialize_entry(name, self) }
    }

    fn read(name: &str, object: &Object) -> Option<Self> {
        or_default(name, object)
    }

    fn edit_strings(&mut self, edit: Edit) {
        for (agent, writer) in std::mem::take(self).iter() {
            let mut writer = writer.clone();
            writer.record.edit(edit);
            self.add(&Self::one(edit(agent).as_ref().unwrap_or(agent), writer));
        }
    }
}

/// Its members stand among the record's own.
impl Member for Option<Refusal> {
    fn write<M: SerializeMap>(&self, _: &str, out: &mut M) -> Result<(), M::Error> {
        let Some(Refusal { code, reason, fix, layer, .. }) = self else { return Ok(()) };
        code.write("code", out)?;
        reason.write("reason", out)?;
        fix.write("fix", out)?;
        layer.write("layer", out)
    }

    fn read(_: &str, object: &Object) -> Option<Self> {
        let Some(code) = Option::<Code>::read("code", object)? else { return Some(None) };
        let mut refusal = Refusal::new(code, String::read("reason", object)?);
        refusal.fix = Member::read("fix", object)?;
        refusal.layer = Member::read("layer", object)?;
        Some(Some(refusal))
    }

    fn edit_strings(&mut self, edit: Edit) {
        let Some(Refusal { reason, fix, layer, .. }) = self else { return };
        reason.edit(edit);
        fix.edit_strings(edit);
        layer.edit_strings(edit);
    }
}

impl Member for CodeOutput {
    fn write<M: SerializeMap>(&self, _: &str, map: &mut M) -> Result<(), M::Error> {
        Layout::write(self, &mut Output { map, traceparent: None, is_refused: false })
    }

    fn read(_: &str, object: &Object) -> Option<Self> {
        Layout::read(object)
    }

    fn edit_strings(&mut self, edit: Edit) {
        Layout::edit_strings(self, edit);
    }
}

fn or_default<T: Default + DeserializeOwned>(name: &str, object: &Object) -> Option<T> {
    object.get(name).map_or_else(|| Some(T::default()), |value| T::deserialize(value).ok())
}

impl Plain for String {
    fn edit(&mut self, edit: Edit) {
        if let Some(edited) = edit(self) {
            *self = edited;
        }
    }
}

/// A list that is written even when it is empty.
impl Plain for Box<[String]> {
    fn edit(&mut self, edit: Edit) {
        self.iter_mut().for_each(|word| word.edit(edit));
    }
}

impl Plain for Box<Blame> {
    fn edit(&mut self, edit: Edit) {
        let Blame { role, route, source: _, outside: _ } = &mut **self;
        role.edit(edit);
        for hop in route {
            hop.agent.edit(edit);
            hop.role.edit(edit);
        }
    }
}

impl Plain for Finding {
    fn edit(&mut self, edit: Edit) {
        let Self { concern, what, line: _ } = self;
        concern.edit(edit);
        what.edit(edit);
    }
}

impl Plain for Planted {
    fn edit(&mut self, edit: Edit) {
        let Self { argument, source } = self;
        argument.edit_strings(edit);
        source.edit(edit);
    }
}

impl Plain for Withheld {
    fn edit(&mut self, edit: Edit) {
        let Self { path, message } = self;
        path.edit(edit);
        message.edit(edit);
    }
}

impl Plain for Received {
    fn edit(&mut self, edit: Edit) {
        if let Self::Refused(id) = self {
            id.edit(edit);
        }
    }
}

/// Numbers and the runtime's own words hold nobody's text.
macro_rules! without_text {
    ($($type:ty),*) => {$(
        impl Plain for $type {
            fn edit(&mut self, _: Edit) {}
        }
    )*};
}

without_text!(bool, i32, i64, u16, u64, usize, Code, MessageKind, Outcome, Verdict);
without_text!(AgentMode, AnswerStatus, Carrier, Deliver, Duty, EndStatus, Remember);
