//! A selector as it is written.

use std::fmt;

use serde_json::Value;

use super::selector::{Selector, Step};

const MAX_STEPS: usize = 16;

impl Selector {
    /// Whether it names the whole of this top-level argument.
    pub(crate) fn is_argument(&self, name: &str) -> bool {
        self.argument() == Some(name) && self.steps.iter().skip(1).all(|it| *it == Step::Elements)
    }
}

impl Selector {
    /// Adds each object that it looks into.
    pub(crate) fn passes_through<'a>(&self, root: &'a Value, objects: &mut Vec<&'a Value>) {
        let mut values = vec![root];
        for step in &self.steps {
            objects.extend(values.iter().copied().filter(|value| value.is_object()));
            let inside = |value: &'a Value| match (step, value) {
                (Step::Key(key), Value::Object(map)) => Vec::from_iter(map.get(key)),
                (Step::Values, Value::Object(map)) => map.values().collect(),
                (Step::Elements, Value::Array(items)) => items.iter().collect(),
                _ => Vec::new(),
            };
            values = values.into_iter().flat_map(inside).collect();
        }
    }
}

impl TryFrom<String> for Selector {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut steps = Vec::new();
        for (index, part) in text.split('.').enumerate() {
            let key = part.trim_end_matches("[]");
            let lists = (part.len() - key.len()) / 2;
            match key {
                "" if index == 0 && lists > 0 => {}
                "*" => steps.push(Step::Values),
                _ if key.is_empty() || key.contains(['[', ']']) => {
                    return Err("a selector looks like `name`, `a.b` or `files[].path`");
                }
                _ => steps.push(Step::Key(key.into())),
            }
            steps.extend(std::iter::repeat_n(Step::Elements, lists));
        }
        if steps.len() > MAX_STEPS {
            return Err("a selector has at most 16 steps");
        }
        Ok(Self { text, steps })
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        selector.text
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl Selector {
    /// The top-level argument that this starts from.
    pub fn argument(&self) -> Option<&str> {
        match self.steps.first() {
            Some(Step::Key(key)) => Some(key),
            _ => None,
        }
    }

    fn spelling(&self) -> &str {
        self.text.trim_end_matches("[]")
    }
}

/// `paths` and `paths[]` name the same values.
impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.spelling() == other.spelling()
    }
}
