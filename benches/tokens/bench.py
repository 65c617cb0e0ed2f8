"""Measures cold token verification, signature checks, nonces, and what a policy's size costs."""

import argparse
import http.client
import json
import os
import re
import sqlite3
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import growth

from support.served import served

TARGET = 1.4
CALLS = 100
WINDOW_SECONDS = 2
WINDOWS = 6
POLICY = """version = 1
[servers.app.tools.look]
effect = "read"
[roles.worker]
entry = "trusted"
spawns = ["worker"]
notes = ["worker"]
allow = ["app.look"]
[messages]
"""
POLICY += f'ttl = "{WINDOW_SECONDS}s"\n'
# The curve operation at the heart of every Ed25519 verification. Signing never uses it.
VERIFICATION = re.compile(r"curve25519_dalek::.*vartime_double_(base::.*mul|scalar_mul_basepoint)")


class Runtime:
    def __init__(self, address: str, state: Path) -> None:
        self.connection = http.client.HTTPConnection(address, timeout=120)
        self.host = {"credential": (state / "host.key").read_text().strip()}

    def post(self, caller: Any, route: str, body: object, refusal: str | None = None) -> Any:
        bearer = f"Bearer {caller['credential']}"
        headers = {"Authorization": bearer, "Content-Type": "application/json"}
        self.connection.request("POST", route, json.dumps(body).encode(), headers)
        answer = json.load(self.connection.getresponse())
        if answer.get("code") != refusal:
            raise SystemExit(f"{route} should give {refusal or 'no refusal'}, but gave {answer}")
        return answer

    def lineage(self, links: int) -> list[Any]:
        agents = [self.post(self.host, "/v1/runs", {"role": "worker"})]
        while len(agents) < links:
            agents.append(self.post(agents[-1], "/v1/agents", {"role": "worker"}))
        return agents


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/tokens/run", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the raw figures")
    options = parser.parse_args()
    cold = json.loads(subprocess.check_output([os.environ["TOKENS_BENCH"]]))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "leastwise.toml").write_text(POLICY)
        known = [known_agent(folder, links) for links in (1, 8)]
        windows = nonces(folder)
        sizes = growth.measure(folder)

    if options.json:
        print(
            json.dumps({"cold": cold, "known": known, "nonces": windows, "growth": sizes}, indent=2)
        )
    else:
        print(f"{'cold, three links':34}{'bytes':>7}{'CPU µs':>8}  ratio (quartiles)")
        for case in cold:
            low, middle, high = case["ratio_quartiles"]
            amounts = f"{case['case']:34}{case['bytes']:7,}{case['cpu_us']:8.0f}"
            print(f"{amounts}  {middle:.2f} ({low:.2f} to {high:.2f})")
        print_table(known)
        print_table(windows)
        growth.show(sizes)
    [ours] = [case for case in cold if case["case"] == "leastwise"]
    if ours["ratio_quartiles"][1] > TARGET:
        raise SystemExit(f"a cold verification costs more than {TARGET} times its signature checks")
    if any(row["checks in further calls"] for row in known):
        raise SystemExit("a known agent's call checks a signature")
    growth.judge(sizes)


def known_agent(folder: Path, links: int) -> dict[str, int]:
    with serving(folder) as runtime:
        agent = runtime.lineage(links)[-1]
    first, all_calls = (count_checks(folder, agent, calls) for calls in (1, 1 + CALLS))
    if first < links:
        raise SystemExit(f"counted {first} checks of {links} links: does the binary have symbols?")
    return {
        "links": links,
        "checks in first call": first,
        "further calls": CALLS,
        "checks in further calls": all_calls - first,
    }


def count_checks(folder: Path, agent: Any, calls: int) -> int:
    """The signature checks in the whole life of a fresh process that serves these calls."""
    profile = folder / "callgrind.out"
    profile.unlink(missing_ok=True)
    valgrind = ["valgrind", "-q", "--tool=callgrind", "--compress-strings=no"]
    with serving(folder, *valgrind, f"--callgrind-out-file={profile}") as runtime:
        for _ in range(calls):
            runtime.post(agent, "/v1/calls", {"tool": "app.look", "args": {}})
    entered: Counter[str] = Counter()
    for function, count in re.findall(r"^cfn=(.*)\ncalls=(\d+)", profile.read_text(), re.M):
        if VERIFICATION.search(function) and "{closure" not in function:
            entered[function] += int(count)
    # Inlining decides how many of these nested functions remain. Each is entered once a check.
    return max(entered.values(), default=0)


def nonces(folder: Path) -> list[dict[str, int]]:
    """Opens notes without pause, and counts the store's nonces at the end of each window."""
    rows: list[dict[str, int]] = []
    sent: list[tuple[float, str]] = []
    with serving(folder) as runtime, closing(sqlite3.connect(folder / "state/leastwise.db")) as db:
        sender, receiver = runtime.lineage(2)
        note = {"to": receiver["id"], "kind": "note", "body": "hello"}

        def open_note(envelope: str, refusal: str | None = None) -> None:
            runtime.post(receiver, "/v1/messages/open", {"envelope": envelope}, refusal)

        for window in range(1, WINDOWS + 1):
            end = time.time() + WINDOW_SECONDS
            while not sent or sent[-1][0] < end:
                envelope = runtime.post(sender, "/v1/messages", note)["envelope"]
                sent.append((time.time(), envelope))
                open_note(envelope)
            open_note(sent[-1][1], "replayed")
            [(kept,)] = db.execute("SELECT count(*) FROM nonces")
            # An expiry is rounded up to a whole second.
            bound = sum(when > sent[-1][0] - WINDOW_SECONDS - 1 for when, _ in sent)
            if not 0 < kept <= bound:
                raise SystemExit(f"{kept} nonces are kept, and {bound} notes can still be fresh")
            rows.append({"window": window, "opened": len(sent), "bound": bound, "nonces": kept})
        open_note(sent[0][1], "stale")
    return rows


@contextmanager
def serving(folder: Path, *wrapper: str) -> Iterator[Runtime]:
    command = [*wrapper, os.environ["LEASTWISE_BIN"], "--policy", str(folder / "leastwise.toml")]
    with served(*command, "--state", str(folder / "state")) as process:
        runtime = Runtime(process.address, folder / "state")
        with closing(runtime.connection):
            yield runtime


def print_table(rows: list[dict[str, int]]) -> None:
    print("\n" + "  ".join(rows[0]))
    for row in rows:
        print("  ".join(f"{amount:{len(name)},}" for name, amount in row.items()))


if __name__ == "__main__":
    main()
