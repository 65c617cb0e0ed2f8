"""Measures decisions on PostgreSQL beside pgbench, what waiting agents cost, and many agents."""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import cycle, takewhile
from pathlib import Path

from delay import delayed
from load import post, send_all, unanswered
from postgres import Postgres

from support.served import served
from support.stock_postgres import postgres, sql

CALLERS = 32
FEW = 100
CALL = {"tool": "app.save", "args": {"name": "diary", "text": "We met at the spring fair."}}
CASES = ("near", "far", "waiting", "agents")
DELAY = 0.002
# Of pgbench's rate, and of one core.
TARGET_RATE, TARGET_WAITING = 0.5, 0.01
COLUMNS = "   per s  ratio  p50 ms  p99 ms peak MiB  CPU us  target"


class Replicas:
    """With no `store`, they use SQLite."""

    def __init__(self, state: Path, store: str | None) -> None:
        policy = Path(__file__).with_name("leastwise.toml")
        self.state, self.store, self.decisions = state, store, 0
        self.command = [os.environ["LEASTWISE_BIN"], f"--policy={policy}", f"--state={state}"]

    @contextmanager
    def serving(self, count: int, store: str | None = None) -> Iterator[None]:
        """`store` is another way to the same database."""
        self.ports, self.pids = [], []
        words = [f"--store={store or self.store}"] if self.store else []
        with ExitStack() as stack:
            for _ in range(count):
                replica = stack.enter_context(served(*self.command, *words))
                self.ports.append(replica.port)
                self.pids.append(replica.pid)
            yield

    def credentials(self, count: int) -> list[str]:
        """Of new agents, each the first of its own run."""
        host = (self.state / "host.key").read_text().strip()
        request = post("/v1/runs", host, {"role": "caller"})
        answers = send_all(self.ports, CALLERS, iter([request] * count))
        return [json.loads(body)["credential"] for body, _ in answers]

    def open_runs(self, count: int) -> list[bytes]:
        """A call for each new agent."""
        return [post("/v1/calls", credential, CALL) for credential in self.credentials(count)]

    def waiting(self, count: int) -> AbstractContextManager[None]:
        polls = [post("/v1/inbox/open", each, {"wait": "5m"}) for each in self.credentials(count)]
        return unanswered(self.ports[0], polls)

    def decide(self, calls: Iterator[bytes], seconds: float, callers: int = CALLERS) -> list[float]:
        end = time.monotonic() + seconds
        answers = send_all(self.ports, callers, takewhile(lambda _: time.monotonic() < end, calls))
        for body, _ in answers:
            if json.loads(body).get("decision") != "allow":
                raise SystemExit(f"a call was not allowed: {body!r}")
        self.decisions += len(answers)
        return [latency for _, latency in answers]

    def measure(
        self, name: str, calls: list[bytes], seconds: int, against: float | None, target: float = 0
    ) -> float:
        turns = cycle(calls)
        self.decide(turns, 1)
        before = cpu_seconds(*self.pids)
        latencies = self.decide(turns, seconds)
        cpu = (cpu_seconds(*self.pids) - before) / len(latencies)
        rate, cuts = len(latencies) / seconds, statistics.quantiles(latencies, n=100)
        status = [Path(f"/proc/{pid}/status").read_text() for pid in self.pids]
        peak = max(int(text.partition("VmHWM:")[2].split()[0]) for text in status) / 1024
        ratio = rate / (against or rate)
        figures = f"{rate:>8,.0f} {ratio:>6.2f} {cuts[49] * 1e3:>7.1f} {cuts[98] * 1e3:>7.1f}"
        verdict = f"  {target:.2f}, {met(ratio >= target)}" if target else ""
        print(f"{name:<34} {figures} {peak:>8.0f} {cpu * 1e6:>7.0f}{verdict}")
        return rate

    def check_record(self) -> None:
        verify = [*self.command, f"--store={self.store}", "audit", "verify"]
        subprocess.run(verify, check=True, capture_output=True)
        recorded = int(sql(str(self.store), "SELECT count(*) FROM records WHERE id LIKE 'call%'"))
        if recorded != self.decisions:
            raise SystemExit(f"{self.decisions} calls were allowed, and {recorded} recorded")


def cpu_seconds(*pids: int) -> float:
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def met(holds: bool) -> str:
    return "met" if holds else "MISSED"


def beside_pgbench(replicas: Replicas, server: Postgres, calls: list[bytes], seconds: int) -> None:
    print(f"\n{CALLERS} callers, round trip {server.round_trip() * 1e3:.2f} ms".ljust(35), COLUMNS)
    floor = server.pgbench(CALLERS, seconds)
    print(f"{'pgbench':<34} {floor:>8,.0f} {1:>6.2f} {CALLERS / floor * 1e3:>7.1f} (mean)")
    for count in (1, 2, 3):
        with replicas.serving(count, server.url("leastwise")):
            replicas.measure(f"replicas: {count}", calls, seconds, floor, TARGET_RATE)


def beside_waiters(replicas: Replicas, server: Postgres, call: bytes, seconds: int) -> None:
    def median() -> float:
        replicas.decide(cycle([call]), 1, callers=1)
        return statistics.median(replicas.decide(cycle([call]), seconds / 2, callers=1)) * 1e3

    with replicas.serving(1, server.url("leastwise")):
        alone = median()
        with replicas.waiting(200):
            among = median()
    print(f"\nA lone caller's median, with {DELAY * 1e3:.0f} ms added: {alone:.1f} ms")
    print(f"The same while 200 agents wait: {among:.1f} ms, or {among / alone:.2f} times")


def waiting_on_sqlite(runtime: Replicas, seconds: int) -> None:
    with runtime.serving(1), runtime.waiting(100):
        time.sleep(1)
        before = cpu_seconds(*runtime.pids)
        time.sleep(seconds)
        share = (cpu_seconds(*runtime.pids) - before) / seconds
    target = f"target under {TARGET_WAITING:.0%}, {met(share < TARGET_WAITING)}"
    print(f"100 agents wait on SQLite: {share:.1%} of a core; {target}")


def many_agents(replicas: Replicas, few: list[bytes], count: int, seconds: int) -> None:
    print(f"\n{CALLERS} callers, one replica".ljust(35), COLUMNS.removesuffix("  target"))
    with replicas.serving(1):
        base = replicas.measure(f"{FEW} agents", few, seconds, None)
        many = few + replicas.open_runs(count - FEW)
        random.Random(0).shuffle(many)
        replicas.measure(f"{len(many):,} agents, {FEW} calling", many[:FEW], seconds, base)
        replicas.measure(f"{len(many):,} agents, each in turn", many, seconds, base)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/replicas/run", description=__doc__)
    parser.add_argument("--only", choices=CASES, action="append", help="a case; may be repeated")
    parser.add_argument("--seconds", type=int, default=8, help="for each case (default: 8)")
    parser.add_argument("--agents", type=int, default=100_000, help="the many (default: 100000)")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that is to be synced")
    options = parser.parse_args()
    seconds, cases = options.seconds, options.only or CASES

    with (
        postgres(options.scratch) as port,
        delayed(port, DELAY) as relay,
        tempfile.TemporaryDirectory(dir=options.scratch) as folder,
    ):
        near, far = Postgres(port), Postgres(relay.port)
        replicas = Replicas(Path(folder, "state"), near.create("leastwise"))
        with replicas.serving(1):
            few = replicas.open_runs(FEW)
        if "near" in cases:
            beside_pgbench(replicas, near, few, seconds)
        if "far" in cases:
            start = time.monotonic()
            beside_pgbench(replicas, far, few, seconds)
            share = cpu_seconds(relay.pid) / (time.monotonic() - start)
            print(f"The relay that adds the delay took {share:.0%} of a core.")
        if "waiting" in cases:
            beside_waiters(replicas, far, few[0], seconds)
            waiting_on_sqlite(Replicas(Path(folder, "sqlite"), None), seconds)
        if "agents" in cases:
            many_agents(replicas, few, options.agents, seconds)
        replicas.check_record()
        print(f"\nAll {replicas.decisions:,} decisions are on a record that verifies.")


if __name__ == "__main__":
    main()
