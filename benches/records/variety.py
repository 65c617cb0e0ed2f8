"""Fills a store with runs that differ in their words, users, denials and alerts."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from history import SEARCHES
from runtime import Runtime

from support.copies import Copier, fresh

STRETCHES = 50


@dataclass
class History:
    records: int
    # A run that has no copies, and one that has a tenth of all records, and that one's worker.
    needle: str
    long: str
    busy: str
    # Two times and a position, within the record.
    early: str
    late: str
    middle: int


def fill(runtime: Runtime, records: int) -> History:
    """Each stretch has one real run, copies of it, and more calls of the one long run."""
    times = []
    with runtime.serving(), closing(sqlite3.connect(runtime.state / "leastwise.db")) as database:
        [public] = runtime.request("/.well-known/jwks.json")["keys"]
        copier = Copier(runtime.state, public["kid"], database)
        needle, _ = real_run(runtime, "The quarterly report on a needle", "ada", "app.needle", 3)
        busy, call = real_run(runtime, "The report on everything", "ada", "app.erase", 3)
        [(body,)] = database.execute("SELECT body FROM records WHERE id = ?", [call])
        for step in range(STRETCHES):
            times.append(datetime.now(UTC).isoformat(timespec="milliseconds")[:23])
            with database:
                for _ in range(records // 10 // STRETCHES):
                    copier.append(body.replace(call, fresh("call")))
            request = f"The quarterly report on region{step % 10}, {['north', 'south'][step % 2]}"
            worker, _ = real_run(runtime, request, f"user{step % 4}", "app.erase", 1)
            [(last,)] = database.execute("SELECT max(run) FROM agents")
            copier.copy(worker["run"], until=records * (step + 1) // STRETCHES)
            copy_alerts(database, worker["run"], after=last)
        [(count,)] = database.execute("SELECT count(*) FROM records")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return History(count, needle["run"], busy["run"], busy["id"], times[5], times[-5], count // 2)


def real_run(runtime: Runtime, request: str, user: str, tool: str, denials: int) -> tuple[Any, str]:
    """A worker that searches, and is denied `tool`. It returns the worker and its last search."""
    lead = runtime.request("/v1/runs", {"role": "lead", "request": request, "user": user})
    worker = runtime.request("/v1/agents", {"role": "worker", "task": "research", "body": {}}, lead)
    runtime.request("/v1/inbox/open", {}, worker)
    for _ in range(denials):
        runtime.request("/v1/calls", {"tool": tool, "args": {}}, worker)
    for number in range(SEARCHES):
        search = {"tool": "app.search", "args": {"query": f"sales in region {number}"}}
        call = runtime.request("/v1/calls", search, worker)["id"]
        runtime.request(f"/v1/calls/{call}/result", {"result": "They rose."}, worker)
    return worker, call


def copy_alerts(database: sqlite3.Connection, run: str, after: str) -> None:
    """Gives each later run the alerts of this one. Their evidence stays this one's."""
    alerts = database.execute("SELECT * FROM alerts WHERE run = ?", [run]).fetchall()
    copies = database.execute("SELECT DISTINCT run FROM agents WHERE run > ?", [after]).fetchall()
    with database:
        for (copy,) in copies:
            for alert in alerts:
                new = fresh(alert[0].partition("_")[0])
                row = [value.replace(run, copy).replace(alert[0], new) for value in alert]
                database.execute(f"INSERT INTO alerts VALUES ({', '.join('?' * len(row))})", row)
