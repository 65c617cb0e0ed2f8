"""Runs the `check_*(folder)` functions of an apps file, in one process of its framework's."""

import json
import re
import subprocess
import sys
import traceback
from pathlib import Path


def names_in(file):
    return re.findall(r"^def (check_\w+)", file.read_text(), re.M)


def main(scope):
    """With a folder, runs every check. With none, serves one call of `elsewhere`."""
    if len(sys.argv) == 1:
        name, args = json.load(sys.stdin)
        print(json.dumps(scope[name](*args)))
        return
    folder, report = Path(sys.argv[1]), {}
    for name in names_in(Path(scope["__file__"])):
        (folder / name).mkdir()
        try:
            report[name] = scope[name](folder / name)
        except Exception:
            report[name] = traceback.format_exc()
    (folder / "report.json").write_text(json.dumps(report))


def elsewhere(function, *args):
    """Calls a function of an apps file in a new process. What goes in and comes out is JSON."""
    command = [sys.executable, function.__code__.co_filename]
    given = json.dumps([function.__name__, args], default=str)
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
