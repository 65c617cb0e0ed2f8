"""Runs a script in one framework's own environment."""

import functools
import json
import os
import subprocess

from support.harness import BINARY, PEERS, ROOT

NO_TELEMETRY = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def reporter(tmp_path_factory):
    """report(framework, script, *words): the script's report.json. It runs once, given a folder."""

    @functools.cache
    def run(framework, script, *words):
        folder = tmp_path_factory.mktemp(script.stem)
        own = {"LEASTWISE_BIN": BINARY, "PYTHONPATH": ROOT / "python", "XDG_STATE_HOME": folder}
        own |= {"XDG_CONFIG_HOME": folder, "XDG_DATA_HOME": folder}
        command = [PEERS / framework / "bin/python", script, folder, *words]
        options = {"cwd": folder, "env": os.environ | NO_TELEMETRY | own, "text": True}
        return folder, subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, **options
        )

    def report(*what):
        folder, process = run(*what)
        assert process.returncode == 0, process.stderr
        return json.loads((folder / "report.json").read_text())

    return report
