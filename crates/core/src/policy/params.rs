//! Run parameters: their types and their values.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::refusal::{Code, Refusal};
use crate::text::{quote, suggest};

const MAX_BYTES: usize = 4096;

/// The values that the host bound for a run.
pub type Params = BTreeMap<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParamType {
    String,
    Integer,
    Path,
}

impl ParamType {
    /// A stand-in, with which a rule is checked before any run exists.
    pub(crate) fn sample(self) -> Value {
        match self {
            Self::String => SAMPLE.into(),
            Self::Integer => 1.into(),
            Self::Path => format!("/{SAMPLE}").into(),
        }
    }

    fn check(self, value: &Value) -> Result<(), &'static str> {
        let text = value.as_str().filter(|text| text.len() <= MAX_BYTES && !text.contains('\0'));
        match (self, text) {
            (Self::Integer, _) if value.is_i64() || value.is_u64() => Ok(()),
            (Self::Integer, _) => Err("an integer"),
            (Self::String, Some(_)) => Ok(()),
            (Self::String, None) => Err("a string of at most 4096 bytes"),
            (Self::Path, Some(path)) if Path::new(path).is_absolute() && !climbs(path) => Ok(()),
            (Self::Path, _) => Err("an absolute path with no `..`"),
        }
    }
}

pub(crate) const SAMPLE: &str = "parameter";

/// Checks that `given` holds exactly the declared parameters, each of its type.
pub(crate) fn check(declared: &BTreeMap<String, ParamType>, given: &Params) -> Result<(), Refusal> {
    let refuse = |reason: String| Refusal::new(Code::BadParams, reason);
    if let Some(name) = given.keys().find(|name| !declared.contains_key(*name)) {
        return Err(refuse(format!("unknown parameter {}", quote(name)))
            .with_fix(suggest(name, declared.keys())));
    }
    declared.iter().try_for_each(|(name, kind)| {
        let value = given.get(name).ok_or_else(|| {
            refuse(format!("the parameter `{name}` is missing")).with_fix(format!(
                "give it when you open the run; on the command line, --param {name}=VALUE"
            ))
        })?;
        kind.check(value)
            .map_err(|wanted| refuse(format!("the parameter `{name}` must be {wanted}")))
    })
}

pub(crate) fn climbs(path: &str) -> bool {
    path.split('/').any(|part| part == "..")
}
