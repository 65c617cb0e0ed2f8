//! Names for places inside a JSON value, such as `files[].path`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A path of keys, where `[]` stands for each element of a list and `*` for each value of an
/// object. A list at the end of the path always stands for its elements.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selector {
    pub(super) text: String,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Key(String),
    Elements,
    Values,
}

/// What stands at one of the places that a selector names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Found<'a> {
    Value(&'a Value),
    /// A missing key, a null or an empty list.
    Absent,
    /// Something of another shape lies on the way.
    Misshapen,
}

impl<'a> Found<'a> {
    pub fn value(self) -> Option<&'a Value> {
        match self {
            Self::Value(value) => Some(value),
            _ => None,
        }
    }
}

impl Selector {
    /// Everything that stands at this selector. Never empty.
    pub fn select<'a>(&self, root: &'a Value) -> Vec<Found<'a>> {
        let mut found = Vec::new();
        walk(&self.steps, root, &mut found);
        found
    }

    /// Whether an empty list or object stands where this selector looks for values.
    pub(crate) fn finds_empty(&self, root: &Value) -> bool {
        finds_empty(&self.steps, root)
    }

    /// The values at this selector whose record passes. The record is the object that has the
    /// selector's last key.
    pub fn select_where<'a>(
        &self,
        root: &'a Value,
        passes: impl Fn(&Value) -> bool,
    ) -> Vec<&'a Value> {
        let last_key = self.steps.iter().rposition(|step| matches!(step, Step::Key(_)));
        let (to_record, to_field) = self.steps.split_at(last_key.unwrap_or(self.steps.len()));
        let (mut records, mut found) = (Vec::new(), Vec::new());
        walk(to_record, root, &mut records);
        for record in records.into_iter().filter_map(Found::value).filter(|record| passes(record)) {
            walk(to_field, record, &mut found);
        }
        found.into_iter().filter_map(Found::value).collect()
    }

    /// Visits each value that [`Self::select`] finds.
    pub fn edit<E>(
        &self,
        root: &mut Value,
        edit: &mut impl FnMut(&mut Value) -> Result<(), E>,
    ) -> Result<(), E> {
        walk_mut(&self.steps, root, edit)
    }

    /// Sets each value that [`Self::select`] finds to null.
    pub(crate) fn clear(&self, root: &mut Value) {
        let Ok(()) = self.edit(root, &mut |value| {
            *value = Value::Null;
            Ok::<_, std::convert::Infallible>(())
        });
    }
}

fn walk<'a>(steps: &[Step], value: &'a Value, found: &mut Vec<Found<'a>>) {
    let (step, rest) = (steps.first(), steps.get(1..).unwrap_or_default());
    match (step, value) {
        (_, Value::Null) => found.push(Found::Absent),
        (None | Some(Step::Elements), Value::Array(items)) if !items.is_empty() => {
            items.iter().for_each(|item| walk(rest, item, found));
        }
        (None | Some(Step::Elements), Value::Array(_)) => found.push(Found::Absent),
        (None, _) => found.push(Found::Value(value)),
        (Some(Step::Values), Value::Object(map)) if map.is_empty() => found.push(Found::Absent),
        (Some(Step::Values), Value::Object(map)) => {
            map.values().for_each(|item| walk(rest, item, found));
        }
        (Some(Step::Key(key)), Value::Object(map)) => match map.get(key) {
            Some(item) => walk(rest, item, found),
            // A server that ignores letter case would read the other spelling as this key.
            None if map.keys().any(|other| same_but_for_case(key, other)) => {
                found.push(Found::Misshapen);
            }
            None => found.push(Found::Absent),
        },
        _ => found.push(Found::Misshapen),
    }
}

fn finds_empty(steps: &[Step], value: &Value) -> bool {
    let (step, rest) = (steps.first(), steps.get(1..).unwrap_or_default());
    let inside = |item| finds_empty(rest, item);
    match (step, value) {
        (None | Some(Step::Elements), Value::Array(items)) => {
            items.is_empty() || items.iter().any(inside)
        }
        (Some(Step::Values), Value::Object(map)) => map.is_empty() || map.values().any(inside),
        (Some(Step::Key(key)), Value::Object(map)) => map.get(key).is_some_and(inside),
        _ => false,
    }
}

fn same_but_for_case(a: &str, b: &str) -> bool {
    crate::json::fold_case(a) == crate::json::fold_case(b)
}

fn walk_mut<E>(
    steps: &[Step],
    value: &mut Value,
    edit: &mut impl FnMut(&mut Value) -> Result<(), E>,
) -> Result<(), E> {
    let (step, rest) = (steps.first(), steps.get(1..).unwrap_or_default());
    match (step, value) {
        (_, Value::Null) => Ok(()),
        (None | Some(Step::Elements), Value::Array(items)) => {
            items.iter_mut().try_for_each(|item| walk_mut(rest, item, edit))
        }
        (None, value) => edit(value),
        (Some(Step::Values), Value::Object(map)) => {
            map.values_mut().try_for_each(|item| walk_mut(rest, item, edit))
        }
        (Some(Step::Key(key)), Value::Object(map)) => {
            map.get_mut(key).map_or(Ok(()), |item| walk_mut(rest, item, edit))
        }
        _ => Ok(()),
    }
}
