//! Typed records keep the bytes that earlier versions wrote, and lose nothing of later ones.

use leastwise_core::record::{Details, Event, Record, Verdict};
use leastwise_core::refusal::Code;
use leastwise_core::request;
use leastwise_core::text::printable;
use serde::Deserialize;
use serde_json::{Value, json};

/// Every kind and member, as stores have held them.
const WRITTEN: &str = include_str!("records.jsonl");
/// The members whose strings are the runtime's own words.
const WORDS: [&str; 14] = [
    "by",
    "code",
    "decision",
    "deliver",
    "duty",
    "marks",
    "message",
    "mode",
    "outcome",
    "remember",
    "result_marks",
    "source",
    "status",
    "via",
];

#[test]
fn every_sample_has_a_known_kind_and_is_written_back_the_same() {
    for text in samples() {
        let record = typed(&text);
        assert!(!matches!(record.event.details, Details::Unknown { .. }), "{text}");
        assert_eq!(printable(&serde_json::to_string(&record).unwrap()), text);
    }
}

#[test]
fn redaction_reaches_every_string_but_the_runtimes_own_words() {
    for text in samples() {
        let mut event = typed(&text).event;
        event.edit_strings(&mut |text| Some(format!("seen {text}")));
        let members = Value::from(event.members());
        for (name, missed) in unseen("", &members) {
            let is_word = missed.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
            let is_id = missed.starts_with("ag_") || missed.starts_with("msg_");
            assert!(WORDS.contains(&name) && is_word && !is_id, "{name}: {missed} in {text}");
        }
    }
}

#[test]
fn a_kind_of_a_later_version_is_kept_whole() {
    let text = record(r#""kind":"audit","id":"a","tool":"app.x","decision":"deny","z":[1,null]"#);
    let read: Record = serde_json::from_str(&text).unwrap();
    let details = &read.event.details;
    assert!(matches!(details, Details::Unknown { .. }));
    assert_eq!(details.kind(), "audit");
    assert_eq!((details.tool(), details.verdict()), (Some("app.x"), Some(Verdict::Deny)));
    assert_eq!(serde_json::to_string(&read).unwrap(), text);
}

#[test]
fn a_member_of_a_later_version_is_kept_in_its_place() {
    let text = record(r#""kind":"call","id":"c","new":{},"tool":"app.x","decision":"allow""#);
    let read: Record = serde_json::from_str(&text).unwrap();
    assert!(matches!(&read.event.details, Details::Call(call) if call.tool == "app.x"));
    assert!(read.event.members().contains_key("new"));
    assert_eq!(serde_json::to_string(&read).unwrap(), text);
}

#[test]
fn a_call_whose_marks_or_delivery_are_not_understood_is_no_call() {
    let strange = [
        r#""result_marks":["tainted","secret"]"#,
        r#""result_marks":"tainted""#,
        r#""deliver":"vault""#,
        r#""writers":[]"#,
    ];
    for member in strange {
        let text =
            record(&format!(r#""kind":"call","id":"c","tool":"t","decision":"allow",{member}"#));
        let read: Record = serde_json::from_str(&text).unwrap();
        assert!(matches!(read.event.details, Details::Unknown { .. }), "{member}");
        assert_eq!(serde_json::to_string(&read).unwrap(), text);
    }
}

#[test]
fn a_refusal_says_whether_a_request_had_a_member_too_many() {
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(deny_unknown_fields)]
    struct Wanted {
        role: String,
    }
    assert_eq!(request::parse(json!({ "role": "a" })), Ok(Wanted { role: "a".into() }));
    let cases = [
        (json!({ "role": "a", "allow": ["*"] }), true),
        (json!({ "allow": ["*"], "role": 1 }), true),
        (json!({ "role": 1, "allow": ["*"] }), false),
        (json!({}), false),
        (json!("unknown field"), false),
    ];
    for (given, unknown_member) in cases {
        let refusal = request::parse::<Wanted>(given).unwrap_err();
        assert_eq!((refusal.code, refusal.unknown_member), (Code::Malformed, unknown_member));
    }
}

#[test]
fn a_request_can_be_one_of_several_shapes() {
    assert_eq!(request::parse(json!({ "Ok": 1 })), Ok(Ok::<u8, u8>(1)));
}

fn record(members: &str) -> String {
    format!(r#"{{"v":1,"writer":"w","seq":1,"time":"2027-01-15T08:00:00.000Z",{members}}}"#)
}

/// A record with only what its types hold, as one that is about to be appended.
fn typed(text: &str) -> Record {
    let record: Record = serde_json::from_str(text).unwrap();
    Record { event: Event { stored: None, ..record.event }, ..record }
}

/// The strings that were not edited, each with the name of its member.
fn unseen<'a>(name: &'a str, value: &'a Value) -> Vec<(&'a str, &'a str)> {
    match value {
        Value::String(text) if !text.starts_with("seen ") => vec![(name, text)],
        Value::Array(items) => items.iter().flat_map(|item| unseen(name, item)).collect(),
        Value::Object(members) => members.iter().flat_map(|(name, it)| unseen(name, it)).collect(),
        _ => Vec::new(),
    }
}

fn samples() -> Vec<String> {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let file = |path: &str| std::fs::read_to_string(format!("{root}/{path}")).unwrap();
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let frozen = file("tests/formats/1/records.jsonl");
    let mut all = Vec::from_iter(WRITTEN.lines().chain(frozen.lines()).map(String::from));
    for line in file("tests/formats/1/archive.jsonl").lines() {
        all.extend(json(line)["body"].as_str().map(String::from));
    }
    for entry in json(&file("docs/vectors.json"))["records"].as_array().unwrap() {
        all.push(entry["text"].as_str().unwrap().into());
    }
    all
}
