"""Measures a hook beside an empty Node.js, and a guarded command beside a bare one."""

import argparse
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from support.tables import print_table

BINARY = os.environ["LEASTWISE_BIN"]
NODE, BARE, GUARDED = "an empty Node.js", "a bare command", "a guarded command"
BEFORE, AFTER = "the hook before it", "the hook after it"
READ_HOOK, EDIT_HOOK = "the hook before a read", "the hook before an edit"
WHOLE = "the command and both hooks"
HOOK_SHARE, ADDED_MS = 0.5, 30
FILES_IN_A_FOLDER = 20
NETWORK = Path("/proc/self/ns/net")


class Client:
    """Plays Codex in a project that `init` has guarded."""

    def __init__(self, folder: Path, files: int) -> None:
        self.project, home = folder / "project", folder / "home"
        self.env = {"HOME": str(home), "PATH": os.environ["PATH"]}
        self.times: dict[str, list[float]] = defaultdict(list)
        self.numbers = itertools.count()
        home.mkdir()
        for number in range(files):
            leaf = number // FILES_IN_A_FOLDER
            file = self.project / f"src/{leaf // FILES_IN_A_FOLDER}/{leaf}/{number}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        self.run("git", "init", "--quiet")
        self.run(BINARY, "init", "--wrap", "--client", "codex")

    def run(self, *words: str, input: str = "") -> str:
        done = subprocess.run(
            words, input=input, cwd=self.project, env=self.env, capture_output=True, text=True
        )
        if done.returncode != 0:
            raise SystemExit(f"{words} failed: {done.stdout}{done.stderr}")
        return done.stdout

    @contextmanager
    def timing(self, case: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.times[case].append((time.perf_counter() - start) * 1000)

    def hook(self, case: str, name: str, call: dict[str, Any]) -> Any:
        event = {"session_id": "s", "cwd": str(self.project), "hook_event_name": name, **call}
        with self.timing(case):
            said = self.run(BINARY, "hook", "codex", input=json.dumps(event))
        output = json.loads(said or "{}").get("hookSpecificOutput", {})
        if output.get("permissionDecision") == "deny":
            raise SystemExit(f"{case} was denied: {said}")
        return output

    def call(self, tool: str, **input: str) -> dict[str, Any]:
        return {"tool_use_id": f"t{next(self.numbers)}", "tool_name": tool, "tool_input": input}

    def node(self) -> None:
        with self.timing(NODE):
            self.run("node", "-e", "")

    def bare(self) -> None:
        with self.timing(BARE):
            self.run("bash", "-c", ":")

    def guarded(self, command: str = ":") -> str:
        call = self.call("Bash", command=command)
        with self.timing(WHOLE):
            rewritten = self.hook(BEFORE, "PreToolUse", call)["updatedInput"]["command"]
            with self.timing(GUARDED):
                output = self.run("bash", "-c", rewritten)
            self.hook(AFTER, "PostToolUse", {**call, "tool_response": output})
        return output

    def read(self) -> None:
        self.hook(READ_HOOK, "PreToolUse", self.call("view_image", path=f"{self.project}/a.png"))

    def edit(self) -> None:
        patch = "*** Begin Patch\n*** Add File: a.py\n+pass\n*** End Patch\n"
        self.hook(EDIT_HOOK, "PreToolUse", self.call("apply_patch", command=patch))


def measure(folder: Path, files: int, rounds: int) -> dict[str, float]:
    """Median milliseconds by case. The first command starts the keeper and the sandbox."""
    client = Client(folder, files)
    if client.guarded(f"readlink {NETWORK}").strip() == str(NETWORK.readlink()):
        raise SystemExit("the guarded command ran in no sandbox")
    first = client.times[WHOLE][0]
    client.times.clear()
    cases: list[Callable[[], object]]
    cases = [client.node, client.bare, client.guarded, client.read, client.edit]
    for _ in range(rounds):
        for case in random.sample(cases, len(cases)):
            case()
    # A keeper ends when its socket goes.
    shutil.rmtree(next(folder.glob("home/.local/state/leastwise/*/keepers")))
    medians = {case: statistics.median(times) for case, times in client.times.items()}
    return medians | {"the first command and both hooks": first}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/hooks/run", description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="timed (default: 100)")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that is to be synced")
    options = parser.parse_args()
    random.seed(0)

    missed = []
    for files in (100, 100_000):
        with tempfile.TemporaryDirectory(dir=options.scratch, ignore_cleanup_errors=True) as folder:
            times = measure(Path(folder), files, max(options.rounds, 1))
        rows = [[case, f"{ms:.1f}", f"{ms / times[NODE]:.2f}"] for case, ms in times.items()]
        print_table([[f"{files:,} files", "ms", "÷ Node.js"], *sorted(rows)])
        if (
            max(times[it] for it in (BEFORE, AFTER, READ_HOOK, EDIT_HOOK))
            > HOOK_SHARE * times[NODE]
        ):
            missed.append(f"{files:,} files: a hook takes over half of an empty Node.js")
        if times[WHOLE] - times[BARE] > ADDED_MS:
            missed.append(f"{files:,} files: a command and its hooks gain over {ADDED_MS} ms")
    if missed:
        raise SystemExit("\n".join(missed))


if __name__ == "__main__":
    main()
