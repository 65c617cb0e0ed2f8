"""What the hook door does for every client, shown with Claude Code's events."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from support.browser import login_link
from support.harness import wait_for
from support.real_servers import server_table, shown

POLICY = """
servers.claude.profile = "claude-code"
{files}
[roles.assistant]
entry = "trusted"
subagents = {{ Explore = "explorer" }}
allow = [
  {{ tool = "claude:edit", where.path.under = "{project}" }},
  {{ tool = "filesystem.*", where.path.under = "{project}" }},
  "claude:housekeeping",
]

[roles.explorer]
allow = [{{ tool = "filesystem:read", where.path.under = "{project}" }}]
"""
BLOCKED = 2
EXPLORER = {"agent_id": "a1", "agent_type": "Explore"}


@pytest.fixture
def door(install, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    door = install(POLICY.format(project=project, files=server_table("filesystem", project)))
    door.project = project
    yield door
    # A keeper ends when its socket goes.
    shutil.rmtree(door.state / "keepers", ignore_errors=True)


def before(door, tool, input, **more):
    event = {"session_id": "s", "cwd": str(door.project), "hook_event_name": "PreToolUse"}
    event |= {"tool_use_id": "t", "tool_name": tool, "tool_input": input, **more}
    return door.cli("hook", "claude-code", input=json.dumps(event))


def write(door, name, **more):
    return before(door, "Write", {"file_path": str(door.project / name), "content": "x"}, **more)


def keepers(door):
    found = psutil.process_iter(["cmdline"])
    return [it for it in found if {"keeper", str(door.state)} <= set(it.info["cmdline"] or [])]


def test_the_gateway_judges_a_call_as_the_agent_that_the_hook_saw(door):
    gateway = door.stdio("assistant", "--client", "claude-code")

    def write_file(name, **caller):
        args = {"path": str(door.project / name), "content": "x"}
        if caller:
            assert before(door, "mcp__leastwise__write_file", args, **caller).returncode == 0
        return shown(gateway.call("write_file", **args))

    assert "leastwise doctor" in write_file("unannounced")
    write_file("explorers", tool_use_id="t1", **EXPLORER)
    write_file("assistants", tool_use_id="t2")
    assert [file.name for file in door.project.iterdir()] == ["assistants"]


def test_a_subagent_has_its_types_role_and_a_type_with_none_is_not_started(door):
    assert before(door, "Agent", {"prompt": "Look", "subagent_type": "Explore"}).returncode == 0
    assert write(door, "a", **EXPLORER).returncode == BLOCKED
    assert write(door, "a").returncode == 0
    refused = before(door, "Agent", {"prompt": "Do", "subagent_type": "builder"})
    assert refused.returncode == BLOCKED
    assert "subagent of this type" in refused.stderr
    assert write(door, "a", agent_id="a2", agent_type="builder").returncode == BLOCKED


@pytest.mark.parametrize("event", ["", "{", "[]", '{"hook_event_name": "PreToolUse"}'])
def test_an_event_that_cannot_be_read_blocks(door, event):
    done = door.cli("hook", "claude-code", input=event)
    assert done.returncode == BLOCKED
    assert "can't read the event" in done.stderr


def test_keys_that_differ_in_case_block_only_among_the_arguments(door):
    given = {"file_path": str(door.project / "a"), "content": "half a pair: \ud83d"}
    assert before(door, "Write", given, env={"no_proxy": "", "NO_PROXY": ""}).returncode == 0
    twice = before(door, "Write", given | {"File_Path": str(door.policy)})
    assert twice.returncode == BLOCKED
    assert "letter case" in twice.stderr


def test_an_edit_of_the_policy_holds_at_once_and_a_broken_one_blocks(door):
    good = door.policy.read_text()
    assert write(door, "a").returncode == 0
    door.write_policy(good + "alow = []\n")
    broken = write(door, "a")
    assert broken.returncode == BLOCKED
    assert "alow" in broken.stderr
    door.write_policy(good)
    assert write(door, "a").returncode == 0
    door.write_policy(good.replace("subagents =", 'deny = ["claude:edit"]\nsubagents ='))
    assert write(door, "a").returncode == BLOCKED


def test_a_killed_keeper_loses_no_agent_and_no_answer(door):
    assert write(door, ".github/workflows/ci.yml").returncode == BLOCKED
    [question] = [record for record in door.records() if record["kind"] == "question"]
    assert door.cli("approve", question["id"], "--remember", "run").returncode == 0
    [keeper] = keepers(door)
    keeper.kill()
    wait_for(lambda: not keepers(door))

    edit = {"old_string": "a", "new_string": "b"}
    edit["file_path"] = str(door.project / ".github/workflows/ci.yml")
    assert before(door, "Edit", edit).returncode == 0
    assert before(door, "Edit", edit, session_id="another").returncode == BLOCKED


def test_a_working_tree_of_the_clients_is_judged_as_the_project_is(door):
    assert write(door, ".claude/worktrees/fix/src/app.py").returncode == 0
    for name in ("fix/.github/workflows/ci.yml", "fix/.git", ".mcp.json", "../agents/a.md"):
        assert write(door, f".claude/worktrees/{name}").returncode == BLOCKED


def test_the_clients_settings_at_home_are_protected_where_a_rule_covers_them(door):
    door.env["HOME"] = str(door.project)
    assert write(door, "notes.txt").returncode == 0
    assert "protected_path" in write(door, ".claude/hooks/start.sh").stderr


def test_a_call_waits_while_the_console_shows_its_approvals(door):
    assert "not done yet" in write(door, ".github/unwatched.yml").stderr
    door.start()
    with httpx.Client(trust_env=False) as browser, ThreadPoolExecutor() as pool:
        browser.get(login_link(door))

        def page():
            return browser.get(f"{door.url}/console/approvals").text

        assert "unwatched.yml" in page()
        call = pool.submit(write, door, ".github/second.yml")
        wait_for(lambda: "second.yml" in page())
        *_, question = (record for record in door.records() if record["kind"] == "question")
        assert door.cli("approve", question["id"]).returncode == 0
        assert call.result().returncode == 0
