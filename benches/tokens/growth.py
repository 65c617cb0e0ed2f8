"""What a spawn costs under a large policy, and a listing once a run's workers have ended.

It also runs alone, with no valgrind: PYTHONPATH=tests LEASTWISE_BIN=... python3 growth.py
"""

import http.client
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from support.served import served

ROUNDS = 100
WORKERS = 500
TARGET = 1.5

Row = dict[str, Any]


def policy(tools: int) -> str:
    """Each tool has a rule with a pattern, and one rule holds the run's parameter."""
    described = [f'tool{n} = {{ effect = "read", other = ["name"] }}' for n in range(tools)]
    rules = [f'{{ tool = "app.tool{n}", args.name.pattern = "n{n}-[a-z]+" }}' for n in range(tools)]
    rules[0] = '{ tool = "app.tool0", args.name = "${name}" }'
    lead = ['entry = "trusted"', 'params.name = "string"', 'spawns = ["worker"]']
    lines = ["version = 1", "[servers.app.tools]", *described, "[roles.lead]", *lead]
    lines += [f"max_children = {WORKERS}", "[roles.worker]", f"allow = [{', '.join(rules)}]"]
    return "\n".join(lines)


class Team:
    def __init__(self, connection: http.client.HTTPConnection, host_key: str) -> None:
        self.connection, self.host = connection, {"credential": host_key}
        self.lead = self.open_run()

    def request(self, caller: Row, method: str, route: str, body: object = None) -> bytes:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {caller['credential']}"}
        self.connection.request(method, route, data, headers)
        response = self.connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise SystemExit(f"{route} was refused: {answer!r}")
        return answer

    def open_run(self) -> Any:
        body = {"role": "lead", "params": {"name": "Ada"}}
        return json.loads(self.request(self.host, "POST", "/v1/runs", body))

    def spawn(self, lead: Row) -> Any:
        return json.loads(self.request(lead, "POST", "/v1/agents", {"role": "worker"}))

    def end(self, agent: Row) -> None:
        self.request(agent, "DELETE", f"/v1/agents/{agent['id']}")

    def time_spawn(self) -> float:
        """The worker ends, so that the next finds no layer in use."""
        start = time.perf_counter()
        worker = self.spawn(self.lead)
        seconds = time.perf_counter() - start
        self.token_bytes = sum(map(len, worker["token"]))
        self.end(worker)
        return seconds

    def time_listing(self, lead: Row) -> float:
        start = time.perf_counter()
        self.request(self.host, "GET", f"/v1/runs/{lead['run']}")
        return time.perf_counter() - start


@contextmanager
def team(folder: Path, tools: int) -> Iterator[Team]:
    file, state = folder / f"{tools}.toml", folder / f"state{tools}"
    file.write_text(policy(tools))
    command = os.environ["LEASTWISE_BIN"], "--policy", str(file), "--state", str(state)
    with (
        served(*command) as runtime,
        closing(http.client.HTTPConnection(runtime.address, timeout=120)) as connection,
    ):
        yield Team(connection, (state / "host.key").read_text().strip())


def compare(case: str, rounds: int, *both: Callable[[], float]) -> Row:
    """The two take turns, so that other load on the machine falls on both alike."""
    times = [[timed() * 1000 for timed in both] for _ in range(rounds)]
    ours, baseline = map(statistics.median, zip(*times, strict=True))
    return {"case": case, "ms": ours, "baseline_ms": baseline, "ratio": ours / baseline}


def measure(folder: Path) -> list[Row]:
    with team(folder, 300) as large, team(folder, 3) as small:
        spawns = compare("a spawn, 300 tools to 3", ROUNDS, large.time_spawn, small.time_spawn)
        spawns["token_bytes"] = [large.token_bytes, small.token_bytes]
    with team(folder, 30) as one:
        ended, alive = one.open_run(), one.open_run()
        for _ in range(WORKERS):
            one.spawn(alive)
            one.end(one.spawn(ended))
        case = f"listing {WORKERS} workers, ended to alive"
        listings = lambda: one.time_listing(ended), lambda: one.time_listing(alive)
        return [spawns, compare(case, ROUNDS // 5, *listings)]


def show(rows: list[Row]) -> None:
    print(f"\n{'':38}{'ms':>8}{'against':>9}{'ratio':>7}{'target':>8}")
    for row in rows:
        times = f"{row['ms']:8.2f}{row['baseline_ms']:9.2f}"
        print(f"{row['case']:38}{times}{row['ratio']:7.2f}{TARGET:8.2f}")
    print("The token has {:,} bytes, against {:,}.".format(*rows[0]["token_bytes"]))


def judge(rows: list[Row]) -> None:
    if missed := [row["case"] for row in rows if row["ratio"] > TARGET]:
        raise SystemExit(f"over {TARGET} times: {'; '.join(missed)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(Path(scratch))
    show(figures)
    judge(figures)
