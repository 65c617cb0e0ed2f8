//! Typed records keep the bytes that the released version wrote.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

use leastwise_core::record::{Details, Record};
use serde::Serializer;
use serde::ser::SerializeMap;
use serde_json::Value;

fn file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn samples() -> Vec<String> {
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let mut all = Vec::from_iter(file("tests/formats/1/records.jsonl").lines().map(String::from));
    for line in file("tests/formats/1/archive.jsonl").lines() {
        all.extend(json(line)["body"].as_str().map(String::from));
    }
    for entry in json(&file("docs/vectors.json"))["records"].as_array().unwrap() {
        all.push(entry["text"].as_str().unwrap().into());
    }
    all
}

#[test]
fn every_sample_has_a_known_kind_and_is_written_back_the_same() {
    for text in samples() {
        let Record { event, .. } = serde_json::from_str(&text).unwrap();
        let (details, mut written) = (event.details(), Vec::new());
        assert!(!matches!(details, Details::Unknown { .. }), "{text}");
        let mut serializer = serde_json::Serializer::new(&mut written);
        let mut map = serializer.serialize_map(None).unwrap();
        details.write(event.details.get("traceparent").and_then(Value::as_str), &mut map).unwrap();
        map.end().unwrap();
        assert_eq!(String::from_utf8(written).unwrap(), Value::from(event.members()).to_string());
    }
}
