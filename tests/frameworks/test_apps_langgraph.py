"""Runs apps_langgraph.py in LangGraph's environment."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.harness import BINARY, PEERS, ROOT

APPS = Path(__file__).with_name("apps_langgraph.py")
CHECKS = re.findall(r"^def (check_\w+)", APPS.read_text(), re.M)

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("langgraph_apps")
    own = {"LEASTWISE_BIN": BINARY, "PYTHONPATH": ROOT / "python", "LANGSMITH_TRACING": "false"}
    command = [PEERS / "langgraph/bin/python", APPS, folder]
    process = subprocess.run(command, env=os.environ | own, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("check", CHECKS)
def test_an_app(failures, check):
    assert failures[check] is None, failures[check]
