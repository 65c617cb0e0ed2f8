//! The one reading that a call's arguments get before any rule sees them.

use leastwise_core::calls::Verdict;
use serde_json::{Value, json};

use crate::team::Team;
use crate::{led, word};

const TOOLS: &str = "
    servers.app.command = ['app']
    servers.host.tools.open = { effect = 'read', kinds.path = 'path' }
    [servers.app.tools]
    open = { effect = 'read', kinds = { path = 'path', 'more[].path' = 'path' }, other = ['note'] }
    move = { effect = 'write', targets.path = 'path', moves = true }
    get = { effect = 'write', targets.url = 'url' }
    show = { effect = 'read', kinds = { ref = 'ref', sha = 'ref' }, follows.sha = 'ref' }
    add.effect = 'write'
    add.targets = { repo = 'path', file = 'path' }
    add.relative_to.file = 'repo'
    add.contains.repo = '.git'
    count.effect = 'read'
    count.other = ['n']
    count.requires.n.max = 5
    count.schema = { type = 'object', properties.n.type = 'integer' }
";

fn lead(allow: &str) -> Team {
    led(&format!("{TOOLS}\n[roles.lead]\nentry = 'trusted'\nallow = [{allow}]"))
}

fn forwarded(team: &mut Team, tool: &str, args: Value) -> Value {
    match team.call(0, tool, args) {
        Verdict::Allow(permit) => permit.into_call().args,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_spelling_that_was_checked_is_the_one_forwarded() {
    let mut team = lead(
        "{ tool = 'app.open', args.note.under = '/real' }, 'app.add', \
         { tool = 'app.get', args.url.url = 'https://a.test/' }",
    );
    assert_eq!(
        forwarded(&mut team, "app.open", json!({ "path": "/link/a", "note": "/link/b" })),
        json!({ "path": "/real/a", "note": "/real/b" })
    );
    let url = forwarded(&mut team, "app.get", json!({ "url": "HTTPS://A.test:443/x/../y" }));
    assert_eq!(url["url"], "https://a.test/y");
    let added = forwarded(&mut team, "app.add", json!({ "repo": "/r", "file": "link/a" }));
    assert_eq!(added["file"], "/r/real/a");
}

#[test]
fn only_a_path_that_a_server_would_resolve_must_be_absolute() {
    let mut team = lead("'app.open', 'host.open'");
    assert_eq!(word(&mut team, 0, "app.open", json!({ "path": "a" })), "bad_argument");
    assert_eq!(word(&mut team, 0, "app.open", json!({ "more": "/a" })), "bad_argument");
    assert_eq!(word(&mut team, 0, "host.open", json!({ "path": "a" })), "allow");
    let mut team = lead(
        "{ tool = 'app.open', args.note.under = '/r' }, { tool = 'app.open', args.note = 'a' }",
    );
    assert_eq!(word(&mut team, 0, "app.open", json!({ "note": "a" })), "allow");
}

#[test]
fn no_path_leads_to_the_policy_and_no_move_carries_it_off() {
    let mut team = lead("'app.*'");
    for (tool, path, expected) in [
        ("app.open", "/etc/team/policy.toml", "protected_path"),
        ("app.open", "/etc/team", "allow"),
        ("app.move", "/etc/team", "protected_path"),
        ("app.move", "/etc/other", "allow"),
    ] {
        assert_eq!(word(&mut team, 0, tool, json!({ "path": path })), expected, "{tool} {path}");
    }
}

#[test]
fn a_folder_that_holds_an_excepted_path_may_be_read_and_not_moved() {
    let mut team = lead(
        "{ tool = 'app.*', where.path = { under = '/r', except = 'a/secret', optional = true } }",
    );
    for (tool, path, expected) in [
        ("app.open", "/r/a", "allow"),
        ("app.move", "/r/a", "constraint"),
        ("app.move", "/r/b", "allow"),
    ] {
        assert_eq!(word(&mut team, 0, tool, json!({ "path": path })), expected, "{tool} {path}");
    }
}

#[test]
fn a_call_names_at_most_1024_paths_however_many_rules_constrain_them() {
    let mut team = lead("{ tool = 'app.open', args.path.under = '/r' }");
    assert_eq!(word(&mut team, 0, "app.open", json!({ "path": vec!["/r"; 1024] })), "allow");
    assert_eq!(word(&mut team, 0, "app.open", json!({ "path": vec!["/r"; 1025] })), "too_large");
}

#[test]
fn the_profiles_demands_bind_whatever_the_rule() {
    let mut team = lead("'app.*'");
    let words = [json!(5), json!(6), json!(0.5)]
        .map(|n| word(&mut team, 0, "app.count", json!({ "n": n })));
    assert_eq!(words, ["allow", "bad_argument", "bad_argument"]);
    assert_eq!(word(&mut team, 0, "app.add", json!({ "repo": "/missing" })), "bad_argument");
    assert_eq!(word(&mut team, 0, "app.open", json!([])), "malformed");
}

#[test]
fn an_argument_that_follows_another_shares_its_constraint_and_may_be_left_out() {
    for rule in ["args.ref = 'main'", "where.ref = 'main'"] {
        let mut team = lead(&format!("{{ tool = 'app.show', {rule} }}"));
        let words = [
            json!({ "ref": "main" }),
            json!({ "ref": "main", "sha": "main" }),
            json!({ "ref": "main", "sha": "other" }),
            json!({ "sha": "main" }),
        ];
        let words = words.map(|args| word(&mut team, 0, "app.show", args));
        assert_eq!(words, ["allow", "allow", "constraint", "constraint"], "{rule}");
    }
    let mut team = lead("{ tool = 'app.show', args = { ref = 'main', sha = 'f00' } }");
    assert_eq!(word(&mut team, 0, "app.show", json!({ "ref": "main", "sha": "f00" })), "allow");
}

#[test]
fn the_schema_declares_arguments_or_else_the_profile_and_the_roles_own_rules_do() {
    let mut team = led(
        "servers.app.command = ['app']\n[roles.lead]\nentry = 'trusted'\nspawns = ['worker']\n\
         allow = [{ tool = 'app.any', args.a = 1 }]\n[roles.worker]\nallow = ['app.any']",
    );
    team.spawn(Some(0), "worker", None).unwrap();
    assert_eq!(word(&mut team, 0, "app.any", json!({ "a": 1 })), "allow");
    assert_eq!(word(&mut team, 1, "app.any", json!({ "a": 1 })), "undeclared_argument");
    team.schema = Some(json!({ "properties": { "b": {} } }));
    assert_eq!(word(&mut team, 0, "app.any", json!({ "a": 1 })), "undeclared_argument");
    assert_eq!(word(&mut team, 1, "app.any", json!({ "b": 1 })), "allow");
}

#[test]
fn a_resource_has_no_dot_segment_and_comes_with_no_wildcard() {
    let uri = |uri| json!({ "uri": uri });
    let mut team = lead("'app:resources'");
    assert_eq!(word(&mut team, 0, "app:resources", uri("file:///a/b")), "allow");
    assert_eq!(word(&mut team, 0, "app:resources", uri("file:///a/%2e%2e/b")), "bad_argument");
    assert_eq!(word(&mut lead("'app.*'"), 0, "app:resources", uri("file:///a/b")), "not_allowed");
}

#[test]
fn a_feature_takes_only_its_own_item_and_as_a_string() {
    let mut team = lead("'app:prompts', 'app:resources'");
    for (feature, args, expected) in [
        ("app:prompts", json!({ "name": "../a", "arguments": {} }), "allow"),
        ("app:prompts", json!({ "name": "a", "uri": "file:///a" }), "undeclared_argument"),
        ("app:prompts", json!({ "name": ["a"] }), "bad_argument"),
        ("app:resources", json!({ "name": "a" }), "undeclared_argument"),
    ] {
        assert_eq!(word(&mut team, 0, feature, args.clone()), expected, "{feature} {args}");
    }
}

#[test]
fn text_that_looks_like_a_url_keeps_its_spelling_under_another_constraint() {
    let mut team = lead("{ tool = 'app.open', args.note = 'HTTPS://A.test' }");
    let args = json!({ "note": "HTTPS://A.test" });
    assert_eq!(forwarded(&mut team, "app.open", args.clone()), args);
}

#[test]
fn a_folder_above_an_excepted_absolute_path_may_not_be_moved_either() {
    let mut team = lead("{ tool = 'app.move', args.path = { under = '/r', except = '/r/a/b' } }");
    let words =
        ["/r/a", "/r/c"].map(|path| word(&mut team, 0, "app.move", json!({ "path": path })));
    assert_eq!(words, ["constraint", "allow"]);
}

#[test]
fn a_profiles_schema_declares_arguments_where_the_server_gives_none() {
    let mut team = led("
        servers.app.tools.add = { effect = 'read', schema.properties.n = {} }
        roles.lead = { entry = 'trusted', allow = ['app.add'] }
    ");
    let words = ["n", "m"].map(|key| word(&mut team, 0, "app.add", json!({ key: 1 })));
    assert_eq!(words, ["allow", "undeclared_argument"]);
}

#[test]
fn a_constraint_on_a_kind_grants_only_the_tools_that_have_that_kind() {
    let mut team = lead("{ tool = 'app.*', where.ref = 'main' }");
    assert_eq!(word(&mut team, 0, "app.show", json!({ "ref": "main" })), "allow");
    assert_eq!(word(&mut team, 0, "app.count", json!({})), "not_allowed");
}

#[test]
fn a_file_that_the_agent_may_not_read_may_not_be_staged() {
    let mut team = led("
        servers.files.tools.read = { effect = 'read', kinds.path = 'path' }
        servers.git.tools.add = { effect = 'write', targets = { repo = 'path', files = 'path' },
            git = { repository = 'repo', pathspecs = 'files' } }
        roles.lead.entry = 'trusted'
        roles.lead.allow = ['git.add',
            { tool = 'files.read', args.path = { under = '/r', except = '.env' } }]
    ");
    let add = |file| word(&mut team, 0, "git.add", json!({ "repo": "/r", "files": [file] }));
    assert_eq!(["/r/a", "/r/.env"].map(add), ["allow", "constraint"]);
}
