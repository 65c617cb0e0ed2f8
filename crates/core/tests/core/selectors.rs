//! Which values a selector names.

use leastwise_core::constraint::selector::{Found, Selector};
use serde_json::{Value, json};

fn selector(text: &str) -> Selector {
    Selector::try_from(text.to_owned()).unwrap()
}

/// Each a selector, a value, and all that is found.
fn cases() -> Vec<(&'static str, Value, Value)> {
    vec![
        ("a", json!({ "a": 1, "b": 2 }), json!([1])),
        ("a", json!({ "a": [1, [2], null] }), json!([1, 2, "absent"])),
        ("a", json!({ "a": { "b": 1 } }), json!([{ "b": 1 }])),
        ("a", json!({ "a": [] }), json!(["absent"])),
        ("a", json!({ "b": 1 }), json!(["absent"])),
        ("a", json!({ "A": 1 }), json!(["misshapen"])),
        ("a.b", json!({ "a": null }), json!(["absent"])),
        ("a.b", json!({ "a": [{ "b": 1 }] }), json!(["misshapen"])),
        ("a[].b", json!({ "a": [{ "b": 1 }, {}, 3] }), json!([1, "absent", "misshapen"])),
        ("a[].b", json!({ "a": { "b": 1 } }), json!(["misshapen"])),
        ("a.*", json!({ "a": { "x": 1, "y": 2 } }), json!([1, 2])),
        ("a.*", json!({ "a": {} }), json!(["absent"])),
    ]
}

#[test]
fn a_selector_finds_a_value_a_gap_or_another_shape_and_never_nothing() {
    for (text, value, expected) in cases() {
        let found = selector(text).select(&value).into_iter().map(|found| match found {
            Found::Value(value) => value.clone(),
            Found::Absent => "absent".into(),
            Found::Misshapen => "misshapen".into(),
        });
        assert_eq!(Value::from_iter(found), expected, "{text} in {value}");
    }
}

#[test]
fn editing_visits_exactly_the_values_that_are_found() {
    for (text, value, _) in cases() {
        let mut visited = Vec::new();
        let Ok(()) = selector(text).edit(&mut value.clone(), &mut |each| {
            visited.push(each.clone());
            Ok::<_, std::convert::Infallible>(())
        });
        let found = selector(text).select(&value).into_iter().filter_map(Found::value);
        assert_eq!(visited, Vec::from_iter(found.cloned()), "{text} in {value}");
    }
}

#[test]
fn a_list_at_the_end_is_the_same_selector() {
    assert_eq!(selector("paths"), selector("paths[]"));
    assert_ne!(selector("paths"), selector("path"));
    let arguments = ["a[].b", "*.b"].map(|text| selector(text).argument().map(String::from));
    assert_eq!(arguments, [Some("a".into()), None]);
}
