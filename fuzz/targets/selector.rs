//! A selector, and on the next line JSON. What is checked there is just what is rewritten there.
#![no_main]

use leastwise_core::constraint::selector::{Found, Selector};
use leastwise_core::json;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (selector, document) = text.split_once('\n').unwrap_or((text, "{}"));
    let (Ok(selector), Ok(mut value)) =
        (Selector::try_from(selector.to_owned()), json::parse(document.as_bytes()))
    else {
        return;
    };
    assert_eq!(serde_json::from_str::<Value>(document).ok().as_ref(), Some(&value));
    let found = selector.select(&value);
    assert!(!found.is_empty());
    let checked: Vec<Value> = found.into_iter().filter_map(Found::value).cloned().collect();
    let mut rewritten = Vec::new();
    let mut visit = |value: &mut Value| {
        rewritten.push(value.clone());
        Ok::<_, ()>(())
    };
    selector.edit(&mut value, &mut visit).unwrap();
    assert_eq!(checked, rewritten);
});
