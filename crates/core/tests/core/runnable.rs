//! Files that make things run, and calls that run them.

use leastwise_core::route::Via;
use leastwise_core::trust::Marks;
use leastwise_core::trust::runnable::is_named;
use leastwise_core::trust::writers::{Writer, Writers};
use serde_json::json;

use crate::team::Team;
use crate::{led, word};

/// A tainted lead that may write under `/p`, on a disk with these files.
fn lead(files: &[(&'static str, &str)]) -> Team {
    let mut team = led("
        servers.tool.command = ['sh', '/p/tool.sh']
        [servers.app.tools]
        look = { effect = 'read', targets.path = 'path' }
        save = { effect = 'write', outward = false, targets.path = 'path' }
        move = { effect = 'write', outward = false, targets.path = 'path', moves = true }
        anywhere = { effect = 'write', outward = false, targets = { path = 'path', name = 'name' } }
        commit = { effect = 'write', outward = false, targets.path = 'path',
            returns = 'trusted', git = { repository = 'path', hooks = ['pre-commit'] } }
        [roles]
        idle.entry = 'trusted'
        lead.entry = 'trusted'
        lead.allow = [
            { tool = 'app.look', args.path.under = '/p', tainted = 'vouched' },
            { tool = 'app.save', args.path.under = ['/p', '/p/.open'] },
            { tool = 'app.move', args.path.under = '/p' },
            { tool = 'app.commit', args.path.under = ['/p', '/other'] },
            'app.anywhere',
        ]
    ");
    team.disk.files = files.iter().map(|(path, text)| (*path, text.to_string())).collect();
    team.marks = Marks::TAINTED;
    team
}

#[track_caller]
fn check(team: &mut Team, tool: &str, allowed: &[&str], asked: &[&str]) {
    for (paths, expected) in [(allowed, "allow"), (asked, "ask")] {
        for path in paths {
            assert_eq!(word(team, 0, tool, json!({ "path": path })), expected, "{tool} {path}");
        }
    }
}

#[test]
fn hidden_and_listed_names_make_things_run_and_a_few_hidden_files_do_not() {
    let runs = ".envrc a/.github/ci.yml .gitignore/x CLAUDE.md node_modules/a/b.js HEAD \
                Jenkinsfile-ci a.gitlab-ci.yml \
                sitecustomize.py a.pth mise.toml azure-pipelines-x.yaml";
    let plain = "a.py src/a.toml a/.gitignore mise.txt miser.toml head/a.txt";
    for (names, expected) in [(runs, true), (plain, false)] {
        for name in names.split_whitespace() {
            assert_eq!(is_named(&format!("/.home/p/{name}"), "/.home/p"), expected, "{name}");
        }
    }
    assert!(is_named("/p/.GIT/hooks/a", "/p/.GIT/hooks"), "no root vouches inside a git folder");
}

#[test]
fn under_vouches_for_a_hidden_folder_only_if_it_names_that_folder() {
    check(&mut lead(&[]), "app.save", &["/p/a.py", "/p/.open/a"], &["/p/.shut/a", "/p/.open/.a"]);
}

#[test]
fn a_python_environment_and_a_bare_repository_run_under_any_name() {
    let team = &mut lead(&[
        ("/p/env/pyvenv.cfg", ""),
        ("/p/conda/conda-meta/history", ""),
        ("/p/bare/HEAD", ""),
        ("/p/bare/objects/x", ""),
        ("/p/notes/HEAD", ""),
        ("/p/art/objects/x", ""),
    ]);
    let plain = ["/p/env", "/p/env/a.txt", "/p/bin/a", "/p/notes/config", "/p/art/config"];
    check(team, "app.save", &plain, &["/p/env/Lib/a.py", "/p/conda/bin/a", "/p/bare/config"]);
    check(team, "app.move", &["/p/art"], &["/p/env"]);
    check(team, "app.look", &["/p/env/lib/a.py"], &[]);
    check(team, "app.commit", &["/p/bare"], &[]);
}

#[test]
fn what_a_servers_command_or_any_repositorys_settings_point_at_runs() {
    let team = &mut lead(&[
        ("/p/tool.sh", ""),
        ("/p/sub/.git/config", "[core]\nhooksPath = checks"),
        ("/other/.git/config", "[core]\nhooksPath = /p/shared"),
    ]);
    let runs = ["/p/tool.sh", "/p/sub/checks/a", "/p/shared/a"];
    check(team, "app.save", &["/p/checks/a", "/p/sub/a"], &runs);
    check(team, "app.move", &["/p/x"], &["/p/sub"]);
}

#[test]
fn the_machines_git_settings_count_outside_any_repository() {
    let team = &mut lead(&[("/etc/gitconfig", "[core]\nhooksPath = /p/checks")]);
    check(team, "app.save", &["/p/a"], &["/p/checks/a"]);
}

#[test]
fn settings_too_large_to_read_could_point_at_anything() {
    let team = &mut lead(&[("/p/.git/config", &" ".repeat(4 << 20))]);
    check(team, "app.save", &[], &["/p/a"]);
}

#[test]
fn where_a_hidden_link_leads_runs_unless_that_is_everything() {
    let team = &mut lead(&[]);
    team.disk.links = vec![("/p/.husky", "/p/checks"), ("/p/docs", "/p/text"), ("/p/.self", "/p")];
    check(team, "app.save", &["/p/text/a", "/p/a"], &["/p/checks/a"]);
}

#[test]
fn a_conversation_joined_midway_counts_as_tainted_only_for_what_makes_things_run() {
    let team = &mut lead(&[("/p/.git/hooks/pre-commit", "#!")]);
    team.marks = Marks::default();
    check(team, "app.anywhere", &["/q/.envrc"], &[]);
    check(team, "app.commit", &["/p"], &[]);
    team.ledger.midway = true;
    check(team, "app.anywhere", &["/q/a", "tool.sh"], &["/q/.envrc"]);
    check(team, "app.look", &["/p/.envrc"], &[]);
    check(team, "app.commit", &["/other"], &["/p"]);
    assert_eq!(word(team, 0, "app.anywhere", json!({ "name": ".envrc" })), "allow");
    let too_many = json!({ "name": vec!["a"; 1025] });
    assert_eq!(word(team, 0, "app.anywhere", too_many), "ask", "any of the rest could be one");
}

#[test]
fn a_call_that_runs_a_hook_is_not_vouched_for_and_not_inward() {
    let team = &mut lead(&[("/p/.git/hooks/pre-commit", "#!")]);
    check(team, "app.commit", &["/other"], &["/p"]);
    let is_inward = |path| team.examine(0, "app.commit", json!({ "path": path })).is_inward();
    assert_eq!([is_inward("/other"), is_inward("/p")], [true, false]);
    team.marks = Marks::default();
    team.spawn(None, "idle", None).unwrap();
    team.direct(1, 0, Via::Report).unwrap();
    check(team, "app.commit", &["/other"], &["/p"]);
}

#[test]
fn a_clean_agent_asks_before_it_runs_a_hook_that_anothers_edit_could_steer() {
    let team = &mut lead(&[("/p/.git/hooks/pre-commit", "#!")]);
    team.marks = Marks::default();
    let other = Writers::one("ag_9", Writer { layers: 0, marks: team.marks, record: "".into() });
    team.ledger.written =
        ["path/p/a/", "path/other/a/"].map(|at| (at.into(), other.clone())).into();
    check(team, "app.commit", &["/other"], &["/p"]);
}

#[test]
fn a_commit_in_a_linked_working_tree_also_writes_the_folder_that_it_shares() {
    let team = &mut lead(&[("/p/.git", "gitdir: /main/.git")]);
    check(team, "app.commit", &["/p"], &[]);
    let places = Vec::from_iter(team.ledger.written.iter().map(|(place, _)| place));
    assert_eq!(places, ["path/main/.git/", "path/p/"]);
}
