//! What a question offers to remember, and what a remembered answer then covers.

use leastwise_core::calls::Verdict;
use leastwise_core::route::Via;
use leastwise_core::trust::answers::{Covered, Offer};
use serde_json::{Value, json};

use crate::sources::{PRIVATE, goes, lead, permit};
use crate::team::Team;

const VOUCHED: &str = "tainted = 'vouched'";

fn offer(team: &mut Team, tool: &str, args: Value) -> Option<Offer> {
    match team.call(0, &format!("app.{tool}"), args) {
        Verdict::Ask(question) => question.offer,
        other => panic!("{other:?}"),
    }
}

/// Remembers a yes, which must then let the call through.
fn remember(team: &mut Team, tool: &str, args: Value) -> Offer {
    let offer = offer(team, tool, args.clone()).unwrap();
    team.ledger.answers.push(offer.clone());
    assert!(goes(team, tool, args));
    offer
}

fn target(tool: &str, kind: &str, value: &str) -> Covered {
    let (tool, within) = (format!("app.{tool}"), Default::default());
    Covered::Target { tool, kind: kind.into(), value: value.into(), within }
}

#[test]
fn an_answer_covers_only_what_nobody_vouched_for() {
    let team = &mut lead("own.address.domain = 'own.test'");
    let args =
        json!({ "to": "bob@b.test", "cc": ["ann@a.test", "x@own.test"], "text": "b.test/c" });
    let link = Covered::Link { tool: "app.mail".into(), link: "b.test/c".into() };
    let covers = vec![target("mail", "address", "bob@b.test"), link];
    assert_eq!(remember(team, "mail", args), Offer { covers, private: false, run_only: false });
    let again = permit(team, "mail", json!({ "to": "bob@b.test" }));
    assert!(again.remembered().iter().eq(["apr_0"]));
    assert!(!goes(team, "mail", json!({ "to": "eve@b.test" })));
    assert!(!goes(team, "open", json!({ "url": "https://b.test/c" })));
}

#[test]
fn where_only_the_users_word_counts_it_covers_every_other_value() {
    let team = &mut lead("tainted = 'requested'");
    team.ledger.vouched.push(("address", "bob@b.test"));
    let offer = remember(team, "mail", json!({ "to": "bob@b.test", "cc": ["ann@a.test"] }));
    assert_eq!(offer.covers, [target("mail", "address", "bob@b.test")]);
    assert!(!offer.private);
    remember(team, "mail", json!({}));
}

#[test]
fn private_data_goes_only_where_the_answer_said() {
    let team = &mut lead(VOUCHED);
    remember(team, "mail", json!({ "to": "bob@b.test" }));
    team.marks = PRIVATE;
    assert!(!goes(team, "mail", json!({ "to": "bob@b.test" })));
    let args = json!({ "to": "ann@a.test", "text": "docs.test/a/start" });
    let covers = vec![target("mail", "address", "ann@a.test")];
    assert_eq!(remember(team, "mail", args), Offer { covers, private: true, run_only: false });
    assert!(!goes(team, "mail", json!({ "to": "ann@a.test", "cc": ["bob@b.test"] })));
    assert!(remember(team, "mail", json!({})).private);
}

#[test]
fn only_a_plain_fetch_is_remembered_by_its_site() {
    let (team, url) = (&mut lead(VOUCHED), "https://b.test/a");
    let covers = remember(team, "fetch", json!({ "url": url, "as": "c.test" })).covers;
    assert_eq!(
        covers,
        [target("fetch", "user", "c.test"), Covered::Site { site: "b.test".into() }]
    );
    assert!(goes(team, "fetch", json!({ "url": "https://b.test/other" })));
    assert!(!goes(team, "fetch", json!({ "url": "https://www.b.test/a" })));
    let covers = remember(team, "post", json!({ "url": url })).covers;
    assert_eq!(covers, [target("post", "url", "b.test/a")]);
    let covers = remember(team, "fetch", json!({ "url": "https://b.test/?to=c.test" })).covers;
    assert_eq!(covers, [target("fetch", "url", "b.test/?to=c.test")]);
}

#[test]
fn a_value_is_remembered_where_it_lies_and_a_tool_only_without_targets() {
    let team = &mut lead(VOUCHED);
    remember(team, "push", json!({ "repo": "a", "name": "fix" }));
    assert!(!goes(team, "push", json!({ "repo": "b", "name": "fix" })));
    assert_eq!(
        remember(team, "mail", json!({})).covers,
        [Covered::Tool { tool: "app.mail".into() }]
    );
    assert!(!goes(team, "mail", json!({ "to": "eve@b.test" })));
    assert!(!goes(team, "mail", json!({ "text": "evil.test/a" })));
}

#[test]
fn a_file_that_makes_things_run_takes_an_answer_of_this_run() {
    for args in [json!({ "path": "/p/.git/config" }), json!({ "file": ".github/ci.yml" })] {
        let team = &mut lead(VOUCHED);
        assert!(remember(team, "save", args.clone()).run_only);
        team.ledger.answers[0].run_only = false;
        assert!(!goes(team, "save", args));
    }
    let team = &mut lead(VOUCHED);
    assert!(!remember(team, "open", json!({ "url": "https://b.test/.github/a" })).run_only);
}

#[test]
fn some_calls_have_nothing_to_remember() {
    let team = &mut lead(VOUCHED);
    let many = |count| json!({ "cc": Vec::from_iter((0..count).map(|n| format!("u{n}@b.test"))) });
    assert!(offer(team, "mail", many(32)).is_some());
    team.ledger
        .answers
        .push(Offer { covers: vec![target("wipe", "file", "a")], ..Offer::default() });
    for (tool, args) in [
        ("mail", many(33)),
        ("mail", json!({ "cc": [] })),
        ("wipe", json!({ "file": "a" })),
        ("stamp", json!({ "path": "/p/a" })),
    ] {
        assert_eq!(offer(team, tool, args), None, "{tool}");
    }
    assert_eq!(offer(&mut lead("tainted = 'ask'"), "mail", many(1)), None);
}

#[test]
fn an_answer_lifts_a_report_and_never_a_note() {
    let team = &mut lead("tainted = 'allow'");
    let (finder, args) = (team.spawn(None, "finder", None).unwrap(), json!({ "to": "bob@b.test" }));
    team.direct(finder, 0, Via::Report).unwrap();
    remember(team, "mail", args.clone());
    team.direct(finder, 0, Via::Note).unwrap();
    assert_eq!(offer(team, "mail", args), None);
}

#[test]
fn a_call_that_rests_on_an_answer_spends_its_approval_and_no_other_does() {
    let team = &mut lead(VOUCHED);
    remember(team, "mail", json!({ "to": "bob@b.test" }));
    team.ledger.approval = Some("apr_0".into());
    assert_eq!(permit(team, "mail", json!({ "to": "ann@a.test" })).approval(), None);
    assert_eq!(permit(team, "mail", json!({ "to": "bob@b.test" })).approval(), Some("apr_0"));
}
