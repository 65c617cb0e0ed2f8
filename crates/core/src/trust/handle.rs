//! Handles: names for text that an agent has not seen.

mod syntax;

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

pub use super::wording::unknown_handle as unknown;
use super::writers::{Writer, Writers};
use super::{Marks, wording};
use crate::policy::Tool;
use crate::refusal::Refusal;
pub use syntax::{PREFIX, id_of, reference};

const MAX_PER_CALL: usize = 256;
/// What the handles of one call may grow to, all told.
const MAX_EXPANDED_BYTES: usize = 32 << 20;

/// What a handle stands for.
#[derive(Clone, Debug)]
pub struct Handle {
    pub value: Value,
    /// The marks of its source, which whoever opens it takes on.
    pub marks: Marks,
    /// The tool or role that it came from.
    pub source: String,
    /// Opening it is a report from each of these.
    pub writers: Writers,
}

impl Handle {
    /// Its maker chose the call whose result it holds, and so is one of its writers.
    pub fn add_maker(&mut self, id: &str, maker: Writer) {
        self.marks = self.marks | maker.marks;
        self.writers.add(&Writers::one(id, maker));
    }

    /// The marks that opening it gives a reader.
    pub fn marks_for(&self, reader: &str) -> Marks {
        self.marks | self.writers.marks_for(reader)
    }
}

/// What comes along with the text of some handles.
#[derive(Clone, Debug, Default)]
pub struct HandleOrigin {
    pub marks: Marks,
    pub writers: Writers,
}

impl HandleOrigin {
    fn add(&mut self, handle: &Handle) {
        self.marks = self.marks | handle.marks;
        self.writers.add(&handle.writers);
    }
}

/// The handles that an agent was given, of those that it mentions.
pub type Held = HashMap<String, Handle>;

pub fn mentioned(value: &Value) -> Result<BTreeSet<String>, Refusal> {
    fn gather(value: &Value, ids: &mut BTreeSet<String>) {
        match (id_of(value), value) {
            (Some(id), _) => drop(ids.insert(id.into())),
            (None, Value::Array(items)) => items.iter().for_each(|item| gather(item, ids)),
            (None, Value::Object(fields)) => fields.values().for_each(|item| gather(item, ids)),
            _ => {}
        }
    }
    let mut ids = BTreeSet::new();
    gather(value, &mut ids);
    (ids.len() <= MAX_PER_CALL)
        .then_some(ids)
        .ok_or_else(|| wording::too_many_handles(MAX_PER_CALL))
}

/// Puts each handle's text in its place, and returns their origin if there were any handles.
pub(crate) fn expand(
    tool: &Tool,
    args: &mut Value,
    held: &Held,
) -> Result<Option<HandleOrigin>, Refusal> {
    let ids = mentioned(args)?;
    if ids.is_empty() {
        return Ok(None);
    }
    let mut outside = args.clone();
    let in_target = tool
        .targets
        .iter()
        .flat_map(|(selector, _)| selector.select(args))
        .any(|found| found.value().and_then(id_of).is_some());
    tool.content.iter().for_each(|selector| selector.clear(&mut outside));
    if in_target || !mentioned(&outside)?.is_empty() {
        return Err(wording::misplaced_handle());
    }
    let mut room = MAX_EXPANDED_BYTES;
    fill(args, held, &mut room)?;
    let mut origin = HandleOrigin::default();
    ids.iter().filter_map(|id| held.get(id)).for_each(|handle| origin.add(handle));
    Ok(Some(origin))
}

/// Puts each held handle's value in its place, and adds what came with it to `origin`. A handle is
/// put in once: its further mentions stay as they are, so nothing grows.
pub fn inline(value: &mut Value, held: &mut Held, origin: &mut HandleOrigin) {
    if let Some(handle) = id_of(value).and_then(|id| held.remove(id)) {
        origin.add(&handle);
        *value = handle.value;
        return;
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| inline(item, held, origin)),
        Value::Object(fields) => fields.values_mut().for_each(|item| inline(item, held, origin)),
        _ => {}
    }
}

fn fill(value: &mut Value, held: &Held, room: &mut usize) -> Result<(), Refusal> {
    if let Some(id) = id_of(value) {
        let text =
            crate::json::as_text(&held.get(id).ok_or_else(|| unknown(id))?.value).into_owned();
        *room = room.checked_sub(text.len()).ok_or_else(wording::handles_too_large)?;
        *value = text.into();
        return Ok(());
    }
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill(item, held, room)),
        Value::Object(fields) => fields.values_mut().try_for_each(|item| fill(item, held, room)),
        _ => Ok(()),
    }
}
