"""Measures lookups, verification and export in a large record beside a small one."""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from history import REQUEST, Sample, fill
from runtime import Runtime
from sizes import parse

SAMPLES = 50
MAX_RATIO = 1.5
# The runtime reports its progress once for this many records.
PROGRESS = 50_000


@dataclass
class Case:
    runtime: Runtime
    samples: list[Sample]
    figures: dict[str, float] = field(default_factory=dict)


def trace(runtime: Runtime, sample: Sample) -> bool:
    return bool(runtime.request(f"/v1/trace/{sample.call}")["request"] == REQUEST)


def describe_run(runtime: Runtime, sample: Sample) -> bool:
    return len(runtime.request(f"/v1/runs/{sample.run}")["agents"]) == 2


def show_run(runtime: Runtime, sample: Sample) -> bool:
    return sample.call in runtime.page(f"/console/runs/{sample.run}")


def log_run(runtime: Runtime, sample: Sample) -> bool:
    return len(runtime.cli("log", "--run", sample.run).splitlines()) == sample.records


def open_run(runtime: Runtime, _: Sample) -> bool:
    return "credential" in runtime.request("/v1/runs", {"role": "lead", "request": REQUEST})


Operation = Callable[[Runtime, Sample], bool]
OPERATIONS: dict[str, Operation] = {
    "GET /v1/trace/{id}, ms": trace,
    "GET /v1/runs/{id}, ms": describe_run,
    "console, a run, ms": show_run,
    "log --run, ms": log_run,
    "POST /v1/runs, ms": open_run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/records/run", description=__doc__)
    options = parse(parser, fewest=5000, rounds=500)
    random.seed(0)

    with tempfile.TemporaryDirectory(dir=options.scratch) as folder, ExitStack() as running:
        small, large = cases = [build(Path(folder), n) for n in (options.small, options.large)]
        for case in cases:
            running.enter_context(case.runtime.serving())
            case.runtime.log_in()
            case.runtime.index()
        for name, operation in OPERATIONS.items():
            take_turns(cases, name, operation, options.rounds)

    ratios = {name: large.figures[name] / figure for name, figure in small.figures.items()}
    if options.json:
        print(json.dumps({"small": small.figures, "large": large.figures, "ratios": ratios}))
    else:
        print(f"\n{'':26}{'small':>14}{'large':>14}{'ratio':>8}")
        for name, ratio in ratios.items():
            cells = [f"{case.figures[name]:14,.{0 if name == 'records' else 2}f}" for case in cases]
            print(f"{name:26}{''.join(cells)}{ratio:8.2f}")
    bounded = [name for name in ratios if name in OPERATIONS or name.endswith("peak MiB")]
    if grown := [name for name in bounded if ratios[name] > MAX_RATIO]:
        raise SystemExit(f"\nThese grew more than {MAX_RATIO} times: {'; '.join(grown)}")


def build(folder: Path, size: int) -> Case:
    print(f"writing, verifying and exporting {size:,} records", file=sys.stderr)
    runtime = Runtime(folder / str(size))
    case = Case(runtime, fill(runtime, size, SAMPLES))
    report = json.loads(runtime.cli("audit", "verify", "--json"))
    records = case.figures["records"] = report["records"]
    case.figures["store, MiB"] = (runtime.state / "leastwise.db").stat().st_size / 2**20
    sweep(case, "audit verify", records, lines=1)
    sweep(case, "export", records, lines=records)
    return case


def take_turns(cases: list[Case], name: str, operation: Operation, rounds: int) -> None:
    """In random order, so that other load on the machine falls on all alike."""
    turns = [(case, list[float]()) for case in cases]
    for number in range(SAMPLES + rounds):
        for case, seconds in random.sample(turns, len(turns)):
            sample, start = case.samples[number % SAMPLES], time.perf_counter()
            if not operation(case.runtime, sample):
                raise SystemExit(f"{operation.__name__} gave a wrong answer for {sample}")
            seconds.append(time.perf_counter() - start)
    for case, seconds in turns:
        case.figures[name] = statistics.median(seconds[SAMPLES:]) * 1000


def sweep(case: Case, command: str, records: int, lines: int) -> None:
    """Runs a command that reads the whole record."""
    words, start, peak = [*case.runtime.command, *command.split()], time.perf_counter(), 0.0
    with (
        tempfile.TemporaryFile(dir=case.runtime.state.parent) as output,
        subprocess.Popen(words, stdout=output, stderr=subprocess.PIPE, text=True) as process,
    ):
        while process.poll() is None:
            peak = max(peak, peak_mib(process.pid))
            time.sleep(0.002)
        case.figures[f"{command}, s"] = time.perf_counter() - start
        case.figures[f"{command}, peak MiB"] = peak
        errors = process.communicate()[1]
        output.seek(0)
        found = (process.returncode, sum(1 for _ in output), errors.count(" records\n"))
    if found != (expected := (0, lines, records // PROGRESS)):
        raise SystemExit(f"{command}: status, lines and progress were {found}, not {expected}")


def peak_mib(pid: int) -> float:
    """Not from `wait4`, whose figure starts at the size of this process."""
    _, found, rest = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")
    return int(rest.split()[0]) / 1024 if found else 0


if __name__ == "__main__":
    main()
