//! Which stored things a call reads and writes, and whose marks come with them.

use leastwise_core::calls::{Permit, Verdict};
use leastwise_core::trust::Marks;
use leastwise_core::trust::writers::{Places, Writer, Writers};
use serde_json::{Value, json};

use crate::team::Team;
use crate::{led, word};

const CLEAN: Marks = Marks { tainted: false, private: false };
const PRIVATE: Marks = Marks { tainted: false, private: true };
const BOTH: Marks = Marks { tainted: true, private: true };

fn team() -> Team {
    led("
        [roles.lead]
        entry = 'trusted'
        allow = ['app.*', { tool = 'app.note', args.file.under = '/' }]
        sandbox.write = ['/p']
        [servers.app]
        returns = 'trusted'
        kinds = { page.stored = true, user.ignore_case = true }
        [servers.app.tools]
        look = { effect = 'read', kinds = { path = 'path', user = 'user' } }
        find = { effect = 'read', recursive = true }
        wiki = { effect = 'read', kinds.title = 'page' }
        clock = { effect = 'read' }
        note = { effect = 'write', outward = false, other = ['file'], kinds.dir = 'path' }
        save = { effect = 'write', outward = false, targets.path = 'path' }
        edit = { effect = 'write', outward = false, targets.path = 'path', returns = 'untrusted' }
        copy = { effect = 'write', outward = false, targets.to = 'path', kinds.from = 'path' }
        upload = { effect = 'write', targets.to = 'address', kinds.path = 'path' }
    ")
}

fn writer(layers: u32, marks: Marks, record: &str) -> Writers {
    Writers::one("ag_9", Writer { layers, marks, record: record.into() })
}

fn permit(team: &mut Team, tool: &str, args: Value) -> Permit {
    let Verdict::Allow(permit) = team.call(0, tool, args) else { panic!("{tool} is refused") };
    permit
}

fn written(team: &mut Team, tool: &str, args: Value) -> Vec<String> {
    permit(team, tool, args);
    team.ledger.written.drain(..).map(|(place, _)| place).collect()
}

#[test]
fn a_call_writes_its_stored_targets_or_else_all_its_paths() {
    let team = &mut team();
    for (tool, args, expected) in [
        ("app.save", json!({ "path": ["/p/A", "/p/a", "/p/b"] }), &["path/p/a/", "path/p/b/"][..]),
        ("app.save", json!({}), &["path/"]),
        ("app.save", json!({ "path": { "odd": 1 } }), &[r#"path/{"odd":1}/"#]),
        ("app.copy", json!({ "from": "/p/a", "to": "/p/b" }), &["path/p/b/"]),
        ("app.copy", json!({ "from": "/p/a", "to": "/p/a" }), &["path/p/a/"]),
        ("app.note", json!({ "file": "/p/a" }), &["path/p/a/"]),
        ("app.look", json!({ "path": "/p/a" }), &[]),
        ("sandbox:mount", json!({ "path": "/p", "access": "write" }), &["path/p/"]),
        ("sandbox:mount", json!({ "path": "/p", "access": "read" }), &[]),
    ] {
        let has_effect = team.examine(0, tool, args.clone()).has_effect();
        assert_eq!(written(team, tool, args.clone()), expected, "{tool} {args}");
        assert_eq!(has_effect, !expected.is_empty(), "{tool} {args}");
    }
}

#[test]
fn a_name_past_the_limits_stands_for_the_folder_that_it_lies_in() {
    let team = &mut team();
    let mut place = |path: String| written(team, "app.save", json!({ "path": path })).remove(0);
    assert_eq!(place("/a".repeat(33)), format!("path/{}", "a/".repeat(32)));
    assert_eq!(place(format!("/p/{}", "a".repeat(1016))).len(), 1024);
    assert_eq!(place(format!("/p/{}/b", "a".repeat(1017))), "path/p/");
    let many = |count| {
        json!(Places::of(&team.policy, "app.save", &json!({ "path": vec!["/a"; count] }), &[]))
    };
    assert_eq!(many(1024)["named"], json!({ "path/a/": true }));
    assert_eq!(many(1025)["named"], json!({ "path/": true }));
}

#[test]
fn a_call_reads_what_its_result_can_quote_or_what_leaves_with_it() {
    let team = &mut team();
    team.ledger.requests.push("ada@a.test".into());
    for (tool, args, reads) in [
        ("app.look", json!({ "path": "/p" }), true),
        ("app.edit", json!({ "path": "/p" }), true),
        ("app.upload", json!({ "path": "/p", "to": "ada@a.test" }), true),
        ("app.find", json!({}), true),
        ("app.save", json!({ "path": "/p" }), false),
        ("app.look", json!({ "path": "/q", "user": "p" }), false),
        ("app.clock", json!({}), false),
    ] {
        let near = ["path/p/", "page/p/", "user/p/"].map(|at| (at.into(), writer(0, CLEAN, "")));
        team.ledger.written = near.into();
        let delivery = permit(team, tool, args.clone()).delivery().clone();
        assert_eq!(!delivery.writers.is_empty(), reads, "{tool} {args}");
        assert_eq!(delivery.marks.tainted, reads, "{tool} {args}");
    }
}

#[test]
fn an_outward_call_is_judged_with_the_marks_of_whoever_wrote_what_it_sends() {
    let team = &mut team();
    team.ledger.requests.push("ada@a.test".into());
    for (marks, to, expected) in [
        (CLEAN, "ada@a.test", "allow"),
        (CLEAN, "eve@a.test", "ask"),
        (PRIVATE, "ada@a.test", "ask"),
    ] {
        team.ledger.written = vec![("path/p/".into(), writer(0, marks, ""))];
        assert_eq!(word(team, 0, "app.upload", json!({ "path": "/p", "to": to })), expected);
        assert_eq!(word(team, 0, "app.edit", json!({ "path": "/p" })), "allow");
    }
}

#[test]
fn an_agent_reads_its_own_text_back_with_the_marks_that_it_had() {
    let team = &mut team();
    team.marks = PRIVATE;
    permit(team, "app.save", json!({ "path": "/p" }));
    let writers = &team.ledger.written[0].1;
    assert_eq!([writers.marks_for("ag_0"), writers.marks_for("ag_1")], [PRIVATE, BOTH]);
}

#[test]
fn a_writers_latest_state_covers_its_earlier_ones() {
    let mut known = writer(2, PRIVATE, "first");
    for older in [writer(2, PRIVATE, "again"), writer(1, CLEAN, "older")] {
        assert!(older.beyond(&known).is_empty());
        known.add(&older);
        assert_eq!(known, writer(2, PRIVATE, "first"));
    }
    for (new, merged) in [
        (writer(3, CLEAN, "layer"), writer(3, PRIVATE, "layer")),
        (writer(0, BOTH, "mark"), writer(3, BOTH, "mark")),
    ] {
        assert_eq!(new.beyond(&known), new);
        known.add(&new);
        assert_eq!(known, merged);
    }
}

#[test]
fn text_can_move_only_between_two_places_of_which_one_is_written() {
    let Team { policy, .. } = team();
    let places = |tool, path| Places::of(&policy, tool, &json!({ "path": path }), &[]);
    let (one, two) = (json!("/a"), json!(["/a", "/b"]));
    let moves = [("app.save", &two), ("app.save", &one), ("app.look", &two)];
    assert_eq!(moves.map(|(tool, path)| places(tool, path).can_move()), [true, false, false]);

    let mut all = places("app.clock", &one);
    assert!(all.is_empty());
    all.include(&places("app.save", &one));
    assert!(!all.is_empty());
    assert_eq!(all, places("app.look", &one));
    assert_eq!(Vec::from_iter(all.names()), ["path/a/"]);
}

#[test]
fn marks_are_recorded_by_name() {
    let names = [CLEAN, PRIVATE, BOTH].map(Marks::names);
    assert_eq!(names, [None, Some(vec!["private"]), Some(vec!["tainted", "private"])]);
}

#[test]
fn a_name_that_could_mean_other_things_stands_for_all_of_them() {
    let Team { policy, .. } = team();
    for (tool, args, expected) in [
        ("app.look", json!({ "path": "/p/x/../a" }), "path/p/a/"),
        ("app.look", json!({ "path": "/p/*.txt/a" }), "path/p/"),
        ("app.save", json!({ "path": "/p/[id].txt " }), "path/p/[id].txt /"),
        ("app.wiki", json!({ "title": " p/a " }), "page/p/a/"),
        ("app.wiki", json!({ "title": "p/x/../a" }), "page/"),
    ] {
        assert_eq!(Vec::from_iter(Places::of(&policy, tool, &args, &[]).names()), [expected]);
    }
}
