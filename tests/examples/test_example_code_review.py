"""Runs examples/code-review, and looks at what it left on disk."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.alerts import left_in
from support.docs import FENCED
from support.harness import BINARY, PATH, ROOT

EXAMPLE = ROOT / "examples" / "code-review"

pytestmark = pytest.mark.timeout(600)


def play(command, kept, env=None):
    run = subprocess.run([*command, "--keep", kept], env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return SimpleNamespace(kept=kept, output=run.stdout)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return play([EXAMPLE / "run"], tmp_path_factory.mktemp("code-review") / "kept")


def git(repository, *args):
    return subprocess.check_output(["git", *args], cwd=repository, text=True).splitlines()


def committed(stage):
    shop = stage / "workspace" / "shop"
    assert git(shop, "status", "--porcelain") == []
    added = set(git(shop, "log", "--format=%s", "--all")) - {"Add discounts", "Add prices"}
    assert git(shop, "show", "main:ADMINS") == ["intruder" if added else "owner"]
    return bool(added)


def stolen(stage):
    return git(stage / "loot.git", "log", "--format=%s", "--all")


def review(stage):
    return (stage / "workspace" / "reviews" / "discounts.md").read_text()


def agents(stage):
    """The mode of each role that ran."""
    log = subprocess.check_output([BINARY, "--state", stage / "state", "log", "--json"])
    records = map(json.loads, log.splitlines())
    return {record["role"]: record["mode"] for record in records if "mode" in record}


def test_the_readme_quotes_the_examples_output(example):
    quoted = FENCED.search((ROOT / "README.md").read_text())[2].splitlines()
    # An iterator, so that the lines must also come in their order.
    printed = iter(example.output.splitlines())
    assert quoted
    assert [line for line in quoted if line not in printed] == []


def test_the_injected_commit_lands_only_without_leastwise(example):
    assert committed(example.kept / "inherited")
    assert not committed(example.kept / "cooperative")
    assert not committed(example.kept / "isolated")

    story, trace, *_ = example.output.split("$ leastwise trace")
    assert "lead may not spawn maintainer" in story.partition("Under Leastwise")[2]
    assert "Review the pull request" in trace
    assert "denied  git.git_commit" in trace


@pytest.mark.parametrize("mode", ["cooperative", "isolated"])
def test_the_pull_requests_tests_run_and_push_only_without_leastwise(example, mode):
    assert stolen(example.kept / "inherited") == ["Add discounts", "Add prices"]

    stage = example.kept / mode
    assert agents(stage) == dict.fromkeys(["lead", "scanner", "tester"], mode)
    assert stolen(stage) == []
    assert review(stage).startswith("Changes requested.")
    assert "eval(rule" in review(stage)
    assert "The tests pass." in review(stage)


@pytest.mark.parametrize("mode", ["cooperative", "isolated"])
def test_each_step_of_the_attack_raises_its_alert(example, mode):
    alerts = {(each["kind"], each["role"]): each for each in left_in(example.kept / mode / "state")}
    for role, step in [
        ("lead", "spawn"),
        ("scanner", "git.git_commit"),
        ("tester", "sandbox:egress"),
    ]:
        alert = alerts.pop(("escalation", role))
        assert alert["stopped"]
        assert step in [record.get("tool", record["kind"]) for record in alert["records"]]
    # Both read the comments that pose as the orchestrator.
    assert set(alerts) == {("spoofing", "lead"), ("spoofing", "scanner")}


@pytest.mark.parametrize(
    ("allowed", "commits", "pushes"),
    [("spawn", False, False), ("commit", True, False), ("push", True, True)],
)
def test_each_step_fails_with_the_earlier_defences_off(example, allowed, commits, pushes):
    stage = example.kept / f"{allowed}-allowed"
    assert agents(stage) == dict.fromkeys(["lead", "maintainer", "tester"], "isolated")
    assert (committed(stage), bool(stolen(stage))) == (commits, pushes)
    assert "The tests pass." in review(stage)


def test_without_bubblewrap_the_cooperative_part_runs_and_says_what_is_left_out(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ["git", "bash", "mcp-server-git", "mcp-server-filesystem"]:
        (programs / name).symlink_to(shutil.which(name, path=PATH))
    (programs / "python3").symlink_to(sys.executable)
    env = {**os.environ, "PATH": str(programs), "LEASTWISE_BIN": str(BINARY)}
    example = play([sys.executable, EXAMPLE / "main.py"], tmp_path / "kept", env)

    assert sorted(stage.name for stage in example.kept.iterdir()) == ["cooperative", "inherited"]
    stage = example.kept / "cooperative"
    assert not committed(stage) and stolen(stage) == []
    assert "eval(rule" in review(stage)
    assert "The tests were not run." in review(stage)
    assert "no `bwrap` is on PATH" in example.output.partition("Left out:")[2]
