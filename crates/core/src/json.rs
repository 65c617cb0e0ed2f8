//! JSON with exactly one reading, and digests of it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::{DeserializeOwned, DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::text::quote;
use crate::{number, raw};

/// How deeply a request may nest.
pub const MAX_DEPTH: usize = 64;
/// How many values a request may hold. Each costs far more in memory than on the wire.
pub const MAX_VALUES: usize = 250_000;
/// Python's parser refuses a longer integer, and with it a whole list of records or questions.
const MAX_DIGITS: usize = 4300;

#[derive(Clone, Copy)]
struct Limits {
    depth: usize,
    values: usize,
}

const REQUEST: Limits = Limits { depth: MAX_DEPTH, values: MAX_VALUES };
/// No rule judges a result, and a table can be long. It must still read back from the store.
const RESULT: Limits = Limits { depth: 100, values: 2_000_000 };

/// Parses what two parsers can't read differently: no key appears twice, and the outermost
/// object's don't even but for letter case.
pub fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    let value = read(text(bytes)?, REQUEST)?;
    value.as_object().map_or(Ok(()), check_case)?;
    Ok(value)
}

/// As [`parse`], but half a surrogate pair becomes U+FFFD, since a model can cut text anywhere.
pub fn parse_request(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    parse(raw::mend(text(bytes)?).as_bytes())
}

/// As [`parse_request`], and also gives it as it was spelt.
pub fn parse_spelt(bytes: &[u8]) -> Result<(Value, raw::Json), serde_json::Error> {
    let text = raw::mend(text(bytes)?);
    let value = read(&text, REQUEST)?;
    value.as_object().map_or(Ok(()), check_case)?;
    Ok((value, raw::Json::of_valid(text.into_owned())))
}

/// Parses a tool's result, or what carries one.
pub fn parse_result(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    read(&raw::mend(text(bytes)?), RESULT)
}

/// A request's limits, for a value that was built in memory.
pub fn reparse(value: Value) -> Result<Value, serde_json::Error> {
    fn check(value: &Value, mut strict: Strict) -> Result<(), serde_json::Error> {
        strict.count::<serde_json::Error>()?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| check(item, strict.inner())),
            Value::Object(map) => {
                if let Some(key) = raw::RESERVED.iter().find(|key| map.contains_key(**key)) {
                    return Err(reserved(key));
                }
                map.values().try_for_each(|item| check(item, strict.inner()))
            }
            Value::Number(number) => check_digits(number.as_str()),
            _ => Ok(()),
        }
    }
    check(&value, Strict { limits: REQUEST, depth: 0, seen: &mut 0 }).map(|()| value)
}

/// Refuses keys that differ only in letter case.
pub fn check_case(object: &Map<String, Value>) -> Result<(), serde_json::Error> {
    // A few plain keys are quicker to compare with each other than to fold and hash.
    let differs = |(at, key): (usize, &String)| {
        key.is_ascii() && !object.keys().take(at).any(|other| other.eq_ignore_ascii_case(key))
    };
    if object.len() <= 16 && object.keys().enumerate().all(differs) {
        return Ok(());
    }
    let mut folded = HashSet::new();
    object.keys().find(|key| !folded.insert(fold_case(key))).map_or(Ok(()), |key| {
        Err(Error::custom(format!("duplicate key {} (letter case aside)", quote(key))))
    })
}

fn text(bytes: &[u8]) -> Result<&str, serde_json::Error> {
    str::from_utf8(bytes).map_err(|_| Error::custom("it is not valid unicode in UTF-8"))
}

fn read(text: &str, limits: Limits) -> Result<Value, serde_json::Error> {
    if let Some(key) = raw::reserved_key(text) {
        return Err(reserved(key));
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = Strict { limits, depth: 0, seen: &mut 0 }.deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

fn check_digits<E: Error>(number: &str) -> Result<(), E> {
    let too_long = || E::custom(format!("a number has more than {MAX_DIGITS} characters"));
    (number.len() <= MAX_DIGITS).then_some(()).ok_or_else(too_long)
}

fn reserved(key: &str) -> serde_json::Error {
    Error::custom(format!("the key {} is reserved", quote(key)))
}

/// Reads a struct from an object alone, where `serde` would also take a list of its members.
pub(crate) fn object<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(bytes).ok().filter(|_| bytes.trim_ascii_start().starts_with(b"{"))
}

/// SHA-256 in unpadded base64url, the spelling of every digest in Leastwise.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(bytes))
}

/// The digest of a value, whatever order its keys came in, and however its fractions were spelt.
pub fn digest_value(mut value: Value) -> String {
    number::replace(&mut value, &number::canonical);
    value.sort_all_objects();
    digest(value.to_string())
}

/// A string as it is, and anything else as JSON.
pub fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// As [`as_text`], with one spelling for a number, so that it can be compared.
pub fn as_name(value: &Value) -> Cow<'_, str> {
    value.as_number().map_or_else(|| as_text(value), |it| number::canonical(it).to_string().into())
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

/// Whether it could take more than this many bytes as JSON, where none takes more than `widest`
/// for each byte of a string. It looks no further than it must.
pub fn may_exceed(value: &Value, bytes: usize, widest: usize) -> bool {
    fn room_after(value: &Value, room: usize, widest: usize) -> Option<usize> {
        let after = |text: &str, room: usize| room.checked_sub(text.len() * widest + 8);
        match value {
            Value::Null | Value::Bool(_) => after("", room),
            Value::Number(number) => after(number.as_str(), room),
            Value::String(text) => after(text, room),
            Value::Array(items) => {
                items.iter().try_fold(after("", room)?, |room, it| room_after(it, room, widest))
            }
            Value::Object(map) => map.iter().try_fold(after("", room)?, |room, (key, item)| {
                room_after(item, after(key, room)?, widest)
            }),
        }
    }
    room_after(value, bytes, widest).is_none()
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
    limits: Limits,
    depth: usize,
    seen: &'a mut usize,
}

impl Strict<'_> {
    fn inner(&mut self) -> Strict<'_> {
        Strict { limits: self.limits, depth: self.depth + 1, seen: self.seen }
    }

    fn count<E: Error>(&mut self) -> Result<(), E> {
        let Limits { depth, values } = self.limits;
        *self.seen += 1;
        if self.depth > depth {
            return Err(E::custom(format!("nested deeper than {depth} levels")));
        }
        if *self.seen > values {
            return Err(E::custom(format!("more than {values} values")));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: serde::Deserializer<'de>>(mut self, parser: D) -> Result<Value, D::Error> {
        self.count::<D::Error>()?;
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
        let mut map = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            // The text has no such key, so this is the parser handing over a number.
            if key == raw::NUMBER {
                let digits = access.next_value::<String>()?;
                check_digits::<A::Error>(&digits)?;
                return digits.parse().map(Value::Number).map_err(A::Error::custom);
            }
            match map.entry(key) {
                Entry::Vacant(place) => _ = place.insert(access.next_value_seed(self.inner())?),
                Entry::Occupied(taken) => {
                    return Err(A::Error::custom(format!("duplicate key {}", quote(taken.key()))));
                }
            }
        }
        Ok(map.into())
    }
}

/// Going through upper case also joins the long s and the Kelvin sign to their ASCII letters, as
/// Go's decoder does.
pub(crate) fn fold_case(text: &str) -> Cow<'_, str> {
    match text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        true => text.into(),
        false => text.to_uppercase().to_lowercase().into(),
    }
}
