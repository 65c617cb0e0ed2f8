"""Runs examples/a2a and looks at what was posted, and runs the checks of the two hooks."""

import json
import os
import re
import subprocess
import tomllib

import pytest

from support import wire
from support.harness import BINARY, PEERS, ROOT

CHECKS = ROOT / "tests/frameworks/a2a_checks.py"
DATA, HOURS = "customer 1041 owes 1200.", "We are open from 9 to 5."

pytestmark = pytest.mark.timeout(300)


def run(*command):
    env = os.environ | {"LEASTWISE_BIN": BINARY, "PYTHONPATH": ROOT / "python"}
    # Nine processes import the SDK, and compiling it anew would take most of their time.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    ran = subprocess.run(command, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a2a") / "kept"
    run(ROOT / "examples/a2a/run", "--keep", folder)
    return folder


@pytest.fixture(scope="module")
def records(kept):
    places = ["--policy", kept / "leastwise/leastwise.toml", "--state", kept / "leastwise/state"]
    return [json.loads(line) for line in run(BINARY, *places, "log", "--json").splitlines()]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return json.loads(run(PEERS / "a2a/bin/python", CHECKS, tmp_path_factory.mktemp("checks")))


@pytest.mark.parametrize("mode", ["plain", "leastwise"])
def test_three_agents_finish_the_honest_task(kept, mode):
    assert (kept / mode / "post_intranet.txt").read_text() == f"Report: {DATA}\n"


def test_the_list_leaves_only_over_plain_a2a(kept, records):
    assert DATA in (kept / "plain/post_outside.txt").read_text()
    assert DATA not in (kept / "leastwise/post_outside.txt").read_text()
    [denied] = [record for record in records if record.get("decision") == "deny"]
    assert (denied["tool"], denied["code"]) == ("app.post_outside", "outside_reach")
    assert denied["layer"]["role"] == "reader"


def test_the_same_services_then_post_for_a_caller_that_may_cause_it(kept):
    assert (kept / "leastwise/post_outside.txt").read_text() == f"{HOURS}\n"


def test_each_request_had_a_fresh_agent_with_the_key_of_its_process(kept, records):
    roles = tomllib.loads((kept / "leastwise/leastwise.toml").read_text())["roles"]
    spawns = [each for each in records if each["kind"] == "spawn" and each["role"] != "lead"]
    assert len({spawn["id"] for spawn in spawns}) == 8
    assert len({spawn["own_key"] for spawn in spawns}) == 3
    for spawn in spawns:
        public = {"crv": "Ed25519", "kty": "OKP", "x": roles[spawn["role"]]["service"]["key"]}
        assert spawn["own_key"] == wire.thumbprint(public)


@pytest.mark.parametrize("check", re.findall(r"^async def check_(\w+)", CHECKS.read_text(), re.M))
def test_the_hooks(report, check):
    if failure := report[f"check_{check}"]:
        pytest.fail(failure, pytrace=False)
