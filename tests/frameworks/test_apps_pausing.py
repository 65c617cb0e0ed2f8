"""Apps in CrewAI, AutoGen and AG2, each in its framework's own environment. See pausing.py."""

import functools
import json
import os
import re
import subprocess

import pytest
from scenarios import HERE
from test_frameworks import NO_TELEMETRY

from support.harness import BINARY, PEERS, ROOT

CASES = [
    (framework, case)
    for framework in ("ag2", "autogen", "crewai")
    for case in re.findall(r"^def case_(\w+)", (HERE / f"apps_{framework}.py").read_text(), re.M)
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    @functools.cache
    def drive(framework):
        folder = tmp_path_factory.mktemp(framework)
        own = {"LEASTWISE_BIN": BINARY, "PYTHONPATH": ROOT / "python", "XDG_STATE_HOME": folder}
        own |= {"XDG_CONFIG_HOME": folder, "XDG_DATA_HOME": folder}
        command = [PEERS / framework / "bin/python", HERE / f"apps_{framework}.py", folder]
        options = {"cwd": folder, "env": os.environ | NO_TELEMETRY | own, "text": True}
        return folder, subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, **options
        )

    def report(framework):
        folder, process = drive(framework)
        assert process.returncode == 0, process.stderr
        return json.loads((folder / "report.json").read_text())

    return report


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("framework", "case"), CASES)
def test_an_app(report, framework, case):
    if failure := report(framework)[f"case_{case}"]:
        pytest.fail(failure, pytrace=False)
