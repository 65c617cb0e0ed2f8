//! A sandbox's rights: what its mounts hide, and which of them a report has a say on.

use std::path::Path;

use leastwise_core::authority::guards::Guards;
use leastwise_core::calls::exceptions::Exceptions;
use leastwise_core::policy::sandbox::{Access, Mount};
use leastwise_core::route::Via;
use serde_json::{Value, json};

use crate::team::Team;
use crate::{led, word};

fn team(mounts: &str) -> Team {
    led(&format!(
        "roles.lead = {{ entry = 'trusted', spawns = ['worker'] }}
         roles.worker.sandbox.read = [{mounts}]"
    ))
}

fn of_agent(team: &Team, agent: usize) -> Exceptions {
    let mount = json!({ "path": "/p", "access": "read" });
    team.examine(agent, "sandbox:mount", mount).exceptions().unwrap()
}

fn of_worker(team: &mut Team, narrow: Option<Value>) -> Exceptions {
    let worker = team.spawn(Some(0), "worker", narrow.as_ref()).unwrap();
    of_agent(team, worker)
}

/// Which of `/p/a`, `/p/b` and `/p/c` are hidden.
fn hidden(exceptions: &Exceptions) -> String {
    "abc".chars().filter(|name| exceptions.hides(Path::new(&format!("/p/{name}")))).collect()
}

fn rule(except: &[&str], more: Value) -> Value {
    let mut rule = more;
    rule["tool"] = "sandbox:mount".into();
    rule["args"] = json!({ "path": { "under": "/p", "except": except } });
    rule
}

#[test]
fn a_path_is_hidden_if_any_layer_hides_it() {
    let team = &mut team("{ path = '/p', except = 'a' }");
    assert_eq!(hidden(&of_worker(team, None)), "a");
    assert_eq!(hidden(&of_worker(team, Some(json!([rule(&["b"], json!({}))])))), "ab");
    assert!(team.examine(0, "sandbox:mount", json!({})).exceptions().is_err());
}

#[test]
fn within_a_layer_only_a_rule_that_is_sure_to_allow_lifts_an_exception() {
    let team = &mut team("'/p'");
    let (sure, wary) = (json!({}), json!({ "tainted": "ask" }));
    for (first, second, expected) in [
        (&sure, &sure, "b"),
        (&sure, &json!({ "tainted": "allow" }), "b"),
        (&sure, &wary, "ab"),
        (&sure, &json!({ "max_calls": 1 }), "ab"),
        (&wary, &wary, "abc"),
    ] {
        let narrow = json!([rule(&["a", "b"], first.clone()), rule(&["b", "c"], second.clone())]);
        assert_eq!(hidden(&of_worker(team, Some(narrow))), expected, "{first} {second}");
    }
}

#[test]
fn one_mount_of_a_table_does_not_show_what_another_excepts() {
    let team = &mut team("'/p', { path = '/p', except = 'a' }");
    assert_eq!(hidden(&of_worker(team, None)), "a");
    let (table, _) = team.policy.sandbox("worker", &team.params, &team.disk).unwrap();
    assert_eq!(hidden(&Exceptions::of_table(&table.mounts)), "a");
}

#[test]
fn a_note_passes_exceptions_on_and_a_report_does_not() {
    for (by, expected) in [(Via::Note, "a"), (Via::Report, "")] {
        let team = &mut team("'/p'");
        of_worker(team, Some(json!([rule(&["a"], json!({}))])));
        of_worker(team, None);
        team.direct(1, 2, by).unwrap();
        assert_eq!(hidden(&of_agent(team, 2)), expected);
    }
}

#[test]
fn exceptions_add_up_and_say_which_folders_and_entries_they_bear_on() {
    let none = of_worker(&mut team("'/p'"), None);
    let mut some = of_worker(&mut team("{ path = '/p', except = 'a' }"), None);
    let other = of_worker(&mut team("{ path = '/p', except = '/p/b' }"), None);
    assert!(Exceptions::default().includes(&none) && !some.includes(&other));
    some.extend(&other);
    assert!(some.includes(&other) && hidden(&some) == "ab");
    let folders = ["/", "/p/x", "/q"].map(|folder| some.bear_on(Path::new(folder)));
    assert_eq!(folders, [true, true, false]);
    let entries = ["/p/a", "/p/b", "/p/c", "/p/a/x"].map(|path| some.hides_entry(Path::new(path)));
    assert_eq!(entries, [true, true, false, false]);
}

#[test]
fn a_report_has_no_say_on_running_code_a_mount_or_a_trusted_host() {
    let team = &mut led("
        roles.idle.entry = 'trusted'
        [roles.lead]
        entry = 'trusted'
        allow = ['sandbox.exec']
        sandbox = { write = ['/p'], egress = ['a.test', { host = 'model.test', trusted = true }] }
    ");
    team.spawn(None, "idle", None).unwrap();
    team.direct(1, 0, Via::Report).unwrap();
    for (right, args, expected) in [
        ("sandbox.exec", json!({ "language": "bash", "code": "" }), "allow"),
        ("sandbox:mount", json!({ "path": "/p", "access": "write" }), "allow"),
        ("sandbox:egress", json!({ "host": "model.test", "port": 443 }), "allow"),
        ("sandbox:egress", json!({ "host": "a.test", "port": 443 }), "ask"),
    ] {
        assert_eq!(word(team, 0, right, args.clone()), expected, "{args}");
    }
}

fn mount(path: &str, access: Access) -> Mount {
    Mount::new(path.into(), access)
}

#[test]
fn a_write_mount_is_refused_without_the_inner_mount_that_guards_part_of_it() {
    let (outer, inner) = (mount("/p", Access::Write), mount("/p/.git", Access::Read));
    let (opener, reader) = (mount("/p/.git/hooks", Access::Write), mount("/p", Access::Read));
    let (apart, elsewhere) = (mount("/q", Access::Write), mount("/r", Access::Read));
    let table = vec![outer.clone(), inner.clone(), apart.clone(), elsewhere];
    let mut guards = Guards { tables: vec![table], hidden: vec!["/elsewhere".into()] };
    let passes = |guards: &Guards, mount: &Mount, others: &[&Mount]| {
        let given = Vec::from_iter(others.iter().copied().chain([mount]).cloned());
        guards.check_write(mount, &given).is_ok()
    };
    assert!(passes(&guards, &outer, &[&inner]) && !passes(&guards, &outer, &[]));
    assert!(!passes(&guards, &opener, &[&outer, &inner]));
    assert!(passes(&guards, &outer, &[&inner, &mount("/p/.git", Access::Write)]));
    assert!(passes(&guards, &reader, &[]) && passes(&guards, &apart, &[&outer]));
    assert!(passes(&guards, &mount("/r", Access::Write), &[]), "no `write` mount lies around it");
    guards.hidden.push("/p/.git".into());
    assert!(passes(&guards, &outer, &[]));
}

#[test]
fn a_mount_may_not_go_on_showing_a_path_that_was_hidden_after_the_launch() {
    let guards = Guards { tables: Vec::new(), hidden: vec!["/p/keys/a".into()] };
    let shows = |path, then: &str| guards.check_shown(&mount(path, Access::Read), &[then.into()]);
    assert!(shows("/p", "/p/other").is_err());
    assert!(shows("/p", "/p/keys").is_ok() && shows("/q", "/p/other").is_ok());
}
