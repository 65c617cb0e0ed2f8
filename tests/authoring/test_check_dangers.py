"""`check` finds where a policy and this machine's files let code be planted or a secret be seen."""

import json

import pytest

from support.coding_project import assistant, new_project, put, servers
from support.harness import role, table
from support.real_servers import git


@pytest.fixture
def project(tmp_path):
    return new_project(tmp_path / "project")


@pytest.fixture
def check(install):
    def check(policy, kind, part="findings"):
        done = install(policy).cli("check", "--json")
        assert done.returncode in (0, 1), done.stderr
        found = json.loads(done.stdout)[part]
        return {each["id"]: " ".join(each["path"]) for each in found if each["kind"] == kind}

    return check


def test_an_ordinary_project_has_none_of_these_findings(install, project):
    report = json.loads(
        install(servers(project) + assistant(project)).cli("check", "--json").stdout
    )
    assert {finding["kind"] for finding in report["findings"]} <= {"recursive_except"}


def test_a_server_that_starts_where_agents_write_is_found_until_it_moves(check, project, tmp_path):
    start = ["python3", "-m", "mcp_server_git"]
    inside, outside = (servers(project, command=start, cwd=cwd) for cwd in (project, tmp_path))
    assert list(check(inside + assistant(project), "loads_writable")) == [
        "loads_writable:assistant:git"
    ]
    assert check(outside + assistant(project), "loads_writable") == {}
    builder = role("builder", "sandbox.exec", sandbox={"write": [project]})
    assert list(check(inside + builder, "loads_writable")) == ["loads_writable:builder:git"]


def test_a_hook_is_guarded_if_it_asks_and_a_finding_if_not(check, project):
    wary, careless = assistant(project), assistant(project, tainted="allow")
    assert check(servers(project) + careless, "runs_hooks") == {}
    put(project / ".git/hooks/pre-commit", executable=True)
    guarded = check(servers(project) + wary, "runs_hooks", "guarded")
    assert "pre-commit hook" in guarded["runs_hooks:assistant:git.git_commit"]
    assert check(servers(project) + wary, "runs_hooks") == {}
    assert check(servers(project) + careless, "runs_hooks") == guarded
    assert check(servers(project, sandbox={"write": [project]}) + wary, "runs_hooks") == guarded
    assert check(servers(project, sandbox={"overlay": [project]}) + wary, "runs_hooks") == {}


def test_writes_that_ask_are_listed_and_those_that_do_not_are_a_finding(check, project):
    git(project, "config", "core.hooksPath", "tools/hooks")
    wary, careless = assistant(project), assistant(project, tainted="allow")
    guarded = check(servers(project) + wary, "runnable_write", "guarded")
    assert str(project / "tools/hooks") in guarded["runnable_write:assistant:files"]
    assert list(check(servers(project) + careless, "runnable_write")) == list(guarded)


def test_a_mount_that_shows_an_excepted_file_is_found(check, project):
    def found(mount):
        tester = role("tester", "sandbox.exec", sandbox={"overlay": [mount]})
        return list(check(servers(project) + assistant(project) + tester, "mount_except"))

    for mount in (project, project / "src", {"path": project, "except": [".env"]}):
        assert found(mount) == ["mount_except:tester:sandbox"]
    assert found({"path": project, "except": [".env*"]}) == []
    assert found({"path": project, "except": [{"glob": ".env*", "but": [".env.dist"]}]}) != []
    assert found(project.with_name("other")) == []


def test_a_mount_through_which_code_can_plant_a_hook_is_found(check, project):
    def found(**sandbox):
        return list(check(role("builder", "sandbox.exec", sandbox=sandbox), "mount_runs"))

    assert found(write=[project]) == ["mount_runs:builder:sandbox"]
    assert found(overlay=[project], write=[project / "src"]) == []
    git(project, "config", "core.hooksPath", "src/hooks")
    assert found(overlay=[project], write=[project / "src"]) == ["mount_runs:builder:sandbox"]


def test_a_mount_of_the_repository_that_a_run_chooses_is_found(check, project):
    reads = {"tool": "git:read", "where": {"path": {"under": "${checkout}"}}}

    def found(**sandbox):
        builder = role("builder", reads, params={"checkout": "path"}, sandbox=sandbox)
        return list(check(servers(project) + builder, "mount_runs"))

    assert found(write=["${checkout}"]) == ["mount_runs:builder:sandbox"]
    assert found(overlay=["${checkout}"], write=["${checkout}/out"]) == []


def test_a_tracked_secret_is_found_without_running_the_repositorys_code(check, project, tmp_path):
    put(project / ".env.example")
    git(project, "add", "--force", ".env", ".env.example")
    monitor = put(tmp_path / "monitor", f"#!/bin/sh\ntouch {tmp_path}/ran\n", executable=True)
    git(project, "config", "core.fsmonitor", str(monitor))
    found = check(servers(project) + assistant(project), "tracked_except")
    assert f"git tracks {project}/.env assistant" in found["tracked_except:assistant:git"]
    assert not (tmp_path / "ran").exists()
    git(project, "ls-files")
    assert (tmp_path / "ran").exists()


def test_a_checkout_that_could_replace_the_policy_is_found(check, tmp_path):
    project = new_project(tmp_path)
    assert check(servers(project) + assistant(project), "checkout_policy") == {}
    found = check(servers(project) + assistant(project, tainted="allow"), "checkout_policy")
    assert list(found) == ["checkout_policy:assistant:git.git_checkout"]


def test_the_prompt_that_fetches_is_found(check):
    web = table("servers.web", command=["never-started"], profile="fetch")
    found = check(web + role("reader", {"tool": "web:prompts"}), "prompt_fetches")
    assert list(found) == ["prompt_fetches:reader:web"]
    assert check(web + role("reader", ask=["web:prompts"]), "prompt_fetches") == {}


def test_inward_is_a_finding_until_the_rule_is_held_to_a_folder(check, project):
    def policy(**keys):
        return servers(project) + role("editor", {"tool": "files:write", "vouch": "inward", **keys})

    anywhere = ["inward_anywhere:editor:files"]
    assert list(check(policy(), "inward_anywhere")) == anywhere
    assert list(check(policy(own={"path": {"under": project}}), "inward_anywhere")) == anywhere
    assert check(policy(where={"path": {"under": project}}), "inward_anywhere") == {}


def test_an_own_folder_counts_as_one_that_the_role_writes(check, project):
    editor = role("editor", {"tool": "files:write", "own": {"path": {"under": project}}})
    policy = servers(project, command=["python3", "-m", "mcp_server_git"], cwd=project) + editor
    assert list(check(policy, "loads_writable")) == ["loads_writable:editor:git"]
    assert list(check(policy, "runnable_write", "guarded")) == ["runnable_write:editor:files"]


def test_a_command_that_could_get_more_unasked_is_found(check):
    rights = ["sandbox:unconfined", "sandbox:widen"]
    free = table("roles.coder", entry="trusted", allow=rights)
    assert sorted(check(free, "unasked_command")) == [
        "unasked_command:coder:unconfined",
        "unasked_command:coder:widen",
    ]
    assert check(table("roles.coder", entry="trusted", ask=rights), "unasked_command") == {}
