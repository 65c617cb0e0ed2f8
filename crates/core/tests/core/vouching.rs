//! What counts as having named the place where an effect lands.

use leastwise_core::calls::Verdict;
use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use leastwise_core::trust::vouch::{Voucher, harvest};
use serde_json::{Value, json};

use crate::team::Team;
use crate::{led, word};

const APP: &str = "
    servers.app.kinds = { id.prose = false, user.ignore_case = true, name.ignore_case = false }
    [servers.app.tools.send]
    effect = 'write'
    targets = { to = 'address', url = 'url', name = 'name', id = 'id', user = 'user',
        path = 'path', host = 'host', 'list[].to' = 'address', 'map.*' = 'address' }
    kinds = { repo = 'repo', source = 'url' }
    content = ['text']
    other = ['note']
    [servers.app.tools.people]
    effect = 'read'
    other = ['book']
    vouches.'items[].mail' = { kind = 'address', when.own = true, args.book = 'mine' }
    vouches.'items[].id' = 'id'
    vouches.about = { kind = 'url', links = true }
    [roles]
    idle.entry = 'trusted'
    lead.entry = 'trusted'
";

/// A tainted lead with this one rule, whose user said this.
fn lead(rule: &str, request: &str) -> Team {
    let mut team = led(&format!("{APP}lead.allow = [{{ tool = 'app.send', {rule} }}]"));
    team.marks = Marks::TAINTED;
    team.ledger.requests = vec![request.into()];
    team
}

fn sends(team: &mut Team, args: Value) -> bool {
    match word(team, 0, "app.send", args) {
        "allow" => true,
        "ask" => false,
        code => panic!("{code}"),
    }
}

#[test]
fn a_request_names_a_value_only_as_a_whole_word() {
    let team = &mut lead("", "");
    for (request, name, expected) in [
        ("bob", "bob", true),
        ("ask bob.", "bob", true),
        ("(bob), then", "bob", true),
        ("*@bob*, then", "bob", true),
        ("bob's file", "bob", true),
        ("bobby and bob", "bob", true),
        ("bob,7", "bob", true),
        ("7,bob", "7", true),
        ("pay 1,000", "1", false),
        ("pay 1,000", "000", false),
        ("bobby", "bob", false),
        ("jimbob", "bob", false),
        ("bob.smith", "bob", false),
        ("Bob", "bob", false),
        ("a - b", "-", false),
    ] {
        team.ledger.requests = vec![request.into()];
        assert_eq!(sends(team, json!({ "name": name })), expected, "{name} in {request}");
    }
}

#[test]
fn each_kind_of_value_is_compared_in_its_own_way() {
    let team = &mut lead("", "Send 42 to Ada@A.test and Bo, from A.test/x and https://b.test/y/z");
    team.ledger.vouched = vec![("address", "cy@a.test"), ("id", "7")];
    for (args, expected) in [
        (json!({ "to": "ADA@a.test" }), true),
        (json!({ "to": "Cy@A.test" }), true),
        (json!({ "user": "bO" }), true),
        (json!({ "name": 42 }), true),
        (json!({ "id": 7 }), true),
        (json!({ "url": "https://a.test/x" }), true),
        (json!({ "url": "https://b.test/y" }), false),
        (json!({ "id": 42 }), false),
        (json!({ "name": 7 }), false),
        (json!({ "name": { "Bo": 42 } }), false),
    ] {
        assert_eq!(sends(team, args.clone()), expected, "{args}");
    }
}

#[test]
fn an_empty_list_of_targets_is_not_vouched_and_an_absent_one_needs_nothing() {
    let team = &mut lead("", "ada@a.test");
    let ada = "ada@a.test";
    for (key, value, expected) in [
        ("name", json!(null), true),
        ("list", json!([{ "to": [ada] }, {}]), true),
        ("map", json!({ "a": ada }), true),
        ("name", json!([]), false),
        ("list", json!([]), false),
        ("list", json!([{ "to": ada }, { "to": [] }]), false),
        ("list", json!(ada), false),
        ("map", json!({}), false),
        ("map", json!({ "a": ada, "b": [] }), false),
    ] {
        assert_eq!(sends(team, json!({ "to": ada, key: value })), expected, "{key}: {value}");
    }
}

#[test]
fn only_a_constraint_that_names_its_values_vouches_and_only_for_its_own_argument() {
    for (rule, args, expected) in [
        ("args.name = 'a'", json!({ "name": "a" }), true),
        ("args.to.domain = 'a.test'", json!({ "to": "x@a.test" }), true),
        ("args.url.url = 'https://a.test'", json!({ "url": "https://a.test/x" }), true),
        ("args.host.host = '*.a.test'", json!({ "host": "x.a.test" }), true),
        ("args.path.under = '/p'", json!({ "path": "/p/a" }), true),
        ("args.name.pattern = 'a'", json!({ "name": "a" }), false),
        ("args.name = 'a'", json!({ "name": "a", "user": "a" }), false),
        ("args.name = { one_of = ['a'], optional = true }", json!({ "name": [] }), false),
        ("", json!({ "path": "/p/a" }), false),
    ] {
        assert_eq!(sends(&mut lead(rule, ""), args.clone()), expected, "{rule}: {args}");
    }
}

#[test]
fn a_constraint_vouches_from_an_ancestors_own_lists_and_from_nowhere_else() {
    let named = "[{ tool = 'app.send', args.name = 'a' }]";
    let team = |lead: &str| {
        let mut team = led(&format!(
            "{APP}lead.spawns = ['worker', 'sibling']\nworker.allow = ['app.send']\n\
             sibling.allow = {named}\n{lead}"
        ));
        team.marks = Marks::TAINTED;
        team
    };
    let works = |team: &mut Team, narrow: Option<&Value>| {
        let worker = team.spawn(Some(0), "worker", narrow).unwrap();
        word(team, worker, "app.send", json!({ "name": "a" }))
    };
    assert_eq!(works(&mut team(&format!("lead.delegates = {named}")), None), "allow");
    let narrow = json!([{ "tool": "app.send", "args": { "name": "a" } }]);
    assert_eq!(works(&mut team(""), Some(&narrow)), "ask");

    let mut plain = team("");
    assert_eq!(works(&mut plain, None), "ask");
    plain.spawn(Some(0), "sibling", None).unwrap();
    plain.direct(2, 1, Via::Request).unwrap();
    assert_eq!(word(&mut plain, 1, "app.send", json!({ "name": "a" })), "ask");
    plain.policy = team(&format!("lead.delegates = {named}")).policy;
    plain.agents[1] = plain.holder(plain.chains[1].clone()).unwrap();
    assert_eq!(word(&mut plain, 1, "app.send", json!({ "name": "a" })), "ask");
}

#[test]
fn a_link_needs_vouching_in_any_argument_that_does_not_name_a_thing() {
    let team = &mut lead("", "ada@a.test, a.test/x");
    for (key, link, expected) in [
        ("text", "https://a.test/x", true),
        ("repo", "evil.test/x", true),
        ("text", "evil.test/x", false),
        ("note", "evil.test/x", false),
        ("source", "evil.test/x", false),
    ] {
        assert_eq!(sends(team, json!({ "to": "ada@a.test", key: link })), expected, "{key}");
    }
    assert!(!sends(team, json!({ "text": "a.test/x" })), "a link is no target");
}

#[test]
fn past_1024_targets_and_links_nothing_vouches() {
    let team = &mut lead("args.name = 'a'", "");
    assert!(sends(team, json!({ "name": vec!["a"; 1024] })));
    assert!(!sends(team, json!({ "name": vec!["a"; 1025] })));
}

#[test]
fn links_past_the_limit_are_not_dropped_and_one_unvouched_claim_stands_for_them() {
    let links = Vec::from_iter((0..1030).map(|n| format!("a.test/{n}"))).join(" ");
    let Verdict::Ask(question) = lead("", &links).call(0, "app.send", json!({ "text": links }))
    else {
        panic!()
    };
    let unvouched = question.values.iter().position(|(_, by)| *by == Voucher::Nobody);
    assert_eq!((question.values.len(), unvouched), (1025, Some(1024)));
}

#[test]
fn a_result_vouches_to_its_reader_and_those_beneath_it_and_never_upwards() {
    let mut team = led(&format!("{APP}lead.spawns = ['lead']\nlead.allow = ['app.send']"));
    for parent in [0, 1, 0] {
        team.spawn(Some(parent), "lead", None).unwrap();
    }
    team.marks = Marks::TAINTED;
    team.ledger.vouched = vec![("id", "7")];
    team.ledger.vouched_to = Some("ag_1");
    let words = [0, 1, 2, 3].map(|agent| word(&mut team, agent, "app.send", json!({ "id": 7 })));
    assert_eq!(words, ["ask", "allow", "allow", "ask"]);
}

#[test]
fn a_call_with_too_many_targets_to_look_at_does_not_lift_a_report() {
    let team = &mut lead("tainted = 'allow'", "a");
    team.spawn(None, "idle", None).unwrap();
    team.direct(1, 0, Via::Report).unwrap();
    assert!(sends(team, json!({ "name": vec!["a"; 1024] })));
    assert!(!sends(team, json!({ "name": vec!["a"; 1025] })));
}

#[test]
fn a_parameter_names_an_id_only_where_a_constraint_ties_it_to_the_argument() {
    for (rule, id, expected) in
        [("args.id.one_of = [7, 8],", 7, true), ("args.id = 8,", 8, false), ("", 7, false)]
    {
        let team = &mut lead(&format!("{rule} tainted = 'allow'"), "");
        team.spawn(None, "idle", None).unwrap();
        team.direct(1, 0, Via::Report).unwrap();
        team.agents[0].params.extend([("n".into(), 7.into()), ("dash".into(), "-".into())]);
        assert_eq!(sends(team, json!({ "id": id })), expected, "{rule}");
        assert!(!sends(team, json!({ "id": id, "name": "+" })), "{rule}");
    }
}

#[test]
fn a_question_shows_who_vouches_for_each_value() {
    let team = &mut lead("args.name = 'n'", "ada@a.test");
    team.ledger.vouched = vec![("id", "7")];
    let args = json!({ "to": "ada@a.test", "name": "n", "id": 7, "user": "eve" });
    let open = team.examine(0, "app.send", args.clone());
    let open = Vec::from_iter(open.open_targets().map(|claim| claim.kind.as_str()));
    assert_eq!(open, ["address", "id", "user"]);
    let Verdict::Ask(question) = team.call(0, "app.send", args) else { panic!() };
    assert_eq!(
        Vec::from_iter(question.values.into_iter().map(|(_, voucher)| voucher)),
        [Voucher::Request, Voucher::Operator, Voucher::Result("call_1".into()), Voucher::Nobody]
    );
}

#[test]
fn a_result_vouches_by_the_fields_records_and_calls_that_its_profile_names() {
    let team = lead("", "");
    let result = json!({
        "about": "See https://a.test/x.",
        "boss": "boss@a.test",
        "items": [
            { "mail": "Ada@a.test", "own": true, "id": 7 },
            { "mail": "eve@a.test", "own": false, "id": "x".repeat(4097) },
        ],
    });
    let vouched = |book| {
        let tool = team.policy.tool("app.people").unwrap().1;
        let all = harvest(tool, &json!({ "book": book }), std::slice::from_ref(&result));
        Vec::from_iter(all.into_iter().map(|(kind, value)| format!("{kind} {value}")))
    };
    assert_eq!(vouched("mine"), ["address ada@a.test", "id 7", "url a.test/x"]);
    assert_eq!(vouched("shared"), ["id 7", "url a.test/x"]);
}
