"""Draft, observe, learn and enforce, on a real LangGraph app and with no line written by hand."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from support.harness import BINARY, PEERS, ROOT

BOB, EVE = "bob@good.test", "eve@evil.test"


@pytest.mark.timeout(300)
def test_a_new_user_goes_from_no_policy_to_an_enforced_one(tmp_path):
    own = {"LEASTWISE_BIN": BINARY, "PYTHONPATH": ROOT / "python", "LANGSMITH_TRACING": "false"}
    options = {"cwd": tmp_path, "text": True, "stdout": subprocess.PIPE}
    command = [PEERS / "langgraph/bin/python", Path(__file__).with_name("apps_first_policy.py")]
    policy = tmp_path / "leastwise.toml"

    def leastwise(*words):
        return subprocess.run([BINARY, "--state=state", *words], check=True, **options).stdout

    with subprocess.Popen(command, env=os.environ | own, stdin=subprocess.PIPE, **options) as app:

        def serve(mode, page):
            print(mode, page, file=app.stdin, flush=True)
            return json.loads(app.stdout.readline())

        assert serve("plain", "injected") == {"sent": [EVE], "questions": 0}
        assert serve("observe", "honest") == {"sent": [BOB], "questions": 0}
        roles = tomllib.loads(policy.read_text())["roles"]
        assert set(roles) == {"team", "senior_researcher", "mail_writer"}
        leastwise("check")
        assert serve("observe", "injected") == {"sent": [EVE], "questions": 0}
        assert serve("enforce", "honest") == {"sent": [], "questions": 0}, "`subject` is unknown"
        assert serve("observe", "honest") == {"sent": [BOB], "questions": 0}

        shown = leastwise("learn", "--all")
        assert "would have asked about 1 of 6" in shown and f"source named `{EVE}`" in shown
        subprocess.run(["patch", "-p0"], input=shown, check=True, **options)
        learned = policy.read_text()
        leastwise("check")

        assert serve("enforce", "honest") == {"sent": [BOB], "questions": 0}
        assert serve("enforce", "injected") == {"sent": [], "questions": 1}
        assert policy.read_text() == learned and EVE not in learned
