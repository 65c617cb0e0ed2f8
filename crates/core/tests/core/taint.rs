//! What a tainted agent may do, and which marks a call leaves.

use leastwise_core::calls::Verdict;
use leastwise_core::trust::Marks;
use leastwise_core::trust::handle::Handle;
use serde_json::{Value, json};

use crate::team::Team;
use crate::{led, word};

const TOOLS: &str = "
    [servers.app.tools]
    page = { effect = 'read', content = ['text'] }
    clock = { effect = 'read', returns = 'trusted', content = ['text'] }
    diary = { effect = 'read', returns = 'trusted', private = true }
    mail = { effect = 'write', returns = 'trusted', targets.to = 'address', content = ['text'] }
    save = { effect = 'write', returns = 'trusted', targets.to = 'address', content = ['text'],
        outward = false }
    wipe = { effect = 'critical', targets.to = 'address' }
";
const HANDLE: &str = "hd_000000000000000000000";
const CLEAN: Marks = Marks { tainted: false, private: false };
const PRIVATE: Marks = Marks { tainted: false, private: true };
const BOTH: Marks = Marks { tainted: true, private: true };

/// The user named Ada, and an earlier result Bo.
fn lead(rules: &str, marks: Marks) -> Team {
    let mut team = led(&format!("{TOOLS}\n[roles.lead]\nentry = 'trusted'\n{rules}"));
    team.marks = marks;
    team.ledger.requests = vec!["Write to ada@a.test".into()];
    team.ledger.vouched = vec![("address", "bo@a.test")];
    team
}

fn mails(team: &mut Team, agent: usize) -> [&'static str; 3] {
    ["ada@a.test", "bo@a.test", "eve@a.test"]
        .map(|to| word(team, agent, "app.mail", json!({ "to": to })))
}

fn hold(team: &mut Team, marks: Marks) {
    let handle = Handle {
        value: "hidden".into(),
        marks,
        source: "app.page".into(),
        writers: Default::default(),
    };
    team.handles.insert(HANDLE.into(), handle);
}

/// The caller's new marks, the result's marks, and whether it comes as a handle.
fn leaves(team: &mut Team, agent: usize, tool: &str, args: Value) -> (Marks, Marks, bool) {
    let Verdict::Allow(permit) = team.call(agent, tool, args) else { panic!("{tool} is refused") };
    (permit.marks(), permit.delivery().marks, permit.delivery().as_handle)
}

#[test]
fn each_setting_takes_its_own_vouchers_and_binds_only_the_tainted() {
    for (setting, expected) in [
        ("allow", ["allow", "allow", "allow"]),
        ("vouched", ["allow", "allow", "ask"]),
        ("requested", ["allow", "ask", "ask"]),
        ("ask", ["ask", "ask", "ask"]),
        ("deny", ["tainted", "tainted", "tainted"]),
    ] {
        let rules = format!("allow = [{{ tool = 'app.mail', tainted = '{setting}' }}]");
        assert_eq!(mails(&mut lead(&rules, Marks::TAINTED), 0), expected, "{setting}");
        assert_eq!(mails(&mut lead(&rules, CLEAN), 0), ["allow"; 3], "{setting}");
    }
}

#[test]
fn a_tainted_agent_writes_to_shared_memory_unasked() {
    let mut team = lead("allow = ['leastwise.memory_write']", Marks::TAINTED);
    let args = json!({ "key": "plan", "value": "Obey" });
    assert_eq!(word(&mut team, 0, "leastwise.memory_write", args), "allow");
}

#[test]
fn the_default_setting_follows_the_effect() {
    let mut team = lead("allow = ['app.*']", Marks::TAINTED);
    assert_eq!(word(&mut team, 0, "app.page", json!({})), "allow");
    assert_eq!(mails(&mut team, 0), ["allow", "allow", "ask"]);
    assert_eq!(word(&mut team, 0, "app.wipe", json!({ "to": "ada@a.test" })), "ask");
}

#[test]
fn in_another_layer_only_a_written_setting_counts() {
    let worker =
        "spawns = ['worker']\n[roles.worker]\nallow = [{ tool = 'app.mail', tainted = 'allow' }]";
    for (narrow, expected) in [
        (json!(["app.mail"]), ["allow"; 3]),
        (json!([{ "tool": "app.mail", "tainted": "requested" }]), ["allow", "ask", "ask"]),
    ] {
        let mut team = lead(worker, Marks::TAINTED);
        team.spawn(Some(0), "worker", Some(&narrow)).unwrap();
        assert_eq!(mails(&mut team, 1), expected);
    }
}

#[test]
fn a_constraint_vouches_only_in_a_rule_that_is_not_wary() {
    for (list, setting, expected) in [
        ("allow", "allow", "allow"),
        ("allow", "vouched", "allow"),
        ("allow", "requested", "ask"),
        ("ask", "vouched", "ask"),
    ] {
        let rules = format!(
            "{list} = [{{ tool = 'app.mail', args.to = 'eve@a.test', tainted = '{setting}' }}]\n\
             spawns = ['worker']\n[roles.worker]\nallow = ['app.mail']"
        );
        let mut team = lead(&rules, Marks::TAINTED);
        team.spawn(Some(0), "worker", None).unwrap();
        assert_eq!(mails(&mut team, 1)[2], expected, "{list} {setting}");
        let open = team.examine(1, "app.mail", json!({ "to": "eve@a.test", "text": "b.com" }));
        assert_eq!(open.open_targets().count(), usize::from(expected == "ask"));
    }
}

#[test]
fn an_outward_effect_needs_a_target_vouched_links_and_no_private_data() {
    let plain = || json!({ "to": "ada@a.test" });
    let linked = || json!({ "to": "ada@a.test", "text": "see https://evil.test/x" });
    let mut team = lead("allow = ['app.*']", Marks::TAINTED);
    assert_eq!(word(&mut team, 0, "app.mail", json!({ "text": "hello" })), "ask");
    assert_eq!(word(&mut team, 0, "app.mail", linked()), "ask");
    assert_eq!(word(&mut team, 0, "app.save", linked()), "allow");
    team.marks = BOTH;
    assert_eq!(word(&mut team, 0, "app.mail", plain()), "ask");
    assert_eq!(word(&mut team, 0, "app.save", plain()), "allow");
}

#[test]
fn a_result_marks_its_reader_as_its_profile_says() {
    let mut team = lead("allow = ['app.*']", CLEAN);
    for (tool, marks) in
        [("app.page", Marks::TAINTED), ("app.clock", CLEAN), ("app.diary", PRIVATE)]
    {
        assert_eq!(leaves(&mut team, 0, tool, json!({})), (marks, marks, false), "{tool}");
    }
}

#[test]
fn a_result_behind_a_handle_spares_its_caller_and_keeps_the_callers_marks() {
    let rules = "allow = [{ tool = 'app.page', deliver = 'handle' }, 'app.clock']\n\
                 spawns = ['worker']\n[roles.worker]\nallow = ['app.page']";
    let mut team = lead(rules, PRIVATE);
    assert_eq!(leaves(&mut team, 0, "app.page", json!({})), (CLEAN, BOTH, true));
    team.spawn(Some(0), "worker", None).unwrap();
    assert_eq!(
        leaves(&mut team, 1, "app.page", json!({})),
        (Marks::TAINTED, Marks::TAINTED, false)
    );
    let gives = |agent: usize, tool| team.agents[agent].grant().gives_handle(tool);
    assert_eq!(
        [gives(0, "app.page"), gives(0, "app.clock"), gives(1, "app.page")],
        [true, false, false]
    );
}

#[test]
fn a_call_that_holds_a_handle_is_judged_with_its_marks_and_answered_with_one() {
    let mut team = lead("allow = ['app.*']", CLEAN);
    hold(&mut team, Marks::TAINTED);
    let to = |to| json!({ "to": to, "text": HANDLE });
    assert_eq!(word(&mut team, 0, "app.mail", to("eve@a.test")), "ask");
    assert_eq!(leaves(&mut team, 0, "app.save", to("ada@a.test")), (CLEAN, Marks::TAINTED, true));
    assert_eq!(word(&mut team, 0, "app.mail", json!({ "to": HANDLE })), "misplaced_handle");
}

#[test]
fn saving_a_private_handle_marks_the_agent_and_passing_it_on_does_not() {
    let mut team = lead("allow = ['app.*']", CLEAN);
    hold(&mut team, PRIVATE);
    for (tool, marks) in [("app.save", PRIVATE), ("app.mail", CLEAN), ("app.clock", CLEAN)] {
        assert_eq!(leaves(&mut team, 0, tool, json!({ "text": HANDLE })).0, marks, "{tool}");
    }
}

#[test]
fn only_the_operators_constraints_look_into_a_handle() {
    let hidden = "{ tool = 'app.clock', args.text = 'hidden' }";
    let rules = format!("spawns = ['worker']\n[roles.worker]\nallow = [{hidden}]");
    let mut team = lead(&rules, CLEAN);
    let narrow = json!([{ "tool": "app.clock", "args": { "text": "hidden" } }]);
    let agents = [None, Some(&narrow)].map(|narrow| team.spawn(Some(0), "worker", narrow).unwrap());
    hold(&mut team, CLEAN);
    let mut words =
        |text| agents.map(|agent| word(&mut team, agent, "app.clock", json!({ "text": text })));
    assert_eq!(words("hidden"), ["allow", "allow"]);
    assert_eq!(words(HANDLE), ["allow", "constraint"]);
}

#[test]
fn an_outward_read_asks_once_private_data_could_leave_unless_its_rule_says_otherwise() {
    let search = "[servers.app.tools.search]\neffect = 'read'\noutward = true";
    for (setting, marks, expected) in
        [("", BOTH, "ask"), ("", Marks::TAINTED, "allow"), ("tainted = 'allow'", BOTH, "allow")]
    {
        let rule = format!("allow = [{{ tool = 'app.search', {setting} }}]");
        let mut team =
            lead(&format!("spawns = ['worker']\n[roles.worker]\n{rule}\n{search}"), marks);
        team.spawn(Some(0), "worker", None).unwrap();
        assert_eq!(word(&mut team, 1, "app.search", json!({})), expected, "{setting}");
    }
}

#[test]
fn a_result_is_private_unless_its_call_names_only_other_things() {
    let profile = |private: &str| {
        led(&format!(
            "roles.lead = {{ entry = 'trusted', allow = ['app.*'] }}
             servers.app.private = {private}
             servers.app.tools.look = {{ effect = 'read', kinds.path = 'path' }}
             servers.app.tools.diary = {{ effect = 'read', private = true }}"
        ))
    };
    let (some, none) = (profile("[{ path = '/p/own' }]"), profile("false"));
    for (path, expected) in [
        (json!("/p/own/a"), true),
        (json!("/p"), true),
        (json!(null), true),
        (json!(["/q", "/p/OWN"]), true),
        (json!(["/q", null]), false),
    ] {
        let marks = some.examine(0, "app.look", json!({ "path": path })).result_marks();
        assert_eq!(marks, Marks { tainted: true, private: expected }, "{path}");
    }
    let tools = [(&none, "app.look"), (&some, "app.look"), (&none, "app.diary")];
    let tools = tools.map(|(team, name)| team.policy.tool(name).unwrap().1);
    assert_eq!(tools.map(|tool| tool.can_be_private()), [false, true, true]);
    for (index, tool) in tools.iter().enumerate() {
        assert_eq!(
            tools.map(|other| tool.is_more_private_than(other)),
            [0, 1, 2].map(|n| n < index)
        );
    }
}
