//! A layer that makes an argument a path or a URL changes its spelling, and that lifts no other.

use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use serde_json::{Value, json};

use crate::team::Team;
use crate::{led, word};

/// It is respelt as `https://a.test/`.
const ODD: &str = "HTTPS://A.test";

fn team(worker: &str, sender: &str) -> Team {
    led(&format!(
        "servers.app.tools.get = {{ effect = 'write', targets.to = 'thing' }}
         roles.lead = {{ entry = 'trusted', spawns = ['worker'] }}
         roles.worker.allow = [{worker}]
         roles.sender = {{ entry = 'trusted', allow = [{sender}] }}
         roles.respeller = {{ entry = 'trusted', allow = [{}] }}",
        rule("url = 'https://a.test'")
    ))
}

fn rule(constraint: &str) -> String {
    format!("{{ tool = 'app.get', args.to.{constraint} }}")
}

fn gets(team: &mut Team, to: &str) -> &'static str {
    word(team, 1, "app.get", json!({ "to": to }))
}

fn narrowed(worker: &str, constraint: Value) -> Team {
    let mut team = team(worker, "");
    let narrow = json!([{ "tool": "app.get", "args": { "to": constraint } }]);
    team.spawn(Some(0), "worker", Some(&narrow)).unwrap();
    team
}

#[test]
fn a_narrowing_that_respells_a_value_does_not_make_it_pass_the_roles_own_rule() {
    for (constraint, plain, odd) in [
        (json!({ "url": "https://a.test" }), "https://a.test/", ODD),
        (json!({ "under": "/real" }), "/real/a", "/link/a"),
    ] {
        let team = &mut narrowed(&rule(&format!("one_of = ['{plain}']")), constraint);
        assert_eq!([gets(team, plain), gets(team, odd)], ["allow", "constraint"]);
    }
}

#[test]
fn one_rule_must_match_both_spellings() {
    let url = || json!({ "url": "https://a.test" });
    let either = [rule("pattern = 'https.*'"), rule("pattern = 'HTTPS.*'")].join(",");
    let team = &mut narrowed(&either, url());
    assert_eq!(gets(team, ODD), "not_allowed");
    assert!(!team.examine(1, "app.get", json!({ "to": ODD })).is_matched());
    let team = &mut narrowed("'app.get'", url());
    assert_eq!(gets(team, ODD), "allow");
    assert!(team.examine(1, "app.get", json!({ "to": ODD })).is_matched());
}

#[test]
fn the_layer_that_respells_a_value_judges_only_its_own_spelling() {
    let constraint = json!({ "url": "https://a.test", "pattern": "https.*" });
    assert_eq!(gets(&mut narrowed("'app.get'", constraint), ODD), "allow");
}

#[test]
fn a_respelling_lifts_no_layer_that_came_before_it() {
    let named = rule("one_of = ['https://a.test/']");
    for (order, expected) in
        [(["sender", "respeller"], "constraint"), (["respeller", "sender"], "allow")]
    {
        let team = &mut team("'app.get'", &named);
        team.spawn(Some(0), "worker", None).unwrap();
        for role in order {
            let sender = team.spawn(None, role, None).unwrap();
            team.direct(sender, 1, Via::Request).unwrap();
        }
        assert_eq!(gets(team, ODD), expected, "{order:?}");
    }
}

#[test]
fn a_respelling_does_not_make_a_value_vouched() {
    let team = &mut narrowed("'app.get'", json!({ "url": "https://a.test" }));
    team.marks = Marks::TAINTED;
    team.ledger.vouched.push(("thing", "https://a.test/"));
    assert_eq!([gets(team, "https://a.test/"), gets(team, ODD)], ["allow", "ask"]);
}
