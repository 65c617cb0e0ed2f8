//! JSON with exactly one reading, and digests of it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::{DeserializeOwned, DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::text::quote;

/// How deeply a request may nest.
pub const MAX_DEPTH: usize = 64;
/// How many values a request may hold. Each costs far more in memory than on the wire.
pub const MAX_VALUES: usize = 250_000;
/// `serde_json` hands over a number that isn't a small integer as an object with this key.
const NUMBER: &str = "$serde_json::private::Number";

/// Parses a request, refusing what two parsers could read differently: a key that appears twice,
/// or twice but for letter case.
pub fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let value = Strict { depth: 0, seen: &mut 0 }.deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

/// The same checks as [`parse`], for a value that was built in memory.
pub fn reparse(value: Value) -> Result<Value, serde_json::Error> {
    Strict { depth: 0, seen: &mut 0 }.deserialize(value)
}

/// Reads a struct from an object alone, where `serde` would also take a list of its members.
pub(crate) fn object<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(bytes).ok().filter(|_| bytes.trim_ascii_start().starts_with(b"{"))
}

/// SHA-256 in unpadded base64url, the spelling of every digest in Leastwise.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(bytes))
}

/// The digest of a value, whatever order its keys came in.
pub fn digest_value(mut value: Value) -> String {
    value.sort_all_objects();
    digest(value.to_string())
}

/// A string as it is, and anything else as JSON.
pub fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// Visits every string value, at any depth.
pub fn each_string<'a>(value: &'a Value, visit: &mut impl FnMut(&'a str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter().for_each(|item| each_string(item, visit)),
        Value::Object(map) => map.values().for_each(|item| each_string(item, visit)),
        _ => {}
    }
}

/// The members of an object that aren't null.
pub fn without_nulls(object: Value) -> serde_json::Map<String, Value> {
    let Value::Object(mut members) = object else { return serde_json::Map::new() };
    members.retain(|_, value| !value.is_null());
    members
}

/// Replaces each string, keys included, for which `edit` returns a new one.
pub fn edit_strings(value: &mut Value, edit: &mut impl FnMut(&str) -> Option<String>) {
    match value {
        Value::String(text) => {
            if let Some(edited) = edit(text) {
                *text = edited;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| edit_strings(item, edit)),
        Value::Object(map) => {
            map.values_mut().for_each(|item| edit_strings(item, edit));
            if map.keys().any(|key| edit(key).is_some()) {
                let entries = std::mem::take(map).into_iter();
                *map = entries.map(|(key, item)| (edit(&key).unwrap_or(key), item)).collect();
            }
        }
        _ => {}
    }
}

struct Strict<'a> {
    depth: usize,
    seen: &'a mut usize,
}

impl Strict<'_> {
    fn inner(&mut self) -> Strict<'_> {
        Strict { depth: self.depth + 1, seen: self.seen }
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: serde::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        *self.seen += 1;
        if self.depth > MAX_DEPTH {
            return Err(D::Error::custom(format!("nested deeper than {MAX_DEPTH} levels")));
        }
        if *self.seen > MAX_VALUES {
            return Err(D::Error::custom(format!("more than {MAX_VALUES} values")));
        }
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.inner())? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Value, A::Error> {
        let (mut map, mut folded) = (Map::new(), HashSet::new());
        while let Some(key) = access.next_key::<String>()? {
            if key == NUMBER {
                let digits = access.next_value::<String>()?;
                return digits.parse().map(Value::Number).map_err(A::Error::custom);
            }
            if !folded.insert(fold_case(&key)) {
                let key = quote(&key);
                return Err(A::Error::custom(format!("duplicate key {key} (letter case aside)")));
            }
            map.insert(key, access.next_value_seed(self.inner())?);
        }
        Ok(map.into())
    }
}

/// Going through upper case also joins the long s and the Kelvin sign to their ASCII letters, as
/// Go's decoder does.
pub(crate) fn fold_case(text: &str) -> String {
    text.to_uppercase().to_lowercase()
}
