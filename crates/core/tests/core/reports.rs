//! What a report does to its reader, and where the text of a stored thing goes.

use leastwise_core::authority::grant::MAX_REPORTS;
use leastwise_core::calls::Verdict;
use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use serde_json::{Value, json};

use crate::team::Team;
use crate::{led, word};

const APP: &str = "[servers.app]
    kinds.page.stored = true
    [servers.app.tools]
    look = { effect = 'read', kinds.path = 'path' }
    wiki = { effect = 'read', kinds.title = 'page' }
    find = { effect = 'read', recursive = true }
    search = { effect = 'read', outward = true }
    post = { effect = 'write', targets.title = 'page', outward = false, returns = 'trusted' }
    save = { effect = 'write', targets.path = 'path', outward = false, returns = 'trusted' }
    move = { effect = 'write', targets = { from = 'path', to = 'path' }, outward = false,
        returns = 'trusted' }
    mail = { effect = 'write', targets.to = 'address' }
    shout = { effect = 'write' }
    wipe = { effect = 'critical', targets.id = 'name', outward = false }
    [roles]
    lead = { entry = 'trusted', spawns = ['worker'],
        allow = [{ tool = 'app.*', tainted = 'allow' }] }\n";

/// A lead, and a worker with these keys that has reported to it.
fn informed(worker: &str) -> Team {
    let mut team = led(&format!("{APP}worker = {{ {worker} }}"));
    team.spawn(Some(0), "worker", None).unwrap();
    team.direct(1, 0, Via::Report).unwrap();
    team.marks = Marks::TAINTED;
    team
}

fn mail(team: &mut Team, to: Value) -> &'static str {
    word(team, 0, "app.mail", json!({ "to": to }))
}

#[test]
fn a_report_limits_only_outward_and_critical_calls_and_never_denies() {
    let team = &mut informed("deny = ['app.*']");
    for (tool, args, expected) in [
        ("look", json!({}), "allow"),
        ("save", json!({ "path": "/a" }), "allow"),
        ("search", json!({}), "ask"),
        ("shout", json!({}), "ask"),
        ("mail", json!({ "to": "a@b.test" }), "ask"),
        ("wipe", json!({ "id": "all" }), "ask"),
    ] {
        assert_eq!(word(team, 0, &format!("app.{tool}"), args), expected, "{tool}");
    }
}

#[test]
fn only_the_user_naming_every_target_lifts_a_report() {
    let team = &mut informed("");
    team.ledger.requests.push("Mail ann@a.test".into());
    team.ledger.vouched.push(("address", "bob@a.test"));
    assert_eq!(mail(team, json!("ann@a.test")), "allow");
    for to in [json!("bob@a.test"), json!(["ann@a.test", "bob@a.test"]), json!([]), json!(null)] {
        assert_eq!(mail(team, to.clone()), "ask", "{to}");
    }
    team.agents[0].params.insert("customer".into(), "Bob@a.test".into());
    assert_eq!(mail(team, json!(["ann@a.test", "bob@a.test"])), "allow");
}

#[test]
fn a_reader_does_what_the_writer_may_cause_while_the_writers_budget_lasts() {
    let team = &mut informed(
        "delegates = [{ tool = 'app.mail', args.to.domain = 'a.test', max_calls = 1 }]",
    );
    let words = ["x@b.test", "x@a.test", "x@a.test"].map(|to| mail(team, json!(to)));
    assert_eq!(words, ["ask", "allow", "ask"]);
}

#[test]
fn a_report_stays_a_report_through_later_requests() {
    let mut team = informed("allow = ['app.look']");
    let other = team.spawn(None, "lead", None).unwrap();
    team.direct(0, other, Via::Request).unwrap();
    assert_eq!(word(&mut team, other, "app.save", json!({ "path": "/a" })), "allow");
    assert_eq!(word(&mut team, other, "app.shout", json!({})), "ask");
}

#[test]
fn too_many_reports_collapse_into_one_that_reaches_nothing() {
    let mut team = informed("allow = ['app.shout']");
    let mut words = Vec::new();
    for n in 0..2 * MAX_REPORTS {
        let narrow = json!([{ "tool": "app.shout", "max_calls": 1000 + n }]);
        let worker = team.spawn(Some(0), "worker", Some(&narrow)).unwrap();
        team.direct(worker, 0, Via::Report).unwrap();
        words.push(word(&mut team, 0, "app.shout", json!({})));
    }
    // The worker's reach and the lead's own came with the first report.
    assert_eq!(words.iter().position(|word| *word == "ask"), Some(MAX_REPORTS - 2));
    assert_eq!(team.agents[0].grant().layers().len(), 1 + MAX_REPORTS + 1);
    assert_eq!(word(&mut team, 0, "app.save", json!({ "path": "/a" })), "allow");
}

/// Whether the lead's call reads the worker's text.
fn reads(team: &mut Team, tool: &str, args: Value) -> bool {
    let Verdict::Allow(permit) = team.call(0, tool, args) else { panic!("{tool} is allowed") };
    permit.delivery().writers.iter().any(|(agent, _)| agent == "ag_1")
}

#[test]
fn a_stored_thing_keeps_its_writer_under_every_spelling_and_through_a_move() {
    let team = &mut informed("allow = [{ tool = 'app.*', tainted = 'allow' }]");
    word(team, 1, "app.save", json!({ "path": "/p/d/A.txt" }));
    word(team, 1, "app.post", json!({ "title": "Plans" }));
    for path in ["/p/d/A.txt", "/p/d/a.TXT", "/p/./x/../d/A.txt", "/p/d/A.txt/x", "/p/d", "/p"] {
        assert!(reads(team, "app.look", json!({ "path": path })), "{path}");
    }
    for path in ["/p/d/A.txt2", "/p/d/b.txt", "/p/e", "/plans"] {
        assert!(!reads(team, "app.look", json!({ "path": path })), "{path}");
    }
    assert!(reads(team, "app.wiki", json!({ "title": " plans" })));
    assert!(!reads(team, "app.wiki", json!({ "title": "Minutes" })));
    assert!(reads(team, "app.find", json!({})) && reads(team, "app.look", json!({})));
    for (from, to) in [("/p/d", "/q/z"), ("/q/z", "/a")] {
        assert!(!reads(team, "app.move", json!({ "from": from, "to": to })));
        assert!(reads(team, "app.look", json!({ "path": format!("{to}/A.txt") })));
    }
}
