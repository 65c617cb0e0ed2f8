"""Measures a vouched call after many results beside one after few, and the runtime's memory."""

import argparse
import http.client
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from support.served import served

POLICY = Path(__file__).with_name("leastwise.toml")
FEW = 10
CONTACTS_PER_RESULT = 10
# The runtime's cap on one agent's vouched values. Targets are drawn from all that it still holds.
REMEMBERED = 50_000
NOTE = "We met at the spring fair, and talked about the garden and the new roof. "
WARM_UP_CALLS = 200
MEMORY_SAMPLES = 5


@dataclass
class Figures:
    results: int
    p50_us: float
    p99_us: float
    cpu_us: float
    rss_mib: float


class Assistant:
    """One agent, with a runtime and a store to itself."""

    def __init__(self, pid: int, connection: http.client.HTTPConnection, host_key: str) -> None:
        self.pid, self.connection, self.credential = pid, connection, host_key
        self.contacts = 0
        run = self.post("/v1/runs", {"role": "assistant", "request": "Invite my contacts."})
        self.credential = run["credential"]

    def post(self, route: str, body: object) -> Any:
        headers = {"Authorization": f"Bearer {self.credential}", "Content-Type": "application/json"}
        self.connection.request("POST", route, json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        answer = json.load(response)
        if response.status >= 300:
            raise SystemExit(f"{route} was refused: {answer}")
        return answer

    def call(self, tool: str, args: object, expected: str = "allow") -> str:
        answer = self.post("/v1/calls", {"tool": tool, "args": args})
        if answer["decision"] != expected:
            raise SystemExit(f"{tool} {args} should get `{expected}`, but got {answer}")
        return str(answer["id"])

    def read_until(self, results: int) -> None:
        while self.contacts < results * CONTACTS_PER_RESULT:
            numbers = range(self.contacts, self.contacts + CONTACTS_PER_RESULT)
            result = [{"email": address(number), "note": NOTE} for number in numbers]
            self.post(f"/v1/calls/{self.call('app.contacts', {})}/result", {"result": result})
            self.contacts = numbers.stop

    def mail(self, contact: int, expected: str = "allow") -> None:
        self.call("app.send_email", {"to": address(contact), "body": NOTE}, expected)

    def timed_mail(self) -> float:
        contact = random.randrange(max(0, self.contacts - REMEMBERED), self.contacts)
        start = time.perf_counter()
        self.mail(contact)
        return time.perf_counter() - start

    def check_that_vouching_decides(self) -> None:
        self.mail(self.contacts, "ask")
        if self.contacts > REMEMBERED:
            self.mail(0, "ask")

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def rss_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/vouching/run", description=__doc__)
    parser.add_argument("--results", type=int, default=10_000, help="the many (default: 10000)")
    parser.add_argument("--calls", type=int, default=4000, help="timed, each (default: 4000)")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that is to be synced")
    parser.add_argument("--json", action="store_true", help="print the raw figures")
    options = parser.parse_args()
    if options.results < FEW or options.calls < 1000:
        parser.error(f"--results must be at least {FEW}, and --calls at least 1000")
    random.seed(0)

    with serving(options.scratch) as few, serving(options.scratch) as many:
        few.read_until(FEW)
        memory = {}
        for step in range(MEMORY_SAMPLES + 1):
            results = max(FEW, options.results * step // MEMORY_SAMPLES)
            many.read_until(results)
            memory[results] = many.rss_mib()
            print(f"[{results}/{options.results}] results read", file=sys.stderr)
        before, after = measure([few, many], options.calls)

    ratios = {"p50": after.p50_us / before.p50_us, "cpu": after.cpu_us / before.cpu_us}
    if options.json:
        cases = [asdict(before), asdict(after)]
        print(json.dumps({"cases": cases, "ratios": ratios, "rss_mib": memory}, indent=2))
        return
    print_row("\nresults", ["p50 µs", "p99 µs", "CPU µs", "RSS MiB"])
    for case in (before, after):
        amounts = [f"{amount:,.0f}" for amount in (case.p50_us, case.p99_us, case.cpu_us)]
        print_row(f"{case.results:,}", [*amounts, f"{case.rss_mib:.1f}"])
    print_row("ratio", [f"{ratios['p50']:.2f}", "", f"{ratios['cpu']:.2f}"])
    print_row("\nresults", [f"{results:,}" for results in memory])
    print_row("RSS MiB", [f"{mib:.1f}" for mib in memory.values()])


@contextmanager
def serving(scratch: Path | None) -> Iterator[Assistant]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        state = Path(folder) / "state"
        command = [os.environ["LEASTWISE_BIN"], "--policy", str(POLICY), "--state", str(state)]
        with (
            served(*command) as runtime,
            closing(http.client.HTTPConnection(runtime.address, timeout=30)) as connection,
        ):
            yield Assistant(runtime.pid, connection, (state / "host.key").read_text().strip())


def measure(assistants: list[Assistant], calls: int) -> list[Figures]:
    take_turns(assistants, WARM_UP_CALLS)
    start = {assistant: assistant.cpu_seconds() for assistant in assistants}
    figures = []
    for assistant, seconds in take_turns(assistants, calls).items():
        percentiles = statistics.quantiles(seconds, n=100)
        figures.append(
            Figures(
                results=assistant.contacts // CONTACTS_PER_RESULT,
                p50_us=percentiles[49] * 1e6,
                p99_us=percentiles[98] * 1e6,
                cpu_us=(assistant.cpu_seconds() - start[assistant]) / calls * 1e6,
                rss_mib=assistant.rss_mib(),
            )
        )
        assistant.check_that_vouching_decides()
    return figures


def take_turns(assistants: list[Assistant], calls: int) -> dict[Assistant, list[float]]:
    """Call by call and in random order, so that other load on the machine falls on all alike."""
    seconds: dict[Assistant, list[float]] = {assistant: [] for assistant in assistants}
    for _ in range(calls):
        for assistant in random.sample(assistants, len(assistants)):
            seconds[assistant].append(assistant.timed_mail())
    return seconds


def address(contact: int) -> str:
    return f"person{contact:08}@contacts.example"


def print_row(name: str, cells: list[str]) -> None:
    print(f"{name}\t", *(cell.rjust(9) for cell in cells))


if __name__ == "__main__":
    main()
