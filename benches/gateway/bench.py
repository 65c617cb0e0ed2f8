"""Measures the gateway beside two proxies: HTTP in, stdio out, to the same echo server."""

import argparse
import json
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import large
import neighbour
from client import ERAS
from proxies import PEERS, Leastwise, Proxy, memory_mib, peer, read_line, running

TOOLS = ("read", "write")
CALLERS = (1, 32)
# What a case may take beyond its measurement, to start, warm up, stop and verify.
SLACK_SECONDS = 30
LARGE_MIB = 10


@dataclass(frozen=True)
class Case:
    proxy: str
    era: str
    tool: str
    callers: int


@dataclass
class Figures:
    total_calls: int
    """With the warm-up, which nothing else counts but `peak_mib`."""
    calls_per_second: float
    p50_us: float
    p99_us: float
    cpu_us: float
    load_cpu_us: float
    peak_mib: float


@dataclass
class Target:
    name: str
    ratio: float
    goal: float
    is_ceiling: bool = True

    def is_met(self) -> bool:
        return self.ratio <= self.goal if self.is_ceiling else self.ratio >= self.goal


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/gateway/run", description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each case (default: 4)")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that is to be synced")
    parser.add_argument("--json", action="store_true", help="print the raw figures")
    options = parser.parse_args()
    if options.seconds <= 0:
        parser.error("--seconds must be above 0")
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("the case hung"))

    cases = [Case("bare", ERAS[0], "read", 1)]
    for callers in CALLERS:
        # The peers speak only the older era, and treat all tools alike.
        cases += [Case(name, ERAS[0], "read", callers) for name in PEERS]
        cases += [Case("leastwise", era, tool, callers) for era in ERAS for tool in TOOLS]
    rows = []
    for number, case in enumerate(cases, 1):
        print(f"[{number}/{len(cases)}]", *asdict(case).values(), file=sys.stderr)
        with fresh_case(options.scratch, options.seconds) as scratch:
            rows.append((case, run_case(case, scratch, options.seconds)))
    print("large results, and neighbours", file=sys.stderr)
    targets = list(call_targets(dict(rows)))
    for era in ERAS:
        with fresh_case(options.scratch, options.seconds) as scratch:
            _, added = large.measure(scratch, era, LARGE_MIB)
        name = f"A {LARGE_MIB} MiB result, {era}: added peak memory / its size"
        targets.append(Target(name, added / LARGE_MIB, 3))
    with fresh_case(options.scratch, 3 * options.seconds) as scratch:
        polite = neighbour.measure(scratch, options.seconds)
    for load, name in neighbour.LOADS.items():
        beside, alone = polite[load], polite["alone"]
        targets.append(Target(f"Beside {name}: p50 / p50 alone", beside.p50_us / alone.p50_us, 3))
        targets.append(Target(f"Beside {name}: p99 / p99 alone", beside.p99_us / alone.p99_us, 3))

    if options.json:
        everything = {
            "cases": [asdict(case) | asdict(figures) for case, figures in rows],
            "polite": {load: asdict(latency) for load, latency in polite.items()},
            "targets": [asdict(target) | {"met": target.is_met()} for target in targets],
        }
        print(json.dumps(everything, indent=2))
    else:
        report(rows)
        report_targets(polite, targets)


@contextmanager
def fresh_case(parent: Path | None, seconds: float) -> Iterator[Path]:
    signal.alarm(int(2 * seconds) + SLACK_SECONDS)
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        yield Path(scratch).resolve()
    signal.alarm(0)


def call_targets(figures: dict[Case, Figures]) -> Iterator[Target]:
    few, many = CALLERS
    theirs = figures[Case("stdio2http", ERAS[0], "read", many)]
    for era in ERAS:
        read, write = (figures[Case("leastwise", era, tool, many)] for tool in TOOLS)
        lone, rate = figures[Case("leastwise", era, "read", few)], read.calls_per_second
        name = f"{many} callers, {era}"
        yield Target(f"{name}: a read's CPU / stdio2http's", read.cpu_us / theirs.cpu_us, 1)
        yield Target(
            f"{name}: a read's rate / stdio2http's", rate / theirs.calls_per_second, 1, False
        )
        yield Target(
            f"{name}: an effect's rate / a read's", write.calls_per_second / rate, 0.8, False
        )
        yield Target(f"A lone caller, {era}: a read's p99 / its p50", lone.p99_us / lone.p50_us, 3)


def run_case(case: Case, scratch: Path, seconds: float) -> Figures:
    """Each case gets a fresh process and store, so that its peak memory is its own."""
    file = scratch / "files" / "note.txt"
    file.parent.mkdir()
    file.touch()
    if case.proxy == "bare":
        return measure(case, None, file, seconds)
    if case.proxy in PEERS:
        with peer(case.proxy, case.callers) as proxy:
            return measure(case, proxy, file, seconds)
    leastwise = Leastwise(scratch / "state")
    with leastwise.serve(case.callers, file.parent) as proxy:
        figures = measure(case, proxy, file, seconds)
    leastwise.check_record(figures.total_calls, case.callers)
    return figures


def measure(case: Case, proxy: Proxy | None, file: Path, seconds: float) -> Figures:
    route = [case.era, str(proxy.port), *proxy.credentials] if proxy else ["bare"]
    path = json.dumps(str(file))[1:-1]
    with running("gateway-bench", "load", str(seconds), case.tool, path, *route) as load:
        pids = [load.pid, proxy.pid] if proxy else [load.pid]
        warm_up = json.loads(read_line(load))
        before = {pid: cpu_seconds(pid) for pid in pids}
        print(file=load.stdin, flush=True)
        timed = json.loads(read_line(load))
        cpu_us = {pid: (cpu_seconds(pid) - before[pid]) / timed["calls"] * 1e6 for pid in pids}
    return Figures(
        total_calls=warm_up["calls"] + timed["calls"],
        calls_per_second=timed["calls"] / timed["seconds"],
        p50_us=timed["p50"] * 1e6,
        p99_us=timed["p99"] * 1e6,
        cpu_us=cpu_us[proxy.pid] if proxy else 0,
        load_cpu_us=cpu_us[load.pid],
        peak_mib=memory_mib(proxy.pid, "VmHWM") if proxy else 0,
    )


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads, without its children."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def report(rows: list[tuple[Case, Figures]]) -> None:
    (_, bare), *proxied = rows
    peers = {case.callers: own for case, own in proxied if case.proxy == "stdio2http"}
    print(
        f"\nBare upstream, 1 caller: {bare.calls_per_second:,.0f} calls/s, "
        f"p50 {bare.p50_us:,.0f} µs, p99 {bare.p99_us:,.0f} µs"
    )
    for callers in CALLERS:
        # With many callers, latency is mostly the wait for the others.
        sign, floor_p50, floor_p99 = ("+", bare.p50_us, bare.p99_us) if callers == 1 else ("", 0, 0)
        headings = ["calls/s", f"{sign}p50 µs", f"{sign}p99 µs", "CPU µs", "RSS MiB", "load µs"]
        print()
        print_row(f"{callers} at a time", [*headings, "x calls/s", "x CPU", "x RSS"])
        for case, own in proxied:
            if case.callers != callers:
                continue
            amounts = [own.calls_per_second, own.p50_us - floor_p50, own.p99_us - floor_p99]
            amounts += [own.cpu_us, own.peak_mib, own.load_cpu_us]
            theirs = peers[callers]
            ratios = [
                own.calls_per_second / theirs.calls_per_second,
                own.cpu_us / theirs.cpu_us,
                own.peak_mib / theirs.peak_mib,
            ]
            cells = [f"{amount:,.0f}" for amount in amounts] + [f"{ratio:.2f}" for ratio in ratios]
            print_row(f"{case.proxy} {case.era} {case.tool}", cells)
    recorded = sum(figures.total_calls for case, figures in rows if case.proxy == "leastwise")
    print(
        "\n+: over the bare upstream. x: as a multiple of stdio2http's. RSS: the proxy's peak."
        "\nCPU, load: the CPU time of the proxy and of the load generator, for each call."
        f"\nEvery answer was checked, and all {recorded:,} calls through Leastwise are on record."
    )


def report_targets(polite: dict[str, neighbour.Latency], targets: list[Target]) -> None:
    print()
    print_row("A polite agent", ["p50 µs", "p99 µs", "neighbour's calls"])
    for load, own in polite.items():
        name = f"beside {neighbour.LOADS[load]}" if load in neighbour.LOADS else load
        print_row(name, [f"{amount:,.0f}" for amount in asdict(own).values()])
    print(f"\n{'':58} {'got':>6}  target")
    for target in targets:
        goal = f"{'at most' if target.is_ceiling else 'at least'} {target.goal}"
        verdict = "met" if target.is_met() else "MISSED"
        print(f"{target.name:58} {target.ratio:6.2f}  {goal:13} {verdict}")


def print_row(name: str, cells: list[str]) -> None:
    print(name.ljust(26), *(cell.rjust(9) for cell in cells))


if __name__ == "__main__":
    main()
