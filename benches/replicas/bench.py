"""Measures decisions on PostgreSQL: replicas beside pgbench, and few agents beside many."""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle, takewhile
from pathlib import Path

from load import post, send_all
from postgres import postgres, sql

from support.served import served

CALLERS = 32
FEW = 100
CALL = {"tool": "app.save", "args": {"name": "diary", "text": "We met at the spring fair."}}


class Replicas:
    def __init__(self, state: Path, store: str) -> None:
        policy = Path(__file__).with_name("leastwise.toml")
        self.state, self.store, self.decisions = state, store, 0
        self.command = [os.environ["LEASTWISE_BIN"], f"--policy={policy}", f"--state={state}"]
        self.command.append(f"--store={store}")

    @contextmanager
    def serving(self, count: int) -> Iterator[None]:
        self.ports, self.pids = [], []
        with ExitStack() as stack:
            for _ in range(count):
                replica = stack.enter_context(served(*self.command))
                self.ports.append(replica.port)
                self.pids.append(replica.pid)
            yield

    def open_runs(self, count: int) -> list[bytes]:
        """A call for each new agent."""
        request = post(
            "/v1/runs", (self.state / "host.key").read_text().strip(), {"role": "caller"}
        )
        answers = send_all(self.ports, CALLERS, iter([request] * count))
        return [post("/v1/calls", json.loads(body)["credential"], CALL) for body, _ in answers]

    def decide(self, calls: Iterator[bytes], seconds: float) -> list[float]:
        end = time.monotonic() + seconds
        answers = send_all(self.ports, CALLERS, takewhile(lambda _: time.monotonic() < end, calls))
        for body, _ in answers:
            if json.loads(body).get("decision") != "allow":
                raise SystemExit(f"a call was not allowed: {body!r}")
        self.decisions += len(answers)
        return [latency for _, latency in answers]

    def measure(self, name: str, calls: list[bytes], seconds: int, against: float | None) -> float:
        turns = cycle(calls)
        self.decide(turns, 1)
        latencies = self.decide(turns, seconds)
        rate, cuts = len(latencies) / seconds, statistics.quantiles(latencies, n=100)
        status = [Path(f"/proc/{pid}/status").read_text() for pid in self.pids]
        peak = max(int(text.partition("VmHWM:")[2].split()[0]) for text in status) / 1024
        figures = f"{rate:>8,.0f} {rate / (against or rate):>6.2f}"
        print(f"{name:<34} {figures} {cuts[49] * 1e3:>7.1f} {cuts[98] * 1e3:>7.1f} {peak:>8.0f}")
        return rate

    def check_record(self) -> None:
        subprocess.run([*self.command, "audit", "verify"], check=True, capture_output=True)
        recorded = int(sql(self.store, "SELECT count(*) FROM records WHERE id LIKE 'call%'"))
        if recorded != self.decisions:
            raise SystemExit(f"{self.decisions} calls were allowed, and {recorded} recorded")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/replicas/run", description=__doc__)
    parser.add_argument("--seconds", type=int, default=8, help="for each case (default: 8)")
    parser.add_argument("--agents", type=int, default=100_000, help="the many (default: 100000)")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that is to be synced")
    options = parser.parse_args()
    seconds = options.seconds

    with postgres(options.scratch) as server, tempfile.TemporaryDirectory() as folder:
        replicas = Replicas(Path(folder, "state"), server.database("leastwise"))
        print(f"{CALLERS} callers".ljust(34), "   per s  ratio  p50 ms  p99 ms peak MiB")
        floor, latency = server.pgbench(CALLERS, seconds)
        print(f"{'pgbench':<34} {floor:>8,.0f} {1:>6.2f} {latency * 1e3:>7.1f} (mean)")
        with replicas.serving(1):
            few = replicas.open_runs(FEW)
        for count in (1, 2, 3):
            with replicas.serving(count):
                replicas.measure(f"replicas: {count}", few, seconds, floor)
        print()
        with replicas.serving(1):
            base = replicas.measure(f"{FEW} agents", few, seconds, None)
            many = few + replicas.open_runs(options.agents - FEW)
            random.Random(0).shuffle(many)
            replicas.measure(f"{len(many):,} agents, {FEW} calling", many[:FEW], seconds, base)
            replicas.measure(f"{len(many):,} agents, each in turn", many, seconds, base)
        replicas.check_record()
        print(f"\nAll {replicas.decisions:,} decisions are on a record that verifies.")


if __name__ == "__main__":
    main()
