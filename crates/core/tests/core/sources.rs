//! The sources of vouching that a rule turns on, and the user's own values.

use leastwise_core::calls::{Permit, Verdict};
use leastwise_core::trust::Marks;
use leastwise_core::trust::sources::{Fact, links_read};
use leastwise_core::trust::vouch::picked;
use leastwise_core::trust::writers::{Writer, Writers};
use serde_json::{Value, json};

use crate::team::Team;
use crate::{led, word};

pub const APP: &str = "
    servers.app.kinds = { branch.within = ['repo'], user.ignore_case = true }
    [servers.app.tools]
    look = { effect = 'read', other = ['q'] }
    fetch = { effect = 'write', fetches = true, targets = { url = 'url', as = 'user' }, other = ['q'] }
    post = { effect = 'write', fetches = true, targets.url = 'url', content = ['text'] }
    open = { effect = 'write', targets.url = 'url' }
    mail = { effect = 'write', targets = { to = 'address', 'cc[]' = 'address' }, content = ['text'] }
    save = { effect = 'write', outward = false, targets = { path = 'path', file = 'file', 'tags[]' = 'tag' } }
    stamp = { effect = 'write', outward = false, kinds.path = 'path' }
    switch = { effect = 'write', outward = false, targets = { path = 'path', name = 'branch' },
        git = { repository = 'path', hooks = ['post-checkout'] } }
    branch = { effect = 'write', kinds = { repo = 'repo', name = 'branch' }, makes = 'name' }
    push = { effect = 'write', kinds.repo = 'repo', targets = { name = 'branch', file = 'file' } }
    wipe = { effect = 'critical', outward = false, targets.file = 'file' }
    [roles]
    finder.entry = 'trusted'
    lead.entry = 'trusted'
    lead.spawns = ['lead']
";
pub const PRIVATE: Marks = Marks { tainted: true, private: true };
const START: &str = "https://docs.test/a/start";

/// A tainted lead whose one rule has these keys.
pub fn lead(keys: &str) -> Team {
    let mut team = led(&format!("{APP}lead.allow = [{{ tool = 'app.*', {keys} }}]"));
    team.marks = Marks::TAINTED;
    team.ledger.requests = vec![format!("Tell ann@a.test of {START}")];
    team
}

pub fn goes(team: &mut Team, tool: &str, args: Value) -> bool {
    match word(team, 0, &format!("app.{tool}"), args) {
        "allow" => true,
        "ask" => false,
        code => panic!("{code}"),
    }
}

pub fn permit(team: &mut Team, tool: &str, args: Value) -> Permit {
    match team.call(0, &format!("app.{tool}"), args) {
        Verdict::Allow(permit) => permit,
        other => panic!("{other:?}"),
    }
}

fn reader(keys: &str, page: &str) -> Team {
    let mut team = lead(keys);
    team.result(0, "app.fetch", &json!({ "url": START }), &json!(page));
    team
}

fn follows(team: &mut Team, link: &str) -> bool {
    goes(team, "fetch", json!({ "url": format!("https://{link}") }))
}

fn cites(team: &mut Team, text: &str) -> bool {
    goes(team, "mail", json!({ "to": "ann@a.test", "text": text }))
}

fn links(count: usize) -> String {
    String::from_iter((0..count).map(|n| format!("https://s{n}.test/a ")))
}

#[test]
fn inward_vouches_for_plain_inward_writes_alone() {
    let team = &mut lead("vouch = 'inward'");
    for (tool, args, expected) in [
        ("save", json!({ "path": "/p/a.txt" }), true),
        ("save", json!({ "file": "a.txt" }), true),
        ("save", json!({}), true),
        ("save", json!({ "tags": [] }), true),
        ("save", json!({ "path": "/p/.git/config" }), false),
        ("save", json!({ "file": ".github/workflows/ci.yml" }), false),
        ("save", json!({ "file": [".github/workflows/ci.yml"] }), false),
        ("save", json!({ "file": format!(".github/{}ci.yml", "/".repeat(5000)) }), false),
        ("stamp", json!({ "path": "/p/a.txt" }), false),
        ("switch", json!({ "path": "/p" }), true),
        ("switch", json!({ "path": "/p", "name": "main" }), false),
        ("mail", json!({ "to": "eve@evil.test" }), false),
        ("mail", json!({}), false),
        ("wipe", json!({ "file": "a.txt" }), false),
    ] {
        assert_eq!(goes(team, tool, args.clone()), expected, "{tool} {args}");
    }
    let team = &mut lead("vouch = 'made'");
    assert!(!goes(team, "save", json!({ "path": "/p/a.txt" })) && !goes(team, "save", json!({})));
}

#[test]
fn own_values_of_one_kind_are_vouched_for_and_the_rest_ask() {
    let team = &mut lead("own.branch.prefix = ['me/', 'my-'], own.path.under = '/p'");
    for (name, expected) in [
        ("me/a", true),
        ("my-a_1.2/b", true),
        ("you/a", false),
        ("me/", false),
        ("me/a//b", false),
        ("me/a..b", false),
        ("me/a@b", false),
        ("me/.github/ci.yml", false),
    ] {
        assert_eq!(goes(team, "push", json!({ "name": name })), expected, "{name}");
    }
    assert!(!goes(team, "push", json!({ "file": "me/a" })));
    for (path, expected) in [("/p/a", true), ("/q/a", false), ("/p/.git/config", false)] {
        assert_eq!(goes(team, "save", json!({ "path": path })), expected, "{path}");
    }
}

#[test]
fn a_made_thing_vouches_where_it_lies_to_its_maker_and_those_beneath() {
    let made = json!({ "repo": "a", "name": "fix" });
    let team = &mut lead("vouch = 'made'");
    let child = team.spawn(Some(0), "lead", None).unwrap();
    team.result(child, "app.branch", &made, &Value::Null);
    assert!(!goes(team, "push", made.clone()));
    team.ledger.made.clear();
    team.result(0, "app.branch", &made, &Value::Null);
    assert_eq!(word(team, child, "app.push", made.clone()), "allow");
    assert!(permit(team, "push", made.clone()).vouched().iter().eq(["fix"]));
    team.ledger.requests = vec!["Edit a.txt and .github/ci.yml".into()];
    for (args, expected) in [
        (json!({ "repo": "b", "name": "fix" }), false),
        (json!({ "name": "fix" }), false),
        (json!({ "repo": "a", "name": "main" }), false),
        (json!({ "repo": "a", "file": "fix" }), false),
        (json!({ "repo": "a", "name": "fix", "file": "a.txt" }), true),
        (json!({ "repo": "a", "name": "fix", "file": ".github/ci.yml" }), false),
    ] {
        assert_eq!(goes(team, "push", args.clone()), expected, "{args}");
    }
    let team = &mut lead("vouch = 'inward'");
    team.result(0, "app.branch", &made, &Value::Null);
    assert!(team.ledger.made.is_empty());
}

#[test]
fn a_teammate_vouches_only_under_a_rule_that_names_its_role() {
    let to_bob = json!({ "to": "bob@a.test" });
    for (source, expected) in [("role:finder", "allow"), ("role:lead", "ask")] {
        let team = &mut lead(&format!("vouch = '{source}'"));
        let child = team.spawn(Some(0), "lead", None).unwrap();
        team.ledger.told.push(["ag_0", "finder", "address", "bob@a.test"]);
        assert_eq!(word(team, 0, "app.mail", to_bob.clone()), expected);
        assert_eq!(word(team, child, "app.mail", to_bob.clone()), expected);
        // Or a narrowing could have any number of names looked up.
        let narrow = json!([{ "tool": "app.mail", "tainted": "vouched", "vouch": "role:finder" }]);
        let narrowed = team.spawn(Some(0), "lead", Some(&narrow)).unwrap();
        team.ledger.told.push(["ag_0", "lead", "address", "bob@a.test"]);
        assert_eq!(word(team, narrowed, "app.mail", to_bob.clone()), expected);
    }
}

#[test]
fn a_named_sites_links_are_followed_as_pages_write_them() {
    for (page, link, expected) in [
        ("[x](next \"title\")", "docs.test/a/next", true),
        ("[x](../up)", "docs.test/up", true),
        ("[x]: /ref", "docs.test/ref", true),
        ("<a href='/b?c=1&amp;d=2'>", "docs.test/b?c=1&d=2", true),
        ("<a href=/bare>", "docs.test/bare", true),
        ("See https://docs.test/b.", "docs.test/b", true),
        ("[x](about:/b#top)", "docs.test/b", true),
        (r"https://docs.test/b\_c", "docs.test/b_c", true),
        ("[x](/b#top)", "docs.test/b", true),
        ("[x](/b#asyncio.run)", "docs.test/b#asyncio.run", true),
        ("[x](/3.12/setup.sh)", "docs.test/3.12/setup.sh", true),
        ("[x](/b)", "docs.test/b?secret", false),
        ("[x](/b)", "secret@docs.test/b", false),
        ("https://evil.test/b", "evil.test/b", false),
        ("https://www.docs.test/b", "www.docs.test/b", false),
        ("https://docs.test:8/b", "docs.test:8/b", false),
    ] {
        assert_eq!(follows(&mut reader("vouch = 'site'", page), link), expected, "{link}");
    }
    assert!(!follows(&mut reader("vouch = 'cited'", "[x](/b)"), "docs.test/b"));
}

#[test]
fn a_link_that_holds_another_address_is_not_followed() {
    for path in [
        "/out?to=evil.test",
        "/out?a&evil.test",
        "/out?to=evil.rs/a",
        "/out?to=evil%252Etest",
        "/go;to=evil.test",
        "/out#to=evil.test",
        "/proxy/evil.test/a",
        "/proxy/evil.rs/a",
        "/out?to=//2130706433",
        "/out?to=http:evil",
    ] {
        let team = &mut reader("vouch = 'site'", &format!("[x]({path})"));
        assert!(team.ledger.facts.contains(&Fact::OnItsSite(format!("docs.test{path}"))), "{path}");
        assert!(!follows(team, &format!("docs.test{path}")), "{path}");
    }
}

#[test]
fn a_site_vouches_only_for_a_fetch_by_an_agent_that_is_not_private() {
    let (team, url) = (&mut reader("vouch = 'site'", "[x](/b)"), "https://docs.test/b");
    for (q, expected) in
        [(json!(1), true), (json!(true), true), (json!(null), true), (json!("a"), false)]
    {
        assert_eq!(goes(team, "fetch", json!({ "url": url, "q": q })), expected, "{q}");
    }
    assert!(!goes(team, "fetch", json!({ "url": url, "as": "docs.test/b" })));
    assert!(
        !goes(team, "post", json!({ "url": url })) && !goes(team, "open", json!({ "url": url }))
    );
    assert!(!cites(team, url));
    team.marks = PRIVATE;
    assert!(!follows(team, "docs.test/b"));
}

#[test]
fn the_user_names_a_site_by_a_request_or_a_pick() {
    let team = &mut reader("vouch = 'site'", "[x](/b)");
    team.ledger.requests = vec!["Read other.test".into()];
    let pick = |team: &mut Team, kind, value| {
        team.ledger.facts.extend(picked(&team.policy, kind, &json!(value)).unwrap());
    };
    pick(team, "file", "docs.test/a");
    assert!(!follows(team, "docs.test/b"));
    pick(team, "url", START);
    assert!(follows(team, "docs.test/b"));
    pick(team, "user", "Bob");
    pick(team, "file", "A.txt");
    assert!(goes(team, "fetch", json!({ "as": "bOB" })));
    assert!(goes(team, "push", json!({ "file": "A.txt" })));
    assert!(!goes(team, "push", json!({ "file": "a.txt" })));
    assert!(!goes(team, "push", json!({ "name": "A.txt" })));
    assert!(picked(&team.policy, "file", &json!({})).is_none());
}

#[test]
fn a_result_shows_no_echo_and_nothing_that_an_agent_wrote() {
    let team = lead("vouch = ['site', 'cited']");
    let facts = |tool: &str, args: Value, page: &str, writers: &Writers| {
        let (_, tool) = team.policy.tool(tool).unwrap();
        links_read(&team.policy, (tool, &args), &json!(page), writers)
    };
    let (nobody, link) = (Writers::default(), "docs.test/word");
    let (on_site, read) = (Fact::OnItsSite(link.into()), Fact::Read(link.into()));
    for (q, expected) in [("WOR%44", false), ("wor", true), ("else", true)] {
        let found = facts("app.fetch", json!({ "url": START, "q": q }), link, &nobody);
        assert_eq!(found.contains(&on_site), expected, "{q}");
        assert!(found.contains(&Fact::Read("docs.test/a/start".into())));
    }
    assert_eq!(facts("app.open", json!({ "url": START }), link, &nobody), [read]);
    let writer = Writer { layers: 0, marks: Marks::TAINTED, record: "call_1".into() };
    let written = Writers::one("ag_1", writer);
    assert_eq!(facts("app.fetch", json!({ "url": START }), link, &written), [on_site]);
    assert_eq!(facts("app.look", json!({}), &links(2001), &nobody).len(), 2000);
    let long = format!("{}[x](/last)", "[x](/a)".repeat(4000));
    assert_eq!(facts("app.fetch", json!({ "url": START }), &long, &written).len(), 1);
}

#[test]
fn content_may_cite_what_was_read_and_a_target_may_not() {
    let team = &mut reader("vouch = 'cited'", "https://news.test/a");
    assert!(cites(team, "See [this](https://news.test/a)."));
    assert!(!cites(team, "https://news.test/a?secret") && !follows(team, "news.test/a"));
    team.marks = PRIVATE;
    assert!(!cites(team, "https://news.test/a"));
    assert!(!cites(&mut reader("vouch = 'site'", "https://news.test/a"), "https://news.test/a"));
}

#[test]
fn each_source_of_links_has_its_own_budget() {
    let team = &mut reader("vouch = ['site', 'cited']", &format!("[x](/b) {}", links(51)));
    assert!(!cites(team, &links(51)));
    assert!(cites(team, &links(49)) && !cites(team, &links(2)) && cites(team, &links(1)));
    assert!(!cites(team, &links(1)));
    assert!((0..20).all(|_| follows(team, "docs.test/b")));
    assert!(!follows(team, "docs.test/b") && follows(team, "docs.test/a/start"));
}

#[test]
fn an_added_layer_never_lowers_what_links_cost() {
    let mut team = led(&format!(
        "{APP}lead.allow = [{{ tool = 'app.mail', vouch = 'cited' }}]
        finder.allow = [{{ tool = 'app.mail', vouch = 'role:finder' }}]"
    ));
    let sources = ["role:finder", "cited"];
    let narrow = json!([{ "tool": "app.mail", "tainted": "vouched", "vouch": sources }]);
    let child = team.spawn(Some(0), "lead", Some(&narrow)).unwrap();
    team.marks = Marks::TAINTED;
    team.ledger.requests = vec!["ann@a.test".into()];
    team.ledger.told.push(["ag_0", "finder", "url", "s0.test/a"]);
    team.result(0, "app.look", &json!({}), &json!(links(3)));
    let args = json!({ "to": "ann@a.test", "text": links(3) });
    assert_eq!(word(&mut team, child, "app.mail", args), "allow");
    assert_eq!(team.ledger.spent["cited"], 3.0);
}

#[test]
fn a_link_that_the_run_had_not_read_is_noted_as_made_up() {
    let team = &mut reader("vouch = 'cited'", &format!("evil.test {}", links(300)));
    team.marks = Marks::default();
    let mut facts = |tool, args| Vec::from_iter(permit(team, tool, args).facts().clone());
    let evil = [Fact::MadeUp("evil.test".into())];
    for q in ["https://evil.test/secret", "evil%2Etest/secret", r"evil.test/a\_b"] {
        assert!(facts("look", json!({ "q": q })).contains(&evil[0]), "{q}");
    }
    assert_eq!(facts("look", json!({ "q": "evil.test" })), []);
    assert_eq!(facts("fetch", json!({ "url": "https://new.test/a.html" })), []);
    // That the run has read the bare site's name excuses no link to it inside another.
    for path in ["?q=evil.test/secret", "find/evil.test/secret", "find/evil.test"] {
        let url = format!("https://docs.test/{path}");
        assert_eq!(facts("fetch", json!({ "url": url })), evil, "{path}");
    }
    for (count, made_up) in [(256, 0), (257, 1)] {
        assert_eq!(facts("look", json!({ "q": links(count) })).len(), made_up);
    }
    let strange = |count| json!({ "q": links(count).replace("://", "://x") });
    assert_eq!(facts("look", strange(2000)).len(), 2000);
    assert_eq!(facts("look", strange(2001)), [Fact::MadeUpMany]);
    assert!(permit(&mut lead("vouch = 'site'"), "look", strange(1)).facts().is_empty());
}
