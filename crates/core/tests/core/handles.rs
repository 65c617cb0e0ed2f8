//! What passes for a handle, where one may stand, and what it is replaced with.

use leastwise_core::calls::Verdict;
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::{self, Handle, HandleOrigin, Held};
use leastwise_core::trust::writers::{Writer, Writers};
use serde_json::{Value, json};

use crate::team::Team;
use crate::{led, word};

const ID: &str = "hd_000000000000000000000";

fn held(value: Value) -> Held {
    let writer = Writer { layers: 0, marks: Marks::default(), record: "call_0".into() };
    let writers = Writers::one("ag_9", writer);
    Held::from([(ID.into(), Handle { value, marks: Marks::TAINTED, source: "".into(), writers })])
}

fn holder(value: Value) -> Team {
    let mut team = led("
        roles.lead = { entry = 'trusted', allow = [{ tool = 'app.*', tainted = 'allow' }] }
        [servers.app.tools.save]
        effect = 'write'
        outward = false
        targets = { path = 'path', 'body.to' = 'address' }
        content = ['body']
        other = ['mode']
    ");
    team.handles = held(value);
    team
}

#[test]
fn a_handle_is_its_reference_its_bare_id_or_the_reference_as_text() {
    let reference = handle::reference(ID);
    let spaced = format!(r#"{{"$handle": "{ID}"}}"#);
    for value in [json!(ID), json!(reference.to_string()), json!(spaced), reference] {
        assert_eq!(handle::id_of(&value), Some(ID), "{value}");
    }
    for text in ["hd_1".into(), format!("{ID}0"), ID.replace("00", "0-"), format!("see {ID}")] {
        assert_eq!(handle::id_of(&json!(text)), None, "{text}");
    }
}

#[test]
fn a_handle_in_content_is_forwarded_as_its_text_and_brings_its_writers() {
    let args = json!({ "path": "/a", "body": { "parts": [ID, { "$handle": ID }, "x"] } });
    let team = &mut holder(json!({ "n": 1 }));
    let Verdict::Allow(permit) = team.call(0, "app.save", args) else { panic!() };
    let names = |writers: &Writers| Vec::from_iter(writers.iter().map(|(name, _)| name.clone()));
    assert_eq!(names(&permit.delivery().writers), ["ag_9"]);
    assert_eq!(names(&team.ledger.written[0].1), ["ag_0", "ag_9"]);
    assert!(team.ledger.written[0].1.marks_for("ag_0").tainted);
    assert_eq!(permit.into_call().args["body"]["parts"], json!([r#"{"n":1}"#, r#"{"n":1}"#, "x"]));
}

#[test]
fn a_handle_stands_only_in_content_and_only_for_an_agent_that_was_given_it() {
    let team = &mut holder("text".into());
    for (args, expected) in [
        (json!({ "mode": [ID] }), "misplaced_handle"),
        (json!({ "body": { "to": ID } }), "misplaced_handle"),
        (json!({ "body": ID.replace('0', "1") }), "unknown_handle"),
        (json!({ "body": { "$handle": ID, "more": 1 } }), "unknown_handle"),
    ] {
        assert_eq!(word(team, 0, "app.save", args.clone()), expected, "{args}");
    }
}

#[test]
fn one_call_holds_at_most_256_handles_and_32_mib_of_their_text() {
    let many = |count| Value::from_iter((0..count).map(|n| format!("hd_{n:021}")));
    assert_eq!(handle::mentioned(&many(256)).unwrap().len(), 256);
    assert!(handle::mentioned(&many(257)).is_err());
    let team = &mut holder("x".repeat(1 << 20).into());
    let words = [32, 33].map(|count| word(team, 0, "app.save", json!({ "body": vec![ID; count] })));
    assert_eq!(words, ["allow", "too_large"]);
}

#[test]
fn a_handle_takes_on_its_makers_marks_and_taints_any_other_reader() {
    let (clean, private) = (Marks::default(), Marks { tainted: false, private: true });
    let writers = Writers::default();
    let mut handle = Handle { value: json!(1), marks: clean, source: "".into(), writers };
    handle.add_maker("ag_0", Writer { layers: 0, marks: private, record: "call_0".into() });
    assert_eq!([handle.marks, handle.marks_for("ag_0")], [private; 2]);
    assert_eq!(handle.marks_for("ag_1"), private | Marks::TAINTED);
}

#[test]
fn inlining_puts_each_handle_in_once_and_takes_its_origin() {
    let (mut value, mut origin) = (json!({ "a": [ID, ID] }), HandleOrigin::default());
    handle::inline(&mut value, &mut held(json!(7)), &mut origin);
    assert_eq!(value, json!({ "a": [7, ID] }));
    assert!(origin.marks.tainted && !origin.writers.is_empty());
}
