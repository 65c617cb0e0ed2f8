"""Measures each of the console's searches in a large record beside a small one."""

import argparse
import json
import random
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from runtime import BEHIND, Runtime
from sizes import parse
from variety import History, fill

from support.stock_postgres import postgres, sql

MAX_RATIO = 2
WARM_UP = 10
# Each search's path under /console, and how many rows its page must list. The braces name members
# of `History`.
SEARCHES = {
    "runs: all": ("runs", 25),
    "runs: a word of all": ("runs?q=report", 25),
    "runs: three common words": ("runs?q=quarterly+report+north", 25),
    "runs: a rare word": ("runs?q=needle", 1),
    "runs: a rare word and a common one": ("runs?q=report+needle", 1),
    "runs: a word of none": ("runs?q=absent", 0),
    "runs: common words that never meet": ("runs?q=north+south", 0),
    "runs: rarer words that never meet": ("runs?q=region0+region1", 0),
    "runs: a word and a user that never meet": ("runs?q=north&user=user1", 0),
    "runs: role": ("runs?role=lead", 25),
    "runs: role and user": ("runs?role=lead&user=user2", 25),
    "runs: role and user that never meet": ("runs?role=worker&user=user2", 0),
    "runs: time": ("runs?since={early}&until={late}", 25),
    "runs: every filter": ("runs?q=north&role=lead&user=user2&since={early}&until={late}", 25),
    "runs: a page in the middle": ("runs?q=report&before={middle}", 25),
    "records: all": ("records", 50),
    "records: a page in the middle": ("records?before={middle}", 50),
    "records: allowed": ("records?decision=allow", 50),
    "records: denied": ("records?decision=deny", 50),
    "records: a decision of none": ("records?decision=ask", 0),
    "records: a common tool": ("records?tool=app.search", 50),
    "records: a rare tool": ("records?tool=app.needle", 3),
    "records: tool and decision that never meet": ("records?tool=app.search&decision=deny", 0),
    "records: a short run": ("records?run={needle}&decision=deny", 3),
    "records: a long run": ("records?run={long}", 50),
    "records: a long run's denials": ("records?run={long}&decision=deny", 3),
    "records: a busy agent": ("records?agent={busy}", 50),
    "records: every filter": ("records?run={long}&agent={busy}&tool=app.search&decision=allow", 50),
    "records: run and agent that never meet": ("records?run={needle}&agent={busy}", 0),
    "alerts: open": ("alerts", 20),
    "alerts: all": ("alerts?all=true", 20),
    "alerts: kind": ("alerts?kind=escalation", 20),
    "alerts: a kind of none": ("alerts?kind=spoofing", 0),
    "alerts: outcome": ("alerts?outcome=stopped", 20),
    "alerts: an outcome of none": ("alerts?outcome=not_stopped&all=true", 0),
    "alerts: every filter": ("alerts?run={needle}&kind=escalation&outcome=stopped", 1),
    "a long run's page": ("runs/{long}", 52),
    "a busy agent's page": ("agents/{busy}", 51),
}


@dataclass
class Case:
    runtime: Runtime
    history: History
    figures: dict[str, float] = field(default_factory=dict)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/records/run search", description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="move the stores there first")
    options = parse(parser, fewest=20_000, rounds=200)
    random.seed(0)

    with tempfile.TemporaryDirectory(dir=options.scratch) as folder, ExitStack() as running:
        port = running.enter_context(postgres(options.scratch)) if options.postgres else None
        sizes = (options.small, options.large)
        small, large = cases = [build(Path(folder), size, port) for size in sizes]
        for case in cases:
            running.enter_context(case.runtime.serving())
            case.runtime.log_in()
            index(case)
        for name in SEARCHES:
            take_turns(cases, name, options.rounds)

    ratios = {name: large.figures[name] / figure for name, figure in small.figures.items()}
    if options.json:
        print(json.dumps({"small": small.figures, "large": large.figures, "ratios": ratios}))
    else:
        print(f"\n{'searches are in ms':44}{'small':>14}{'large':>14}{'ratio':>8}")
        for name, ratio in ratios.items():
            cells = [f"{case.figures[name]:14,.{0 if name == 'records' else 2}f}" for case in cases]
            print(f"{name:44}{''.join(cells)}{ratio:8.2f}")
    if grown := [name for name in SEARCHES if ratios[name] > MAX_RATIO]:
        raise SystemExit(f"\nThese grew more than {MAX_RATIO} times: {'; '.join(grown)}")


def build(folder: Path, size: int, port: int | None) -> Case:
    print(f"writing {size:,} records", file=sys.stderr)
    runtime = Runtime(folder / str(size))
    case = Case(runtime, fill(runtime, size))
    case.figures["records"] = case.history.records
    if port:
        server = f"postgres://postgres@127.0.0.1:{port}"
        sql(f"{server}/postgres", f"CREATE DATABASE records{size}")
        runtime.command.append(f"--store={server}/records{size}")
        runtime.cli("store", "move")
    return case


def index(case: Case) -> None:
    print(f"indexing {case.history.records:,} records", file=sys.stderr)
    start = time.perf_counter()
    page = case.runtime.index()
    case.figures["the first indexing, s"] = time.perf_counter() - start
    # One more, for the login.
    if f'id="total">{case.history.records + 1:,} records' not in page:
        raise SystemExit(f"the total of {case.history.records:,} records is wrong")


def take_turns(cases: list[Case], name: str, rounds: int) -> None:
    """In random order, so that other load on the machine falls on all alike."""
    (path, rows), turns = SEARCHES[name], [(case, list[float]()) for case in cases]
    row = re.compile("<article " if name.startswith("alerts") else r'<(?:li|tr) [^>]*?\bid="')
    for _ in range(WARM_UP + rounds):
        for case, seconds in random.sample(turns, len(turns)):
            route, start = f"/console/{path.format(**vars(case.history))}", time.perf_counter()
            page = case.runtime.page(route)
            seconds.append(time.perf_counter() - start)
            if (found := len(row.findall(page))) != rows or BEHIND in page:
                raise SystemExit(f"{route} listed {found} rows, not {rows}")
    for case, seconds in turns:
        case.figures[name] = statistics.median(seconds[WARM_UP:]) * 1000


if __name__ == "__main__":
    main()
