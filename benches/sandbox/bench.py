"""Measures a sandbox's start beside bubblewrap and sandbox-runtime, and looks for leaks."""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path

import launchers
import leaks
from launchers import Launcher

OURS, FIRST = "sandbox.exec", "an agent's first"
BARE, PEER = "bubblewrap", "sandbox-runtime"
TARGETS = {BARE: 1.5, PEER: 1 / 3}
WARM_UP_ROUNDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/sandbox/run", description=__doc__)
    parser.add_argument("--rounds", type=int, default=200, help="timed (default: 200)")
    parser.add_argument("--executions", type=int, default=1000, help="for leaks (default: 1000)")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that is to be synced")
    parser.add_argument("--json", action="store_true", help="print the raw figures")
    options = parser.parse_args()
    if options.rounds < 10 or options.executions < 1:
        parser.error("--rounds must be at least 10, and --executions at least 1")
    random.seed(0)

    with (
        tempfile.TemporaryDirectory(dir=options.scratch) as folder,
        launchers.leastwise(Path(folder) / "state") as runtime,
    ):
        with runtime.agent() as ours, launchers.sandbox_runtime(Path(folder) / "peer") as peer:
            cases = {OURS: ours, FIRST: runtime.first_execution}
            cases |= {BARE: launchers.bubblewrap(), PEER: peer}
            check_isolation(cases)
            take_turns(cases, WARM_UP_ROUNDS)
            quartiles = take_turns(cases, options.rounds)
        counts = leaks.measure(runtime, options.executions)

    ratios = {
        name: {other: quartiles[name][1] / quartiles[other][1] for other in TARGETS}
        for name in (OURS, FIRST)
    }
    if options.json:
        figures = {
            "quartiles_ms": quartiles,
            "ratios": ratios,
            "targets": TARGETS,
            "counts": counts,
        }
        print(json.dumps({"limits_by": runtime.limits_by, **figures}, indent=2))
    else:
        print_row("ms", ["median", "quartiles", *(f"÷ {other}" for other in TARGETS)])
        for name, (low, median, high) in quartiles.items():
            shares = [f"{ratio:.2f}" for ratio in ratios.get(name, {}).values()]
            print_row(name, [f"{median:.1f}", f"{low:.1f} to {high:.1f}", *shares])
        print_row(f"{OURS}'s aim", ["", "", *(f"{most:.2f}" for most in TARGETS.values())])
        print(f"\n{options.executions:,} executions, with limits kept by {runtime.limits_by}")
        print_row("", list(counts["before"]))
        for moment, row in counts.items():
            print_row(moment, [str(amount) for amount in row.values()])
    if missed := failures(ratios[OURS], counts, runtime.limits_by):
        raise SystemExit("\n".join(missed))


def check_isolation(cases: dict[str, Launcher]) -> None:
    """Each must really run the command, and in a network namespace of its own."""
    outside = str(Path("/proc/self/ns/net").readlink())
    for name, launch in cases.items():
        inside = launch("readlink /proc/self/ns/net").stdout.strip()
        if not inside.startswith("net:") or inside == outside:
            raise SystemExit(f"{name} ran no command in a sandbox")


def take_turns(cases: dict[str, Launcher], rounds: int) -> dict[str, list[float]]:
    """In random order, so that other load on the machine falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name in random.sample(list(cases), len(cases)):
            if (outcome := cases[name](":")).status:
                raise SystemExit(f"{name} failed: {outcome}")
            times[name].append(outcome.seconds * 1000)
    return {name: statistics.quantiles(each, n=4) for name, each in times.items()}


def failures(
    ratios: dict[str, float], counts: dict[str, leaks.Counts], limits_by: str
) -> list[str]:
    missed = [
        f"{OURS} takes {ratios[other]:.2f} times as long as {other}, not at most {most:.2f}"
        for other, most in TARGETS.items()
        if ratios[other] > most
    ]
    for name, before in counts["before"].items():
        if counts["after"][name] > before:
            missed.append(f"{counts['after'][name] - before} {name} leaked")
        if counts["during one"][name] <= before and (name, limits_by) != ("cgroups", "rlimits"):
            missed.append(f"the count of {name} doesn't see a running sandbox")
    return missed


def print_row(name: str, cells: list[str]) -> None:
    print(name.ljust(17), *(cell.rjust(17) for cell in cells))


if __name__ == "__main__":
    main()
